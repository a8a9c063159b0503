"""Tell which locations below some folders have changed: at once by the system's events, and else by sweeps."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from skillward.limits import LIMITS
from skillward.sources.files.disk import ABSENT, ReadFailed, real_path, stamp_at
from skillward.sources.files.events import Listener, open_events
from skillward.sources.files.restless import Restless
from skillward.sources.files.scans import Sources, matters
from skillward.sources.files.sweep import Sweep, keep_sweeping, relied_on, run_now
from skillward.sources.files.tree import DiskTree

Changed = set[str] | None
"""Changed locations. None means that anything may have changed."""

_ANYTHING = "/"  # No location ends with a slash.


class _Shared:
    """What the watchers of one event loop have between them. It ends with the last of them."""

    def __init__(self) -> None:
        self.events, self.sweeps = open_events(), set[Sweep]()
        self.tasks = [asyncio.create_task(self.events.run()), asyncio.create_task(keep_sweeping(self.sweeps))]


_shared: dict[asyncio.AbstractEventLoop, _Shared] = {}


class Watcher:
    """Watches the folders that the scans of `sources` list. One task at a time may wait for its `changes`."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._loop = sources, asyncio.get_running_loop()
        self._restless, self._news = Restless(), asyncio.Event()
        self._swept: deque[Changed] = deque()  # From the sweeps' threads.
        self._differing: dict[str, int] = {}  # The last stamp of each file for which the scan has another, or none.
        self._sweeps = self._around, self._inside = Sweep(self._sweep_around), Sweep(self._sweep_inside)
        self._listener = Listener(self._on_events)
        self._roots = self._identify_roots()
        self._shared = _shared[self._loop] = _shared.get(self._loop) or _Shared()
        self._shared.sweeps.update(self._sweeps)
        self._listen()
        sources.observe = self._add

    @property
    def refused(self) -> bool:
        """Whether the system has refused to watch a folder, which leaves it to the sweeps."""
        return self._listener.refused

    def watch_listed(self) -> None:
        """Watch what scans listed before there was a watcher. A `look` finds what has changed since. Blocks."""
        for folder in list(self._sources.listed):
            self._add(folder)

    def scanned(self) -> None:
        """After a whole scan, which has looked at all that a sweep would."""
        skills = (skill for scan in self._sources.folder_scans() for skill in scan.by_folder.values())
        self._inside.size = 1 + len(self._sources.listed) + sum(len(skill.files) for skill in skills)
        self._inside.last = time.monotonic()

    async def changes(self) -> Changed:
        """Wait for some. Cancelling it loses none."""
        while not (taken := self._restless.take(now := time.monotonic())):
            self._news.clear()
            due = self._restless.next_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(due and due - now):
                    await self._news.wait()
        return _as_changed(taken)

    async def look(self, *, whatever_the_size: bool = False) -> bool:
        """Sweep now. Returns whether that was thorough, which in a large tree would hold up a request too long."""
        sweeps = [each for each in self._sweeps if whatever_the_size or each.size <= LIMITS.swept_files_per_request]
        return await run_now(sweeps) and len(sweeps) == len(self._sweeps)

    def take(self) -> Changed:
        """All that is known to have changed, even what keeps changing and would have to wait."""
        self._collect()
        return _as_changed(self._restless.take(time.monotonic(), everything=True))

    async def close(self) -> None:
        shared = self._shared
        shared.sweeps.difference_update(self._sweeps)
        shared.events.leave(self._listener)
        if not shared.sweeps:
            del _shared[self._loop]
            for task in shared.tasks:
                task.cancel()
            ended = asyncio.gather(*shared.tasks, return_exceptions=True)
            ended.add_done_callback(lambda _: shared.events.close())
            await asyncio.shield(ended)

    def _listen(self) -> None:
        self._shared.events.listen(self._listener, {real for real, _ in self._roots.values()})

    def _add(self, folder: str) -> None:
        self._shared.events.add(self._listener, folder)

    def _on_events(self, changed: Collection[str] | None) -> bool:
        """A sweep still reports the folder of a new name: another may have come with it, and have given no event."""
        return self._note(changed and [*filter(matters, changed)])

    def _note(self, changed: Collection[str] | None) -> bool:
        if changed is not None and not changed:
            return False
        was_waiting = self._restless.next_due() is not None
        is_due = self._restless.note([_ANYTHING] if changed is None else changed, time.monotonic())
        if is_due or not was_waiting:
            self._news.set()
        return is_due

    def _collect(self) -> None:
        while self._swept:
            if (changed := self._swept.popleft()) is None and self._around in self._shared.sweeps:
                self._listen()
            self._note(changed)

    def _found(self, changed: Changed) -> None:
        if changed is None or changed:
            self._swept.append(changed)
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._collect)

    def _sweep_around(self) -> int:
        """The roots themselves, git's own files and the ignore files above the roots, of which no event tells."""
        before, self._roots = self._roots, self._identify_roots()
        if before != self._roots:
            self._found(None)
        checkouts = [scan.tree.checkout for scan in self._sources.folder_scans() if isinstance(scan.tree, DiskTree)]
        self._found({location for checkout in checkouts for location in checkout.changed_files()})
        return len(self._sources.folders) + sum(checkout.size for checkout in checkouts)

    def _sweep_inside(self) -> int:
        listed, changed, differing = self._sources.listed, set(), {}
        folders = list(listed.items())
        for folder, then in folders:
            if (stamp := stamp_at(folder)) != then or not stamp:
                changed.add(folder)
                listed[folder] = stamp
            if stamp == ABSENT:
                listed.pop(folder, None)
        count = len(folders)
        for scan in self._sources.folder_scans():
            for location, then in relied_on(scan):
                count += 1
                if (stamp := stamp_at(location)) != then or not stamp:
                    differing[location] = stamp
                    if not stamp or stamp != self._differing.get(location):
                        changed.add(location)
        self._differing = differing
        self._found(changed)
        return count

    def _identify_roots(self) -> dict[str, tuple[str, int]]:
        roots = {}
        for folder in self._sources.folders:
            with suppress(OSError, ReadFailed):
                roots[folder] = real_path(folder), os.stat(folder).st_ino
        return roots


def _as_changed(taken: set[str]) -> Changed:
    return None if _ANYTHING in taken else taken
