"""What a server offers at one URI, judged. Judging never raises: one bad entry must not cost another."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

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
from skillward.skill.uri import SKILL_FILE, file_uri, root_of

DYNAMIC: Rule = "dynamic"
WITHDRAWN: Rule = "withdrawn"


class Version(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    uri: str
    fingerprint: str
    entry: Entry | None = None
    """None if there is no well-formed entry."""
    index_item: IndexItem | None = None
    """Set for a skill found through the index alone, whose entry has no files until it is inspected."""
    rule: Rule | None = None
    """Why it is unusable, if it is."""
    problem: str = ""
    """The same for a person. It may quote the server."""

    @property
    def announced(self) -> str:
        """The fingerprint of what a listing tells, which for an index item is less than an inspection pins."""
        return _uninspected(self.index_item).fingerprint if self.index_item else self.fingerprint


def judge_listing(items: Iterable[Any], *, indexed: bool, known: Mapping[str, Version]) -> dict[str, Version]:
    """The versions in a listing, by URI. Those of `known` that have not changed come back as they are."""
    versions: dict[str, Version] = {}
    for item in items:
        version = _judge_index_item(item, known) if indexed else judge_entry(item, known)
        if versions.setdefault(version.uri, version).fingerprint != version.fingerprint:
            problem = "the server lists this URI more than once, with different content"
            versions[version.uri] = _unusable(version.uri, "uri-repeated", problem)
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
        return Version(entry.uri, current, entry, rule=DYNAMIC, problem=problem)
    return Version(entry.uri, current, entry)


def judge_inspection(item: IndexItem, contents: Mapping[str, bytes]) -> Version:
    """Pin an index item to the files that were read for it, by path."""
    root = root_of(item.url)
    files = tuple(File(file_uri(root, path), digest_of(data), len(data)) for path, data in contents.items())
    try:
        entry = check_entry(Entry(item.url, frontmatter.parse(contents[SKILL_FILE]), files))
    except (frontmatter.FrontmatterError, EntryError) as error:
        return msgspec.structs.replace(_unusable(item.url, error.rule, str(error)), index_item=item)
    return Version(item.url, fingerprint(entry, index_description=item.description), entry, item)


def withdrawn(uri: str, last: Version | None) -> Version:
    """It keeps the last entry, by which a denied skill is still known inside another."""
    version = _unusable(uri, WITHDRAWN, "the server no longer serves it")
    return msgspec.structs.replace(version, entry=last.entry if last else None)


def substituted(uri: str) -> Version:
    return _unusable(uri, "entry-substituted", "asked for this skill, the server answered with another or with none")


def unreadable(item: IndexItem) -> Version:
    version = _unusable(item.url, "file-missing", f"the index lists it, but the server does not serve its {SKILL_FILE}")
    return msgspec.structs.replace(version, index_item=item)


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
    return _unusable(uri, error.rule if isinstance(error, EntryError) else "entry-malformed", str(error))


def _unusable(uri: str, rule: Rule, problem: str) -> Version:
    problem = one_line(problem[:500])
    return Version(uri, digest_of(ascii((uri, rule, problem)).encode()), rule=rule, problem=problem)
