"""Approvals to a lockfile and back. One server's or skill's trouble costs no other.

The file is a request, never an authority: a skill is approved only if its server offers that very version now, and
nobody has denied it here. Whoever calls these functions has settled which servers may be contacted.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from skillward.errors import SkillwardError
from skillward.host.decisions import Terms, unapprove
from skillward.host.host import Host
from skillward.host.refresh import Refresher, map_concurrently
from skillward.host.skills import Skill
from skillward.install.lock_sources import portable
from skillward.install.lockfile import FORMAT, LockedServer, LockedSkill, Lockfile, render
from skillward.review import diff
from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE, skill_path
from skillward.trust import tools
from skillward.trust.approval import Approval, Seen, ToolChoice
from skillward.trust.grants import GRANTS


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


async def current(host: Host, root: Path) -> Lockfile:
    """The approvals in force. A server with none is listed too, so that applying the file withdraws the last one."""
    registry, servers = await host.state.sync(), {}
    for server in host.servers():
        approved = [(skill, skill.approval) for skill in registry.skills(server.label) if skill.approval]
        skills = await map_concurrently(lambda pair: _as_approved(host, *pair), approved)
        servers[server.label] = LockedServer(portable(server.source, root), {skill_path(s.uri): s for s in skills})
    return Lockfile(FORMAT, servers)


async def compare(host: Host, label: str, locked: LockedServer) -> Comparison:
    """Ask the server what it offers now. Skills that the file does not name are no difference."""
    server, refresher = (await host.state.sync()).server(label), Refresher(host.state, host.actor)
    await refresher.server(server)

    async def one(path: str) -> Comparison:
        wanted, skill_id = locked.skills[path], f"{label}:{path}"
        if not (skill := host.state.registry().at(server, wanted.uri)):
            if locked.source.kind in ("http", "stdio"):  # It may be unlisted. A folder would only be scanned again.
                await refresher.skills(server, [wanted.uri])
        elif skill.row.version.index_item:
            await refresher.inspect_indexed(skill)
        skill = host.state.registry().at(server, wanted.uri)
        if not skill or skill.row.version.rule:
            cause = f"it is unusable: {skill.row.version.problem}" if skill else "the server does not offer it"
            return Comparison([], [Difference(skill_id, cause)])
        try:
            pins = await _pins(host, skill, wanted.tools, skill.origin.toolset)
        except SkillwardError as error:
            return Comparison([], [Difference(skill_id, error.for_people())])
        offered, same = _locked(skill, wanted.grants, wanted.tools, pins), skill.fingerprint == wanted.fingerprint
        if same and pins == wanted.pins:
            return Comparison([(skill, wanted)], [])
        hunks = tuple(diff.hunks(render(wanted), render(offered)))
        difference = Difference(skill_id, "its tools have changed" if same else "it has changed", hunks)
        return Comparison([(skill, wanted)] if same else [], [difference])

    found = await map_concurrently(one, locked.skills)
    return Comparison([s for one in found for s in one.skills], [d for one in found for d in one.differences])


async def apply(host: Host, label: str, locked: LockedServer, *, reason: str, unattended: bool) -> Applied:
    """Leave this server with no approval, grant or tool beyond the file's, even if it cannot be reached."""
    differences: list[Difference] = []
    approved: list[Skill] = []
    failure = None
    try:
        skills, differences = await compare(host, label, locked)
        outdated = [(skill, wanted) for skill, wanted in skills if not await _holds(host, skill, wanted)]
        denied, requests = await _denied(host, label), []
        for skill, wanted in outdated:
            if skill.uri in denied or skill.rule:
                cause = skill.reason if skill.uri not in denied else f"it was denied here, as {denied[skill.uri]}"
                differences.append(Difference(skill.id, f"{cause}, and a lockfile never overrides a denial"))
                continue
            offered = skill.origin.toolsets[skill.origin.toolset]
            terms = Terms(
                actor=host.actor,
                grants=wanted.grants,
                revoke=set(GRANTS) - set(wanted.grants),
                tools=wanted.tools if isinstance(wanted.tools, str) else tuple(t for t in wanted.tools if t in offered),
                reason=reason,
                unattended=unattended,
            )
            requests.append((Seen(skill.id, wanted.fingerprint, pins=wanted.pins), terms))
        approved = await host.approve_each(requests) if requests else []
    except SkillwardError as error:
        failure = error
    new, by_uri, kept, surplus = {s.id for s in approved}, {s.uri: s for s in locked.skills.values()}, [], []
    for skill in (await host.state.sync()).skills(label):
        if skill.row.decision == "approved" and skill.id not in new:
            if skill.uri in by_uri and await _holds(host, skill, by_uri[skill.uri]):
                kept.append(skill.id)
            else:
                surplus.append(skill)
    terms = Terms(actor=host.actor, reason=reason)
    withdrawn = await asyncio.to_thread(unapprove, host.state, surplus, terms) if surplus else []
    return Applied([skill.id for skill in approved], kept, withdrawn, differences, failure)


async def _denied(host: Host, label: str) -> dict[str, str]:
    """Ids by URI, under every label of this server: a file must not get round a denial by choosing another."""
    identity = host.server(label).source.identity
    labels = [server.label for server in host.servers() if server.source.identity == identity]
    registry = await host.state.sync()
    return {s.uri: s.id for other in labels for s in registry.skills(other) if s.row.decision == "denied"}


async def _holds(host: Host, skill: Skill, wanted: LockedSkill) -> bool:
    """Whether the approval in force is the locked one. Leaving that alone keeps its handles alive."""
    with suppress(SkillwardError):
        if skill.approval and skill.fingerprint == wanted.fingerprint:
            held = await _as_approved(host, skill, skill.approval)
            return (held.grants, held.tools, held.pins) == (wanted.grants, wanted.tools, wanted.pins)
    return False


async def _as_approved(host: Host, skill: Skill, approval: Approval) -> LockedSkill:
    try:
        pins = await _pins(host, skill, approval.tools, approval.toolset)
    except SkillwardError as error:
        message = f"The tools of {skill.id} depend on its {SKILL_FILE}, which cannot be read: {error}"
        raise type(error)(message, rule=error.rule, detail=error.detail) from None
    return _locked(skill, approval.grants, approval.tools if isinstance(approval.tools, str) else tuple(pins), pins)


async def _pins(host: Host, skill: Skill, choice: ToolChoice, toolset: str) -> dict[str, str]:
    definitions, text = skill.origin.toolsets.get(toolset, {}), None
    if definitions and choice == "default" and tools.declared(skill.entry) is None:
        text = (await host.inspect_file(skill, SKILL_FILE)).decode()
    names = tools.wanted(skill.entry, choice, text, sorted(definitions))
    return {name: digest_json(definitions[name]) for name in names}


def _locked(skill: Skill, grants: Collection[str], choice: ToolChoice, pins: dict[str, str]) -> LockedSkill:
    item = skill.row.version.index_item
    return LockedSkill(
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        grants=tuple(grant for grant in GRANTS if grant in grants),
        tools=choice,
        pins=pins,
        index_description=item.description if item else None,
        frontmatter=msgspec.to_builtins(skill.entry.frontmatter, order="sorted"),
        resources=tuple(sorted(skill.entry.files)),
    )
