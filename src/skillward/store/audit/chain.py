"""The audit record: hash chains in which each record covers the one before it.

A record holds identities, digests and rule names; never file contents, tool arguments or secrets. There is one chain
("lane") for each writer that was ever at work at the same moment, so writers do not wait for each other.
"""

import hashlib
import math
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from operator import methodcaller
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from skillward.errors import SkillwardError
from skillward.rules import Rule
from skillward.skill.inert import one_line
from skillward.store.database import REVISION_AND_FORMAT, Driver, damaged, driver_of
from skillward.store.schema import VERSION, audit, lanes

COLUMNS = ("lane", "seq", "time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "detail")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
GENESIS = "0" * 64
TYPES = (int, int, *[str] * 9)
_WRITTEN = (*COLUMNS, "hash")
_TABLE = f"audit ({', '.join(_WRITTEN)})"
_APPEND_IF_UNCHANGED = f"""
    WITH advanced AS (
        UPDATE audit_lanes SET seq = %s, hash = %s
        WHERE lane = (SELECT lane FROM audit_lanes WHERE (lane, seq, hash) = (%s, %s, %s) FOR UPDATE SKIP LOCKED)
        AND (%s, %s::text) = ({REVISION_AND_FORMAT}) AND date_part('epoch', clock_timestamp()) < %s
        RETURNING lane
    ), inserted AS (
        INSERT INTO {_TABLE} SELECT {", ".join(_WRITTEN)} FROM json_populate_recordset(NULL::audit, %s)
        WHERE EXISTS (SELECT FROM advanced) ORDER BY seq
    )
    SELECT date_part('epoch', clock_timestamp()) FROM advanced"""
_INSERT = f"INSERT INTO {_TABLE} VALUES ({'?, ' * len(COLUMNS)}?)"
_FIRST_LANE = "SELECT lane, seq, hash FROM audit_lanes ORDER BY lane LIMIT 1"
FREE_LANE = f"{_FIRST_LANE} FOR UPDATE SKIP LOCKED"
_OPENING = 0x536B696E  # With a lane's number, PostgreSQL's advisory lock on opening it.
AT_ONCE = 500  # Records in memory. One with a manifest can take 100 kB.
_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Record(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    actor: str
    event: str
    outcome: str
    server: str = ""
    uri: str = ""
    fingerprint: str = ""
    rule: str = ""
    detail: dict[str, Any] = {}


Row = tuple[str, ...]
"""A record's columns from `actor` to `detail`."""
Ends = dict[int, tuple[int, str]]
"""A place in every chain: by lane, the number and hash of a record. A lane that is left out is at its beginning."""
LaneEnd = tuple[int, int, str]
"""A lane, and the number and hash of its last record."""


class ChainBroken(SkillwardError):
    rule: Rule = "chain-broken"

    def __init__(self, message: str, *, record: int | None = None) -> None:
        super().__init__(message)
        self.record = record
        """The id of the database's record at which it breaks, if there is one to look at."""


class Chain(NamedTuple):
    records: int
    head: str
    """Note this elsewhere: a later `verify` can then tell that these records are all still there."""

    @property
    def earlier(self) -> int:
        """How many records came before these, and are in archives that were not read."""
        return sum(int(end.split(":")[1]) for end in self.head.split(",") if end) - self.records


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def row_of(r: Record) -> Row:
    """Text that a database cannot hold is spelled out, so that one record cannot fail those committed with it."""
    row = r.actor, r.event, r.server, r.uri, r.fingerprint, r.outcome, r.rule, _encode(r.detail).decode()
    text = "".join(row)
    return row if text.isascii() and "\0" not in text else tuple(map(storable, row))


def storable(text: str) -> str:
    return _UNSTORABLE.sub(lambda found: one_line(found[0]), text)


def append(connection: sa.Connection, records: Sequence[Record]) -> None:
    """Add records within the caller's transaction."""
    append_rows(driver_of(connection), [row_of(record) for record in records])


def append_rows(driver: Driver, rows: Sequence[Row]) -> None:
    if not rows:
        return
    sqlite = isinstance(driver, sqlite3.Connection)
    chained = _chained(_take_lane(driver, sqlite), rows)
    if sqlite:
        driver.executemany(_INSERT, chained)
    else:
        with driver.cursor().copy(f"COPY {_TABLE} FROM STDIN") as copy:
            for values in chained:
                copy.write_row(values)
    lane, seq, *_, link = chained[-1]
    advance = "UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = ?"
    driver.execute(advance if sqlite else advance.replace("?", "%s"), (seq, link, lane))


def appending(
    rows: Sequence[Row], end: LaneEnd, revision: int, deadline: float = math.inf
) -> tuple[str, Sequence[object], LaneEnd]:
    """`append_rows` as one statement for PostgreSQL, with its values and the lane's end after it.

    It writes nothing unless the lane is free and still ends at `end`, the database has this revision and format, and
    the database's clock is before `deadline`. It answers with that clock if it writes, and otherwise with no row.
    """
    chained = _chained(_checked(end), rows)
    lane, seq, *_, link = chained[-1]
    records = _encode([dict(zip(_WRITTEN, values, strict=True)) for values in chained]).decode()
    return _APPEND_IF_UNCHANGED, (seq, link, *end, revision, VERSION, deadline, records), (lane, seq, link)


def _chained(end: LaneEnd, rows: Sequence[Row]) -> list[tuple[Any, ...]]:
    (lane, seq, link), chained, time = end, [], now()
    for row in rows:
        seq += 1
        values = (lane, seq, time, *row)
        link = link_of(link, values)
        chained.append((*values, link))
    return chained


def read(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[dict[str, Any]]:
    """Records as they are exported, oldest first."""
    query = sa.select(audit).where(*conditions).order_by(audit.c.id)
    with any_text(connection), connection.execute(query, execution_options={"yield_per": AT_ONCE}) as rows:
        for row in rows:
            yield exported(row._asdict())


def exported(record: dict[str, Any]) -> dict[str, Any]:
    """An edited record is the one that an auditor most needs to see. What is wrong in it is spelled out and marked."""
    for name, kind in zip(_WRITTEN, (*TYPES, str), strict=True):
        value = record[name]
        if type(value) is not kind:
            record |= {name: repr(value), "damaged": True}
        elif isinstance(value, str) and not value.isascii() and _UNSTORABLE.search(value):
            record |= {name: storable(value), "damaged": True}
    try:
        record["detail"] = _decode_object(record["detail"])
    except (msgspec.DecodeError, RecursionError):
        record |= {"detail": {"unreadable": record["detail"]}, "damaged": True}
    return record


@contextmanager
def any_text(connection: sa.Connection) -> Iterator[None]:
    """SQLite lets text hold any bytes. Read those that are not UTF-8 as lone surrogates, and do not fail the query."""
    driver = driver_of(connection)
    if not isinstance(driver, sqlite3.Connection):
        yield
        return
    before, driver.text_factory = driver.text_factory, methodcaller("decode", "utf-8", "surrogateescape")
    try:
        yield
    finally:
        driver.text_factory = before


def link_of(previous: str, values: Sequence[object]) -> str:
    return hashlib.sha256(previous.encode() + _encode(values)).hexdigest()


def stored_ends(connection: sa.Connection) -> Ends:
    with any_text(connection):
        rows = connection.execute(sa.select(*lanes.c["lane", "seq", "hash"])).all()
    return {lane: (seq, link) for lane, seq, link in map(_checked, map(tuple, rows)) if seq}


def _checked(end: tuple[Any, ...]) -> tuple[int, int, str]:
    if tuple(map(type, end)) != (int, int, str):
        raise damaged("the end of an audit lane has a value of the wrong type")
    return end


def _take_lane(driver: Driver, sqlite: bool) -> tuple[int, int, str]:
    """Lock a lane that no other transaction holds, opening one if all are taken. Never waits for another writer."""
    while not (free := driver.execute(_FIRST_LANE if sqlite else FREE_LANE).fetchone()):
        (lane,) = driver.execute("SELECT coalesce(max(lane) + 1, 0) FROM audit_lanes").fetchone()
        # A lane that another transaction is opening cannot be seen yet, and inserting it would wait for that one.
        while not sqlite and not driver.execute(f"SELECT pg_try_advisory_xact_lock({_OPENING}, {lane})").fetchone()[0]:
            lane += 1
        opened = f"SELECT {lane}, 0, '{GENESIS}' WHERE NOT EXISTS (SELECT 1 FROM audit_lanes WHERE lane = {lane})"
        driver.execute(f"INSERT INTO audit_lanes (lane, seq, hash) {opened}")
    return _checked(free)
