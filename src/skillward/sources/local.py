"""Folders, repositories, archives and sites as an `Upstream`. They are read in process, without the SDK."""

import asyncio
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, UsageError
from skillward.limits import Limits
from skillward.rules import Rule
from skillward.skill.findings import Finding
from skillward.skill.uri import SKILL_FILE, skill_path
from skillward.source import Source
from skillward.sources.editions import Editions
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.disk import ReadFailed
from skillward.sources.files.fetching import is_unchanged
from skillward.sources.files.placement import Placed, Placement
from skillward.sources.files.scan import Scan
from skillward.sources.files.scans import Snapshot
from skillward.sources.files.single_skill_scan import SingleSkill, scan_single_skill
from skillward.sources.files.skill_files import as_unicode
from skillward.sources.files.threads import in_thread
from skillward.sources.files.tree import Tree
from skillward.sources.files.walk import ancestors
from skillward.sources.files.watch import Watcher
from skillward.sources.upstream import Declaration, Listing, Place, Progress


class LocalUpstream:
    """What `skillward serve SOURCE` would list, with each skill once. A failed read raises `ServerUnreachable`."""

    def __init__(self, source: Source, limits: Limits, editions: Editions | None = None) -> None:
        self._source, self._limits, self._editions = source, limits, editions
        self._is_just_fetched = False
        self._declaration = Declaration(name=source.kind, extension=True)
        self._ttl_ms = 0 if source.kind == "folder" else int(limits.fresh_max_seconds * 1000)
        self._catalog: PublishedCatalog | None = None
        self._tried: PublishedCatalog | None = None  # The same before its first success, since it knows of pauses.
        self._single: SingleSkill | None = None  # The last skill that was scanned alone.
        self._folders: dict[str, str] = {}  # By URI, where a whole scan last saw each skill.
        self._watcher: Watcher | None = None

    @property
    def findings(self) -> list[Finding]:
        """What was repaired or left out."""
        return list(self._catalog.findings) if self._catalog else []

    async def declaration(self) -> Declaration:
        return self._declaration

    async def listing(self) -> Listing:
        is_fresh, self._is_just_fetched = self._is_just_fetched, False
        catalog = self._catalog if is_fresh and self._catalog else await self._rescanned()
        snapshot = catalog.snapshot
        scan = self._scan(snapshot)
        with self._reading():
            return await asyncio.to_thread(self._listing_of, snapshot.placement, scan, catalog.findings)

    async def is_at(self, edition: str) -> bool:
        if not self._editions or not (mark := self._editions.mark_of(edition)):
            return False
        if self._catalog:  # It fetches only what has changed, and `read` has to be up to date too.
            now = self._scan((await self._rescanned()).snapshot).tree.mark
            self._is_just_fetched = not now or now.partition(" ")[0] != mark.partition(" ")[0]
            return not self._is_just_fetched
        with self._reading():
            return await in_thread(
                partial(is_unchanged, self._source, mark, self._limits, self._catalog_to_refresh().sources.pauses)
            )

    def _listing_of(self, placement: Placement, scan: Scan, findings: Iterable[Finding]) -> Listing:
        """Blocks."""
        entries = (placed.offer.entry for placed in placement.served.values() if placed.offer.listed)
        return Listing(
            declaration=self._declaration,
            form="extension",
            items=msgspec.to_builtins(sorted(entries, key=lambda entry: entry.uri)),
            ttl_ms=self._ttl_ms,
            notes=tuple(f"{found.place}: {found.message}" for found in findings),
            places=_places(placement, scan),
            unusable=_unusable(placement, scan),
            unreadable=tuple(map(as_unicode, scan.unreadable)),
            edition=self._editions.of(scan.tree.mark) if self._editions and scan.tree.mark else None,
        )

    async def get(self, uri: str) -> Any:
        if single := await self._scanned_alone(uri):
            self._single = single
            return msgspec.to_builtins(single.placed.offer.entry)
        snapshot = (await self._rescanned()).snapshot
        if unusable := _unusable(snapshot.placement, self._scan(snapshot)).get(uri):
            raise UnknownSkill("The source cannot serve this skill.", rule=unusable[0], detail=unusable[1])
        placed = snapshot.placement.served.get(skill_path(uri))
        if not placed or placed.offer.listed:
            self._check_readable(uri, self._scan(snapshot))
        if not placed or not placed.offer.listed or placed.offer.entry.uri != uri:
            raise UnknownSkill("The source has no such skill.")
        return msgspec.to_builtins(placed.offer.entry)

    async def read(self, uri: str) -> bytes:
        if not self._catalog and self._single:
            with self._reading():
                if (data := await asyncio.to_thread(self._single.read, uri)) is not None:
                    return data
        catalog = self._catalog or await self._rescanned()
        with suppress(UnknownSkill), self._reading():
            if found := (await catalog.view(ANYONE)).locate(uri):
                return await catalog.read(found.offer, found.path, ANYONE)
        for failure in catalog.snapshot.failures:
            raise self._unreachable(failure.for_people())
        scan = self._scan(catalog.snapshot)
        skills = (f"{folder}/{SKILL_FILE}" for folder in ancestors(uri))
        self._check_readable(next((skill for skill in skills if skill in self._folders), uri), scan)
        raise UnknownSkill("The source has no such file, or the file has changed since it was listed.")

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> dict[str, dict[str, bytes]]:
        single = self._single
        tree: Tree
        if not self._catalog and single and wanted.keys() <= {single.placed.offer.entry.uri}:
            skills, tree = {single.placed.offer.id: single.placed}, single.tree
        else:
            snapshot = (self._catalog or await self._rescanned()).snapshot
            skills, tree = snapshot.placement.served, self._scan(snapshot).tree
        with self._reading():
            return await asyncio.to_thread(read_files, skills, tree, wanted)

    async def tools(self) -> list[dict[str, Any]]:
        return []

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        raise ServerFault("Only an MCP server has tools.")

    async def changed(self) -> None:
        if not self._watcher:
            await asyncio.Event().wait()  # Nothing is announced, so the host goes by the cache hint.
        else:
            await self._watcher.changes()

    async def watch(self) -> None:
        """Make `changed` tell of a folder's edits from now on, until `close`."""
        if self._source.kind == "folder" and self._catalog and not self._watcher:
            watcher = self._watcher = Watcher(self._catalog.sources)
            await asyncio.to_thread(watcher.watch_listed)
            await watcher.look(whatever_the_size=True)

    async def is_unchanged(self) -> bool:
        """Whether a look that costs far less than a listing shows that the last one still holds."""
        return bool(self._watcher and await self._watcher.look() and self._watcher.take() == set())

    def restart(self) -> None:
        """Nothing runs between two requests."""

    async def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        self._catalog = self._tried = self._single = None
        if watcher:
            await watcher.close()

    async def _scanned_alone(self, uri: str) -> SingleSkill | None:
        """None where a whole scan is needed: to tell, to report a failure, or to bring `read` up to date."""
        single = None
        if self._source.kind == "folder":
            with suppress(ServerUnreachable), self._reading():
                single = await asyncio.to_thread(scan_single_skill, self._source.address, uri, self._limits)
        if single and self._catalog:
            known = (await self._catalog.view(ANYONE)).by_uri.get(uri)
            return single if known and known.fingerprint == single.placed.offer.fingerprint else None
        return single

    async def _rescanned(self) -> PublishedCatalog:
        started = time.monotonic()
        with self._reading():
            await (catalog := self._catalog_to_refresh()).refresh()
        if self._watcher:
            self._watcher.scanned()
        if self._source.kind == "folder":  # A large one is not scanned for more than a tenth of the time.
            self._ttl_ms = int((time.monotonic() - started) * 10_000)
        self._catalog, self._single = catalog, None
        self._folders |= {
            placed.offer.entry.uri: placed.skill.folder for placed in catalog.snapshot.placement.served.values()
        }
        return catalog

    def _catalog_to_refresh(self) -> PublishedCatalog:
        self._tried = self._tried or PublishedCatalog([self._source], limits=self._limits)
        return self._tried

    def _scan(self, snapshot: Snapshot) -> Scan:
        if scan := snapshot.scans[0]:
            return scan
        raise self._unreachable(snapshot.failures[0].for_people())

    def _check_readable(self, uri: str, scan: Scan) -> None:
        """Raise `ServerUnreachable` if what we may not read could be this skill, or a part of it."""
        if (folder := self._folders.get(uri)) is None:  # A URI comes from a skill's name, so any folder may be its own.
            paths = [*scan.unexplored, *scan.tree.unreadable]
        else:
            paths = [at for at in scan.unreadable if at == folder or folder in ancestors(at) or at in ancestors(folder)]
        if paths and paths[0] in scan.tree.unreadable:
            raise self._unreachable(f"{scan.tree.show(paths[0])} could not be downloaded")
        if paths:
            raise self._unreachable(f"{scan.tree.show(paths[0])} cannot be read; check its permissions")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, ServerUnreachable) as error:
            raise self._unreachable(error.for_people()) from None
        except OSError as error:  # Even an import needs a descriptor.
            raise self._unreachable(ReadFailed.because_of(error).for_people()) from None

    def _unreachable(self, detail: str) -> ServerUnreachable:
        """Paths and URLs go in the detail, because the message may reach an agent."""
        return ServerUnreachable(f"The {self._source.kind} source cannot be read.", detail=detail)


def _unusable(placement: Placement, scan: Scan) -> dict[str, tuple[Rule, str]]:
    refused = {f"skill://{name}/{SKILL_FILE}": why for name, why in scan.tree.unusable.items()}
    return refused | {uri: ("lfs-pointer", skill.lfs_problem) for uri, skill in placement.unusable.items()}


def _places(placement: Placement, scan: Scan) -> dict[str, Place]:
    """Modes are looked up now, since a scan takes over a skill whose bytes are unchanged. Blocks."""
    tree, holds = scan.tree, _linked_inside(placement)
    return {
        placed.offer.entry.uri: Place(
            folder=as_unicode(placed.skill.folder),
            aliases=tuple(placement.aliases.get(placed.offer.entry.uri, ())),
            links=tuple(placement.links.get(placed.offer.entry.uri, ())),
            holds=tuple(sorted(holds.get(placed.offer.id, ()))),
            left_out=tuple(map(as_unicode, placed.skill.left_out)),
            executable=tuple(sorted(file.path for file in placed.files if tree.is_executable(file.location))),
            author_head=placed.skill.author_head,
            repaired=placed.skill.files[0].patch is not None,
            author_digest=placed.skill.author_digest,
            author_name=placed.skill.author_name,
            plugin=scan.marketplace.plugin_of(placed.skill),
            origin=tree.origin(placed.skill.folder),
        )
        for placed in placement.served.values()
        if placed.offer.listed
    }


def _linked_inside(placement: Placement) -> dict[str, set[tuple[str, str]]]:
    """`Place.holds`, by the path of each folder above a symlink to a skill."""
    found: dict[str, set[tuple[str, str]]] = {}
    for uri, aliases in placement.aliases.items():
        if real := placement.served.get(skill_path(uri)):
            for outer in (above for alias in aliases for above in ancestors(skill_path(alias))):
                found.setdefault(outer, set()).add((real.offer.id, as_unicode(real.skill.folder)))
    return found


def read_files(
    skills: Mapping[str, Placed], tree: Tree, wanted: Mapping[str, Collection[str]]
) -> dict[str, dict[str, bytes]]:
    """The wanted files that still have the bytes that the scan saw. `skills` is by id. Blocks."""
    found: dict[str, dict[str, bytes]] = {uri: {} for uri in wanted}
    for uri, paths in wanted.items():
        if placed := skills.get(skill_path(uri)):
            files = {file.path: file for file in placed.files}
            for path in paths:
                if path in files and (data := files[path].read(tree)) is not None:
                    found[uri][path] = data
    return found
