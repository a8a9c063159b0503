"""Audit records from many tasks, committed in groups.

A record may carry a condition, which is tested against decisions that the writing transaction finds to be the latest.
So a delivery that is recorded was allowed at that moment, whatever another process decided a moment before.

A commit to SQLite on a fast disk takes less than handing it to a thread, so it runs on the event loop. Whatever has
to wait (for a lock, a slow disk, the network, or to read new decisions) runs on the recorder's thread. On PostgreSQL
a group takes two round trips: one locks and reads the revision and a lane's end, and the other writes and commits.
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


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[_Waiting] = []
        self._flushing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "skillward-audit")
        self._average = 0.0
        self._slow_until = 0.0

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
        try:
            while self._waiting:
                await self._let_group_grow()
                group, self._waiting = self._waiting, []
                try:
                    failures = self._commit_at_once(group)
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
        if self._store.database.sqlite and started >= self._slow_until:
            with suppress(Busy):
                failures = self._attempt(group, wait=False)
            self._average += (time.monotonic() - started - self._average) / 16
            if self._average > _SLOW_SECONDS:
                self._average, self._slow_until = 0, time.monotonic() + _RETURN_SECONDS
        return failures

    def _commit(self, group: list[_Waiting]) -> _Failures:
        while (failures := self._attempt(group, wait=True)) is None:
            self._store.sync()
        return failures

    def _attempt(self, group: list[_Waiting], *, wait: bool) -> _Failures | None:
        """None, with nothing written, if there are decisions that this process has not seen."""
        snapshot, rows, failures = self._store.snapshot, [], {}
        for row, condition, done in group:
            try:
                if condition:
                    condition(snapshot)
                rows.append(row)
            except Exception as error:
                failures[done] = error
        database = self._store.database
        with database.recording(wait=wait, asking=(REVISION_AND_FORMAT, audit.FREE_LANE)) as driver:
            if (revision_of(driver) if database.sqlite else revision_in(driver.answers[0])) != snapshot.revision:
                return None
            if rows and not database.sqlite and (end := driver.answers[1]):
                audit.append_and_commit(driver, rows, end)
            else:
                audit.append_rows(driver, rows)
        return failures
