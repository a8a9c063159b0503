"""Find the changes that give no event, as on NFS and in some containers, by comparing files' times with a scan's.

All the sweeps of an event loop share one thread and one allowance of files a second.
"""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from skillward.demand import QUIET_SECONDS, until_beat
from skillward.limits import LIMITS
from skillward.sources.files.disk import ReadFailed
from skillward.sources.files.scan import Scan
from skillward.sources.files.threads import in_thread
from skillward.sources.files.tree import DiskTree

_TICK_SECONDS = 2 * QUIET_SECONDS
_PATIENCE_SECONDS = 1  # A mount that hangs is then left to its thread, and holds up no other sweep.


class Sweep:
    """One set of files to look at, over and over."""

    def __init__(self, look: Callable[[], int]) -> None:
        """`look` blocks, and returns how many files it has looked at."""
        self._look, self._lock = look, threading.Lock()
        self.size = 1
        self.last = time.monotonic()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def run(self) -> bool:
        """Whether it got through. Blocks, but never for another thread."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            with suppress(ReadFailed, OSError):  # The next one makes up for it.
                self.size = max(self._look(), 1)
                return True
            return False
        finally:
            self.last = time.monotonic()
            self._lock.release()


async def run_now(sweeps: Collection[Sweep]) -> bool:
    """Whether all got through in time."""

    def work(checkpoint: Callable[[], None]) -> bool:
        done = 0
        for sweep in sweeps:
            checkpoint()
            done += sweep.run()
        return done == len(sweeps)

    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await in_thread(work)
    return False


async def keep_sweeping(sweeps: Collection[Sweep]) -> None:
    """Each waits in proportion to the root of its size, so a large tree hardly delays a small one, nor many it."""
    while True:
        await asyncio.sleep(until_beat(_TICK_SECONDS))
        unit = sum(math.sqrt(sweep.size) for sweep in sweeps) / LIMITS.swept_files_per_second
        now = time.monotonic()
        if due := [each for each in sweeps if now >= each.last + unit * math.sqrt(each.size) and not each.busy]:
            await run_now(due)


def relied_on(scan: Scan) -> Iterator[tuple[str, int]]:
    """The location of each file that decides what a scan of a folder finds, with its stamp if the scan kept one."""
    tree = scan.tree
    assert isinstance(tree, DiskTree)
    yield from list(tree.checkout.ignore_files.items())
    for skill in scan.by_folder.values():
        for file in skill.files:
            yield file.location, file.stamp
        for path in skill.unreadable:
            yield f"{tree.root}/{path}", 0
        if not skill.files:
            yield os.path.normpath(f"{skill.linked_to or f'{tree.root}/{skill.folder}'}/{skill.skill_file}"), 0
