"""What the four tools do, for clients without Skills support. Nothing here imports the SDK.

A result tells a model the same in `content` and `structuredContent`, since a client shows one or the other. A skill's
text is always under its origin tag. An unknown id, a hidden skill and a dead handle all get the one answer.
"""

import sys
from collections.abc import Callable
from typing import Any

import msgspec

from skillward.catalog.catalog import Caller, Catalog, Event, Progress
from skillward.catalog.recent import Recent
from skillward.catalog.search.finding import find
from skillward.catalog.view import Offer
from skillward.errors import ServerUnreachable, SkillwardError, UnknownSkill, UsageError
from skillward.limits import LIMITS
from skillward.model_tools.arguments import NO_MATCH, Find, Load, checked
from skillward.model_tools.files import Binary, Image, content_of, folded, folder_listing, no_such_file
from skillward.model_tools.naming import manual_only, meant, suggestion
from skillward.model_tools.parts import Part, first_part, part_of, weight
from skillward.model_tools.results import for_client, unreached
from skillward.rules import Rule
from skillward.server import handles
from skillward.server.media import as_base64
from skillward.server.tool_definitions import ARGUMENTS, CALLING_TOOL, READING_TOOLS, CallSkillTool, ReadByHandle
from skillward.skill.entry import digest_of
from skillward.skill.inert import one_line
from skillward.skill.origin import tagged
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE

Result = dict[str, Any]

UNAVAILABLE = "That skill or handle is not available. Use find_skills, then load_skill for a new handle."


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
        self._openings: Recent[tuple[str | None, str], tuple[str, Part, str]] = Recent(LIMITS.encoded_cache_bytes)
        self.names = frozenset(tool["name"] for tool in self.definitions)

    async def call(
        self, tool: str, arguments: dict[str, Any] | None, caller: Caller, progress: Progress | None = None
    ) -> Result:
        """A `CallToolResult` in wire form. Only an unknown tool raises: a model can act on any other failure."""
        if tool not in self.names:
            raise UsageError(f"There is no such tool. The tools are {', '.join(sorted(self.names))}.")
        try:
            given = checked(tool, arguments, ARGUMENTS[tool])
        except UsageError as error:
            return _failure(str(error))
        try:
            match given:
                case Find():
                    return await self._find(given, caller)
                case Load():
                    return await self._load(given, caller)
                case ReadByHandle():
                    return await self._read(given, caller)
                case _:
                    assert isinstance(given, CallSkillTool)
                    return await self._call(given, caller, progress)
        except SkillwardError as error:
            self.failed(error)
            if isinstance(error, ServerUnreachable) and isinstance(given, CallSkillTool):
                return _failure(unreached(one_line(given.tool), error, may_have_run=True))
            return _failure(UNAVAILABLE if isinstance(error, UnknownSkill) else str(error))

    async def _find(self, given: Find, caller: Caller) -> Result:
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
        advice = "Pass the id of one that fits to load_skill." if skills else NO_MATCH
        lines = (f"\nid: {skill['id']}\n{skill['description']}" for skill in skills)
        return _result({"skills": skills, "total": found.total}, f"{len(skills)} of {found.total}. {advice}", *lines)

    async def _load(self, given: Load, caller: Caller) -> Result:
        view = await self.catalog.view(caller)
        offer = meant(self.catalog, view, given.id)
        if offer is None:
            self.failed(await self._missed(given.id, caller, "load"))
            return _failure(UNAVAILABLE + suggestion(view, given.id))
        if offer.manual:
            await self.catalog.missed(offer.id, caller, event="load", rule="manual-only")
            return _failure(str(manual_only()))
        return await self.activate(offer, caller)

    async def activate(self, offer: Offer, caller: Caller) -> Result:
        """The result of loading `offer`. Its text leaves out what only a program has a use for."""
        loaded = await self.catalog.load(offer, caller)
        handle, files = handles.issue(self.catalog.secret, offer, caller), folded(loaded.files)
        part, instructions = self._opening(offer, loaded.text)
        position = _position(offer, loaded.text, part, ReadByHandle(handle=handle, path=SKILL_FILE))
        schemas = _json(loaded.tools) if loaded.tools else ""
        if schemas and weight(schemas) <= LIMITS.part_bytes < weight(schemas + part.text) - LIMITS.file_list_bytes:
            # A client would cut the two together, and the schemas can be had in no other way.
            call = _json({"handle": handle, "path": SKILL_FILE})
            part, position = Part("", 0, 0), {"next": f"For the instructions, call read_skill_file with {call}"}
            instructions = self._tagged(offer, part.text)
        structured = {
            "id": offer.id,
            "server": offer.server or self.name,
            "fingerprint": offer.fingerprint,
            "handle": handle,
            "instructions": instructions,
            "files": files,
            "tools": list(loaded.tools),
            "grants": list(loaded.grants),
            "withheld": list(loaded.withheld),
            **({"folder": loaded.folder} if loaded.folder else {}),
            **(position if "next" in position else {}),
        }
        return _result(
            structured,
            f"handle: {handle}",
            f"folder: {loaded.folder} (the skill's relative paths start here)" if loaded.folder else "",
            f"grants: {', '.join(loaded.grants)}" if loaded.grants else "",
            *(f"withheld: {sentence}" for sentence in loaded.withheld),
            instructions,
            position.get("next", ""),
            "Files, for read_skill_file:\n" + self._tagged(offer, "\n".join(files)) if files else "",
            "Tools, for call_skill_tool:\n" + self._tagged(offer, schemas) if schemas else "",
        )

    def _opening(self, offer: Offer, text: str) -> tuple[Part, str]:
        """The first part of a `SKILL.md`, and the same under its tag. Finding them takes five passes over the text."""
        if (known := self._openings.get(key := (offer.server, offer.id))) and known[0] == text:
            return known[1:]
        part = first_part(text, LIMITS.part_bytes)
        instructions = self._tagged(offer, part.text)
        size = sum(map(sys.getsizeof, (text, part.text, instructions))) + len(instructions.encode())
        self._openings.put(key, (text, part, instructions), size)
        return part, instructions

    async def _read(self, given: ReadByHandle, caller: Caller) -> Result:
        offer = await self._redeem(given.handle, caller, "read")
        content: str | Image | Binary | None
        about: Result = {"id": offer.id, "server": offer.server or self.name}
        if found := find_file(offer.entry, given.path):
            data = await self.catalog.read(offer, found[0], caller)
            content = content_of(found[0], data, LIMITS.image_bytes)
            about |= {"path": found[0], "size": len(data)}
        elif not (content := folder_listing(offer.entry, given.path)):
            await self.catalog.missed(f"{offer.entry.root}/{given.path}", caller, rule="file-unlisted")
            return _failure(no_such_file(offer.entry, given.path))

        if isinstance(content, Image):  # Without `structuredContent`, which some clients would pass on in its place.
            caption = {"type": "text", "text": self._tagged(offer, f"{about['path']} is attached.")}
            picture = {"type": "image", "data": as_base64(content.data), "mimeType": content.media_type}
            return {"content": [caption, picture]}
        if isinstance(content, Binary):
            folder = await self.catalog.folder(offer, caller)
            about |= {"mimeType": content.media_type, "note": content.described(folder)}
            return _result(about | ({"folder": folder} if folder else {}), about["note"])
        _check_version(offer, content, given)
        part = part_of(content, given.part, LIMITS.part_bytes)
        position, text = _position(offer, content, part, given), self._tagged(offer, part.text)
        return _result({**about, **position, "text": text}, text, position.get("next", ""))

    async def _call(self, given: CallSkillTool, caller: Caller, progress: Progress | None) -> Result:
        offer = await self._redeem(given.handle, caller, "call")
        return for_client(await self.catalog.call(offer, given.tool, given.arguments, caller, progress))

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


def _version(whole: str) -> str:
    """The handle ties the parts of a file to one version. A dynamic skill has no version, so there this does."""
    return digest_of(whole.encode())[-16:]


def _check_version(offer: Offer, whole: str, given: ReadByHandle) -> None:
    if offer.entry.dynamic and given.part > 1 and given.version != _version(whole):
        raise UsageError("This file is generated, and `version` does not match it now. Read again from part 1.")


def _position(offer: Offer, whole: str, part: Part, given: ReadByHandle) -> Result:
    """The fields that place one part in its file."""
    version = {"version": _version(whole)} if offer.entry.dynamic and part.total > 1 else {}
    position: Result = {"part": part.number, "parts": part.total, **version}
    if part.number < part.total:
        call = _json({"handle": given.handle, "path": given.path, "part": part.number + 1, **version})
        position["next"] = part.sequel(f"For the next, call read_skill_file with {call}")
    return position
