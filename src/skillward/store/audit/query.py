"""Search the audit. No method holds a connection while its caller works.

Few columns are indexed, because deliveries would pay for each. So a page searches backwards for a bounded time and
says where it stopped, while an export reads to the end.
"""

import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from skillward.store.audit.chain import any_text, exported
from skillward.store.database import Database
from skillward.store.schema import RARE, URI_START, audit

_SEARCH_SECONDS = 0.1  # Half of the time in which a page should answer.
_WINDOW = 20_000  # Records that one statement may have to read: a few milliseconds.
_BATCH = 2_000
_CLOCK_SKEW = timedelta(minutes=10)  # Ids follow time only as closely as the writers' clocks agree.
_DELIVERIES = ("load", "read")

FIELDS = tuple(audit.c.keys())
Row = dict[str, Any]


class Filter(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Exact values, and days in UTC with both ends included. What is empty matches all."""

    event: str = ""
    outcome: str = ""
    server: str = ""
    actor: str = ""
    uri: str = ""
    fingerprint: str = ""
    since: date | None = None
    until: date | None = None


class Page(NamedTuple):
    records: list[Row]
    """Newest first."""
    before: int | None
    """Where the next page starts; None if there is no more to search."""


class AuditSearch:
    """Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, chosen: Filter, *, before: int | None = None, size: int = 50) -> Page:
        """A page that is short and has a `before` ran out of time."""
        deadline = time.monotonic() + _SEARCH_SECONDS
        query = _select(chosen).where(audit.c.id >= sa.bindparam("low"), audit.c.id < sa.bindparam("high"))
        query = query.order_by(audit.c.id.desc()).limit(size + 1)
        records: list[Row] = []
        with self._database.reading() as connection, any_text(connection):
            end = _newest(connection) + 1
            first = _first_at(connection, chosen.since, -_CLOCK_SKEW, end) if chosen.since else 0
            first = max(first, connection.scalar(sa.select(sa.func.min(audit.c.id))) or 0)
            high = _first_at(connection, chosen.until, timedelta(days=1) + _CLOCK_SKEW, end) if chosen.until else end
            high, window = min(high, end if before is None else before), _WINDOW
            while high > first:
                low, started = max(first, high - window), time.monotonic()
                records += map(_row, connection.execute(query, {"low": low, "high": high}))
                if len(records) > size:
                    return Page(records[:size], records[size - 1]["id"])
                high, now = low, time.monotonic()
                if now > deadline and high > first:
                    return Page(records, high)
                if now - started < _SEARCH_SECONDS / 50:  # An index is at work.
                    window *= 2
        return Page(records, None)

    def batches(self, chosen: Filter) -> Iterator[list[Row]]:
        """Every match up to the record that is the newest now, oldest first."""
        with self._database.reading() as connection:
            query = _select(chosen).where(audit.c.id <= _newest(connection)).order_by(audit.c.id).limit(_BATCH)
        last = 0
        while True:
            with self._database.reading() as connection, any_text(connection):
                rows = connection.execute(query.where(audit.c.id > last)).all()
            if not rows:
                return
            yield [_row(row) for row in rows]
            last = rows[-1].id

    def latest(self, event: str) -> Row | None:
        """The newest record of an event other than a delivery, however old."""
        query = _select(Filter(event=event)).order_by(audit.c.id.desc()).limit(1)
        with self._database.reading() as connection, any_text(connection):
            return next(map(_row, connection.execute(query).all()), None)


def _select(chosen: Filter) -> sa.Select[Any]:
    exact = ("event", "outcome", "server", "actor", "fingerprint")
    query = sa.select(audit).where(*(audit.c[name] == value for name in exact if (value := getattr(chosen, name))))
    if chosen.uri:
        # Told plainly what `uri` is, SQLite would put that in the index's expression, and no longer recognise it.
        query = query.where(sa.literal_column(URI_START) == chosen.uri[:200], audit.c.uri.concat("") == chosen.uri)
    elif chosen.event not in ("", *_DELIVERIES) or chosen.outcome not in ("", "delivered"):
        query = query.where(sa.text(RARE))
    if chosen.since:
        query = query.where(audit.c.time >= chosen.since.isoformat())
    if chosen.until:
        query = query.where(audit.c.time < f"{chosen.until.isoformat()}T24")
    return query


def _newest(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(audit.c.id))) or 0


def _first_at(connection: sa.Connection, day: date, offset: timedelta, end: int) -> int:
    """The id at which the audit reaches that time, by bisection."""
    day = min(max(day, date(1970, 1, 1)), date(9000, 1, 1))
    moment = (datetime(day.year, day.month, day.day) + offset).isoformat()
    query = sa.select(audit.c.time).where(audit.c.id >= sa.bindparam("id")).order_by(audit.c.id).limit(1)
    low, high = 0, end
    while low < high:
        middle = (low + high) // 2
        if str(connection.scalar(query, {"id": middle}) or moment) < moment:
            low = middle + 1
        else:
            high = middle
    return low


def _row(row: sa.Row[Any]) -> Row:
    return exported(row._asdict())
