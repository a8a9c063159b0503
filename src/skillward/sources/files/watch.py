"""Tell which locations below some folders have changed.

On Linux the scan itself asks inotify to watch each folder just before it lists it, so no change falls between the
two, and nothing ignored or outside the roots is watched. watchfiles would first walk the whole tree, through every
symlink, while holding the interpreter's lock. Other systems watch a tree in one call, and there it serves well.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import anyio

from skillward.sources.files.disk import ReadFailed, real_path

Batches = AsyncGenerator[set[str] | None]
"""Changed locations. None means that anything may have changed."""

_TICK_SECONDS = 0.4  # Between looks at whether a root was removed or replaced, and between rescans when polling.
_SETTLE_SECONDS = 0.04  # An editor's save is several steps.
_EVENT = struct.Struct("iIII")
_CHANGES = 0x3CE  # IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_FOLDER_ITSELF = 0x3000000  # IN_ONLYDIR, IN_DONT_FOLLOW
_OVERFLOW, _REMOVED = 0x4000, 0x8000


class Watcher:
    """Watches whole trees, through watchfiles."""

    polling = False
    """The system refused to watch, so everything is rescanned over and over."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._roots = self._identify_roots()

    def add(self, folder: str) -> None:
        """Called by a scan, from its thread, before it lists `folder`."""

    def close(self) -> None:
        """Stop watching."""

    async def batches(self) -> Batches:
        import watchfiles

        while True:
            while not self._roots and not self._roots_replaced():
                await anyio.sleep(_TICK_SECONDS)
            events = watchfiles.awatch(
                *self._roots,
                watch_filter=None,
                debounce=200,
                rust_timeout=int(_TICK_SECONDS * 1000),
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            started = False
            try:
                async with aclosing(events):
                    async for batch in events:
                        if self._roots_replaced():
                            break
                        if batch or not started:
                            yield {path.replace(os.sep, "/") for _, path in batch} if started else None
                        started = True
            except OSError:  # A root is gone, or we have no descriptor to watch with.
                await anyio.sleep(_TICK_SECONDS)
            self._roots = self._identify_roots()
            yield None

    def _roots_replaced(self) -> bool:
        before, self._roots = self._roots, self._identify_roots()
        return before != self._roots

    def _identify_roots(self) -> dict[str, int]:
        roots = {}
        for folder in self._folders:
            with suppress(OSError, ReadFailed):
                roots[real_path(folder)] = os.stat(folder).st_ino
        return roots


class InotifyWatcher(Watcher):
    """Watches the folders that scans list."""

    def __init__(self, folders: Sequence[str]) -> None:
        super().__init__(folders)
        libc = ctypes.CDLL(None, use_errno=True)
        self._add_watch = libc.inotify_add_watch
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watched: dict[int, str] = {}
        self.polling = self._descriptor < 0

    def add(self, folder: str) -> None:
        if self._descriptor < 0:
            return
        number = self._add_watch(self._descriptor, os.fsencode(folder or "/"), _CHANGES | _FOLDER_ITSELF)
        if number >= 0:
            self._watched[number] = folder
        elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM):
            self.polling = True

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    async def batches(self) -> Batches:
        while not self.polling:
            with anyio.move_on_after(_TICK_SECONDS):
                await anyio.wait_readable(self._descriptor)
            await anyio.sleep(_SETTLE_SECONDS)
            changed = self._drain()
            if self._roots_replaced() or changed is None:
                yield None
            elif changed:
                yield changed
        self.close()
        while True:
            yield None
            await anyio.sleep(_TICK_SECONDS)

    def _drain(self) -> set[str] | None:
        try:
            events = os.read(self._descriptor, 1 << 20)
        except BlockingIOError:
            return set()
        changed, lost, at = set(), False, 0
        while at < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            if mask & _OVERFLOW:
                lost = True
            elif mask & _REMOVED:
                # A root that is removed and made again may get its old inode back.
                lost |= self._watched.pop(number, None) in self._roots
            elif length and (folder := self._watched.get(number)) is not None:
                name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
                changed.add(f"{folder}/{name}")
        return None if lost else changed


def watcher_for(folders: Sequence[str]) -> Watcher:
    return InotifyWatcher(folders) if sys.platform == "linux" else Watcher(folders)
