"""The system's file events, through one subscription for each event loop, however many folders are watched.

On Linux the scan itself asks inotify to watch each folder just before it lists it, so no change falls between the
two, and nothing ignored or outside the roots is watched. watchfiles would first walk the whole tree, through every
symlink, while holding the interpreter's lock. Other systems watch a tree in one call, and there it serves well.
"""

import asyncio
import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import anyio

_SETTLE_SECONDS = 0.04  # An editor's save is several steps.
_REST_SECONDS = 0.4  # After events that were news to nobody, such as a log's.
_EVENT = struct.Struct("iIII")
_CHANGES = 0x3CE  # IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_FOLDER_ITSELF = 0x3000000  # IN_ONLYDIR, IN_DONT_FOLLOW
_OVERFLOW, _REMOVED = 0x4000, 0x8000


@dataclass(eq=False)
class Listener:
    report: Callable[[Collection[str] | None], bool]
    """Takes changed locations, or None if anything may have changed. Returns whether that was news."""
    roots: Collection[str] = ()
    refused: bool = False
    """Whether the system has refused to watch one of its folders."""
    folders: dict[int, str] = field(default_factory=dict)
    """By inotify's number."""


class Events:
    """Watches whole trees, through watchfiles."""

    def __init__(self) -> None:
        self.listeners: set[Listener] = set()
        self._outdated = asyncio.Event()

    def listen(self, listener: Listener, roots: Collection[str]) -> None:
        """Call it again when a root was replaced."""
        listener.roots = roots
        self.listeners.add(listener)
        self._outdated.set()

    def add(self, listener: Listener, folder: str) -> None:
        """Called by a scan, from its thread, before it lists `folder`."""

    def leave(self, listener: Listener) -> None:
        self.listeners.discard(listener)
        self._outdated.set()

    def close(self) -> None:
        """Once `run` has ended."""

    async def run(self) -> None:
        import watchfiles

        while True:
            await self._outdated.wait()
            await asyncio.sleep(_SETTLE_SECONDS)  # Listeners come many at a time.
            self._outdated.clear()
            if not (roots := {root for each in self.listeners for root in each.roots if os.path.isdir(root)}):
                continue
            events = watchfiles.awatch(
                *roots, watch_filter=None, debounce=200, stop_event=self._outdated, ignore_permission_denied=True
            )
            with suppress(OSError):  # A root is gone, or we have no descriptor to watch with. Sweeps make up for it.
                async with aclosing(events):
                    async for batch in events:
                        changed = {path.replace(os.sep, "/") for _, path in batch}
                        for listener in self.listeners:
                            below = tuple(f"{root}/" for root in listener.roots)
                            listener.report([path for path in changed if f"{path}/".startswith(below)])
                        if not roots.isdisjoint(changed):  # It may have been removed and made again.
                            self._outdated.set()


class InotifyEvents(Events):
    """Watches the folders that scans list."""

    def __init__(self) -> None:
        super().__init__()
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = -1
        if sys.platform == "linux":
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, listener: Listener, folder: str) -> None:
        if listener not in self.listeners:  # A cancelled scan may still be at work.
            return
        number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder or "/"), _CHANGES | _FOLDER_ITSELF)
        if number >= 0:
            listener.folders[number] = folder
        elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM, errno.EBADF):
            listener.refused = True

    def leave(self, listener: Listener) -> None:
        super().leave(listener)
        if self.listeners:  # Else closing ends every watch at once.
            for number in set(listener.folders).difference(*(other.folders for other in self.listeners)):
                self._libc.inotify_rm_watch(self._descriptor, number)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    async def run(self) -> None:
        while self._descriptor >= 0:
            await anyio.wait_readable(self._descriptor)
            await asyncio.sleep(_SETTLE_SECONDS)
            events = self._drain()
            if not sum(listener.report(_changes_for(listener, events)) for listener in self.listeners):
                await asyncio.sleep(_REST_SECONDS)

    def _drain(self) -> set[tuple[int, int, bytes]]:
        """The folder's number, the flags that matter and the name, once for each."""
        try:
            data = os.read(self._descriptor, 1 << 20)
        except BlockingIOError:
            return set()
        events, at = set(), 0
        while at < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            events.add((number, mask & (_OVERFLOW | _REMOVED), data[at - length : at]))
        return events


def _changes_for(listener: Listener, events: Collection[tuple[int, int, bytes]]) -> set[str] | None:
    changed = {
        f"{folder}/" + os.fsdecode(name.rstrip(b"\0"))
        for number, _, name in events
        if name and (folder := listener.folders.get(number)) is not None
    }
    removed = {listener.folders.pop(number, None) for number, flags, _ in events if flags & _REMOVED}
    lost = any(flags & _OVERFLOW for _, flags, _ in events)
    return None if lost or not removed.isdisjoint(listener.roots) else changed


def open_events() -> Events:
    return InotifyEvents() if sys.platform == "linux" else Events()
