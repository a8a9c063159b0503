"""Folders and git repositories as an `Upstream`. They are read in process, without the SDK."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, UsageError
from skillward.limits import Limits
from skillward.skill.findings import Finding
from skillward.skill.uri import skill_path
from skillward.source import Source
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.placement import Placed
from skillward.sources.files.single_skill_scan import SingleSkill, scan_single_skill
from skillward.sources.files.skill_files import as_unicode
from skillward.sources.files.tree import Tree
from skillward.sources.upstream import Declaration, Listing, Place, Progress


class LocalUpstream:
    """What `skillward serve SOURCE` would answer."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source = source
        self._ttl_ms = int(limits.fresh_max_seconds * 1000) if source.kind == "git" else 0
        self._catalog: PublishedCatalog | None = None
        self._single: SingleSkill | None = None  # The last skill that was scanned alone.

    @property
    def findings(self) -> list[Finding]:
        """What was repaired or left out."""
        return list(self._catalog.findings) if self._catalog else []

    async def declaration(self) -> Declaration:
        return Declaration(name=self._source.kind, extension=True)

    async def listing(self) -> Listing:
        catalog = await self._rescanned()
        offers, placed = (await catalog.view(ANYONE)).listed, catalog.snapshot.placed
        return Listing(
            declaration=await self.declaration(),
            form="extension",
            items=msgspec.to_builtins([offer.entry for offer in offers]),
            ttl_ms=self._ttl_ms,
            notes=tuple(f"{found.place}: {found.message}" for found in self.findings),
            places={offer.entry.uri: Place(as_unicode(placed[offer.id].skill.folder)) for offer in offers},
        )

    async def get(self, uri: str) -> Any:
        if single := await self._scanned_alone(uri):
            self._single = single
            return msgspec.to_builtins(single.placed.offer.entry)
        view = await (await self._rescanned()).view(ANYONE)
        if uri not in view.by_uri:
            raise UnknownSkill("The source has no such skill.")
        return msgspec.to_builtins(view.by_uri[uri].entry)

    async def read(self, uri: str) -> bytes:
        if not self._catalog and self._single and (data := await asyncio.to_thread(self._single.read, uri)) is not None:
            return data
        catalog = self._catalog or await self._rescanned()
        if not (found := (await catalog.view(ANYONE)).locate(uri)):
            raise UnknownSkill("The source has no such file.")
        return await catalog.read(found.offer, found.path, ANYONE)

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> dict[str, dict[str, bytes]]:
        single = self._single
        if not self._catalog and single and wanted.keys() <= {single.placed.offer.entry.uri}:
            return await asyncio.to_thread(_read_files, {single.placed.offer.id: single.placed}, single.tree, wanted)
        snapshot = (self._catalog or await self._rescanned()).snapshot
        if not (tree := snapshot.trees[0]):
            raise ServerUnreachable(f"The {self._source.kind} source cannot be read.")
        return await asyncio.to_thread(_read_files, snapshot.placed, tree, wanted)

    async def tools(self) -> list[dict[str, Any]]:
        return []

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        raise ServerFault("A folder or repository has no tools.")

    async def changed(self) -> None:
        await asyncio.Event().wait()  # Nothing is announced, so the host goes by the cache hint.

    def restart(self) -> None:
        """Nothing runs between two requests."""

    async def close(self) -> None:
        self._catalog = self._single = None

    async def _scanned_alone(self, uri: str) -> SingleSkill | None:
        """None where a whole scan is needed: to tell, to report a failure, or to bring `read` up to date."""
        single = None
        if self._source.kind == "folder":
            with suppress(ServerUnreachable):
                single = await asyncio.to_thread(scan_single_skill, self._source.address, uri)
        if single and self._catalog:
            known = (await self._catalog.view(ANYONE)).by_uri.get(uri)
            return single if known and known.fingerprint == single.placed.offer.fingerprint else None
        return single

    async def _rescanned(self) -> PublishedCatalog:
        started = time.monotonic()
        try:
            catalog = self._catalog or PublishedCatalog([self._source.address])
            await catalog.refresh()
        except (UsageError, ServerUnreachable) as error:  # The message has the address, which is not for agents.
            raise ServerUnreachable(
                f"The {self._source.kind} source cannot be read.", detail=error.for_people()
            ) from None
        if self._source.kind == "folder":  # A large one is not scanned for more than a tenth of the time.
            self._ttl_ms = int((time.monotonic() - started) * 10_000)
        self._catalog = catalog
        return catalog


def _read_files(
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
