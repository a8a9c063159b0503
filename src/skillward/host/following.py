"""Keep one source fresh: by its cache hint while its skills are in use, and else by what it announces."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from skillward.demand import Demand
from skillward.errors import SkillwardError, StoreError
from skillward.host.refresh import Refresher
from skillward.host.state import State
from skillward.skill.inert import one_line
from skillward.sources.local import LocalUpstream
from skillward.store.audit.chain import now
from skillward.trust.records import ServerRecord

_log = logging.getLogger("skillward.host")

_PAUSE_SECONDS = 0.2  # After each listing, however many changes a source announces.
_LISTING_FACTOR = 10  # A large listing is not polled so often that it takes over a tenth of our time.


class Follower:
    def __init__(self, state: State, refresher: Refresher, server: ServerRecord) -> None:
        self._state, self._refresher, self._server = state, refresher, server
        self._link, self._failures = state.link(server), 0
        self._listed = 0.0
        self.demand = Demand()

    @property
    def is_quick(self) -> bool:
        """Whether a request may as well wait for its next listing."""
        return self._link.asked and self._link.listing_seconds < 1

    async def run(self, heard: Callable[[], None]) -> None:
        """`heard` is called after each answer or failure."""
        link, longest = self._link, self._state.limits.fresh_max_seconds
        link.demand, self.demand.resting = self.demand, True
        try:
            with suppress(StoreError):
                await self._refresher.recall_refusal(self._server)
            must_list = True
            while True:
                await self._refresh(must_list)
                self.demand.answered()
                heard()
                if self._failures:  # No request waits for it meanwhile.
                    await asyncio.sleep(min(_PAUSE_SECONDS * 2 ** min(self._failures, 10), longest / 2))
                must_list = bool(self._failures) or await self._wait()
        finally:
            if link.demand is self.demand:  # Else another watch of the same host follows it.
                link.demand = None  # Each load then refreshes for itself.
            self.demand.answered()

    async def _refresh(self, must_list: bool) -> None:
        link, upstream = self._link, self._link.upstream
        server = self._server = self._state.store.snapshot.servers.get(self._server.id, self._server)
        try:
            if not must_list and isinstance(upstream, LocalUpstream) and await upstream.is_unchanged():
                link.reached = now()
                link.mark_fresh()
                return
            started = time.monotonic()
            await self._refresher.server(server)
            self._listed = time.monotonic()
            link.listing_seconds, self._failures = self._listed - started, 0
            if isinstance(upstream, LocalUpstream):
                await upstream.watch()
        except SkillwardError as error:
            if not self._failures:
                _log.warning("%s: %s", server.label, one_line(error.for_people()))
            self._failures += 1
        except Exception:  # A fault of ours must not end the watch in silence.
            if not self._failures:
                _log.exception("%s could not be refreshed.", server.label)
            self._failures += 1

    async def _wait(self) -> bool:
        """Until it is time to ask again. Returns False if only because a request relies on the source."""
        link, limits, demand = self._link, self._state.limits, self.demand
        took = link.listing_seconds
        # An MCP server is asked as often as any cache hint may last, since it need not announce what it changes.
        # So is any other source while reviewers wait to be told of its changes.
        is_awaited = self._state.store.snapshot.policy.notify
        idle = min(limits.idle_seconds, limits.fresh_max_seconds) if is_awaited else limits.idle_seconds
        due = self._listed + (limits.fresh_max_seconds if link.kind.mcp else idle * max(1, took))
        holds = min(max(link.lifetime, took * _LISTING_FACTOR), limits.fresh_max_seconds)
        stale = min(time.monotonic() + holds, due)
        await asyncio.sleep(max(_PAUSE_SECONDS, self._listed + took - time.monotonic()))
        tasks = [announced := asyncio.create_task(self._announced())]
        try:
            await asyncio.wait(tasks, timeout=stale - time.monotonic())
            if not announced.done() and not demand.wanted.is_set():
                demand.resting = True
                tasks.append(asyncio.create_task(demand.wanted.wait()))
                await asyncio.wait(tasks, timeout=due - time.monotonic(), return_when=asyncio.FIRST_COMPLETED)
            return announced.done() or not demand.wanted.is_set() or time.monotonic() >= due
        finally:
            for task in tasks:
                task.cancel()

    async def _announced(self) -> bool:
        with suppress(SkillwardError):
            await self._link.upstream.changed()
        return True
