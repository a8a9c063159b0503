"""Connections and transactions. The rest of the store is the same code on SQLite and PostgreSQL.

A committed transaction is on disk. Every database failure leaves here as a `StoreError`.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from skillward.errors import StoreError, UsageError
from skillward.store import schema

_LOCK_SECONDS = 60  # LIMIT: another process may be recording a listing of 100,000 skills.
_CONNECT_SECONDS = 5  # LIMIT: a replica must notice soon that its database is gone.
_MIGRATION_LOCK = 0x536B696C


class Database:
    def __init__(self, home: Path, url: str | None = None) -> None:
        """Open `url`, or the SQLite file in `home`, and bring it to the current format."""
        self.sqlite = not url
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._engine = _postgresql(url) if url else _sqlite(home / "skillward.db")
        except OSError as error:
            raise StoreError(f"Cannot use {home}: {error.strerror}. Set SKILLWARD_HOME to another folder.") from None
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            where = self._engine.url.set(query={}).render_as_string()
            raise StoreError("The database cannot be used.", detail=f"{where}: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            if self.sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _version(connection) == schema.VERSION:
                return
        from alembic import command, config, util  # Slow to import, and needed once for each format.

        settings = config.Config()
        settings.set_main_option("script_location", "skillward.store:migrations")
        with self.writing() as connection:
            if not self.sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                found = f"The database has format {_version(connection)}, and this Skillward knows {schema.VERSION}."
                raise StoreError(f"{found} Upgrade Skillward.") from None


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _sqlite(path: Path) -> sa.Engine:
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # SQLite's own files take this one's mode.
    arguments = {"timeout": _LOCK_SECONDS, "isolation_level": None}
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args=arguments, max_overflow=-1)
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
            return
        except sqlite3.OperationalError as error:
            # Switching a new file to WAL does not wait for another process that is doing the same.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgresql(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        arguments = {"connect_timeout": _CONNECT_SECONDS}
        return sa.create_engine(url.set(drivername="postgresql+psycopg"), connect_args=arguments)
    except (ArgumentError, ValueError):
        raise UsageError("The database URL must look like postgresql://USER@HOST/DATABASE.") from None
    except ImportError:
        raise UsageError("PostgreSQL needs Skillward's 'postgres' extra.") from None
