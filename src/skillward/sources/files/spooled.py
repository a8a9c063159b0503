"""A tree whose files lie in one nameless temporary file, which not even a killed process leaves behind.

Repositories, archives and sites are read into one. No name that they hold is ever given to the file system.
"""

import errno
import os
import tempfile
import threading
import weakref
from typing import NamedTuple

from skillward.limits import LIMITS
from skillward.sources.files.disk import Kind, ReadFailed, TooLarge
from skillward.sources.files.tree import Tree

OUTSIDE = ".."
"""The target of a symlink that leaves the tree."""

_LINK_HOPS = 40  # What Linux follows.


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


class SpooledTree(Tree):
    root = ""
    outside = ("is outside the source", "copy the target in")

    def __init__(self, name: str, shown: str, spool: Spool, subdirectory: str | None = None) -> None:
        """`subdirectory` is where the root lies in a larger whole. A symlink may pass through that and come back."""
        self.name, self.shown, self.spool = name, shown, spool
        self._base = f"/{subdirectory}" if subdirectory else ""
        self._folders: dict[str, dict[str, Kind]] = {"": {}}
        self._blobs: dict[str, Blob] = {}

    def add(self, path: str, kind: Kind, blob: Blob | None = None) -> None:
        """`path` is relative to the root. Each folder has to be added too."""
        location = f"/{path}"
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
        at, rest, hops = self._base, link.split("/")[::-1], 0
        while rest:
            name = rest.pop()
            if name == "..":
                if not at:
                    return OUTSIDE
                at = at.rpartition("/")[0]
            elif name in ("", "."):
                continue
            elif self.kind(step := self._location(f"{at}/{name}")) == "link":
                if (hops := hops + 1) > _LINK_HOPS or self._blobs[step].size > LIMITS.uri_chars:
                    return step
                if (text := os.fsdecode(self.read(step)[0])).startswith("/"):
                    return OUTSIDE
                rest += text.split("/")[::-1]
            elif step == OUTSIDE and not self._base.startswith(f"{at}/{name}/"):  # What lies there was not fetched.
                return OUTSIDE
            else:
                at = f"{at}/{name}"
        return self._location(at)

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
