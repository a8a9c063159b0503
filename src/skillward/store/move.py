"""Copy a SQLite home into an empty PostgreSQL database, whole or not at all.

SQLite's write lock is held throughout, and the file is retired before it is let go. So a write is either in the
copy or refused: none lands in a database that nobody reads any more.
"""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from skillward.errors import UsageError
from skillward.store.audit import chain as audit
from skillward.store.audit.verification import verify
from skillward.store.database import Database, driver_of
from skillward.store.home import SQLITE_FILE
from skillward.store.schema import metadata, state


class Moved(NamedTuple):
    address: str
    rows: dict[str, int]
    """By table."""
    chain: audit.Chain


def move(home: Path, url: str) -> Moved:
    if not (home / SQLITE_FILE).is_file():
        raise UsageError(f"There is no {SQLITE_FILE} in {home} to move. Set SKILLWARD_HOME to the home that has it.")
    with closing(Database(home)) as source, closing(Database(home, url)) as target, source.writing() as old:
        source.retire(old)
        with target.writing() as new:
            _claim(new, target.address)
            rows = {table.name: _copy(source, table, new) for table in metadata.sorted_tables}
            chain = verify(new)
    return Moved(target.address, rows, chain)


def _claim(connection: sa.Connection, address: str) -> None:
    names = map(connection.dialect.identifier_preparer.format_table, metadata.sorted_tables)
    connection.exec_driver_sql(f"LOCK TABLE {', '.join(names)} IN EXCLUSIVE MODE")
    for table in metadata.sorted_tables:
        if table is not state and connection.execute(sa.select(table).limit(1)).first():
            raise UsageError(f"{address} already has rows in {table.name}. Nothing was moved; give an empty database.")
    connection.execute(state.delete())


def _copy(source: Database, table: sa.Table, connection: sa.Connection) -> int:
    quote = connection.dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(quote(column.name) for column in table.c)}) FROM STDIN"
    with closing(_rows(source, table)) as rows, driver_of(connection).cursor().copy(statement) as copy:
        for row in rows:
            copy.write_row(row)
    if (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def _rows(source: Database, table: sa.Table) -> Generator[sa.Row[Any], None, None]:
    """On a connection of its own, which sees the file as it was before `retire`."""
    with source.reading() as connection:
        yield from connection.execute(sa.select(table), execution_options={"yield_per": 2000})
