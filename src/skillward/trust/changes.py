"""What a change at a source does to a skill's approvals. No change approves anything that a person did not."""

from collections.abc import Container
from typing import Literal
from urllib.parse import unquote

from msgspec.structs import replace

from skillward.rules import Rule
from skillward.skill.entry import Entry, EntryError, File, check_entry, fingerprint
from skillward.skill.litter import is_litter
from skillward.skill.uri import SKILL_FILE, root_of
from skillward.trust.denials import folders_above
from skillward.trust.grants import GRANTS
from skillward.trust.records import Approval, OnChange, SkillRecord, Version
from skillward.trust.versions import is_absence, with_traits_of

Effect = Literal["stays", "stops", "lapses"]

# What becomes of the approved version. One that "stops" is in service again once the source offers it again.
EFFECTS: dict[OnChange, dict[Literal["another version", "gone"], Effect]] = {
    "keep": {"another version": "stays", "gone": "stays"},
    "stop": {"another version": "stops", "gone": "stops"},
    "revoke": {"another version": "lapses", "gone": "stops"},  # The Skills extension's rule for MCP servers.
}
_CREDENTIAL_REFUSED: frozenset[Rule] = frozenset({"unauthorized", "sign-in-needed"})


def effect(on_change: OnChange, offered: Version) -> Effect:
    """Of a source offering this in place of the approved version."""
    return EFFECTS[on_change]["gone" if is_absence(offered) else "another version"]


def is_settled(record: SkillRecord, on_change: OnChange) -> bool:
    """Whether nothing that its source could say would change which version is in service."""
    valid = record.valid_approvals if on_change == "keep" else ()
    return len(valid) == 1 and not valid[0].migrated


def refuses_us(failure: Rule, *, refused_before: bool) -> bool:
    """Whether a failure stops held bytes too. Any other is no news, and so does not end an earlier refusal either."""
    return refused_before or failure in _CREDENTIAL_REFUSED


def is_stale_word(answer: str | None, *, stored: str | None, last_heard: str | None) -> bool:
    """Whether a child process contradicts news that did not come from it. It is then restarted and asked again."""
    return answer != stored and stored != last_heard


def says_nothing_about(known: Version, unreadable: Container[str]) -> bool:
    """Whether a scan failed to read some of this version. Our own trouble is never news about a source."""
    folder = known.traits.folder
    if folder is None:
        folder = unquote(root_of(known.uri).partition("://")[2])
    return any(_within(f"{folder}/{path}".lstrip("/"), unreadable) for path in known.digests() or [SKILL_FILE])


def follow(record: SkillRecord, offered: Version, on_change: OnChange) -> SkillRecord:
    """The record once its source offers this."""
    approvals, valid = record.approvals, record.valid_approvals
    if match := _approval_of(offered, valid):
        version = replace(offered, traits=with_traits_of(match.version, offered).traits)
        if match.via == "lockfile" and on_change == "keep":  # One project's version does not displace everyone's.
            approvals = tuple(replace(each, version=version) if each is match else each for each in approvals)
        else:
            approvals = (*(other for other in approvals if other is not match), replace(match, version=version))
    elif valid and effect(on_change, offered) == "lapses":
        approvals = (replace(valid[-1], state="lapsed"),)
    accepted = record.absence_accepted and offered.fingerprint == record.offered.fingerprint
    live = {offered.fingerprint, *(approval.fingerprint for approval in approvals if approval.state == "valid")}
    votes = tuple(vote for vote in record.votes if vote.fingerprint in live)
    return replace(record, offered=offered, approvals=approvals, absence_accepted=accepted, votes=votes)


def merge_alias(record: SkillRecord, alias: SkillRecord) -> SkillRecord:
    """`record` with the approvals that were given to its folder under another path. Both paths name one skill."""
    merged = {approval.fingerprint: approval for approval in record.valid_approvals}
    for approval in alias.valid_approvals:
        if version := moved_to(approval.version, record.offered.uri):
            own = merged.get(version.fingerprint, replace(approval, version=version))
            merged[version.fingerprint] = replace(
                own, grants=tuple(grant for grant in GRANTS if grant in own.grants + approval.grants)
            )
    in_service = record.last_approval and record.last_approval.fingerprint
    approvals = sorted(merged.values(), key=lambda approval: approval.fingerprint == in_service)
    return replace(record, approvals=tuple(approvals) or record.approvals)


def moved_to(version: Version, uri: str) -> Version | None:
    """The same files at another URI, unless they would be unusable there: under another name, or too deep."""
    if not version.entry:
        return None
    start = len(version.entry.root)
    files = tuple(File(root_of(uri) + file.uri[start:], file.digest, file.size) for file in version.entry.files)
    try:
        entry = check_entry(Entry(uri, version.entry.frontmatter, files))
    except EntryError:
        return None
    return replace(version, uri=uri, fingerprint=fingerprint(entry), entry=entry)


def still_offers(offered: Version, locked: Version) -> bool:
    """Whether this is the version that a lockfile names, by its own path or by that of a symlink to it."""
    moved = moved_to(locked, offered.uri) if locked.uri in offered.traits.aliases else locked
    return moved is not None and (moved.fingerprint == offered.fingerprint or is_narrowed(moved, offered))


def is_narrowed(approved: Version, offered: Version) -> bool:
    """Whether a folder or repository offers the approved files, less those that never count as part of a skill.

    Database format 0001 and lockfile 1 may hold approvals that list litter, ignored files or secrets.
    """
    if offered.rule or offered.traits.folder is None or approved.uri != offered.uri:
        return False
    old, new, left_out = approved.digests(), offered.digests(), set(offered.traits.left_out)
    return new.items() <= old.items() and all(
        any(map(is_litter, path.split("/"))) or _within(path, left_out) for path in old.keys() - new
    )


def _approval_of(offered: Version, valid: list[Approval]) -> Approval | None:
    exact = (approval for approval in valid if approval.fingerprint == offered.fingerprint)
    narrowed = (approval for approval in valid if approval.migrated and is_narrowed(approval.version, offered))
    return next(exact, None) or next(narrowed, None)


def _within(path: str, places: Container[str]) -> bool:
    """The empty place is the root."""
    return any(place in places for place in ("", *folders_above(path), path))
