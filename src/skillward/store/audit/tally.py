"""Running sums over the audit: loads and refusals by hour, and who loaded which version.

Whoever wants the sums calls `advance`, so writers pay nothing. Progress is kept by lane, because only within a lane
do records commit in the order of their ids. Each record is counted once, however many processes count.
A prune counts what it moves first, so the sums outlast their records.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from skillward.store.audit.chain import ChainBroken, any_text, storable
from skillward.store.audit.heads import count
from skillward.store.audit.query import IS_LOAD
from skillward.store.audit.verification import start_of
from skillward.store.database import Database
from skillward.store.schema import audit, lanes, tallied, tally_hours, tally_loads
from skillward.store.snapshot import skill_key

_STEP = 2_000  # Records to a transaction, so that SQLite's one write lock is held for milliseconds.
_ACTOR_CHARS = 300  # PostgreSQL limits the size of a key.

# Both databases take this spelling, which SQLAlchemy offers only by dialect.
_CLAIM = sa.text(
    "INSERT INTO tally_lanes (lane, seq, record) VALUES (:lane, :seq, :record) ON CONFLICT (lane) DO UPDATE "
    "SET seq = excluded.seq, record = excluded.record WHERE tally_lanes.record = :was RETURNING lane"
)
_ADD_HOURS = sa.text(
    "INSERT INTO tally_hours (hour, server, loads, refusals) VALUES (:hour, :server, :loads, :refusals) "
    "ON CONFLICT (hour, server) DO UPDATE "
    "SET loads = tally_hours.loads + excluded.loads, refusals = tally_hours.refusals + excluded.refusals"
)
_ADD_LOADS = sa.text(
    "INSERT INTO tally_loads (skill, fingerprint, actor, loads, latest) "
    "VALUES (:skill, :fingerprint, :actor, :loads, :latest) ON CONFLICT (skill, fingerprint, actor) DO UPDATE "
    "SET loads = tally_loads.loads + excluded.loads, "
    "latest = CASE WHEN tally_loads.latest > excluded.latest THEN tally_loads.latest ELSE excluded.latest END"
)
_UNCOUNTED = lanes.c.seq - sa.func.coalesce(tallied.c.seq, 0)
_LANES = lanes.outerjoin(tallied, lanes.c.lane == tallied.c.lane)
_BEHIND = sa.select(lanes.c.lane, sa.func.coalesce(tallied.c.record, 0)).select_from(_LANES).where(_UNCOUNTED > 0)
_COUNTED = (*audit.c["id", "seq", "time", "outcome", "server", "uri", "fingerprint", "actor"], IS_LOAD.label("is_load"))


class Loader(NamedTuple):
    actor: str
    fingerprint: str
    loads: int
    """Zero, for one who took only supporting files or a working folder."""
    latest: str


class Size(NamedTuple):
    records: int
    uncounted: int

    @property
    def backlog(self) -> int:
        """The uncounted records, if they are more than a moment's worth."""
        return self.uncounted if self.uncounted > 10 * _STEP else 0


class AuditTally:
    """Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def advance(self) -> bool:
        """Count some more records. Returns whether to call again at once."""
        with self._database.reading() as connection:
            behind = connection.execute(_BEHIND).all()
        more = False
        for lane, was in behind:
            query = sa.select(*_COUNTED).where(audit.c.lane == lane, audit.c.id > was).order_by(audit.c.id).limit(_STEP)
            with self._database.reading() as connection, any_text(connection):
                rows = connection.execute(query).all()
            if not rows:
                continue
            seq = next((row.seq for row in reversed(rows) if type(row.seq) is int), 0)  # Unless it was edited.
            more |= len(rows) == _STEP
            sums = zip((_ADD_HOURS, _ADD_LOADS), _sums(rows), strict=True)
            with self._database.writing() as connection:
                if connection.execute(_CLAIM, {"lane": lane, "seq": seq, "record": rows[-1].id, "was": was}).all():
                    for statement, values in sums:
                        if values:
                            connection.execute(statement, values)
                else:
                    more = True  # Another process was first, and may have seen fewer records.
        return more

    def size(self) -> Size:
        query = sa.select(sa.func.sum(lanes.c.seq), sa.func.sum(_UNCOUNTED)).select_from(_LANES)
        with self._database.reading() as connection:
            archived = 0
            with suppress(ChainBroken):  # Verification reports that.
                archived = count(start_of(connection))
            records, uncounted = (int(total or 0) for total in connection.execute(query).one())
        return Size(records - archived, uncounted)

    def by_hour(self, *, since: str, until: str, server: str = "") -> list[tuple[str, int, int]]:
        """Each hour, as in `2026-07-28T09`, with its loads and refusals. Both ends are included."""
        hour = tally_hours.c.hour
        query = sa.select(hour, sa.func.sum(tally_hours.c.loads), sa.func.sum(tally_hours.c.refusals))
        query = query.where(hour >= since, hour <= until, tally_hours.c.server == server if server else sa.true())
        with self._database.reading() as connection:
            rows = connection.execute(query.group_by(hour).order_by(hour))
            return [(name, int(loads), int(refusals)) for name, loads, refusals in rows if _is_hour(name)]

    def loaders(self, *, server: str, uri: str, most: int, skip: int = 0) -> list[Loader]:
        """Who loaded which version of a skill, the latest first."""
        query = sa.select(*tally_loads.c[Loader._fields]).where(tally_loads.c.skill == skill_key(server, uri))
        query = query.order_by(tally_loads.c.latest.desc(), *tally_loads.c["actor", "fingerprint"])
        with self._database.reading() as connection:
            return [Loader(*row) for row in connection.execute(query.limit(most).offset(skip))]


def _is_hour(name: str) -> bool:
    """The time of an edited record may be anything."""
    try:
        return datetime.fromisoformat(name).isoformat(timespec="hours") == name
    except ValueError:
        return False


def _sums(rows: Sequence[sa.Row[Any]]) -> tuple[list[dict[str, object]], list[dict[str, object]]]:
    """In order of key, so that two counting processes cannot deadlock."""
    hours: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
    times: dict[tuple[str, str, str], list[tuple[str, bool]]] = defaultdict(list)
    for row in rows:
        time, outcome, server, uri, fingerprint, actor = map(storable, map(str, row[2:-1]))
        if outcome == "refused":
            hours[time[:13], server][1] += 1
        elif row.is_load or outcome == "delivered":
            hours[time[:13], server][0] += bool(row.is_load)
            times[skill_key(server, uri), fingerprint, actor[:_ACTOR_CHARS]].append((time, bool(row.is_load)))
    return (
        [{"hour": h, "server": s, "loads": n[0], "refusals": n[1]} for (h, s), n in sorted(hours.items())],
        [
            {"skill": skill, "fingerprint": fingerprint, "actor": actor, "loads": sum(loads), "latest": max(when)}
            for (skill, fingerprint, actor), taken in sorted(times.items())
            for when, loads in [zip(*taken, strict=True)]
        ],
    )
