"""Audit records from many tasks, committed in groups.

A record may carry a condition, which is tested against the latest decisions inside the transaction that writes it.
So a delivery that is recorded was allowed at that moment, whatever another process decided a moment before.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from skillward.errors import SkillwardError
from skillward.store import audit
from skillward.store.snapshot import Snapshot
from skillward.store.store import Store

Condition = Callable[[Snapshot], object]


class _Waiting(NamedTuple):
    record: audit.Record
    condition: Condition | None
    done: asyncio.Future[None]


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[_Waiting] = []
        self._flushing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "skillward-audit")

    def record(self, record: audit.Record, condition: Condition | None = None) -> asyncio.Future[None]:
        """Resolves once the record is durable. If `condition` raises, so does this, and nothing is written."""
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        self._waiting.append(_Waiting(record, condition, done))
        self._flushing = self._flushing or loop.create_task(self._flush())
        return done

    async def close(self) -> None:
        if self._flushing:
            await self._flushing
        self._thread.shutdown()

    async def _flush(self) -> None:
        try:
            while group := self._waiting:
                self._waiting = []
                try:
                    failures = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, group)
                except Exception as error:
                    failures = [error] * len(group)
                for waiting, failure in zip(group, failures, strict=True):
                    if waiting.done.cancelled():
                        continue
                    if failure:
                        waiting.done.set_exception(failure)
                    else:
                        waiting.done.set_result(None)
        finally:
            self._flushing = None

    def _commit(self, group: list[_Waiting]) -> list[Exception | None]:
        with self._store.database.writing() as connection:
            snapshot = self._store.catch_up(connection)
            failures = [_test(waiting.condition, snapshot) for waiting in group]
            audit.append(connection, [w.record for w, failure in zip(group, failures, strict=True) if not failure])
        return failures


def _test(condition: Condition | None, snapshot: Snapshot) -> Exception | None:
    try:
        if condition:
            condition(snapshot)
    except SkillwardError as error:
        return error
    return None
