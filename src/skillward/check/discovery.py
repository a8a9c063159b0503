"""The contracts of both discovery forms: entries, the results that carry them, and the index. No file is read."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from skillward.check.content import budget_findings, collision_findings
from skillward.check.rules import finding
from skillward.skill import rules
from skillward.skill.entry import Entry, EntryError, File, convert_entry, entry_faults
from skillward.skill.findings import Finding
from skillward.skill.index import SCHEMA, IndexItem
from skillward.skill.json_pointer import outwards, step
from skillward.skill.uri import UriError, name_of

_Struct = TypeVar("_Struct", bound=msgspec.Struct)
_HINTS: dict[str, Callable[[Any], bool]] = {
    "resultType": lambda value: value == "complete",
    "ttlMs": lambda value: type(value) in (int, float) and value >= 0,
    "cacheScope": lambda value: value in ("public", "private"),
}
_FIELD_FIXES = {
    "size": "give the file's size in bytes, as a whole number from 0",
    "digest": "give 'sha256:' and the file's 64 hexadecimal digits, in lower case",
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
    malformed: dict[str, str] = {}
    try:
        entry = convert_entry(raw)
    except EntryError:
        entry = _salvaged_entry(raw, malformed)
    resources = raw.get("resources") if isinstance(raw, dict) else None
    for index, listed in enumerate(resources if isinstance(resources, list) else ()):
        if malformed or len(listed) > 3:
            found += _extra_keys(listed, ("uri", "digest", "size", "_meta"), file, f"{at}/resources/{index}")
    faults = [
        finding(rule, message, file, pointer=f"/frontmatter/{field}", fix=fix)
        for rule, field, message, fix in rules.violations(entry.frontmatter)
    ]
    if entry.dynamic:
        faults.append(finding("skill-dynamic", "its files have no digests", file, pointer="/resources"))
    known, fatal = {fault.rule for fault in faults}, list(entry_faults(entry))
    if any(not listed.uri for listed in entry.files) and malformed:  # The file without a URI may be its SKILL.md.
        known.add("skill-file-unlisted")
    faults += [finding(f.rule, str(f), file, pointer=f.pointer) for f in fatal if f.rule not in known]
    return None if malformed or fatal else entry, found + _with_malformed(malformed, faults, file, at)


def _salvaged_entry(raw: Any, malformed: dict[str, str]) -> Entry:
    """`raw` with a stand-in for each malformed field, so that the others can still be checked."""
    listed = raw.get("resources") if isinstance(raw, dict) else None
    if not isinstance(listed, list):
        return _salvaged(raw, Entry("", {}, "dynamic"), "", malformed)
    files = (_salvaged(each, File("", "", 0), f"/resources/{index}", malformed) for index, each in enumerate(listed))
    entry = _salvaged(raw | {"resources": ()}, Entry("", {}, ()), "", malformed)
    return msgspec.structs.replace(entry, resources=tuple(files))


def _salvaged(raw: Any, stand_in: _Struct, at: str, malformed: dict[str, str]) -> _Struct:
    """`stand_in` with each well-formed field of `raw`. What is wrong with the others is added to `malformed`."""
    if not isinstance(raw, dict):
        malformed[at] = "expected an object"
        return stand_in
    fields = {}
    for name, kind in _fields_of(type(stand_in)):
        try:
            fields[name] = msgspec.convert(raw[name], kind)
        except KeyError:
            malformed[at + step(name)] = f"{name} is missing"
        except (msgspec.ValidationError, UnicodeError) as error:
            malformed[at + step(name)] = f"{name} is malformed: {error}"
    return msgspec.structs.replace(stand_in, **fields)


@cache
def _fields_of(struct: type[msgspec.Struct]) -> list[tuple[str, Any]]:
    return [(field.name, field.type) for field in msgspec.structs.fields(struct)]


def _with_malformed(malformed: dict[str, str], faults: list[Finding], file: str, at: str) -> list[Finding]:
    """The malformed fields, and those `faults` that are not about a stand-in. All their pointers are below `at`."""
    found = [finding("entry-malformed", message, file, pointer=at + inner) for inner, message in malformed.items()]
    for fault in faults:
        if malformed.keys().isdisjoint(outwards(inner := fault.pointer or "")):
            found.append(msgspec.structs.replace(fault, pointer=at + inner))
    return [_with_field_fix(fault) if fault.rule == "entry-malformed" else fault for fault in found]


def _with_field_fix(fault: Finding) -> Finding:
    field = (fault.pointer or "").rpartition("/")[2]
    return msgspec.structs.replace(fault, fix=_FIELD_FIXES.get(field, fault.fix))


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
        at, malformed = f"/skills/{number}", dict[str, str]()
        _salvaged(raw, _OldSiteItem([]) if is_old else _SiteItem("skill-md", "", ""), "", malformed)
        faults = _with_malformed(malformed, [], file, at)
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
    malformed: dict[str, str] = {}
    try:
        item = msgspec.convert(raw, IndexItem)
    except (msgspec.ValidationError, UnicodeError):
        item = _salvaged(raw, IndexItem("", "", "", ""), "", malformed)
    faults = [
        finding(rule, message, file, pointer=step(field))
        for rule, field, message, _ in rules.required_field_violations(msgspec.structs.asdict(item))
    ]
    if item.type != "skill-md":
        faults.append(finding("index-type", f"its type is {item.type!r:.40}", file, pointer="/type"))
    name = None
    if item.url.lower().startswith(("http:", "https:")):
        message = "clients read url on the same MCP connection, and never from the web"
        faults.append(finding("index-url", message, file, pointer="/url"))
    else:
        try:
            name = name_of(item.url)
        except UriError as error:
            faults.append(finding("uri-invalid", f"the url {error}", file, pointer="/url"))
    if name not in (None, item.name) and name not in shared and rules.is_name(item.name):
        message = f"the name is {item.name!r}, but the url says {name!r:.80}"
        faults.append(finding("name-uri-mismatch", message, file, pointer="/url"))
    is_readable = not malformed and name is not None and item.type == "skill-md"
    return item if is_readable else None, found + _with_malformed(malformed, faults, file, at)


def _with_uri(raw: Any, key: str, faults: list[Finding]) -> list[Finding]:
    """`faults` with their skill's URI, since nobody knows a skill by its number in a listing."""
    if not faults or not isinstance(raw, dict) or not isinstance(uri := raw.get(key), str):
        return faults
    return [msgspec.structs.replace(fault, message=f"{uri:.200}: {fault.message}") for fault in faults]


def _extra_keys(value: Any, known: Collection[str], file: str, at: str) -> Iterator[Finding]:
    for key in value if isinstance(value, dict) else ():
        if key not in known:
            yield finding("extra-key", f"the key {key!r:.80} is not part of the contract", file, pointer=at + step(key))
