"""Search the audit. No method holds a connection while its caller works.

Few columns are indexed, because deliveries would pay for each. So a page searches backwards for a bounded time and
says where it stopped, while an export reads to the end.
"""

import math
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from skillward.skill.uri import SKILL_FILE, id_path
from skillward.store.audit.chain import any_text, exported, storable
from skillward.store.database import Database
from skillward.store.schema import RARE, URI_START, audit

_SEARCH_SECONDS = 0.075  # With a third more for its chart, half of the time in which a page should answer.
_WINDOW = 20_000  # Records that one statement may have to read: a few milliseconds.
_BATCH = 2_000
_CLOCK_SKEW = timedelta(minutes=10)  # Ids follow time only as closely as the writers' clocks agree.
_DELIVERIES = ("load", "read", "folder")

# Not LIKE, which SQLite matches in any case. Quotes inside a JSON string are escaped, so no path can imitate this.
_OF_SKILL_FILE = sa.func.replace(audit.c.detail, f'"path":"{SKILL_FILE}"', "") != audit.c.detail
IS_LOAD = sa.or_(
    (audit.c.outcome == "delivered") & ((audit.c.event == "load") | ((audit.c.event == "read") & _OF_SKILL_FILE)),
    audit.c.event.in_(["install", "vendor"]) & audit.c.outcome.not_in(["refused", "unchanged"]),
)
"""A record of a `SKILL.md` going out to an agent, by whichever route."""

_IN_WINDOW = (audit.c.id >= sa.bindparam("low")) & (audit.c.id < sa.bindparam("high"))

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


class Sums(NamedTuple):
    hours: list[tuple[str, int, int, int]]
    """An hour, as in `2026-07-28T09`, with loads, refusals and other records. One hour may come in several parts."""
    before: int | None
    """If time ran out, the records before this one are not counted."""


class AuditSearch:
    """Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, chosen: Filter, *, before: int | None = None, size: int = 50) -> Page:
        """A page that is short and has a `before` ran out of time."""
        query = _select(chosen).where(_IN_WINDOW).order_by(audit.c.id.desc()).limit(size + 1)
        records: list[Row] = []
        with self._database.reading() as connection, any_text(connection):
            for window in (windows := _Windows(connection, chosen, before, _SEARCH_SECONDS)):
                records += map(_row, connection.execute(query, window))
                if len(records) > size:
                    return Page(records[:size], records[size - 1]["id"])
        return Page(records, windows.stopped_at)

    def by_hour(self, chosen: Filter, *, whole: bool = False) -> Sums:
        """For any filter, which the tally cannot follow. Unless `whole`, the newest that there is time to count."""
        hour = sa.literal_column("substr(time, 1, 13)", sa.Text)
        loads, refusals = (sa.func.count().filter(kind) for kind in (IS_LOAD, audit.c.outcome == "refused"))
        query = _select(chosen).with_only_columns(hour, loads, refusals, sa.func.count() - loads - refusals)
        query = query.where(_IN_WINDOW).group_by(hour)
        with self._database.reading() as connection, any_text(connection):
            windows = _Windows(connection, chosen, None, math.inf if whole else _SEARCH_SECONDS / 3)
            rows = [row for window in windows for row in connection.execute(query, window)]
        return Sums([(str(row[0]), *row[1:]) for row in rows], windows.stopped_at)

    def events(self) -> list[str]:
        """Those that have records, and the deliveries. It takes one step through an index for each."""
        query = sa.select(sa.func.min(audit.c.event)).where(sa.text(RARE), audit.c.event > sa.bindparam("last"))
        found = [""]
        with self._database.reading() as connection, any_text(connection):
            while (event := connection.scalar(query, {"last": found[-1]})) and event == storable(str(event)):
                found.append(event)
        return sorted({*found[1:], *_DELIVERIES})

    def servers(self) -> list[str]:
        """Every label that was added or removed."""
        query = sa.select(audit.c.server).where(sa.text(RARE), audit.c.event.in_(["add", "remove"])).distinct()
        with self._database.reading() as connection, any_text(connection):
            return [storable(str(label)) for label in connection.scalars(query)]

    def uri_of(self, server: str, path: str) -> str | None:
        """Of a skill that a label once offered, by the path in its id."""
        query = sa.select(audit.c.uri).where(sa.text(RARE), audit.c.event == "offer", audit.c.server == server)
        with self._database.reading() as connection, any_text(connection):
            uris = connection.scalars(query.distinct()).all()
        return next((uri for uri in uris if id_path(str(uri)) == path), None)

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


class _Windows:
    """Ranges of ids for `_IN_WINDOW`, newest first, until a filter's days are covered or the time is up."""

    def __init__(self, connection: sa.Connection, chosen: Filter, before: int | None, seconds: float) -> None:
        self._deadline, end = time.monotonic() + seconds, _newest(connection) + 1
        self._first = _first_at(connection, chosen.since, -_CLOCK_SKEW, end) if chosen.since else 0
        self._first = max(self._first, connection.scalar(sa.select(sa.func.min(audit.c.id))) or 0)
        high = _first_at(connection, chosen.until, timedelta(days=1) + _CLOCK_SKEW, end) if chosen.until else end
        self._high = min(high, end if before is None else before)
        self.stopped_at: int | None = None

    def __iter__(self) -> Iterator[dict[str, int]]:
        high, size = self._high, _WINDOW
        while high > self._first:
            low, started = max(self._first, high - size), time.monotonic()
            yield {"low": low, "high": high}
            high, now = low, time.monotonic()
            if now > self._deadline and high > self._first:
                self.stopped_at = high
                return
            if now - started < _SEARCH_SECONDS / 50:  # An index is at work.
                size *= 2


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
