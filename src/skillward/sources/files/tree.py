"""Files to scan: the interface, and a folder on disk behind it.

A *location* names a file within its tree with every symlink resolved. Nothing outside the served roots gets one.
"""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from skillward.errors import ServerUnreachable
from skillward.limits import LIMITS, Limits
from skillward.rules import Rule
from skillward.skill.entry import digest_of
from skillward.skill.findings import Finding
from skillward.skill.litter import is_litter
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files import disk
from skillward.sources.files.checkout import RULE_NAMES, Checkout
from skillward.sources.files.disk import Kind, ReadFailed, real_path
from skillward.sources.files.ignore import Scope
from skillward.sources.files.private import is_history, is_secret_name
from skillward.system import is_taken, long_path

Refusal = Literal["outside", "private"]


class Tree(ABC):
    """An `OSError` is about one path. Any method may also raise `ReadFailed`, which ends the scan."""

    root: str
    """The root's location."""
    name: str
    """The root folder's own name."""
    shown: str
    """The root as messages name it."""
    outside = ("is outside the served folders", "copy the target in, or serve its folder too")
    """What to say of the target of a symlink that leaves the tree, and the fix."""
    findings: Sequence[Finding] = ()
    """What went wrong while the tree was fetched."""
    unreadable: Sequence[str] = ()
    """The folders that could not be fetched this time."""
    unusable: Mapping[str, tuple[Rule, str]] = {}
    """By name, the rule and the cause for each skill that was offered, and refused as it was fetched."""

    @property
    def mark(self) -> str | None:
        """For `fetching.is_unchanged`, if that can tell. Its first word is the same only for the same files."""
        return None

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Kind]:
        """What a folder holds. Raises `OSError`."""

    @abstractmethod
    def kind(self, location: str) -> Kind | None:
        """None if nothing is there. Raises `PermissionError`."""

    @abstractmethod
    def target(self, link: str) -> str:
        """Where a symlink finally leads, which may be nowhere or outside."""

    @abstractmethod
    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        """A regular file's bytes and stamp. Raises `OSError` or `TooLarge`, and never waits on a pipe or device."""

    @abstractmethod
    def stamp(self, location: str) -> int:
        """A number that changes with the file's content, or 0 if there is no telling."""

    @abstractmethod
    def is_executable(self, location: str) -> bool:
        """Whether a file has the executable bit."""

    def origin(self, folder: str) -> str | None:
        """The commit or the download that a folder came from. `folder` is relative to the root."""
        return None

    def digest(self, data: bytes) -> str:
        """What a scan records of a file's bytes."""
        return digest_of(data)

    def blocks(self, path: str, mover: str) -> bool:
        """Whether something stands at `path` that renaming `mover` would hit. Both are relative to the root."""
        return self.kind(self.target(f"{self.root}/{path}")) is not None

    def roots(self) -> Sequence[str]:
        """Where symlinks may lead."""
        return [self.root]

    def root_scope(self, root: str) -> Scope:
        """The rules that reach one of the roots from above. Raises `RulesUnreadable`."""
        return Scope()

    def is_tracked(self, scope: Scope, location: str) -> bool:
        """Whether git tracks this file, or any file in this folder."""
        return True

    def enter(self, scope: Scope, folder: str, names: Collection[str]) -> Scope:
        """The scope inside a folder that holds `names`, given the one from `admit`. Raises `RulesUnreadable`."""
        return scope

    def admit(self, scope: Scope, location: str, name: str, is_folder: bool) -> Scope | None:
        """None if git ignores the entry."""
        if not scope.files or not scope.ignores(location, name, is_folder):
            return scope
        return scope._replace(ignored=True) if self.is_tracked(scope, location) else None

    def reach(self, location: str, is_folder: bool) -> Scope | Refusal:
        """The scope in which a walk from a root would reach `location`, or why none would."""
        refusal: Refusal = "outside"
        for root in self.roots():
            if f"{location}/".startswith(f"{root}/"):
                if scope := self._descend(root, location, is_folder):
                    return scope
                refusal = "private"
        return refusal

    def _descend(self, root: str, location: str, is_folder: bool) -> Scope | None:
        scope, folders = self.root_scope(root), [root]
        for name in location[len(root) :].split("/")[1:]:
            if is_history(name) or is_secret_name(name):
                return None
            scope, at = self.enter(scope, folders[-1], RULE_NAMES), f"{folders[-1]}/{name}"
            if scope.litter or (is_litter(name) and any(self.kind(f"{above}/{SKILL_FILE}") for above in folders)):
                if not self.is_tracked(scope, at):
                    return None
                scope = scope._replace(litter=True)
            if not (admitted := self.admit(scope, at, name, is_folder or at != location)):
                return None
            scope = admitted
            folders.append(at)
        return scope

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
        limits: Limits = LIMITS,
    ) -> None:
        self._changed, self._observe = changed, observe
        self.root, self.shown = real_path(folder), shown
        self.name = os.path.basename(os.path.abspath(folder))
        self._roots = [self.root, *map(real_path, others)]
        self.checkout = Checkout(limits)
        try:
            if disk.kind_of(self.root) != "folder":
                raise ServerUnreachable(f"The folder {self.show('')} is gone.", rule="source-unreachable")
        except PermissionError as error:
            raise ReadFailed.because_of(error) from None

    def entries(self, folder: str) -> dict[str, Kind]:
        self._observe(folder)
        return disk.list_folder(folder)

    def kind(self, location: str) -> Kind | None:
        return disk.kind_of(location)

    def target(self, link: str) -> str:
        return real_path(link)

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        return disk.read_file(location, limit)

    def stamp(self, location: str) -> int:
        try:
            return 0 if location in self._changed else disk.stamp_of(os.lstat(long_path(location)))
        except OSError:  # The file is then read again, which sorts the error.
            return 0

    def is_executable(self, location: str) -> bool:
        status = disk.status_of(location)
        return status is not None and bool(status.st_mode & stat.S_IXUSR)

    def blocks(self, path: str, mover: str) -> bool:
        try:
            return is_taken(f"{self.root}/{mover}", f"{self.root}/{path}")
        except OSError as error:
            disk.raise_unless_about_path(error)
            return False

    def roots(self) -> Sequence[str]:
        return self._roots

    def root_scope(self, root: str) -> Scope:
        return self.checkout.root_scope(root)

    def is_tracked(self, scope: Scope, location: str) -> bool:
        return self.checkout.is_tracked(scope, location)

    def enter(self, scope: Scope, folder: str, names: Collection[str]) -> Scope:
        return self.checkout.enter(scope, folder, names)
