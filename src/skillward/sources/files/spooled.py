"""A tree whose files lie in one nameless temporary file, which not even a killed process leaves behind.

Repositories, archives and sites are read into one. No name that they hold is ever given to the file system.
"""

import errno
import tempfile
import threading
import weakref
from collections.abc import Generator
from typing import NamedTuple

from skillward.limits import LIMITS
from skillward.sources.files.disk import Kind, ReadFailed, TooLarge
from skillward.sources.files.tree import Tree
from skillward.system import decode_names

OUTSIDE = ".."
"""The target of a symlink that leaves the tree."""


class Spool:
    """Any thread may add and read. Methods raise `ReadFailed`."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0
        """Of what `add` has added."""
        self._seeking = threading.Lock()
        weakref.finalize(self, self.file.close)

    def add(self, data: bytes) -> int:
        """Returns the offset."""
        try:
            with self._seeking:
                offset = self.file.seek(self.size)
                self.size += self.file.write(data)
                self.file.flush()
                return offset
        except OSError as error:
            raise ReadFailed.because_of(error) from None

    def read(self, offset: int, size: int) -> bytes:
        try:
            with self._seeking:
                self.file.seek(offset)
                return self.file.read(size)
        except OSError as error:
            raise ReadFailed.because_of(error) from None


class Blob(NamedTuple):
    """A file's bytes or a symlink's text. One that is too large for any skill is not in the spool."""

    offset: int
    size: int
    executable: bool = False
    stamp: int = 0


class Member(NamedTuple):
    kind: Kind
    blob: Blob | None = None


class _Way(NamedTuple):
    at: str
    stop: str | None
    """Where it ends early: `OUTSIDE`, or the symlink that is not followed."""
    hops: int


class SpooledTree(Tree):
    root = ""
    outside = ("is outside the source", "copy the target in")

    def __init__(self, name: str, shown: str, spool: Spool, subdirectory: str | None = None) -> None:
        """`subdirectory` is where the root lies in a larger whole. A symlink may pass through that and come back."""
        self.name, self.shown, self.spool = name, shown, spool
        self._base = f"/{subdirectory}" if subdirectory else ""
        self._folders: dict[str, dict[str, Kind]] = {"": {}}
        self._blobs: dict[str, Blob] = {}
        self._ways: dict[str, _Way] = {}

    def add(self, path: str, kind: Kind, blob: Blob | None = None) -> None:
        """`path` is relative to the root. Each folder has to be added too."""
        location = f"/{path}"
        self._ways.clear()
        folder, _, name = location.rpartition("/")
        self._folders.setdefault(folder, {})[name] = kind
        if blob:
            self._blobs[location] = blob

    def entries(self, folder: str) -> dict[str, Kind]:
        return self._folders.get(folder, {})

    def kind(self, location: str) -> Kind | None:
        folder, _, name = location.rpartition("/")
        return self.entries(folder).get(name) if location else "folder"

    def target(self, link: str) -> str:
        """Each symlink is walked once, or thousands that lead into one long chain would each walk all of it."""
        walks, entered, way = {"": self._walk(self._base, link)}, [""], None
        while True:
            try:
                at, step = walks[entered[-1]].send(way)  # type: ignore[arg-type]  # None starts it.
            except StopIteration as end:
                way = end.value
                del walks[step := entered.pop()]
                if not entered:
                    return str(way.stop or self._location(way.at))
                self._ways[step] = way
                continue
            if step in walks or self._blobs[step].size > LIMITS.uri_chars:
                way = _Way(at, step, 0)
            elif not (way := self._ways.get(step)):
                if (text := decode_names(self.read(step)[0])).startswith("/"):
                    way = _Way(at, OUTSIDE, 0)
                else:
                    walks[step] = self._walk(at, text)
                    entered.append(step)

    def _walk(self, at: str, path: str) -> Generator[tuple[str, str], _Way, _Way]:
        """From the folder `at` of the whole. Yields each symlink with its folder, and is sent where that leads."""
        hops = 0
        for name in path.split("/"):
            if name == "..":
                if not at:
                    return _Way(at, OUTSIDE, hops)
                at = at.rpartition("/")[0]
            elif name in ("", "."):
                continue
            elif self.kind(step := self._location(f"{at}/{name}")) == "link":
                at, stop, more = yield at, step
                if (hops := hops + 1 + more) > LIMITS.link_hops or stop:
                    return _Way(at, stop or step, hops)
            elif step == OUTSIDE and not self._base.startswith(f"{at}/{name}/"):  # What lies there was not fetched.
                return _Way(at, OUTSIDE, hops)
            else:
                at = f"{at}/{name}"
        return _Way(at, None, hops)

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        if not (blob := self._blobs.get(location)):
            raise OSError(errno.ENOENT, "No such file")
        if blob.size > min(limit, LIMITS.skill_bytes):
            raise TooLarge
        return self.spool.read(blob.offset, blob.size), blob.stamp

    def stamp(self, location: str) -> int:
        return blob.stamp if (blob := self._blobs.get(location)) else 0

    def is_executable(self, location: str) -> bool:
        return self._blobs[location].executable

    def _location(self, whole: str) -> str:
        return whole[len(self._base) :] if f"{whole}/".startswith(f"{self._base}/") else OUTSIDE
