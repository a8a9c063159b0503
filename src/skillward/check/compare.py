"""What differs in meaning between two catalogs or documents.

Order, spacing, envelopes, `_meta` and cache hints mean nothing. Where one side tells less than the other, as an index
does beside a listing, only what both can tell is compared.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from skillward.check import jsontext
from skillward.check.discovery import shared_names
from skillward.check.documents import Document, recognise
from skillward.check.jsontext import step
from skillward.errors import ServerFault, ServerUnreachable, UsageError
from skillward.skill.entry import digest_json
from skillward.skill.uri import UriError, path_within, root_of
from skillward.source import Source

_ABSENT: Any = object()
_UNORDERED = ("/required", "/enum", "/type")  # Lists that JSON Schema treats as sets.


class Difference(NamedTuple):
    place: str
    """A skill's or a file's URI, or `tool:NAME`, with any `#POINTER` into it; in plain JSON, a pointer."""
    change: Literal["added", "removed", "changed"]
    before: Any
    """A JSON value, and None for what was added."""
    after: Any


class Offering(NamedTuple):
    """The skills and tools of one side, as they were sent. None is for what it cannot tell."""

    skills: list[Any] | None = None
    indexed: bool = False
    tools: list[Any] | None = None


def compare_documents(a: bytes, b: bytes) -> list[Difference]:
    """Any two JSON documents. Raises `SkillwardError` if one is not JSON."""
    return compare(read_side(a, "The first document"), read_side(b, "The second document"))


def read_side(data: bytes, called: str) -> Offering | Document:
    try:
        document = recognise(jsontext.parse(data).value)
    except jsontext.NotJson as error:
        raise UsageError(f"{called} is not JSON: {error.cause}, at line {error.line}, column {error.column}.") from None
    match document.kind, document.value:
        case "index" | "listing", {"skills": list() as items}:
            return Offering(items, indexed=document.kind == "index")
        case ("get", {"skill": entry}) | ("entry", entry):
            return Offering([entry])
        case "tools", {"tools": list() as tools}:
            return Offering(tools=tools)
        case "tool", tool:
            return Offering(tools=[tool])
    return document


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
    return Offering(listing.items, listing.form == "index", tools)


def compare(a: Offering | Document, b: Offering | Document) -> list[Difference]:
    if isinstance(a, Document) and isinstance(b, Document):
        return list(_walk(a.value, b.value, "", schema="schema" in (a.kind, b.kind)))
    left, right = (side if isinstance(side, Offering) else Offering() for side in (a, b))
    if None in (left.skills, right.skills) and None in (left.tools, right.tools):
        raise UsageError(f"The two have nothing to compare: the first has {_has(left)}, the second {_has(right)}.")
    found: list[Difference] = []
    if left.skills is not None and right.skills is not None:
        brief = left.indexed != right.indexed
        found += _compare_skills(_skills(left, brief), _skills(right, brief))
    if left.tools is not None and right.tools is not None:
        old, new = _keyed(left.tools, "name"), _keyed(right.tools, "name")
        for name in sorted(old.keys() | new.keys()):
            found += _walk(old.get(name, _ABSENT), new.get(name, _ABSENT), f"tool:{name}#", schema=True)
    return found


def _has(side: Offering) -> str:
    return "skills" if side.skills is not None else "tools" if side.tools is not None else "neither skills nor tools"


def _keyed(items: list[Any], key: str) -> dict[str, Any]:
    """`items` by their `key`. One that lacks it, or repeats it, still counts."""
    keyed, counts = {}, Counter[str]()
    for item in items:
        name = item.get(key) if isinstance(item, dict) else None
        name = name if isinstance(name, str) else f"malformed:{digest_json(item)[-12:]}"
        counts[name] += 1
        plain = {k: v for k, v in item.items() if k not in (key, "_meta")} if isinstance(item, dict) else item
        keyed[name if counts[name] == 1 else f"{name} ({counts[name]})"] = plain
    return keyed


def _skills(side: Offering, brief: bool) -> dict[str, Any]:
    skills = _keyed(side.skills or [], "url" if side.indexed else "uri")
    shared = shared_names(skills)
    for uri, skill in skills.items() if brief else ():
        fields = skill if side.indexed or not isinstance(skill, dict) else skill.get("frontmatter")
        if isinstance(fields, dict):
            name = _name(uri) if _name(uri) in shared else fields.get("name")
            skills[uri] = {"name": name, "description": fields.get("description")}
    return skills


def _compare_skills(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    # A skill under another prefix, as behind a gateway, is the same skill if nothing else has its name.
    gone, come = old.keys() - new.keys(), new.keys() - old.keys()
    unclear = shared_names(gone) | shared_names(come) | {""}
    arrivals = {_name(uri): uri for uri in come if _name(uri) not in unclear}
    moves = {uri: arrivals[_name(uri)] for uri in gone if _name(uri) in arrivals}
    for uri in sorted((old.keys() | come) - set(moves.values())):
        now = moves.get(uri, uri)
        before, after = old.get(uri, _ABSENT), new.get(now, _ABSENT)
        if now != uri:
            yield Difference(f"{uri}#/uri", "changed", uri, now)
        old_files, new_files = _files(uri, before), _files(now, after)
        if old_files is None or new_files is None:
            yield from _walk(before, after, f"{uri}#")
            continue
        yield from _walk({**before, "resources": None}, {**after, "resources": None}, f"{uri}#")
        for path in sorted(old_files.keys() | new_files.keys()):
            was, is_now = old_files.get(path, _ABSENT), new_files.get(path, _ABSENT)
            if was != is_now:
                yield _difference(path if "://" in path else f"{root_of(now)}/{path}", was, is_now)


def _name(uri: str) -> str:
    return uri.split("/")[-2] if "/" in uri else ""


def _files(uri: str, skill: Any) -> dict[str, Any] | None:
    if not isinstance(skill, dict) or not isinstance(skill.get("resources"), list | tuple):
        return None
    files: dict[str, Any] = {}
    for spelled, file in _keyed(skill["resources"], "uri").items():
        try:
            path = path_within(root_of(uri), spelled)
        except UriError:
            path = spelled
        files[spelled if path in files else path] = file
    return files


def _walk(old: Any, new: Any, place: str, *, schema: bool = False) -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _walk(old.get(key, _ABSENT), new.get(key, _ABSENT), place + step(key), schema=schema)
    elif isinstance(old, list) and isinstance(new, list):
        if schema and place.endswith(_UNORDERED):
            if set(map(digest_json, old)) != set(map(digest_json, new)):
                yield _difference(place, old, new)
            return
        for index in range(max(len(old), len(new))):
            was, now = (items[index] if index < len(items) else _ABSENT for items in (old, new))
            yield from _walk(was, now, place + step(index), schema=schema)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield _difference(place.removesuffix("#"), old, new)


def _difference(place: str, old: Any, new: Any) -> Difference:
    if old is _ABSENT:
        return Difference(place, "added", None, new)
    return Difference(place, "removed", old, None) if new is _ABSENT else Difference(place, "changed", old, new)
