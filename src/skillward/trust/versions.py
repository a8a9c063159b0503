"""What a server offers at one URI, judged. Judging never raises: one bad entry must not cost another."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill import frontmatter
from skillward.skill.entry import (
    Entry,
    EntryError,
    File,
    check_entry,
    check_identity,
    convert_entry,
    digest_of,
    fingerprint,
)
from skillward.skill.index import IndexItem
from skillward.skill.inert import one_line
from skillward.skill.invocation import CODEX_FILES, codex_forbids_models
from skillward.skill.uri import SKILL_FILE, file_uri, root_of
from skillward.trust.grants import is_code
from skillward.trust.records import SkillRecord, Version
from skillward.trust.verify import Verified

_SPACING = b" \t\n\r\v\f"  # Two bodies that differ only in these are the same body.


def announced(version: Version) -> str:
    """The fingerprint of what a listing tells, which for an index item is less than an inspection pins."""
    return _uninspected(version.index_item).fingerprint if version.index_item else version.fingerprint


def is_absence(version: Version) -> bool:
    """Whether the source has nothing at this URI. That is not the same as having another version."""
    return version.rule in ("withdrawn", "file-missing")


def last_offer(record: SkillRecord) -> Version:
    """The version to recognise when the source is asked again: after an absence, the approved one."""
    return record.approvals[-1].version if record.approvals and is_absence(record.offered) else record.offered


def examined(version: Version, files: Iterable[Verified]) -> Version:
    """`version` with what these files of it tell; `version` itself if that is nothing new."""
    traits = version.traits
    for file in files:
        if file.code and not is_code(file.path):
            traits = replace(traits, code=tuple(sorted({*traits.code, file.path})))
        if file.path in CODEX_FILES and codex_forbids_models(file.data):
            traits = replace(traits, manual=True)
        if file.path == SKILL_FILE and not traits.body:
            traits = replace(traits, body=body_digest(file.data))
    return version if traits == version.traits else replace(version, traits=traits)


def body_digest(skill_file: bytes) -> str:
    body = frontmatter.split(skill_file.decode()).body.encode().translate(None, _SPACING)
    return digest_of(body) if body else ""


def with_traits_of(stored: Version, observed: Version) -> Version:
    """One version as two processes know it. What was learned of its bytes adds up, and its place is the later one."""
    if stored.traits == observed.traits:
        return stored
    code = tuple(sorted({*stored.traits.code, *observed.traits.code}))
    body, manual = observed.traits.body or stored.traits.body, observed.traits.manual or stored.traits.manual
    return replace(stored, traits=replace(observed.traits, body=body, code=code, manual=manual))


def judge_listing(items: Iterable[Any], *, indexed: bool, known: Mapping[str, Version]) -> dict[str, Version]:
    """The versions in a listing, by URI. Those of `known` that have not changed come back as they are."""
    versions: dict[str, Version] = {}
    for item in items:
        version = _judge_index_item(item, known) if indexed else judge_entry(item, known)
        if versions.setdefault(version.uri, version).fingerprint != version.fingerprint:
            problem = "the server lists this URI more than once, with different content"
            versions[version.uri] = unusable(version.uri, "uri-repeated", problem)
    return versions


def judge_entry(raw: Any, known: Mapping[str, Version]) -> Version:
    try:
        entry = convert_entry(raw)
        current = fingerprint(entry)
        if (previous := known.get(entry.uri)) and previous.fingerprint == current:
            return previous
        check_entry(entry)
    except (EntryError, UnicodeError) as error:
        return _malformed(raw, "uri", error)
    if entry.dynamic:
        problem = "its content is generated for each read, so no approval can be bound to it"
        return Version(entry.uri, current, entry, rule="dynamic", problem=problem)
    return Version(entry.uri, current, entry)


def judge_inspection(item: IndexItem, contents: Mapping[str, bytes]) -> Version:
    """Pin an index item to the files that were read for it, by path."""
    root = root_of(item.url)
    files = tuple(File(file_uri(root, path), digest_of(data), len(data)) for path, data in contents.items())
    try:
        entry = check_entry(Entry(item.url, frontmatter.parse(contents[SKILL_FILE]), files))
    except (frontmatter.FrontmatterError, EntryError) as error:
        return replace(unusable(item.url, error.rule, str(error)), index_item=item)
    return Version(item.url, fingerprint(entry, index_description=item.description), entry, item)


def withdrawn(uri: str, last: Version | None) -> Version:
    """It keeps the last entry and traits, so that its content can still be denied."""
    version = unusable(uri, "withdrawn", "the source has withdrawn it")
    return replace(version, entry=last.entry, traits=last.traits) if last else version


def substituted(uri: str) -> Version:
    return unusable(uri, "entry-substituted", "asked for this skill, the server answered with another or with none")


def unreadable(item: IndexItem) -> Version:
    version = unusable(item.url, "file-missing", f"the index lists it, but the server does not serve its {SKILL_FILE}")
    return replace(version, index_item=item)


def _judge_index_item(raw: Any, known: Mapping[str, Version]) -> Version:
    try:
        item = msgspec.convert(raw, IndexItem)
        if (previous := known.get(item.url)) and previous.index_item == item and not previous.rule:
            return previous
        if item.type != "skill-md":
            raise EntryError("index-type", f"its type is {item.type!r:.40}, and only 'skill-md' can be verified")
        check_identity(item.url, {"name": item.name, "description": item.description})
        return _uninspected(item)
    except (msgspec.ValidationError, EntryError, UnicodeError) as error:
        return _malformed(raw, "url", error)


def _uninspected(item: IndexItem) -> Version:
    entry = Entry(item.url, {"name": item.name, "description": item.description}, ())
    return Version(item.url, fingerprint(entry, index_description=item.description), entry, item)


def _malformed(raw: Any, uri_key: str, error: Exception) -> Version:
    uri = raw.get(uri_key) if isinstance(raw, dict) else None
    if not isinstance(uri, str) or not 0 < len(uri) <= LIMITS.uri_chars:
        uri = "invalid:" + digest_of(ascii(raw).encode())[-12:]
    elif "\0" in uri or uri != uri.encode(errors="replace").decode():  # No database stores these.
        uri = one_line(uri)
    return unusable(uri, error.rule if isinstance(error, EntryError) else "entry-malformed", str(error))


def unusable(uri: str, rule: Rule, problem: str) -> Version:
    problem = one_line(problem[:500])
    return Version(uri, digest_of(ascii((uri, rule, problem)).encode()), rule=rule, problem=problem)
