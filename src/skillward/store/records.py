"""One server's skills in a snapshot. Each is decoded when it is first used, since most commands use only one."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

import msgspec

from skillward.store.database import damaged
from skillward.trust.records import Approval, SkillRecord, Version

_MOST_TEXTS = 16  # Looking for more takes longer than decoding.
_SPELLED_AS_IS = re.compile(r"[\w.:/%~-]+", re.ASCII)  # In JSON.
_decode_version = msgspec.json.Decoder(Version).decode
_decode_votes = msgspec.json.Decoder(tuple[Approval, ...]).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode

ApprovalRow = tuple[int, str | None, str]
"""Its position, its version unless that is the offered one, and its terms."""


class _Head(msgspec.Struct, gc=False):
    uri: str
    fingerprint: str


decode_head = msgspec.json.Decoder(_Head).decode


class Row(msgspec.Struct, gc=False):
    """A skill as it is stored."""

    key: str
    server_id: str
    offered: str
    listed: bool
    votes: str | None
    absence_accepted: int
    approvals: Sequence[ApprovalRow]

    def decoded(self) -> SkillRecord:
        try:
            offered, rows = checked(_decode_version(self.offered)), sorted(self.approvals, key=lambda row: row[0])
            if self.absence_accepted not in (0, 1) or [row[0] for row in rows] != list(range(len(rows))):
                raise damaged(f"the decisions on {offered.uri!r:.200} are malformed")
            return SkillRecord(
                key=self.key,
                server_id=self.server_id,
                offered=offered,
                listed=self.listed,
                approvals=tuple(_approval(offered, version, terms) for _, version, terms in rows),
                absence_accepted=bool(self.absence_accepted),
                votes=_decode_votes(self.votes) if self.votes else (),
            )
        except (msgspec.DecodeError, TypeError) as error:
            raise damaged(error) from None


class Records(Mapping[str, SkillRecord]):
    """By URI. What it holds never changes, and any thread may use it. A damaged row raises `StoreError`."""

    def __init__(self, by_uri: dict[str, SkillRecord | Row]) -> None:
        self.by_uri = by_uri

    def __getitem__(self, uri: str) -> SkillRecord:
        found = self.by_uri[uri]
        if isinstance(found, Row):
            found = self.by_uri[uri] = found.decoded()
        return found

    def __contains__(self, uri: object) -> bool:
        return uri in self.by_uri

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_uri)

    def __len__(self) -> int:
        return len(self.by_uri)


def has_undecoded(records: Mapping[str, SkillRecord]) -> bool:
    return isinstance(records, Records) and Row in map(type, records.by_uri.values())


def decoded(records: Mapping[str, SkillRecord]) -> Mapping[str, SkillRecord]:
    """The same, in a mapping that is quicker to go through."""
    if not isinstance(records, Records):
        return records
    return dict(records) if has_undecoded(records) else cast(dict[str, SkillRecord], records.by_uri)


def mentioning(records: Mapping[str, SkillRecord], texts: Collection[str]) -> list[str]:
    """The sorted URIs of at least those skills that have one of these texts somewhere in a version."""
    if len(texts) > _MOST_TEXTS or not all(map(_SPELLED_AS_IS.fullmatch, texts)):
        return sorted(records)

    def has_text(row: Row) -> bool:
        for text in texts:  # Plain loops, since this runs for every skill.
            if text in row.offered:
                return True
            for _, version, _ in row.approvals:
                if version and text in version:
                    return True
        return False

    return _where(records, has_text)


def with_other_versions(records: Mapping[str, SkillRecord]) -> list[str]:
    """The sorted URIs of at least those skills that have an approval of a version other than the offered one."""
    return _where(records, lambda row: any(version for _, version, _ in row.approvals))


def _where(records: Mapping[str, SkillRecord], test: Callable[[Row], bool]) -> list[str]:
    if not isinstance(records, Records):
        return sorted(records)
    return sorted([uri for uri, found in records.by_uri.items() if not isinstance(found, Row) or test(found)])


def checked(version: Version) -> Version:
    """A quick look at what all other code takes for granted. An entry was checked in full before it was stored."""
    if entry := version.entry:
        folder, uris = entry.root + "/", [file.uri for file in entry.files]
        inside = not uris or (entry.uri in uris and all(uri.startswith(folder) for uri in uris))
        if not (inside and entry.uri == version.uri and {"name", "description"} <= entry.frontmatter.keys()):
            raise damaged(f"the stored entry of {version.uri!r:.200} is malformed")
    elif not version.rule:
        raise damaged(f"{version.uri!r:.200} has no stored entry")
    return version


def _approval(offered: Version, version: str | None, terms: str) -> Approval:
    """Nearly every approved version is the offered one, and then the two share their memory."""
    approved = offered if version is None else checked(_decode_version(version))
    if not approved.entry:
        raise damaged(f"the approved version of {approved.uri} has no entry")
    return msgspec.convert(_decode_object(terms) | {"version": approved}, Approval)
