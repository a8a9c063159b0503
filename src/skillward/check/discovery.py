"""The contracts of both discovery forms: entries, the results that carry them, and the index. No file is read."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from skillward.check.content import budget_findings, collision_findings
from skillward.check.jsontext import step
from skillward.check.rules import finding
from skillward.skill import rules
from skillward.skill.entry import Entry, EntryError, check_entry, convert_entry
from skillward.skill.findings import Finding
from skillward.skill.index import SCHEMA, IndexItem
from skillward.skill.uri import UriError, name_of

_HINTS: dict[str, Callable[[Any], bool]] = {
    "resultType": lambda value: value == "complete",
    "ttlMs": lambda value: type(value) in (int, float) and value >= 0,
    "cacheScope": lambda value: value in ("public", "private"),
}
_RESOURCE_URI = re.compile(r"(?!https?:)[a-z][a-z0-9+.-]*:", re.IGNORECASE)


class _SiteItem(msgspec.Struct):
    type: Literal["skill-md", "archive"]
    url: Annotated[str, msgspec.Meta(min_length=1)]
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


class _OldSiteItem(msgspec.Struct):
    files: Annotated[list[str], msgspec.Meta(min_length=1)]


def hint_findings(result: dict[str, Any], file: str, at: str = "") -> Iterator[Finding]:
    faults = [
        f"{key} is {result[key]!r:.40}" if key in result else f"{key} is missing"
        for key, is_valid in _HINTS.items()
        if not is_valid(result.get(key))
    ]
    if faults:
        yield finding("cache-hints", ", ".join(faults), file, pointer=at)


def result_findings(result: dict[str, Any], key: str, file: str, at: str = "", *, hints: bool) -> Iterator[Finding]:
    """What surrounds `key` in a result of `skills/list`, `skills/get` or `tools/list`."""
    paged = key != "skill"
    if hints:
        yield from hint_findings(result, file, at)
    yield from _extra_keys(result, {key, "_meta", *_HINTS, *(["nextCursor"] * paged)}, file, at)
    if not isinstance(result.get(key), list if paged else dict):
        message = f"{key} must be {'a list' if paged else 'an object'}"
        yield finding("result-malformed", message, file, pointer=at + step(key))
    if paged and not isinstance(result.get("nextCursor"), str | None):
        yield finding("result-malformed", "nextCursor must be text", file, pointer=f"{at}/nextCursor")


def check_raw_entry(raw: Any, file: str, at: str) -> tuple[Entry | None, list[Finding]]:
    """The entry if a host could use it, and all that is wrong with it."""
    found = list(_extra_keys(raw, ("uri", "frontmatter", "resources", "_meta"), file, at))
    try:
        entry = convert_entry(raw)
    except EntryError as error:
        return None, [*found, finding(error.rule, str(error), file, pointer=at)]
    for index, listed in enumerate(raw["resources"] if entry.files else ()):
        if len(listed) > 3:
            found += _extra_keys(listed, ("uri", "digest", "size", "_meta"), file, f"{at}/resources/{index}")
    for rule, field, message, fix in rules.violations(entry.frontmatter):
        found.append(finding(rule, message, file, pointer=f"{at}/frontmatter/{field}", fix=fix))
    if entry.dynamic:
        found.append(finding("skill-dynamic", "its files have no digests", file, pointer=f"{at}/resources"))
    try:
        return check_entry(entry), found
    except EntryError as error:
        if all(error.rule != known.rule for known in found):
            field = "uri" if "uri" in error.rule else "resources"
            found.append(finding(error.rule, str(error), file, pointer=f"{at}/{field}"))
        return None, found


def check_listing(items: list[Any], file: str, at: str = "") -> tuple[list[Entry], list[Finding]]:
    """The usable entries among the `skills` of a listing, and all that is wrong with it."""
    entries: dict[str, tuple[Entry, str]] = {}
    found = []
    for index, raw in enumerate(items):
        entry, faults = check_raw_entry(raw, file, pointer := f"{at}/skills/{index}")
        if entry and entries.setdefault(entry.uri, (entry, pointer))[1] != pointer:
            faults.append(finding("uri-repeated", "it is listed before", file, pointer=f"{pointer}/uri"))
        found += _with_uri(raw, "uri", faults)
    found += collision_findings((entry.name, entry.uri, file, pointer) for entry, pointer in entries.values())
    found += budget_findings([(entry.name, entry.description) for entry, _ in entries.values()], file)
    return [entry for entry, _ in entries.values()], found


def check_index(index: Any, file: str, at: str = "") -> tuple[list[IndexItem], list[Finding]]:
    """The items of an index that name a readable `SKILL.md`, and all that is wrong with it."""
    if not isinstance(index, dict) or not isinstance(index.get("skills"), list):
        return [], [finding("result-malformed", "an index is an object with a list skills", file, pointer=at)]
    found = list(_extra_keys(index, ("$schema", "skills"), file, at))
    if index.get("$schema") != SCHEMA:
        message = f"$schema is {index['$schema']!r:.100}" if "$schema" in index else "$schema is missing"
        found.append(finding("index-schema", message, file, pointer=f"{at}/$schema", fix=f"set it to {SCHEMA}"))
    items: dict[str, tuple[IndexItem, str]] = {}
    shared = shared_names(raw.get("url") for raw in index["skills"] if isinstance(raw, dict))
    for number, raw in enumerate(index["skills"]):
        item, faults = _check_item(raw, shared, file, pointer := f"{at}/skills/{number}")
        if item and items.setdefault(item.url, (item, pointer))[1] != pointer:
            faults.append(finding("uri-repeated", "it is listed before", file, pointer=f"{pointer}/url"))
        found += _with_uri(raw, "url", faults)
    found += collision_findings((item.name, item.url, file, pointer) for item, pointer in items.values())
    found += budget_findings([(item.name, item.description) for item, _ in items.values()], file)
    return [item for item, _ in items.values()], found


def is_site_index(index: Any, file: str) -> bool:
    """Whether a saved index is a website's. An MCP server's has resource URIs, and no digests or lists of files."""
    items = index.get("skills") if isinstance(index, dict) else None
    items = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    if any(_RESOURCE_URI.match(str(item.get("url", ""))) for item in items):
        return False
    is_placed = ".well-known" in os.path.abspath(file).split(os.sep)
    return is_placed or any("digest" in item or "files" in item for item in items)


def check_site_index(index: Any, file: str) -> list[Finding]:
    """All that is wrong with the index of a website, in discovery 0.2.0 or 0.1.0."""
    if not isinstance(index, dict) or not isinstance(index.get("skills"), list):
        return check_index(index, file)[1]
    is_old = "$schema" not in index and not any(isinstance(raw, dict) and "url" in raw for raw in index["skills"])
    found = [] if is_old else check_index(index | {"skills": []}, file)[1]
    listed: dict[str, str] = {}
    for number, raw in enumerate(index["skills"]):
        at, faults = f"/skills/{number}", list[Finding]()
        try:
            msgspec.convert(raw, _OldSiteItem if is_old else _SiteItem)
        except msgspec.ValidationError as error:
            faults.append(finding("entry-malformed", f"the item is malformed: {error}", file, pointer=at))
        if isinstance(raw, dict):
            violations = list(rules.required_field_violations(raw))
            faults += [finding(v.rule, v.message, file, pointer=f"{at}/{v.field}") for v in violations]
            if not violations:
                if raw["name"] in listed:
                    faults.append(finding("uri-repeated", "its name is listed before", file, pointer=f"{at}/name"))
                listed[raw["name"]] = raw["description"]
        found += _with_uri(raw, "name", faults)
    return [*found, *budget_findings(list(listed.items()), file)]


def shared_names(uris: Iterable[Any]) -> set[str]:
    """The names that several of `uris` end in. An index tells skills apart by name alone, so it may qualify these."""
    counts = Counter(uri.split("/")[-2] for uri in {uri for uri in uris if isinstance(uri, str) and "/" in uri})
    return {name for name, count in counts.items() if count > 1}


def _check_item(raw: Any, shared: set[str], file: str, at: str) -> tuple[IndexItem | None, list[Finding]]:
    found = list(_extra_keys(raw, ("name", "type", "description", "url", "digest"), file, at))
    if isinstance(raw, dict) and raw.get("type") in ("archive", "mcp-resource-template"):
        return None, [*found, finding("index-type", f"its type is {raw['type']!r}", file, pointer=f"{at}/type")]
    try:
        item = msgspec.convert(raw, IndexItem)
    except msgspec.ValidationError as error:
        return None, [*found, finding("entry-malformed", f"the item is malformed: {error}", file, pointer=at)]
    if item.type != "skill-md":
        found.append(finding("index-type", f"its type is {item.type!r:.40}", file, pointer=f"{at}/type"))
    for rule, field, message, _ in rules.required_field_violations(raw):
        found.append(finding(rule, message, file, pointer=f"{at}/{field}"))
    if item.url.lower().startswith(("http:", "https:")):
        message = "clients read url on the same MCP connection, and never from the web"
        return None, [*found, finding("index-url", message, file, pointer=f"{at}/url")]
    try:
        name = name_of(item.url)
    except UriError as error:
        return None, [*found, finding("uri-invalid", f"the url {error}", file, pointer=f"{at}/url")]
    if name != item.name and name not in shared and rules.is_name(item.name):
        message = f"the name is {item.name!r}, but the url says {name!r:.80}"
        found.append(finding("name-uri-mismatch", message, file, pointer=f"{at}/url"))
    return item if item.type == "skill-md" else None, found


def _with_uri(raw: Any, key: str, faults: list[Finding]) -> list[Finding]:
    """`faults` with their skill's URI, since nobody knows a skill by its number in a listing."""
    if not faults or not isinstance(raw, dict) or not isinstance(uri := raw.get(key), str):
        return faults
    return [msgspec.structs.replace(fault, message=f"{uri:.200}: {fault.message}") for fault in faults]


def _extra_keys(value: Any, known: Collection[str], file: str, at: str) -> Iterator[Finding]:
    for key in value if isinstance(value, dict) else ():
        if key not in known:
            yield finding("extra-key", f"the key {key!r:.80} is not part of the contract", file, pointer=at + step(key))
