"""Move the oldest records into an archive, while others go on writing.

Nothing is deleted until the whole chain has verified, and the archive is on disk and has been read back. Then records
go in short transactions, each with a `prune` record that says where the chains now start. So the audit verifies
wherever this is interrupted, and running it again finishes it.
"""

import os
import time
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from skillward.errors import UsageError
from skillward.skill.inert import one_line
from skillward.store.audit.archive import FIELDS, Archive, drafting
from skillward.store.audit.chain import ChainBroken, Ends, Record, append
from skillward.store.audit.heads import count, furthest, head_of
from skillward.store.audit.tally import AuditTally
from skillward.store.audit.verification import Expected, Walk, start_of, verify, walking
from skillward.store.database import Database
from skillward.store.schema import audit

_STEP = 10_000  # Records to a transaction, since on SQLite deliveries wait for it,
_STEP_CHARS = 8_000_000  # and fewer if they are large.
_PAUSE_SECONDS = 0.02  # Between steps, so that those who wait find the lock free.
_ID, _LANE, _TIME, _DETAIL = map(FIELDS.index, ("id", "lane", "time", "detail"))


class Pruned(NamedTuple):
    records: int
    """In the archive. With none, no file was written."""
    moved: int
    """Those that this call took out of the database."""
    head: str
    """Where the archive ends."""


class _Step(NamedTuple):
    first_id: int
    last_id: int
    ends: Ends


def prune(database: Database, before: date, path: Path, actor: str) -> Pruned:
    moment = _in_utc(before)
    detail = {"before": moment, "path": one_line(str(path.absolute()))}
    try:
        written = None if os.path.lexists(path) else _write(database, moment, path)
        if written == {}:
            return Pruned(0, 0, "")
        archive = _own_archive(database, moment, path, written)
        steps = _read_back(archive)
        archive.make_durable()
        tally = AuditTally(database)
        while tally.advance():
            pass
        moved = sum(_delete(database, step, actor, detail) for step in steps)
    except ChainBroken as error:
        refusal = Record(actor=actor, event="prune", outcome="refused", rule=error.rule, detail=detail)
        with database.writing() as connection:
            append(connection, [refusal])
        raise ChainBroken(f"{error} A broken chain is not pruned.", record=error.record) from None
    return Pruned(count(archive.end) - count(archive.start), moved, head_of(archive.end))


def _in_utc(before: date) -> str:
    """As records spell their time."""
    moment = before if isinstance(before, datetime) else datetime(before.year, before.month, before.day)
    try:
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except OverflowError:
        raise UsageError(f"The time {before} is out of range.") from None
    return f"{moment.isoformat(timespec='milliseconds')}Z"


def _write(database: Database, moment: str, path: Path) -> Ends:
    """Verify the database, and archive each lane up to its first record that is not old. Returns where those end."""
    ends: Ends = {}
    stopped = set()
    with drafting(path) as draft:
        with database.reading() as connection, walking(connection, Expected()) as (walk, rows):
            for row in rows:
                if (lane := row[_LANE]) in stopped or row[_TIME] >= moment:
                    stopped.add(lane)
                else:
                    draft.add(row)
                    ends[lane] = walk.ends[lane]
        if ends:
            ends = walk.start | ends
            draft.publish(moment, walk.start, ends)
    return ends


def _own_archive(database: Database, moment: str, path: Path, written: Ends | None) -> Archive:
    """A file that this call did not write must come from the same command on the same audit."""
    try:
        archive = Archive(path)
        if archive.before == moment:
            if archive.end != written:
                with database.reading() as connection:
                    verify(connection, None, [archive])
            return archive
    except ChainBroken:
        with database.reading() as connection:
            verify(connection)  # Raises if the fault is not the file's.
    found = f"{path} exists, and is not an intact archive of this audit's latest prune with this date"
    raise UsageError(f"{found}. No file is overwritten, so choose another name.")


def _read_back(archive: Archive) -> list[_Step]:
    walk, steps = Walk(archive.start, Expected(), archive), []
    first = records = chars = 0
    for row in walk.over(archive.rows()):
        first, records, chars = first if records else row[_ID], records + 1, chars + len(row[_DETAIL])
        if records == _STEP or chars > _STEP_CHARS or walk.ends == archive.end:
            steps.append(_Step(first, row[_ID], dict(walk.ends)))
            records = chars = 0
    return steps


def _delete(database: Database, step: _Step, actor: str, detail: dict[str, str]) -> int:
    with database.writing() as connection:
        start = start_of(connection)  # An earlier run, or one that is at work now, may have done some of it.
        through = furthest(start, step.ends)
        if not (records := count(through) - count(start)):
            return 0
        about = {**detail, "records": records, "through": head_of(through)}
        # First, because SQLite would give out the ids of an emptied table again.
        append(connection, [Record(actor=actor, event="prune", outcome="archived", detail=about)])
        last_seq = sa.case({lane: seq for lane, (seq, _) in step.ends.items()}, value=audit.c.lane, else_=0)
        archived = audit.delete().where(audit.c.id.between(step.first_id, step.last_id), audit.c.seq <= last_seq)
        if connection.execute(archived).rowcount != records:
            raise ChainBroken(f"Records {step.first_id} to {step.last_id} are no longer those that were archived.")
    time.sleep(_PAUSE_SECONDS)
    return records
