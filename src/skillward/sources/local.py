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
from skillward.skill.uri import file_uri, root_of
from skillward.source import Source
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.single_skill_scan import SingleSkill, scan_single_skill
from skillward.sources.upstream import Declaration, Listing, Progress


class LocalUpstream:
    """What `skillward serve SOURCE` would answer."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source = source
        self._ttl_ms = int(limits.fresh_max_seconds * 1000) if source.kind == "git" else 0
        self._catalog: PublishedCatalog | None = None
        self._branch: SingleSkill | None = None  # The last skill that was scanned alone.

    @property
    def findings(self) -> list[Finding]:
        """What was repaired or left out."""
        return list(self._catalog.findings) if self._catalog else []

    async def declaration(self) -> Declaration:
        return Declaration(name=self._source.kind, extension=True)

    async def listing(self) -> Listing:
        view = await (await self._rescanned()).view(ANYONE)
        items = msgspec.to_builtins([offer.entry for offer in view.listed])
        notes = tuple(f"{found.place}: {found.message}" for found in self.findings)
        declaration = await self.declaration()
        return Listing(declaration=declaration, form="extension", items=items, ttl_ms=self._ttl_ms, notes=notes)

    async def get(self, uri: str) -> Any:
        if branch := await self._scanned_alone(uri):
            self._branch = branch
            return msgspec.to_builtins(branch.placed.offer.entry)
        view = await (await self._rescanned()).view(ANYONE)
        if uri not in view.by_uri:
            raise UnknownSkill("The source has no such skill.")
        return msgspec.to_builtins(view.by_uri[uri].entry)

    async def read(self, uri: str) -> bytes:
        if not self._catalog and self._branch and (data := await asyncio.to_thread(self._branch.read, uri)) is not None:
            return data
        catalog = self._catalog or await self._rescanned()
        if not (found := (await catalog.view(ANYONE)).locate(uri)):
            raise UnknownSkill("The source has no such file.")
        return await catalog.read(found.offer, found.path, ANYONE)

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> dict[str, dict[str, bytes]]:
        found: dict[str, dict[str, bytes]] = {uri: {} for uri in wanted}
        for uri, paths in wanted.items():
            for path in paths:
                with suppress(UnknownSkill):
                    found[uri][path] = await self.read(file_uri(root_of(uri), path))
        return found

    async def tools(self) -> list[dict[str, Any]]:
        return []

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        raise ServerFault("A folder or repository has no tools.")

    async def changed(self) -> None:
        await asyncio.Event().wait()  # Nothing is announced, so the host goes by the cache hint.

    def restart(self) -> None:
        """Nothing runs between two requests."""

    async def close(self) -> None:
        self._catalog = self._branch = None

    async def _scanned_alone(self, uri: str) -> SingleSkill | None:
        """None where a whole scan is needed: to tell, to report a failure, or to bring `read` up to date."""
        branch = None
        if self._source.kind == "folder":
            with suppress(ServerUnreachable):
                branch = await asyncio.to_thread(scan_single_skill, self._source.address, uri)
        if branch and self._catalog:
            known = (await self._catalog.view(ANYONE)).by_uri.get(uri)
            return branch if known and known.fingerprint == branch.placed.offer.fingerprint else None
        return branch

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
