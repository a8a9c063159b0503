"""Files to scan: the interface, and a folder on disk behind it.

A *location* names a file within its tree with every symlink resolved. Nothing outside the served roots gets one.
"""

import errno
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal

from skillward.errors import ServerUnreachable
from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.sources.files.ignore import IgnoreFile, Scope
from skillward.sources.files.private import is_history, is_secret_name

Kind = Literal["file", "folder", "link", "submodule", "special"]

_OPEN = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_CLOCK_TICK_NS = 20_000_000  # A second edit within one tick of the file system's clock would leave the same times.


class TooLarge(Exception):
    """A file is larger than what is left of its skill's allowance."""


class Tree(ABC):
    root: str
    """The root's location."""
    name: str
    """The root folder's own name."""
    shown: str
    """The root as messages name it."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Kind]:
        """What a folder holds. Raises `OSError`."""

    @abstractmethod
    def kind(self, location: str) -> Kind | None: ...

    @abstractmethod
    def target(self, link: str) -> str:
        """Where a symlink finally leads, which may be nowhere or outside."""

    @abstractmethod
    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        """A regular file's bytes and stamp. Raises `OSError` or `TooLarge`, and never waits on a pipe or device."""

    @abstractmethod
    def stamp(self, location: str) -> int:
        """A number that changes with the file's content, or 0 if there is no telling."""

    def digest(self, data: bytes) -> str:
        """What a scan records of a file's bytes."""
        return digest_of(data)

    def blocks(self, path: str, mover: str) -> bool:
        """Whether something stands at `path` that renaming `mover` would hit. Both are relative to the root."""
        return self.kind(self.target(f"{self.root}/{path}")) is not None

    def roots(self) -> Sequence[str]:
        """Where symlinks may lead."""
        return [self.root]

    def enter(self, scope: Scope, folder: str, names: Collection[str]) -> Scope:
        """The scope inside a folder that holds `names`, given the scope that `admit` gave it."""
        return scope

    def admit(self, scope: Scope, location: str, name: str, is_folder: bool) -> Scope | None:
        """None if git ignores the entry."""
        return scope

    def reach(self, location: str, is_folder: bool) -> Scope | str:
        """The scope in which a walk from a root would reach `location`, or why none would."""
        refusal = "is outside the served folders"
        for root in self.roots():
            if not f"{location}/".startswith(f"{root}/"):
                continue
            scope: Scope | None = Scope(repository=root)
            at = root
            for name in location[len(root) :].split("/")[1:]:
                if scope and not is_history(name) and not is_secret_name(name):
                    scope = self.enter(scope, at, (".git", ".gitignore"))
                    at = f"{at}/{name}"
                    scope = self.admit(scope, at, name, is_folder or at != location)
                else:
                    scope = None
            if scope:
                return scope
            refusal = "is private or ignored by git"
        return refusal

    def show(self, path: str) -> str:
        """A path relative to the root, for a message."""
        whole = f"{self.shown.rstrip('/')}/{path}".removeprefix("./") if path else self.shown
        return whole if whole.isascii() else os.fsencode(whole).decode(errors="backslashreplace")


class DiskTree(Tree):
    """A folder as it is now. Ignore rules and tracked files are read once, so each scan takes a new one.

    Symlinks may also lead into `others`. Files in `changed` are read again whatever their times say. `observe` is told
    of each folder before anything in it is looked at.
    """

    def __init__(
        self,
        folder: str,
        *,
        shown: str,
        others: Sequence[str] = (),
        changed: Collection[str] = (),
        observe: Callable[[str], None] = lambda folder: None,
    ) -> None:
        self._changed, self._observe = changed, observe
        self.root, self.shown = real_path(folder), shown
        self.name = os.path.basename(os.path.abspath(folder))
        self._roots = [self.root, *map(real_path, others)]
        self._ignore_files: dict[str, tuple[IgnoreFile, ...]] = {}
        self.tracked: dict[str, frozenset[str]] = {}
        if not os.path.isdir(folder):
            raise ServerUnreachable(f"The folder {self.show('')} is gone.", rule="source-unreachable")

    def entries(self, folder: str) -> dict[str, Kind]:
        self._observe(folder)
        with os.scandir(folder or "/") as found:
            return {
                e.name: "link" if e.is_symlink() else "file" if e.is_file() else "folder" if e.is_dir() else "special"
                for e in found
            }

    def kind(self, location: str) -> Kind | None:
        try:
            return _KINDS.get(stat.S_IFMT(os.lstat(location or "/").st_mode), "special")
        except OSError:
            return None

    def target(self, link: str) -> str:
        return real_path(link)

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        descriptor = os.open(location, _OPEN)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            if status.st_size > limit:
                raise TooLarge
            stamp = _stamp(status)
            return os.read(descriptor, status.st_size), stamp
        finally:
            os.close(descriptor)

    def stamp(self, location: str) -> int:
        try:
            return 0 if location in self._changed else _stamp(os.lstat(location))
        except OSError:
            return 0

    def blocks(self, path: str, mover: str) -> bool:
        try:  # Where case does not count, `pdf` is `PDF` itself.
            return not os.path.samestat(os.lstat(f"{self.root}/{path}"), os.lstat(f"{self.root}/{mover}"))
        except OSError:
            return False

    def roots(self) -> Sequence[str]:
        return self._roots

    def enter(self, scope: Scope, folder: str, names: Collection[str]) -> Scope:
        if ".git" in names and self.kind(f"{folder}/.git"):
            self._observe(f"{folder}/.git")
            self._observe(f"{folder}/.git/info")
            scope = Scope(scope.files + self._ignore_file(folder, ".git/info/exclude"), folder, scope.ignored)
        if ".gitignore" in names:
            scope = scope._replace(files=self._ignore_file(folder, ".gitignore") + scope.files)
        return scope

    def admit(self, scope: Scope, location: str, name: str, is_folder: bool) -> Scope | None:
        if not scope.files or not scope.ignores(location, name, is_folder):
            return scope
        if scope.repository not in self.tracked:
            from skillward.sources.files.git import (
                tracked_paths,  # Starts a process, so only when something is ignored.
            )

            self.tracked[scope.repository] = tracked_paths(scope.repository)
        is_tracked = location[len(scope.repository) + 1 :] in self.tracked[scope.repository]
        return scope._replace(ignored=True) if is_tracked else None

    def _ignore_file(self, folder: str, name: str) -> tuple[IgnoreFile, ...]:
        if (location := f"{folder}/{name}") not in self._ignore_files:
            self._ignore_files[location] = ()
            with suppress(OSError, TooLarge):
                data = self.read(real_path(location))[0].removeprefix(b"\xef\xbb\xbf")
                if any(line.strip() and not line.startswith(b"#") for line in data.splitlines()):
                    self._ignore_files[location] = (IgnoreFile(folder, os.fsdecode(data)),)
        return self._ignore_files[location]


def real_path(path: str) -> str:
    """`path` without symlinks, with forward slashes and none at the end."""
    return os.path.realpath(path).replace(os.sep, "/").rstrip("/")


def _stamp(status: os.stat_result) -> int:
    if abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_TICK_NS:
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
