"""Approvals to a lockfile and back. One server's or skill's trouble costs no other.

The file is a request, never an authority: a skill is approved only if its server offers that very version now, and
nobody has denied it here. Whoever calls these functions has settled which servers may be contacted.
"""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, SkillwardError
from skillward.host.concurrency import map_concurrently
from skillward.host.host import BaseHost
from skillward.host.restoring import LockedVersion
from skillward.host.skills import Skill, denied_id
from skillward.install.lock_entries import entry_of, is_still_denied
from skillward.install.lockfile import LockedServer, LockedSkill, render
from skillward.install.vendor_paths import digests_before_git
from skillward.phrases import some_of
from skillward.review import diff
from skillward.review.causes import changed_paths, what_differs
from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE, skill_path
from skillward.trust import other_tools, tools
from skillward.trust.changes import still_offers
from skillward.trust.copies import denied_elsewhere
from skillward.trust.decisions import Terms, check_ours
from skillward.trust.grants import GRANTS
from skillward.trust.records import Approval, Denial, ToolChoice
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


async def approved_entries(host: BaseHost, label: str) -> dict[str, LockedSkill]:
    """A server's versions in service, by skill path."""
    approved = [(skill, skill.approval) for skill in host.last_registry.skills(label) if skill.approval]
    return {
        skill_path(each.uri): each for each in await map_concurrently(lambda pair: _as_approved(host, *pair), approved)
    }


async def compare(host: BaseHost, label: str, locked: LockedServer) -> Comparison:
    """Ask the server what it offers now. Skills that the file does not name are no difference."""
    await host.confirm(label, [wanted.uri for wanted in locked.skills.values()])
    own = host.last_registry.server(label)
    for other in {each for wanted in locked.skills.values() for each in other_tools.labels_in(own, wanted.tools)}:
        await host.refresh(other)
    registry = await host.registry()

    async def one(path: str) -> Comparison:
        wanted, skill_id = locked.skills[path], f"{label}:{path}"
        if not (served := registry.at_path(registry.server(label), path)):
            return Comparison([], [Difference(skill_id, "the server does not offer it")])
        skill, offered = served.candidate, served.standing.record.offered
        if offered.rule:
            return Comparison([], [Difference(skill_id, f"it is unusable: {offered.problem}")])
        try:
            others = other_tools.chosen(skill.standing.server, wanted.tools)
            pins = await _pins(host, skill, wanted.tools, skill.standing.server.toolset, others)
        except SkillwardError as error:
            return Comparison([], [Difference(skill_id, error.for_people())])
        same = still_offers(offered, wanted.version())
        if same and pins == wanted.pins:
            return Comparison([(skill, wanted)], [])
        now = entry_of(skill, wanted, grants=wanted.grants, tools=wanted.tools, pins=pins)
        hunks = tuple(diff.hunks(render(wanted), render(now)))
        cause = f"its tools have changed: {some_of(changed_paths(wanted.pins, pins))}"
        difference = Difference(skill_id, cause if same else await _how_changed(host, skill, wanted), hunks)
        return Comparison([(skill, wanted)] if same else [], [difference])

    found = await map_concurrently(one, locked.skills)
    return Comparison([s for one in found for s in one.skills], [d for one in found for d in one.differences])


async def apply(host: BaseHost, label: str, locked: LockedServer, *, reason: str, unattended: bool) -> Applied:
    """Leave this server with no approval, grant or tool beyond the file's, even if it cannot be reached."""
    differences: list[Difference] = []
    approved: list[Skill] = []
    failure = None
    server = (registry := await host.registry()).server(label)
    check_ours(server, label)
    denied = {
        path: each for path, each in locked.denials.items() if is_still_denied(each, registry.at_path(server, path))
    }
    given = [(denial.id, denial.version(), denial.reason) for denials in denied.values() for denial in denials]
    await host.restorer.adopt_denials(server, given, host.actor)
    locked = replace(locked, skills={path: entry for path, entry in locked.skills.items() if path not in denied})
    try:
        offered, differences = await compare(host, label, locked)
        requests = []
        for skill, wanted in _one_for_each_skill(offered):
            if await _is_as_locked(host, skill, skill.approval, wanted):
                continue
            if cause := _obstacle(skill, denied_elsewhere(skill.standing, host.last_registry.servers.values())):
                differences.append(Difference(skill.id, cause))
                continue
            known = skill.standing.server.tools | other_tools.chosen(skill.standing.server, wanted.tools)
            terms = Terms(
                actor=host.actor,
                grants=wanted.grants,
                revoke=set(GRANTS) - set(wanted.grants),
                tools=wanted.tools if isinstance(wanted.tools, str) else tuple(t for t in wanted.tools if t in known),
                reason=reason,
                unattended=unattended,
            )
            requests.append((Seen(skill.id, skill.fingerprint, pins=wanted.pins, named=True), terms))
        decided = await host.approve_each(requests) if requests else []
        approved = [skill for skill in decided if not skill.candidate.votes]
        differences += (Difference(skill.id, skill.reason or "") for skill in decided if skill.candidate.votes)
        found = {wanted.uri for _, wanted in offered}
        # The branch has moved on from these, and their commits may still have them.
        if server.on_change == "keep" and (
            earlier := [
                LockedVersion(
                    e.version(),
                    e.commit,
                    Terms(actor=host.actor, grants=e.grants, reason=reason, unattended=unattended),
                )
                for e in locked.skills.values()
                if e.commit and e.uri not in found
            ]
        ):
            failures = (await host.restorer.restore(server, earlier)).items()
            refusals = {f"{label}:{skill_path(uri)}": why for uri, why in failures if isinstance(why, ApprovalNeeded)}
            differences = [
                each._replace(cause=f"{each.cause}. {why}".rstrip(".")) if (why := refusals.get(each.id)) else each
                for each in differences
            ]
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
        found[skill.id] = skill, replace(wanted, grants=grants)
    return list(found.values())


async def _how_changed(host: BaseHost, skill: Skill, wanted: LockedSkill) -> str:
    locked = wanted.version()
    old, new = locked.digests(), skill.standing.version.digests()
    cause = f"it has changed: {what_differs(locked.entry, skill.entry)}"
    if old.keys() != new.keys() or old == new:
        return cause
    with suppress(SkillwardError):
        for path in (path for path in new if old[path] != new[path]):
            if old[path] not in digests_before_git(await host.inspect_file(skill, path)):
                return cause
        return f"{cause}. Only line endings differ; `* -text` in .gitattributes keeps git from changing them"
    return cause


def _obstacle(skill: Skill, elsewhere: Denial | None) -> str | None:
    if denial := (skill.denial if skill.status == "denied" else None) or elsewhere:
        return f"it was denied here, as {denied_id(denial)}, and a lockfile never overrides a denial"
    if skill.rule:
        return f"{skill.reason}{', and a lockfile never overrides a denial' * bool(skill.denial)}"
    return None


async def _is_as_locked(host: BaseHost, skill: Skill, approval: Approval | None, wanted: LockedSkill) -> bool:
    """Leaving such an approval alone keeps its handles alive."""
    if not approval or not still_offers(approval.version, wanted.version()):
        return False
    try:
        held = await _as_approved(host, skill, approval)
    except SkillwardError:  # Which tools it names cannot be read, but its `SKILL.md` is the locked one.
        pinned = {name: digest_json(tool) for name, tool in skill.standing.server.toolsets[approval.toolset].items()}
        return (approval.grants, approval.tools) == (
            wanted.grants,
            wanted.tools,
        ) and wanted.pins.items() <= pinned.items()
    return (held.grants, held.tools, held.pins) == (wanted.grants, wanted.tools, wanted.pins)


async def _as_approved(host: BaseHost, skill: Skill, approval: Approval) -> LockedSkill:
    try:
        pins = await _pins(host, skill, approval.tools, approval.toolset, approval.other_tools)
    except SkillwardError as error:
        message = f"The tools of {skill.id} depend on its {SKILL_FILE}, which cannot be read: {error}"
        raise type(error)(message, rule=error.rule, detail=error.detail) from None
    choice = approval.tools if isinstance(approval.tools, str) else tuple(pins)
    return entry_of(skill, grants=approval.grants, tools=choice, pins=pins)


async def _pins(
    host: BaseHost, skill: Skill, choice: ToolChoice, toolset: str, others: other_tools.Pins
) -> dict[str, str]:
    definitions, text = skill.standing.server.toolsets.get(toolset, {}), None
    if definitions and tools.depends_on_text(skill.entry, choice):
        text = (await host.inspect_file(skill, SKILL_FILE)).decode()
    names = tools.wanted(skill.entry, choice, text, sorted(definitions))
    pinned = {name: definitions[name] for name in names} | {
        name: pin.definition for name, pin in others.items() if name in choice
    }
    return {name: digest_json(pinned[name]) for name in sorted(pinned)}
