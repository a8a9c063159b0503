"""The latest scan of each source, and the skills that they make together. Everything here blocks."""

import hashlib  # noqa: F401 (see skill/libyaml.py)
import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import yaml  # noqa: F401 (see skill/libyaml.py)

from skillward.errors import ServerUnreachable
from skillward.limits import Limits
from skillward.skill.findings import Finding
from skillward.source import Source
from skillward.sources.files.checkout import Checkout
from skillward.sources.files.disk import ReadFailed, real_path, stamp_at
from skillward.sources.files.fetching import fetch_tree
from skillward.sources.files.git_program import without_credentials
from skillward.sources.files.placement import Placement, place
from skillward.sources.files.scan import Scan, existing_folder, scan_tree
from skillward.sources.files.tree import DiskTree
from skillward.sources.pauses import Pauses
from skillward.sources.spellings import read_spelling

Published = Source | str | os.PathLike[str]
"""A folder's path, `git+URL[@REF]`, or any `Source` that is not an MCP server."""


class Snapshot(NamedTuple):
    placement: Placement
    scans: tuple[Scan | None, ...]
    """For each source, its last whole scan. None if it has had none, or if its folder is gone."""
    findings: list[Finding]
    failures: list[ServerUnreachable]


class _Folder(NamedTuple):
    shown: str
    path: str
    """Absolute."""


class Poll(NamedTuple):
    """News of one repository, archive or site."""

    number: int
    before: Scan | None
    after: Scan | ServerUnreachable


def folder_or_fetched(source: Published) -> str | Source:
    """A folder's path as it was named, or a source that has to be fetched."""
    if isinstance(source, Source):
        return source.location if source.kind == "folder" else source
    return read_spelling(source).source if isinstance(source, str) and source.startswith("git+") else os.fspath(source)


class Sources:
    def __init__(
        self,
        sources: Sequence[Published],
        *,
        strict: bool,
        reserved: Collection[str],
        unlisted: Collection[str],
        limits: Limits,
    ) -> None:
        self._strict, self._reserved, self._unlisted, self._limits = strict, reserved, unlisted, limits
        unique: dict[object, _Folder | Source] = {}
        for source in map(folder_or_fetched, sources):
            if isinstance(source, Source):
                unique.setdefault(source.identity, source)
            else:
                folder = existing_folder(source)
                unique.setdefault(real_path(folder), _Folder(source, folder))
        self._sources = list(unique.values())
        self.folders = [source.path for source in self._sources if isinstance(source, _Folder)]
        self.observe: Callable[[str], None] = lambda folder: None
        """Told of each folder on disk before it is listed."""
        self.listed: dict[str, int] = {}
        """The stamp that each of them had then."""
        self._scans: list[Scan | None] = [None] * len(self._sources)
        self._failures: dict[int, ServerUnreachable] = {}
        self.pauses = Pauses(limits.retry_after_seconds)
        self._placement = Placement({}, {}, {}, {}, [])
        self._lock = threading.Lock()  # A cancelled caller's thread may still be at work.

    def update(
        self, changed: Collection[str] | None, fetch: bool, checkpoint: Callable[[], None], polls: Sequence[Poll] = ()
    ) -> Snapshot:
        """Rescan the `changed` locations, or every folder for None. Fetch the others with `fetch`, or if never tried.

        A source that we fail to read keeps its last scan, and is scanned whole the next time.
        """
        with self._lock:
            for number, before, after in polls:
                if self._scans[number] is before:  # Else it was fetched again since.
                    self._record(number, after)
            for number, source in enumerate(self._sources):
                if isinstance(source, _Folder):
                    self._record(number, self._scan(number, None if number in self._failures else changed, checkpoint))
                elif fetch or not (self._scans[number] or number in self._failures):
                    self._record(number, self._scan(number, None, checkpoint))
            self._placement = place(self._scans, self._reserved, self._unlisted, self._placement.served)
            findings = [finding for scan in self._scans if scan for finding in scan.findings] + self._placement.findings
            for number, failure in self._failures.items():
                source = self._sources[number]
                file = source.shown if isinstance(source, _Folder) else without_credentials(source.address)
                findings.append(Finding(rule=failure.rule, severity="error", message=failure.for_people(), file=file))
            return Snapshot(self._placement, tuple(self._scans), findings, list(self._failures.values()))

    def poll(self, checkpoint: Callable[[], None]) -> list[Poll]:
        """Fetch what is not a folder, for `update`. This takes no lock, so a slow server delays no edit on disk."""
        polls = []
        for number, source in enumerate(self._sources):
            if isinstance(source, Source):
                before, after = self._scans[number], self._scan(number, None, checkpoint)
                if after is not before or number in self._failures:
                    polls.append(Poll(number, before, after))
        return polls

    def folder_scans(self) -> list[Scan]:
        """The last scan of each folder that could be read."""
        scans = (scan for number, scan in enumerate(self._scans) if number not in self._failures)
        return [scan for scan in scans if scan and isinstance(scan.tree, DiskTree)]

    def _before_listing(self, folder: str) -> None:
        self.observe(folder)
        self.listed[folder] = stamp_at(folder)

    def _record(self, number: int, outcome: Scan | ServerUnreachable) -> None:
        if isinstance(outcome, Scan):
            self._scans[number] = outcome
            self._failures.pop(number, None)
            return
        self._failures[number] = outcome
        if isinstance(self._sources[number], _Folder) and not isinstance(outcome, ReadFailed):  # The folder is gone.
            self._scans[number] = None

    def _scan(
        self, number: int, changed: Collection[str] | None, checkpoint: Callable[[], None]
    ) -> Scan | ServerUnreachable:
        source, before = self._sources[number], self._scans[number]
        try:
            if isinstance(source, _Folder):
                return self._scan_folder(source.shown, source.path, before, changed, checkpoint)
            return self._scan_fetched(source, before, checkpoint)
        except OSError as error:  # Even an import needs a descriptor.
            return ReadFailed.because_of(error)
        except MemoryError:
            return ReadFailed("Cannot allocate memory")
        except ServerUnreachable as error:
            return error

    def _scan_fetched(self, source: Source, before: Scan | None, checkpoint: Callable[[], None]) -> Scan:
        known = before.tree if before else None
        tree = fetch_tree(source, known, checkpoint, self._limits, self.pauses)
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
            folder,
            shown=source,
            others=self.folders,
            changed=changed or (),
            observe=self._before_listing,
            limits=self._limits,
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
    """Whether an event here calls for a rescan. Sweeps cover what git writes."""
    return "/.git/" not in location
