"""The latest scan of each folder and repository, and the skills that they make together. Everything here blocks."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from skillward.errors import ServerUnreachable
from skillward.skill.findings import Finding
from skillward.sources.files.git import GitTree, split_git_source, tracked_paths, without_credentials
from skillward.sources.files.placement import Placed, place
from skillward.sources.files.scan import Scan, existing_folder, scan_tree
from skillward.sources.files.tree import DiskTree, Tree, real_path

_GIT_STATE = ("/.git", "/.git/index", "/.git/info", "/.git/info/exclude")


class Snapshot(NamedTuple):
    placed: dict[str, Placed]
    trees: tuple[Tree | None, ...]
    findings: list[Finding]
    failures: list[ServerUnreachable]


class Sources:
    def __init__(
        self,
        sources: Sequence[str | os.PathLike[str]],
        *,
        strict: bool,
        reserved: Collection[str],
        unlisted: Collection[str],
    ) -> None:
        self._strict, self._reserved, self._unlisted = strict, reserved, unlisted
        unique: dict[str, tuple[str, str | None]] = {}
        for source in sources:
            if isinstance(source, str) and source.startswith("git+"):
                split_git_source(source)
                unique.setdefault(source, (source, None))
            else:
                folder = existing_folder(source)
                unique.setdefault(real_path(folder), (os.fspath(source), folder))
        self._sources = list(unique.values())
        """Each as it was named, with its absolute path if it is a folder."""
        self.folders = [folder for _, folder in self._sources if folder]
        self.observe: Callable[[str], None] = lambda folder: None
        """Told of each folder on disk before it is listed."""
        self._scans: list[Scan | None] = [None] * len(self._sources)
        self._failures: dict[int, ServerUnreachable] = {}
        self._placed: dict[str, Placed] = {}
        self._lock = threading.Lock()  # A cancelled caller's thread may still be at work.

    def update(self, changed: Collection[str] | None, fetch: bool, checkpoint: Callable[[], None]) -> Snapshot:
        """Rescan the `changed` locations, or every folder for None. With `fetch`, or if it never came, fetch git."""
        with self._lock:
            for number, (source, folder) in enumerate(self._sources):
                before = self._scans[number]
                try:
                    if folder:
                        self._scans[number] = self._scan_folder(source, folder, before, changed, checkpoint)
                    elif fetch or not (before or number in self._failures):
                        self._scans[number] = self._scan_git(source, before, checkpoint)
                    else:
                        continue
                    self._failures.pop(number, None)
                except ServerUnreachable as error:
                    self._failures[number] = error
                    self._scans[number] = None if folder else before  # What was fetched is still whole.
            self._placed, findings = place(self._scans, self._reserved, self._unlisted, self._placed)
            findings[:0] = [finding for scan in self._scans if scan for finding in scan.findings]
            for number, failure in self._failures.items():
                source, folder = self._sources[number]
                file = source if folder else without_credentials(source)
                findings.append(Finding(rule=failure.rule, severity="error", message=failure.for_people(), file=file))
            trees = tuple(scan.tree if scan else None for scan in self._scans)
            return Snapshot(self._placed, trees, findings, list(self._failures.values()))

    def _scan_git(self, source: str, before: Scan | None, checkpoint: Callable[[], None]) -> Scan:
        known = before.tree if before and isinstance(before.tree, GitTree) else None
        tree = GitTree.fetch(source, known, checkpoint)
        if before and tree is known:
            return before
        return scan_tree(tree, strict=self._strict, before=before, checkpoint=checkpoint)

    def _scan_folder(
        self,
        source: str,
        folder: str,
        before: Scan | None,
        changed: Collection[str] | None,
        checkpoint: Callable[[], None],
    ) -> Scan:
        tree = DiskTree(folder, shown=source, others=self.folders, changed=changed or (), observe=self.observe)
        changes = None
        old = before.tree if before and isinstance(before.tree, DiskTree) and before.tree.root == tree.root else None
        if before and old and changed is not None and not any(_alters_rules(old, place) for place in changed):
            tree.tracked = old.tracked
            if not (changes := before.changes_for([place for place in changed if "/.git/" not in place])):
                return before
        return scan_tree(tree, strict=self._strict, before=before, changes=changes, checkpoint=checkpoint)


def _alters_rules(tree: DiskTree, location: str) -> bool:
    """Whether a change at `location` can alter what is ignored anywhere in `tree`."""
    if location.endswith("/.git/index"):  # Rewritten for a mere `git status`, which must not cost a whole scan.
        repository = location.removesuffix("/.git/index")
        return repository in tree.tracked and tree.tracked[repository] != tracked_paths(repository)
    return location == tree.root or location.endswith(_GIT_STATE)


def matters(location: str) -> bool:
    """Whether a change here can alter a scan. Most of what git writes cannot."""
    return "/.git/" not in location or location.endswith(_GIT_STATE)
