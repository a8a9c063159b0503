"""What the four tools do, for clients without Skills support. Nothing here imports the SDK.

A result says the same in `content` and `structuredContent`, since a client shows one or the other. A skill's text is
always under its origin tag. An unknown id, a hidden skill and a dead handle all get the one answer.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from skillward.catalog.catalog import Caller, Catalog, Event, Progress
from skillward.catalog.search.finding import find
from skillward.catalog.view import Offer
from skillward.errors import SkillwardError, UnknownSkill, UsageError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.server import handles
from skillward.server.media import as_base64, media_type
from skillward.server.tool_definitions import (
    ARGUMENTS,
    CALLING_TOOL,
    READING_TOOLS,
    CallSkillTool,
    FindSkills,
    LoadSkill,
    ReadSkillFile,
)
from skillward.skill.entry import digest_of
from skillward.skill.inert import as_text
from skillward.skill.origin import tagged
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE, file_uri

Result = dict[str, Any]

UNAVAILABLE = "That skill or handle is not available. Use find_skills, then load_skill for a new handle."
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _result(structured: Result, *lines: str) -> Result:
    return {"content": [{"type": "text", "text": "\n".join(filter(None, lines))}], "structuredContent": structured}


def _failure(message: str) -> Result:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Tools:
    """The tools over one catalog. `name` stands as the origin of skills that came from no other server."""

    def __init__(self, catalog: Catalog, *, name: str) -> None:
        self.catalog, self.name = catalog, name
        self.definitions = [*READING_TOOLS, *([CALLING_TOOL] if catalog.calls_tools else [])]
        self.failed: Callable[[Exception], None] = lambda _: None
        """Hears of each request and tool call that fails, on either path."""
        self.names = frozenset(tool["name"] for tool in self.definitions)

    async def call(
        self, tool: str, arguments: dict[str, Any] | None, caller: Caller, progress: Progress | None = None
    ) -> Result:
        """A `CallToolResult` in wire form. Only an unknown tool raises: a model can act on any other failure."""
        if tool not in self.names:
            raise UsageError(f"There is no such tool. The tools are {', '.join(sorted(self.names))}.")
        # Models often send null for an argument that they mean to leave out.
        given = {key: value for key, value in (arguments or {}).items() if value is not None}
        try:
            checked = msgspec.convert(given, ARGUMENTS[tool], strict=False)
        except msgspec.ValidationError as error:
            return _failure(f"Wrong arguments for {tool}: {error!s:.300}")
        try:
            match checked:
                case FindSkills():
                    return await self._find(checked, caller)
                case LoadSkill():
                    return await self._load(checked, caller)
                case ReadSkillFile():
                    return await self._read(checked, caller)
                case _:
                    assert isinstance(checked, CallSkillTool)
                    return await self._call(checked, caller, progress)
        except SkillwardError as error:
            self.failed(error)
            return _failure(UNAVAILABLE if isinstance(error, UnknownSkill) else str(error))

    async def _find(self, given: FindSkills, caller: Caller) -> Result:
        found = await find(self.catalog, await self.catalog.view(caller), given.query, given.limit)
        skills = [
            {
                "id": offer.id,
                "name": offer.entry.name,
                "description": self._tagged(offer, offer.entry.description),
                "server": offer.server or self.name,
            }
            for offer in found.offers
        ]
        advice = "Pass the id of one that fits to load_skill." if skills else "Try other words, or go on without one."
        lines = (f"\nid: {skill['id']}\n{skill['description']}" for skill in skills)
        return _result({"skills": skills, "total": found.total}, f"{len(skills)} of {found.total}. {advice}", *lines)

    async def _load(self, given: LoadSkill, caller: Caller) -> Result:
        view = await self.catalog.view(caller)
        offer = view.named(given.id)
        if offer is None:
            raise await self._missed(given.id, caller, "load")
        loaded = await self.catalog.load(offer, caller)
        handle = handles.issue(self.catalog.secret, offer, caller)
        position, window = _part(offer, loaded.text, ReadSkillFile(handle, SKILL_FILE), LIMITS.part_chars)
        structured = {
            "id": offer.id,
            "server": offer.server or self.name,
            "fingerprint": offer.fingerprint,
            "handle": handle,
            "instructions": self._tagged(offer, loaded.text[window]),
            "files": list(loaded.files),
            "tools": list(loaded.tools),
            "grants": list(loaded.grants),
            "withheld": list(loaded.withheld),
            **({"folder": loaded.folder} if loaded.folder else {}),
            **position,
        }
        return _result(
            structured,
            *(f"{key}: {structured[key]}" for key in ("id", "server", "fingerprint", "handle")),
            f"folder: {loaded.folder} (the skill's relative paths start here)" if loaded.folder else "",
            f"grants: {', '.join(loaded.grants)}" if loaded.grants else "",
            *(f"withheld: {sentence}" for sentence in loaded.withheld),
            structured["instructions"],
            position.get("next", ""),
            "Files, for read_skill_file:\n" + self._tagged(offer, "\n".join(loaded.files)) if loaded.files else "",
            "Tools, for call_skill_tool:\n" + self._tagged(offer, _json(loaded.tools)) if loaded.tools else "",
        )

    async def _read(self, given: ReadSkillFile, caller: Caller) -> Result:
        offer = await self._redeem(given.handle, caller, "read")
        if not (found := find_file(offer.entry, given.path)):
            await self.catalog.missed(f"{offer.entry.root}/{given.path}", caller, rule="file-unlisted")
            return _failure("This skill has no such file. Use a path that load_skill listed.")
        path = found[0]
        data = await self.catalog.read(offer, path, caller)
        about = {"id": offer.id, "server": offer.server or self.name, "path": path, "size": len(data)}
        if (text := as_text(data)) is not None:
            position, window = _part(offer, text, given, LIMITS.part_chars)
            text = self._tagged(offer, text[window])
            return _result({**about, **position, "text": text}, text, position.get("next", ""))

        kind = media_type(path) or "application/octet-stream"
        picture = kind in _IMAGES and len(data) <= LIMITS.image_bytes
        position, window = _part(offer, data, given, LIMITS.image_bytes if picture else LIMITS.part_chars // 4 * 3)
        blob = as_base64(data[window])
        result = _result(
            # A large picture is of use only as a picture, and would flood a model as text.
            {**about, **position, "mimeType": kind} | ({"blob": blob} if len(blob) <= LIMITS.part_chars else {}),
            self._tagged(offer, f"{path}: {kind}, {len(data)} bytes, attached"),
            position.get("next", ""),
        )
        resource = {"uri": file_uri(offer.entry.root, path), "mimeType": kind, "blob": blob}
        result["content"].append(
            {"type": "image", "data": blob, "mimeType": kind} if picture else {"type": "resource", "resource": resource}
        )
        return result

    async def _call(self, given: CallSkillTool, caller: Caller, progress: Progress | None) -> Result:
        offer = await self._redeem(given.handle, caller, "call")
        result = await self.catalog.call(offer, given.tool, given.arguments, caller, progress)
        # The rest is the upstream's envelope, such as its own `serverInfo`.
        return {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}

    async def _redeem(self, handle: str, caller: Caller, event: Event) -> Offer:
        id = handles.skill_id(handle)
        offer = (await self.catalog.view(caller)).by_id.get(id)
        if offer is None or not handles.is_live(self.catalog.secret, handle, offer, caller):
            raise await self._missed(id, caller, event, handles.why_dead(self.catalog.secret, handle, offer, caller))
        return offer

    async def _missed(self, reference: str, caller: Caller, event: Event, rule: Rule | None = None) -> UnknownSkill:
        await self.catalog.missed(reference, caller, event=event, rule=rule)
        return UnknownSkill(UNAVAILABLE)

    def _tagged(self, offer: Offer, text: str) -> str:
        return tagged(text, server=offer.server or self.name, skill=offer.id)


def _part(offer: Offer, whole: str | bytes, given: ReadSkillFile, size: int) -> tuple[Result, slice]:
    """The fields that place one part in its file, and where to cut it.

    The handle ties the parts to one version. A dynamic skill has no version, so there a digest of the file does.
    """
    parts = max(1, -(-len(whole) // size))
    version = ""
    if offer.entry.dynamic and (parts > 1 or given.part > 1):
        version = digest_of(whole.encode() if isinstance(whole, str) else whole)[-16:]
        if given.part > 1 and given.version != version:
            raise UsageError("This file is generated, and `version` does not match it now. Read again from part 1.")
    if given.part > parts:
        raise UsageError(f"There is no part {given.part}: the last is {parts}.")
    position: Result = {"part": given.part, "parts": parts} | ({"version": version} if version else {})
    if given.part < parts:
        following = {"handle": given.handle, "path": given.path, "part": given.part + 1}
        call = _json(following | ({"version": version} if version else {}))
        position["next"] = f"This is part {given.part} of {parts}. For the next, call read_skill_file with {call}"
    return position, slice((given.part - 1) * size, given.part * size)
