"""A skill or a denial as a lockfile has it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import msgspec

from skillward.host.skills import Skill
from skillward.install.lockfile import LockedDenial, LockedSkill
from skillward.sources.agents import AGENTS
from skillward.sources.kinds import KINDS
from skillward.trust.copies import is_overturned
from skillward.trust.grants import GRANTS
from skillward.trust.records import Denial, ServerRecord, ToolChoice


def entry_of(
    skill: Skill,
    before: LockedSkill | None = None,
    *,
    grants: Collection[str] | None = None,
    tools: ToolChoice = "default",
    pins: dict[str, str] | None = None,
) -> LockedSkill:
    """With what `before` says about installing it. An unchanged version keeps its commit, for a quiet diff."""
    origin = skill.standing.version.traits.origin or ""
    commit, archive = (None, origin) if origin.startswith("sha256:") else (origin or None, None)
    if before and before.fingerprint == skill.fingerprint and (before.commit or before.archive):
        commit, archive = before.commit, before.archive
    return LockedSkill(
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        commit=commit,
        archive=archive,
        agents=before.agents if before else (),
        also_as=before.also_as if before else (),
        grants=tuple(grant for grant in GRANTS if grant in (skill.grants if grants is None else grants)),
        tools=tools,
        pins=pins or {},
        index_description=skill.index_description,
        frontmatter=msgspec.to_builtins(skill.entry.frontmatter, order="sorted"),
        resources=tuple(sorted(skill.entry.files)),
    )


def folders_of(entry: LockedSkill) -> list[str]:
    """Where a project has its copies, from the project's root."""
    return sorted({f"{AGENTS[agent].project_folder}/{entry.name}" for agent in entry.agents if agent in AGENTS})


def denial_entries(
    skill: Skill, before: Sequence[LockedDenial], locked: LockedSkill | None = None
) -> tuple[LockedDenial, ...]:
    """The file's denials of a skill that nobody here has overturned, and those that were made here or by the team."""
    entries = {each.id: each for each in before if not is_overturned(each.id, skill.standing)}
    now = skill.standing
    own = now.denials.of_id(skill.server, now.record.offered)
    if skill.from_team:  # A person's denial of it is for their own machine.
        return tuple(entries[key] for key in sorted(entries)) or (team_denial(own, locked) if locked else ())
    # One that came from a lockfile does not go back in, or it would return after a teammate has overturned it.
    found = [(denial, denial.version) for denial in own if not denial.adopted]
    if not own and skill.status == "denied" and skill.denial and not skill.denial.adopted:
        found.append((skill.denial, now.version))
    for denial, version in found:
        entry = version.entry if version.digests() and version.uri == skill.uri else None
        entries.setdefault(
            denial.id,
            LockedDenial(
                id=denial.id,
                uri=skill.uri,
                reason=denial.reason,
                frontmatter=msgspec.to_builtins(entry.frontmatter, order="sorted") if entry else {},
                resources=tuple(sorted(entry.files)) if entry else (),
            ),
        )
    return tuple(entries[key] for key in sorted(entries))


def team_denial(denials: Iterable[Denial], locked: LockedSkill) -> tuple[LockedDenial, ...]:
    """The team's among these, if any. Without it in the file, a clone that has not joined would install the skill.

    A team tells no manifest with a denial, so that of the locked version stands in.
    """
    if not (key := min((denial.id for denial in denials if denial.content), default=None)):
        return ()
    why = "The team has denied it."
    return (
        LockedDenial(id=key, uri=locked.uri, reason=why, frontmatter=locked.frontmatter, resources=locked.resources),
    )


def is_still_denied(denials: Sequence[LockedDenial], skill: Skill | None) -> bool:
    return any(not (skill and is_overturned(denial.id, skill.standing)) for denial in denials)


def on_change_of(server: ServerRecord) -> Literal["keep", "stop"] | None:
    """Only where it is not the usual one for its kind of source."""
    usual = KINDS[server.source.kind].on_change if server.source.kind in KINDS else server.on_change
    return None if server.on_change == "revoke" or server.on_change == usual else server.on_change
