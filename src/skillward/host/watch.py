"""Keep a long-running host current with other processes' decisions and with its servers."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from skillward.errors import SkillwardError, StoreError
from skillward.host.refresh import Refresher
from skillward.host.registry import Registry
from skillward.host.state import State
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.trust.records import ServerRecord

_log = logging.getLogger("skillward.host")

_POLL_SECONDS = 0.2  # Well inside the second within which a decision must take effect.
_STALE_SECONDS = 3  # A database that hangs counts as lost after this long without an answer.
_FIRST_REFRESH_SECONDS = 3  # How long a slow server may hold up the first answer.
_IDLE_FACTOR = 10  # A large listing is not polled so often that it takes over a tenth of our time.


class Watch:
    def __init__(self, state: State) -> None:
        self._state = state
        self._followers: dict[str, tuple[Source, asyncio.Task[None]]] = {}
        self._heard_from: set[str] = set()
        self._ready, self._changed = asyncio.Event(), asyncio.Event()
        self._failure: StoreError | None = None
        self._polling_since: float | None = None

    async def registry(self) -> Registry:
        """The latest decisions. Raises `StoreError` while they cannot be known."""
        if not self._ready.is_set():
            await self._ready.wait()
        if self._failure or (self._polling_since and time.monotonic() - self._polling_since > _STALE_SECONDS):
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
                await self._follow_each(registry.snapshot.servers, refresher)
                if self._heard_from >= set(self._followers) or time.monotonic() > started + _FIRST_REFRESH_SECONDS:
                    self._ready.set()
                if registry is not announced:
                    announced = registry
                    self._changed.set()
                    self._changed = asyncio.Event()
                await asyncio.sleep(_POLL_SECONDS if self._ready.is_set() else 0.02)
        finally:
            await self._follow_each({}, refresher)

    async def _follow_each(self, servers: Mapping[str, ServerRecord], refresher: Refresher) -> None:
        """One task for each server, begun anew when its source changes."""
        ended = []
        for server_id, (source, task) in list(self._followers.items()):
            if server_id not in servers or servers[server_id].source != source:
                task.cancel()
                ended.append(self._followers.pop(server_id)[1])
        for server_id in servers.keys() - self._followers.keys():
            self._followers[server_id] = (
                servers[server_id].source,
                asyncio.create_task(self._follow(servers[server_id], refresher)),
            )
        await asyncio.gather(*ended, return_exceptions=True)

    async def _poll(self) -> None:
        self._polling_since = time.monotonic()
        try:
            await self._state.sync()
            if self._failure:
                _log.info("The database is back.")
            self._failure = None
        except StoreError as error:
            if not self._failure:
                _log.error("Nothing is delivered until this is mended: %s", one_line(error.for_people()))
            self._failure = error
        self._polling_since = None

    async def _follow(self, server: ServerRecord, refresher: Refresher) -> None:
        limits, link, failures = self._state.limits, self._state.link(server), 0
        try:
            with suppress(StoreError):
                await refresher.recall_refusal(server)
            while True:
                server = self._state.store.snapshot.servers.get(server.id, server)
                started = time.monotonic()
                try:
                    await refresher.server(server)
                    failures = 0
                except SkillwardError as error:
                    if not failures:
                        _log.warning("%s: %s", server.label, one_line(error.for_people()))
                    failures += 1
                except Exception:  # A fault of ours must not end the watch in silence.
                    if not failures:
                        _log.exception("%s could not be refreshed.", server.label)
                    failures += 1
                link.watched = True
                self._heard_from.add(server.id)
                took = time.monotonic() - started
                if failures:
                    await asyncio.sleep(min(_POLL_SECONDS * 2 ** min(failures, 10), limits.fresh_max_seconds / 2))
                    continue
                await asyncio.sleep(max(_POLL_SECONDS, took))  # However many notifications a server sends.
                wait = min(max(link.lifetime, took * _IDLE_FACTOR), limits.fresh_max_seconds)
                with suppress(TimeoutError, SkillwardError):
                    async with asyncio.timeout(wait - _POLL_SECONDS):
                        await link.upstream.changed()
        finally:
            link.watched = False  # Each load then refreshes for itself.
