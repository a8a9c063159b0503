"""Keep a long-running host current with other processes' decisions and with its servers."""

import asyncio
import logging
import time
from collections.abc import Container, Mapping
from functools import partial

from skillward.demand import BUSY_SECONDS, Demand
from skillward.errors import SkillwardError, StoreError
from skillward.host.following import Follower
from skillward.host.refresh import Refresher
from skillward.host.registry import Registry
from skillward.host.state import State
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.store.snapshot import Snapshot
from skillward.trust.changes import is_settled
from skillward.trust.records import ServerRecord

_log = logging.getLogger("skillward.host")

_STALE_SECONDS = 3  # A database that hangs counts as lost after this long without an answer.
_FIRST_REFRESH_SECONDS = 3  # How long a slow server may hold up the first answer.
_CATCH_UP_SECONDS = 1  # The same after a quiet time. A delivery still waits for its own skill's source.


class Watch:
    def __init__(self, state: State) -> None:
        self._state = state
        state.store.reads_lazily = False
        self._followers: dict[str, tuple[Source, asyncio.Task[None], Follower]] = {}
        self._heard_from: set[str] = set()
        self._changed = asyncio.Event()
        self._ready, self._all_heard = asyncio.Event(), asyncio.Event()
        """Set once each source has answered that has a say in what is in service, and once every source has."""
        self._failure: SkillwardError | None = None
        self._polling_since: float | None = None
        self._demand, self._polled = Demand(), Snapshot()
        self._fresh_until = 0.0
        self._in_use: tuple[Snapshot | None, set[str]] = None, set()

    async def registry(self, *, fresh: bool = False) -> Registry:
        """The latest decisions. Raises `StoreError` while they cannot be known.

        `fresh` is for a request: it wakes the sources that have a say in what is in service, and waits for no other.
        """
        await (self._ready if fresh else self._all_heard).wait()
        await self._demand.met(_STALE_SECONDS)
        if fresh and time.monotonic() > self._fresh_until:
            await self._catch_up()
        if self._failure or (self._polling_since and time.monotonic() - self._polling_since > _STALE_SECONDS):
            if self._failure and not isinstance(self._failure, StoreError):
                raise self._failure
            newer = self._failure and self._failure.rule == "newer-format"
            raise (
                StoreError(str(self._failure), rule="newer-format")
                if newer
                else StoreError("The database cannot be used.")
            )
        return self._state.registry()

    async def changed(self) -> None:
        await self._changed.wait()

    async def run(self, refresher: Refresher) -> None:
        started, announced = None, None
        try:
            while True:
                await self._poll()
                registry = self._state.registry()
                started = started or time.monotonic()
                servers = registry.snapshot.servers
                await self._follow_each(
                    {key: each for key, each in servers.items() if not (each.team or each.barred)}, refresher
                )
                self._end_first_wait(overdue=time.monotonic() > started + _FIRST_REFRESH_SECONDS)
                if registry is not announced:
                    announced = registry
                    self._changed.set()
                    self._changed = asyncio.Event()
                await (self._demand.pause() if self._all_heard.is_set() else asyncio.sleep(0.02))
        finally:
            self._demand.answered()
            await self._follow_each({}, refresher)

    def _heard(self, server_id: str) -> None:
        self._heard_from.add(server_id)
        self._end_first_wait()
        if self._state.store.snapshot is not self._polled:  # Listeners need not wait for the next poll.
            self._demand.wanted.set()

    def _end_first_wait(self, *, overdue: bool = False) -> None:
        if self._all_heard.is_set():
            return
        if overdue or not (awaited := self._followers.keys() - self._heard_from):
            self._all_heard.set()
            self._ready.set()
        elif not self._ready.is_set() and awaited.isdisjoint(self._with_say()):
            self._ready.set()

    def _with_say(self) -> set[str]:
        """The ids of the sources whose word could change which versions are in service."""
        if self._in_use[0] is not (snapshot := self._state.store.snapshot):
            self._in_use = snapshot, {key for key, server in snapshot.servers.items() if _has_say(server, snapshot)}
        return self._in_use[1]

    async def _catch_up(self) -> None:
        await self.wake(self._with_say())
        self._fresh_until = time.monotonic() + min(BUSY_SECONDS, self._state.limits.fresh_min_seconds)

    async def wake(self, server_ids: Container[str] | None = None) -> None:
        """Have these sources, or all, followed by their cache hints again. Waits briefly for those that rested."""
        followers = [each for key, (_, _, each) in self._followers.items() if server_ids is None or key in server_ids]
        for follower in followers:
            follower.demand.wanted.set()
        resting = [each.demand for each in followers if each.demand.resting and each.is_quick]
        await asyncio.gather(*(demand.met(_CATCH_UP_SECONDS) for demand in resting))

    async def _follow_each(self, servers: Mapping[str, ServerRecord], refresher: Refresher) -> None:
        """One task for each server, begun anew when its source changes."""
        ended = []
        for server_id, (source, task, _) in list(self._followers.items()):
            if server_id not in servers or servers[server_id].source != source:
                task.cancel()
                ended.append(self._followers.pop(server_id)[1])
        for server_id in servers.keys() - self._followers.keys():
            follower = Follower(self._state, refresher, servers[server_id])
            task = asyncio.create_task(follower.run(partial(self._heard, server_id)))
            self._followers[server_id] = servers[server_id].source, task, follower
        await asyncio.gather(*ended, return_exceptions=True)

    async def _poll(self) -> None:
        self._polling_since = time.monotonic()
        try:
            store = self._state.store
            if self._failure or store.snapshot is not self._polled or not store.is_surely_current():
                await self._state.sync()
                self._polled = store.snapshot
            else:
                await self._state.team.keep_fresh()
            if isinstance(self._failure, StoreError):
                _log.info("The database is back.")
            self._failure = None
        except SkillwardError as error:
            if not self._failure:
                _log.error("Nothing is delivered until this is mended: %s", one_line(error.for_people()))
            self._failure = error
        self._polling_since = None


def _has_say(server: ServerRecord, snapshot: Snapshot) -> bool:
    records = snapshot.skills[server.id].values()
    return any(record.valid_approvals and not is_settled(record, server.on_change) for record in records)
