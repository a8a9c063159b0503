"""The site index at `/.well-known/agent-skills/`, for installers that speak no MCP. Discovery 0.2.0.

It has the caller's view, less what may not be put on disk. Making a digest delivers nothing; a download does.
"""

import asyncio
import io
import zipfile
from contextlib import suppress
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from skillward.catalog.catalog import Bundle, Caller, Catalog
from skillward.catalog.view import Offer, View
from skillward.errors import ApprovalNeeded, SkillUnusable, SkillwardError, StoreError, UnknownSkill
from skillward.server.auth.refusal import Refusal, unavailable
from skillward.skill.entry import digest_of
from skillward.skill.index import SCHEMA
from skillward.skill.uri import SKILL_FILE

FOLDER = "/.well-known/agent-skills/"

_REMEMBERED = 200_000  # Digests, of about 300 bytes each with their keys.
_NOT_FOUND = f"There is no such skill. {FOLDER}index.json lists those that may be installed."


class Site:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._indexing = catalog, asyncio.Lock()
        self._digests: dict[str, str] = {}  # By fingerprint.

    async def answer(self, method: str, path: str, caller: Caller) -> Response:
        if method not in ("GET", "HEAD"):
            raise Refusal(405, "Use GET.", {"Allow": "GET, HEAD"})
        try:
            view = await self._catalog.view(caller)
            if path == "index.json":
                body, media_type = await self._index(view), "application/json"
            else:
                body, media_type = await self._download(view, path, caller, is_delivery=method == "GET")
        except SkillwardError:
            raise unavailable("The skills") from None
        headers = {"Cache-Control": "private, no-cache", "X-Content-Type-Options": "nosniff"}
        return Response(body, headers=headers, media_type=media_type)

    async def _index(self, view: View) -> bytes:
        items = []
        async with self._indexing:
            if len(self._digests) > _REMEMBERED:
                self._digests.clear()
            for path, offer in view.derived(_by_path).items():
                if digest := await self._digest(offer):
                    kind = "skill-md" if path.endswith(SKILL_FILE) else "archive"
                    about = {"name": offer.entry.name, "type": kind, "description": offer.entry.description}
                    items.append(about | {"url": quote(path), "digest": digest})
        return msgspec.json.encode({"$schema": SCHEMA, "skills": items})

    async def _digest(self, offer: Offer) -> str | None:
        """None for a skill that has just changed or been stopped. It costs no other."""
        if offer.fingerprint not in self._digests:
            await self._packed(offer)
        return self._digests.get(offer.fingerprint)

    async def _download(self, view: View, path: str, caller: Caller, *, is_delivery: bool) -> tuple[bytes, str]:
        if (offer := view.derived(_by_path).get(path)) and (data := await self._packed(offer)):
            with suppress(ApprovalNeeded, SkillUnusable, UnknownSkill):
                if is_delivery:
                    await self._catalog.record_download(offer, caller)
                return data, "text/markdown; charset=utf-8" if path.endswith(SKILL_FILE) else "application/zip"
        if is_delivery:
            await self._catalog.missed(offer.id if offer else FOLDER + path, caller)
        raise Refusal(404, _NOT_FOUND)

    async def _packed(self, offer: Offer) -> bytes | None:
        try:
            files = await self._catalog.bundle(offer)
        except StoreError:
            raise
        except SkillwardError:
            return None
        data = files[SKILL_FILE] if len(files) == 1 else await asyncio.to_thread(_zipped, files)
        self._digests[offer.fingerprint] = digest_of(data)
        return data


def _by_path(view: View) -> dict[str, Offer]:
    """An installer has one folder for each name, so of several skills with one name only the first is listed."""
    by_name: dict[str, Offer] = {}
    for offer in sorted(view.listed, key=lambda offer: (offer.id.count("/"), offer.id)):
        if offer.installable and not offer.entry.dynamic:
            by_name.setdefault(offer.entry.name, offer)
    return {
        f"{name}/{SKILL_FILE}" if len(offer.entry.files) == 1 else f"{name}.zip": offer
        for name, offer in sorted(by_name.items())
    }


def _zipped(files: Bundle) -> bytes:
    """Without compression or times, so that every replica makes the same bytes, whatever its zlib."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path in sorted(files):
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr = (
                3,
                (0o100755 if files[path].startswith(b"#!") else 0o100644) << 16,
            )
            archive.writestr(entry, files[path])
    return data.getvalue()
