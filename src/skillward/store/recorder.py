"""Audit records from many tasks, committed in groups.

A record may carry a condition, which is tested against decisions that the writing transaction finds to be the latest.
So a delivery that is recorded was allowed at that moment, whatever another process decided a moment before.

A commit to SQLite on a fast disk takes less than handing it to a thread, so it runs on the event loop. Whatever has
to wait (for a lock, a slow disk, the network, or to read new decisions) runs on the recorder's thread.

On PostgreSQL a group takes two round trips: one locks and reads the revision and a lane's end, and the other writes and
commits. A busy recorder expects both to be as it left them, and sends the whole transaction from the event loop, so
that the database works while requests are answered. The statement writes nothing if either has changed.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from skillward.errors import StoreError
from skillward.store.audit import chain as audit
from skillward.store.database import REVISION_AND_FORMAT, Busy, revision_in, revision_of
from skillward.store.snapshot import Snapshot
from skillward.store.store import Store

Condition = Callable[[Snapshot], object]
_Waiting = tuple[audit.Row, Condition | None, asyncio.Future[None]]
_Failures = dict[asyncio.Future[None], Exception]

_ENOUGH = 256  # Records; a larger group saves no more.
_SLOW_SECONDS = 0.005  # Commits that take this long on average leave the event loop,
_RETURN_SECONDS = 2  # and try it again after this long.
_GAP_SECONDS = 0.001  # Between slow commits, or another process would never find SQLite's lock free.
_BUSY_SECONDS = 0.1  # After a longer pause the connection may be cut, and only the first of two trips can be repeated.


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[_Waiting] = []
        self._flushing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "skillward-audit")
        self._average = 0.0
        self._slow_until = 0.0
        self._lane_end: audit.LaneEnd | None = None
        self._busy_until = self._deadline = 0.0

    def record(self, record: audit.Record, condition: Condition | None = None) -> asyncio.Future[None]:
        """Resolves once the record is durable. If `condition` raises, so does this, and nothing is written."""
        row, loop = audit.row_of(record), asyncio.get_running_loop()
        done = loop.create_future()
        self._waiting.append((row, condition, done))
        self._flushing = self._flushing or loop.create_task(self._flush())
        return done

    async def close(self) -> None:
        if self._flushing:
            await self._flushing
        self._thread.shutdown()

    async def _flush(self) -> None:
        sqlite = self._store.database.sqlite
        try:
            await self._let_group_grow()
            while self._waiting:
                group, self._waiting = self._waiting, []
                try:
                    failures = self._commit_at_once(group) if sqlite else await self._commit_in_one_trip(group)
                    if failures is None:
                        failures = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, group)
                except Exception as error:
                    if isinstance(error, StoreError):  # Those who queued meanwhile would only wait as long again.
                        group, self._waiting = group + self._waiting, []
                    failures = {done: error for _, _, done in group}
                for _, _, done in group:
                    if done.cancelled():
                        continue
                    if done in failures:
                        done.set_exception(failures[done])
                    else:
                        done.set_result(None)
                if self._waiting and time.monotonic() < self._slow_until:
                    await asyncio.sleep(_GAP_SECONDS)
                if sqlite:  # PostgreSQL gets the next group at once, to work on while this one is answered.
                    await self._let_group_grow()
        finally:
            self._flushing = None

    async def _let_group_grow(self) -> None:
        """Take in requests that have arrived, which need two turns of the loop. A lone record waits for none."""
        size = 1
        while size < len(self._waiting) < _ENOUGH:
            size = len(self._waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    def _commit_at_once(self, group: list[_Waiting]) -> _Failures | None:
        started, failures = time.monotonic(), None
        if started >= self._slow_until:
            with suppress(Busy):
                failures = self._attempt(group, wait=False)
            self._average += (time.monotonic() - started - self._average) / 16
            if self._average > _SLOW_SECONDS:
                self._average, self._slow_until = 0, time.monotonic() + _RETURN_SECONDS
        return failures

    async def _commit_in_one_trip(self, group: list[_Waiting]) -> _Failures | None:
        """None, with nothing written, if it takes two."""
        end, self._lane_end = self._lane_end, None
        if not end or time.monotonic() > self._busy_until:
            return None
        snapshot = self._store.snapshot
        rows, failures = _tested(group, snapshot)
        if not rows:
            return None
        query, values, end = audit.appending(rows, end, snapshot.revision, self._deadline)
        finish = self._store.database.start_recording(query, values)
        if not finish or not (clock := await asyncio.get_running_loop().run_in_executor(self._thread, finish)):
            return None
        self._reached(end, clock)
        return failures

    def _reached(self, end: audit.LaneEnd, database_clock: float) -> None:
        # A database that wakes from a hang must not record deliveries that have been refused meanwhile.
        self._deadline = database_clock + 2 * _BUSY_SECONDS
        self._lane_end, self._busy_until = end, time.monotonic() + _BUSY_SECONDS

    def _commit(self, group: list[_Waiting]) -> _Failures:
        while (failures := self._attempt(group, wait=True)) is None:
            self._store.sync()
        return failures

    def _attempt(self, group: list[_Waiting], *, wait: bool) -> _Failures | None:
        """None, with nothing written, if there are decisions that this process has not seen."""
        snapshot, database = self._store.snapshot, self._store.database
        rows, failures = _tested(group, snapshot)
        with database.recording(wait=wait, asking=(REVISION_AND_FORMAT, audit.FREE_LANE)) as driver:
            if (revision_of(driver) if database.sqlite else revision_in(driver.answers[0])) != snapshot.revision:
                return None
            if rows and not database.sqlite and (end := driver.answers[1]):
                query, values, end = audit.appending(rows, end, snapshot.revision)
                if not (clock := driver.commit_with(query, values)):
                    return None  # Revoking a token raises the revision without the lock.
                self._reached(end, clock)
            else:
                audit.append_rows(driver, rows)
        return failures


def _tested(group: list[_Waiting], snapshot: Snapshot) -> tuple[list[audit.Row], _Failures]:
    """The rows whose conditions hold, and why the others' do not."""
    rows, failures = [], {}
    for row, condition, done in group:
        try:
            if condition:
                condition(snapshot)
            rows.append(row)
        except Exception as error:
            failures[done] = error
    return rows, failures
