"""Approvals to a lockfile and back. One server's or skill's trouble costs no other.

The file is a request, never an authority: a skill is approved only if its server offers that very version now, and
nobody has denied it here. Whoever calls these functions has settled which servers may be contacted.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from skillward.errors import SkillwardError
from skillward.host.concurrency import map_concurrently
from skillward.host.host import BaseHost
from skillward.host.skills import Skill, denied_id
from skillward.install.lock_sources import portable
from skillward.install.lockfile import FORMAT, LockedServer, LockedSkill, Lockfile, render
from skillward.review import diff
from skillward.skill.entry import Entry, digest_json
from skillward.skill.uri import SKILL_FILE, skill_path
from skillward.trust import tools
from skillward.trust.changes import still_offers
from skillward.trust.decisions import Terms
from skillward.trust.grants import GRANTS
from skillward.trust.records import Approval, ToolChoice, Version
from skillward.trust.seen import Seen


class Difference(NamedTuple):
    id: str
    cause: str
    hunks: tuple[diff.Hunk, ...] = ()
    """From the file to the server."""


class Comparison(NamedTuple):
    skills: list[tuple[Skill, LockedSkill]]
    """Those that the server offers at the locked fingerprint, whatever has become of their tools."""
    differences: list[Difference]


class Applied(NamedTuple):
    approved: list[str]
    kept: list[str]
    withdrawn: list[str]
    differences: list[Difference]
    failure: SkillwardError | None


async def current(host: BaseHost, root: Path) -> Lockfile:
    """The versions in service. A server with none is listed too, so that applying the file withdraws the last one."""
    registry, servers = await host.registry(), {}
    for server in host.servers():
        approved = [(skill, skill.approval) for skill in registry.skills(server.label) if skill.approval]
        skills = await map_concurrently(lambda pair: _as_approved(host, *pair), approved)
        servers[server.label] = LockedServer(portable(server.source, root), {skill_path(s.uri): s for s in skills})
    return Lockfile(FORMAT, servers)


async def compare(host: BaseHost, label: str, locked: LockedServer) -> Comparison:
    """Ask the server what it offers now. Skills that the file does not name are no difference."""
    await host.confirm(label, [wanted.uri for wanted in locked.skills.values()])
    registry = await host.registry()

    async def one(path: str) -> Comparison:
        wanted, skill_id = locked.skills[path], f"{label}:{path}"
        if not (served := registry.at_path(registry.server(label), path)):
            return Comparison([], [Difference(skill_id, "the server does not offer it")])
        skill, offered = served.candidate, served.standing.record.offered
        if offered.rule:
            return Comparison([], [Difference(skill_id, f"it is unusable: {offered.problem}")])
        try:
            pins = await _pins(host, skill, wanted.tools, skill.standing.server.toolset)
        except SkillwardError as error:
            return Comparison([], [Difference(skill_id, error.for_people())])
        same = still_offers(offered, _version(wanted))
        if same and pins == wanted.pins:
            return Comparison([(skill, wanted)], [])
        hunks = tuple(diff.hunks(render(wanted), render(_locked(skill, wanted.grants, wanted.tools, pins))))
        difference = Difference(skill_id, "its tools have changed" if same else "it has changed", hunks)
        return Comparison([(skill, wanted)] if same else [], [difference])

    found = await map_concurrently(one, locked.skills)
    return Comparison([s for one in found for s in one.skills], [d for one in found for d in one.differences])


async def apply(host: BaseHost, label: str, locked: LockedServer, *, reason: str, unattended: bool) -> Applied:
    """Leave this server with no approval, grant or tool beyond the file's, even if it cannot be reached."""
    differences: list[Difference] = []
    approved: list[Skill] = []
    failure = None
    try:
        offered, differences = await compare(host, label, locked)
        requests = []
        for skill, wanted in _one_for_each_skill(offered):
            if await _is_as_locked(host, skill, skill.approval, wanted):
                continue
            if cause := _obstacle(skill, _denied_elsewhere(host, skill)):
                differences.append(Difference(skill.id, cause))
                continue
            known = skill.standing.server.tools
            terms = Terms(
                actor=host.actor,
                grants=wanted.grants,
                revoke=set(GRANTS) - set(wanted.grants),
                tools=wanted.tools if isinstance(wanted.tools, str) else tuple(t for t in wanted.tools if t in known),
                reason=reason,
                unattended=unattended,
            )
            requests.append((Seen(skill.id, skill.fingerprint, pins=wanted.pins, named=True), terms))
        approved = await host.approve_each(requests) if requests else []
    except SkillwardError as error:
        failure = error
    registry, new = await host.registry(), {skill.id: skill.fingerprint for skill in approved}
    named = ((registry.at_path(registry.server(label), path), wanted) for path, wanted in locked.skills.items())
    by_id = {skill.id: wanted for skill, wanted in _one_for_each_skill([(s, wanted) for s, wanted in named if s])}
    keep: dict[Skill, str | None] = {}
    for skill in (skill for skill in registry.skills(label) if skill.approvals):
        keep[skill] = new.get(skill.id)
        for approval in skill.approvals if skill.id in by_id and skill.id not in new else ():
            if await _is_as_locked(host, skill, approval, by_id[skill.id]):
                keep[skill] = approval.fingerprint
    ended = await host.withdraw(keep, reason=reason)
    in_service = {s.id: s for s in (await host.registry()).skills(label) if s.approval and s.id not in new}
    # A source that keeps its approved versions has the locked one in service, whatever it offers now.
    differences = [
        each for each in differences if not (each.id in in_service and in_service[each.id].standing.superseded)
    ]
    withdrawn = [skill_id for skill_id in ended if skill_id not in in_service and skill_id not in new]
    return Applied(list(new), list(in_service), withdrawn, differences, failure)


def _one_for_each_skill(pairs: list[tuple[Skill, LockedSkill]]) -> list[tuple[Skill, LockedSkill]]:
    """A file may name one skill by two paths, where a symlink leads to its folder. The grants then add up."""
    found: dict[str, tuple[Skill, LockedSkill]] = {}
    for skill, wanted in pairs:
        earlier = found[skill.id][1].grants if skill.id in found else ()
        grants = tuple(grant for grant in GRANTS if grant in wanted.grants + earlier)
        found[skill.id] = skill, msgspec.structs.replace(wanted, grants=grants)
    return list(found.values())


def _obstacle(skill: Skill, elsewhere: str | None) -> str | None:
    if skill.status == "denied" or elsewhere:
        name = denied_id(skill.denial) if skill.denial else elsewhere
        return f"it was denied here, as {name}, and a lockfile never overrides a denial"
    if skill.rule:
        return f"{skill.reason}{', and a lockfile never overrides a denial' * bool(skill.denial)}"
    return None


def _denied_elsewhere(host: BaseHost, skill: Skill) -> str | None:
    """Its id under another label of the same source: a file must not get round a denial by choosing a label."""
    registry, now = host.last_registry, skill.standing
    for server in registry.servers.values():
        if server.source.publisher == now.server.source.publisher:
            for denial in now.denials.of_id(server.label, now.record.offered):
                return denied_id(denial)
    return None


async def _is_as_locked(host: BaseHost, skill: Skill, approval: Approval | None, wanted: LockedSkill) -> bool:
    """Leaving such an approval alone keeps its handles alive."""
    with suppress(SkillwardError):
        if approval and still_offers(approval.version, _version(wanted)):
            held = await _as_approved(host, skill, approval)
            return (held.grants, held.tools, held.pins) == (wanted.grants, wanted.tools, wanted.pins)
    return False


def _version(locked: LockedSkill) -> Version:
    return Version(locked.uri, locked.fingerprint, Entry(locked.uri, locked.frontmatter, locked.resources))


async def _as_approved(host: BaseHost, skill: Skill, approval: Approval) -> LockedSkill:
    try:
        pins = await _pins(host, skill, approval.tools, approval.toolset)
    except SkillwardError as error:
        message = f"The tools of {skill.id} depend on its {SKILL_FILE}, which cannot be read: {error}"
        raise type(error)(message, rule=error.rule, detail=error.detail) from None
    return _locked(skill, approval.grants, approval.tools if isinstance(approval.tools, str) else tuple(pins), pins)


async def _pins(host: BaseHost, skill: Skill, choice: ToolChoice, toolset: str) -> dict[str, str]:
    definitions, text = skill.standing.server.toolsets.get(toolset, {}), None
    if definitions and tools.depends_on_text(skill.entry, choice):
        text = (await host.inspect_file(skill, SKILL_FILE)).decode()
    names = tools.wanted(skill.entry, choice, text, sorted(definitions))
    return {name: digest_json(definitions[name]) for name in names}


def _locked(skill: Skill, grants: Collection[str], choice: ToolChoice, pins: dict[str, str]) -> LockedSkill:
    return LockedSkill(
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        grants=tuple(grant for grant in GRANTS if grant in grants),
        tools=choice,
        pins=pins,
        index_description=skill.index_description,
        frontmatter=msgspec.to_builtins(skill.entry.frontmatter, order="sorted"),
        resources=tuple(sorted(skill.entry.files)),
    )
