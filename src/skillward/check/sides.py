"""One side of a comparison: a saved document, or what a source lists."""

from pathlib import Path
from typing import Any, NamedTuple

from skillward.check import exact, jsontext
from skillward.check.kinds import INDEX_TEXT, Kind, recognise
from skillward.errors import ServerFault, ServerUnreachable, UsageError
from skillward.source import Source


class Offering(NamedTuple):
    """The skills and tools of one side, as they were sent. None is for what it cannot tell."""

    skills: list[Any] | None = None
    indexed: bool = False
    tools: list[Any] | None = None
    notes: tuple[str, ...] = ()
    """What reading a source repaired or left out."""


class Wrapper(NamedTuple):
    """An object on the way down to a document's content, without the key that leads on."""

    at: str
    fields: dict[Any, Any]


class Saved(NamedTuple):
    """A document taken apart. Each of its values is in `wrappers` or in `value`."""

    kind: Kind
    value: Any
    at: str
    wrappers: dict[str, Wrapper]
    """By name, since one side may lack some."""

    def offering(self) -> tuple[Offering, Wrapper]:
        """Its skills or tools, and the keys beside them."""
        match self.kind, self.value:
            case "index" | "listing", {"skills": list() as items}:
                return Offering(items, indexed=self.kind == "index"), _beside(self.value, "skills", self.at)
            case "get", {"skill": dict() as entry}:
                return Offering([entry]), _beside(self.value, "skill", self.at)
            case "tools", {"tools": list() as tools}:
                return Offering(tools=tools), _beside(self.value, "tools", self.at)
            case "entry", entry:
                return Offering([entry]), Wrapper(self.at, {})
            case "tool", tool:
                return Offering(tools=[tool]), Wrapper(self.at, {})
        return Offering(), Wrapper(self.at, {})


def read_side(data: bytes, called: str) -> jsontext.Parsed:
    try:
        return jsontext.parse(data)
    except jsontext.NotJson as error:
        raise UsageError(error.about(called)) from None


def take_apart(parsed: jsontext.Parsed, *, as_written: bool) -> Saved:
    def read(parsed: jsontext.Parsed) -> Any:
        return exact.as_written(parsed) if as_written else parsed.value

    kind, value, at = recognise(whole := read(parsed))
    wrappers = {}
    if kind == "error":  # It stays under its key, or it could pass for a result of the same value.
        value, at = {"error": value}, ""
        wrappers["envelope"] = _beside(whole, "error", "")
    elif at:
        wrappers["envelope"] = _beside(whole, "result", "")
    if kind == "read":
        [content] = value["contents"]
        try:
            index = read(jsontext.parse(content["text"].encode(errors="backslashreplace")))
        except jsontext.NotJson:
            return Saved("unknown", value, at, wrappers)
        wrappers["result"] = _beside(value, "contents", at)
        wrappers["content"] = _beside(content, "text", f"{at}/contents/0")
        kind, value, at = "index", index, at + INDEX_TEXT
    return Saved(kind, value, at, wrappers)


async def fetch_side(source: Source, *, credentials: Path | None = None) -> Offering:
    """What a server lists, or what `serve` would list for any other source. No file of a server's is fetched."""
    from skillward.sources.kinds import open_upstream

    upstream = open_upstream(source, credentials=credentials)
    try:
        listing = await upstream.listing()
        tools = await upstream.tools() if source.kind in ("http", "stdio") else None
    finally:
        await upstream.close()
    if source.kind == "site" and listing.unreadable:  # Its skill would pass for one that was removed.
        raise ServerUnreachable(f"The site's skill {listing.unreadable[0]} could not be downloaded.")
    if listing.form is None and not tools:
        raise ServerFault("The server has neither skills nor tools to compare.")
    return Offering(listing.items, listing.form == "index", tools, listing.notes)


def _beside(fields: dict[Any, Any], key: str, at: str) -> Wrapper:
    return Wrapper(at, {other: value for other, value in fields.items() if other != key})
