"""The Skills extension's methods and the resource methods, over a catalog and without the SDK.

Both request paths call these, and only encode the results. Every answer starts from the caller's view, and every
file comes from a call to the catalog, which may have to record the delivery first.
"""

from itertools import accumulate
from operator import itemgetter
from typing import Any

import msgspec

from skillward.catalog.catalog import Caller, Catalog
from skillward.catalog.view import Offer, View
from skillward.errors import UnknownSkill
from skillward.server.faults import NotServed
from skillward.server.folders import children, skill_resource
from skillward.server.index import index_of
from skillward.server.media import contents
from skillward.server.pages import page
from skillward.skill.uri import INDEX_URI

Result = dict[str, Any]
"""A result in wire form, except that it may hold structs."""

EXTENSION = "io.modelcontextprotocol/skills"
META_SERVER = "skillward/server"
META_FINGERPRINT = "skillward/fingerprint"

_INDEX = {"uri": INDEX_URI, "name": "index.json", "description": "The skills here.", "mimeType": "application/json"}


def _entry(offer: Offer) -> object:
    if offer.server is None:
        return offer.entry
    meta = {META_SERVER: offer.server, META_FINGERPRINT: offer.fingerprint}
    return msgspec.structs.asdict(offer.entry) | {"_meta": meta}


def _uri(offer: Offer) -> str:
    return offer.entry.uri


def _weights(view: View) -> list[int]:
    return list(accumulate((1 + len(offer.entry.files) for offer in view.listed), initial=0))


def _for_models(view: View) -> list[Offer]:
    return [offer for offer in view.for_models if offer.native]


class Resources:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def cache_hints(self) -> Result:
        return {"ttlMs": self.catalog.ttl_ms, "cacheScope": "private" if self.catalog.private else "public"}

    async def list_skills(self, cursor: str | None, caller: Caller) -> Result:
        view = await self.catalog.view(caller)
        offers, more = page(view.listed, _uri, cursor, view.derived(_weights))
        return {"skills": [_entry(offer) for offer in offers], **more}

    async def get_skill(self, uri: str, caller: Caller) -> Result:
        offer = (await self.catalog.view(caller)).by_uri.get(uri)
        if offer is None:
            raise await self._missed(uri, caller)
        return {"skill": _entry(offer)}

    async def list_resources(self, cursor: str | None, caller: Caller) -> Result:
        """The index and each `SKILL.md`. Supporting files would push skills off the one page that some clients read.

        Clients hand this list to their models, so it has no manual-only skill.
        """
        offers, more = page((await self.catalog.view(caller)).derived(_for_models), _uri, cursor)
        return {"resources": [*([] if cursor else [_INDEX]), *map(skill_resource, offers)], **more}

    async def read(self, uri: str, caller: Caller) -> Result:
        return {"contents": [contents(uri, *await self.file(uri, caller))]}

    async def file(self, uri: str, caller: Caller, *, again: bool = True) -> tuple[str, bytes]:
        """The path and the bytes of the file at `uri`."""
        view = await self.catalog.view(caller)
        if uri == INDEX_URI:
            return _INDEX["name"], view.derived(index_of)
        found = view.locate(uri)
        if found is None:
            raise await self._missed(uri, caller)
        try:
            return found.path, await self.catalog.read(found.offer, found.path, caller)
        except UnknownSkill:
            # A read may be the first to notice an edit. The file is then still served, under its new entry.
            if again and await self.catalog.view(caller) is not view:
                return await self.file(uri, caller, again=False)
            raise NotServed(uri) from None

    async def read_directory(self, uri: str, cursor: str | None, caller: Caller) -> Result:
        try:
            listing = await children(self.catalog, await self.catalog.view(caller), uri, caller)
        except UnknownSkill:
            raise NotServed(uri) from None
        if not listing:
            raise await self._missed(uri, caller)
        resources, more = page(listing, itemgetter("uri"), cursor)
        return {"resources": resources, **more}

    async def _missed(self, uri: str, caller: Caller) -> NotServed:
        await self.catalog.missed(uri, caller)
        return NotServed(uri)
