"""Audit records about skills."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from skillward.errors import SkillwardError, VerificationFailed
from skillward.host.skills import Skill
from skillward.rules import Rule
from skillward.skill.inert import one_line
from skillward.store.audit.chain import Record
from skillward.trust.records import Version

_QUOTED_CHARS = 300  # Of a reference that a caller made up.
_actor = lru_cache(maxsize=4096)(one_line)


def audit_record(
    skill: Skill, event: str, actor: str, outcome: str, detail: dict[str, Any], *, rule: Rule | None = None
) -> Record:
    return Record(
        actor=_actor(actor),
        event=event,
        outcome=outcome,
        server=skill.server,
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        rule=rule or "",
        detail=detail,
    )


def covered(fingerprint: str, versions: Iterable[Version]) -> dict[str, Any]:
    """The files that a decision covers: those of the record's own `fingerprint`, and those of any other version."""
    files = {version.fingerprint: version.entry.resources if version.entry else () for version in versions}
    return {"resources": files.pop(fingerprint, ())} | ({"other_versions": files} if files else {})


def offered_files(version: Version, previous: Version | None) -> dict[str, Any]:
    """How its files differ from those of the `previous` offer, or all of them if that list is as short."""
    if not (entry := version.entry):
        return {}
    if previous and previous.entry:
        before = {file.uri: file for file in previous.entry.files}
        changed = [file for file in entry.files if before.pop(file.uri, None) != file]
        if len(changed) + len(before) < len(entry.files):
            return {"name": entry.name, "previous": previous.fingerprint, "changed": changed, "removed": [*before]}
    return {"name": entry.name, "resources": entry.resources}


def refusal_record(
    event: str, actor: str, subject: Skill | str, error: SkillwardError, detail: dict[str, str]
) -> Record:
    quoted = {key: one_line(text[:_QUOTED_CHARS]) for key, text in detail.items()}
    if isinstance(error.__cause__, VerificationFailed):
        quoted["verification"] = error.__cause__.rule
    if isinstance(subject, Skill):
        record = audit_record(subject, event, actor, "refused", quoted, rule=error.rule)
        return replace(record, fingerprint=quoted.get("seen", record.fingerprint))  # A decision is about what was seen.
    uri = one_line(subject[:_QUOTED_CHARS])
    return Record(actor=_actor(actor), event=event, outcome="refused", uri=uri, rule=error.rule, detail=quoted)
