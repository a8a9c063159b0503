"""The latest scan of each folder and repository, and the skills that they make together. Everything here blocks."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from skillward.errors import ServerUnreachable
from skillward.limits import Limits
from skillward.skill.findings import Finding
from skillward.sources.files.checkout import Checkout
from skillward.sources.files.disk import ReadFailed, real_path
from skillward.sources.files.git import GitTree, split_git_source
from skillward.sources.files.git_program import without_credentials
from skillward.sources.files.placement import Placement, place
from skillward.sources.files.scan import Scan, existing_folder, scan_tree
from skillward.sources.files.tree import DiskTree


class Snapshot(NamedTuple):
    placement: Placement
    scans: tuple[Scan | None, ...]
    """For each source, its last whole scan. None if it has had none, or if its folder is gone."""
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
        limits: Limits,
    ) -> None:
        self._strict, self._reserved, self._unlisted, self._limits = strict, reserved, unlisted, limits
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
        self._placement = Placement({}, {}, {}, [])
        self._lock = threading.Lock()  # A cancelled caller's thread may still be at work.

    def update(self, changed: Collection[str] | None, fetch: bool, checkpoint: Callable[[], None]) -> Snapshot:
        """Rescan the `changed` locations, or every folder for None. With `fetch`, or if it was never tried, fetch git.

        A source that we fail to read keeps its last scan, and is scanned whole the next time.
        """
        with self._lock:
            for number, (source, folder) in enumerate(self._sources):
                before = self._scans[number]
                try:
                    if folder:
                        places = None if number in self._failures else changed
                        self._scans[number] = self._scan_folder(source, folder, before, places, checkpoint)
                    elif fetch or not (before or number in self._failures):
                        self._scans[number] = self._scan_git(source, before, checkpoint)
                    else:
                        continue
                    self._failures.pop(number, None)
                except OSError as error:  # Even an import needs a descriptor.
                    self._failures[number] = ReadFailed.because_of(error)
                except MemoryError:
                    self._failures[number] = ReadFailed("Cannot allocate memory")
                except ServerUnreachable as error:
                    self._failures[number] = error
                    if folder and not isinstance(error, ReadFailed):  # The folder is gone.
                        self._scans[number] = None
            self._placement = place(self._scans, self._reserved, self._unlisted, self._placement.served)
            findings = [finding for scan in self._scans if scan for finding in scan.findings] + self._placement.findings
            for number, failure in self._failures.items():
                source, folder = self._sources[number]
                file = source if folder else without_credentials(source)
                findings.append(Finding(rule=failure.rule, severity="error", message=failure.for_people(), file=file))
            return Snapshot(self._placement, tuple(self._scans), findings, list(self._failures.values()))

    def changed_git_files(self) -> set[str]:
        """The changed ones among git's own files and the ignore files above the folders, which no watcher covers."""
        changed: set[str] = set()
        for number, scan in enumerate(self._scans):
            if scan and isinstance(scan.tree, DiskTree) and number not in self._failures:
                with suppress(ReadFailed):  # The next look makes up for it.
                    changed |= scan.tree.checkout.changed_files()
        return changed

    def _scan_git(self, source: str, before: Scan | None, checkpoint: Callable[[], None]) -> Scan:
        known = before.tree if before and isinstance(before.tree, GitTree) else None
        tree = GitTree.fetch(source, known, checkpoint, self._limits)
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
        tree = DiskTree(
            folder, shown=source, others=self.folders, changed=changed or (), observe=self.observe, limits=self._limits
        )
        changes = None
        old = before.tree if before and isinstance(before.tree, DiskTree) and before.tree.root == tree.root else None
        if before and old and changed is not None and not any(_alters_rules(old, place) for place in changed):
            tree.checkout = Checkout(self._limits, old.checkout)
            if not (changes := before.changes_for([place for place in changed if matters(place)])):
                return before
        return scan_tree(tree, strict=self._strict, before=before, changes=changes, checkpoint=checkpoint)


def _alters_rules(tree: DiskTree, location: str) -> bool:
    """Whether a change at `location` can alter what is ignored anywhere in `tree`."""
    return location == tree.root or tree.checkout.is_altered_by(location)


def matters(location: str) -> bool:
    """Whether a watcher's report of a change here calls for a rescan. `changed_git_files` covers what git writes."""
    return "/.git/" not in location
