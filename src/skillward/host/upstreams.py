"""One `Upstream` for any source. Folders and git repositories are read in process, without the SDK."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, UsageError
from skillward.host.branch import Branch, scan_branch
from skillward.limits import LIMITS, Limits
from skillward.publish.catalog import PublishedCatalog
from skillward.skill.findings import Finding
from skillward.upstream.source import Source
from skillward.upstream.upstream import Declaration, Listing, Progress, Upstream


def open_upstream(
    source: Source, *, limits: Limits = LIMITS, credentials: Path | None = None, label: str = "LABEL"
) -> Upstream:
    if source.kind in ("folder", "git"):
        return LocalUpstream(source, limits)
    from skillward.upstream.client import McpUpstream  # Imports the SDK.

    return McpUpstream(source, limits=limits, credentials=credentials, label=label)


class LocalUpstream:
    """What `skillward serve SOURCE` would answer."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source = source
        self._ttl_ms = int(limits.fresh_max_seconds * 1000) if source.kind == "git" else 0
        self._catalog: PublishedCatalog | None = None
        self._branch: Branch | None = None  # The last skill that was scanned alone.

    @property
    def findings(self) -> list[Finding]:
        """What was repaired or left out."""
        return list(self._catalog.findings) if self._catalog else []

    async def declaration(self) -> Declaration:
        return Declaration(name=self._source.kind, extension=True)

    async def listing(self) -> Listing:
        view = await (await self._rescanned()).view(ANYONE)
        items = msgspec.to_builtins([offer.entry for offer in view.listed])
        return Listing(declaration=await self.declaration(), form="extension", items=items, ttl_ms=self._ttl_ms)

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

    async def tools(self) -> list[dict[str, Any]]:
        return []

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None) -> dict[str, Any]:
        raise ServerFault("A folder or repository has no tools.")

    async def changed(self) -> None:
        await asyncio.Event().wait()  # Nothing is announced, so the host goes by the cache hint.

    async def close(self) -> None:
        self._catalog = self._branch = None

    async def _scanned_alone(self, uri: str) -> Branch | None:
        """None where a whole scan is needed: to tell, to report a failure, or to bring `read` up to date."""
        branch = None
        if self._source.kind == "folder":
            with suppress(ServerUnreachable):
                branch = await asyncio.to_thread(scan_branch, self._source.address, uri)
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
