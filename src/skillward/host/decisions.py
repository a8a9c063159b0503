"""Approve and deny. An approval covers exactly the version that was seen; a batch passes whole or not at all."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, SkillwardError, UsageError
from skillward.host.refresh import Refresher, map_concurrently
from skillward.host.skills import Registry, Skill
from skillward.host.state import State, audit_record
from skillward.limits import LIMITS
from skillward.skill.entry import digest_json
from skillward.skill.inert import one_line
from skillward.store.audit.chain import now
from skillward.store.snapshot import ServerRow
from skillward.trust.approval import Approval, Seen, ToolChoice
from skillward.trust.grants import GRANTS
from skillward.trust.status import TRANSITIONS
from skillward.trust.tools import Toolset


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What comes with an approval. Where one is in force for the same version, these amend it."""

    actor: str
    grants: Collection[str] = ()
    revoke: Collection[str] = ()
    tools: ToolChoice | None = None
    reason: str = ""
    unattended: bool = False

    def __post_init__(self) -> None:
        if unknown := {*self.grants, *self.revoke}.difference(GRANTS):
            raise UsageError(f"There is no grant {min(unknown)!r}. The grants are {' and '.join(GRANTS)}.")
        if len(self.reason) > LIMITS.reason_chars:
            raise UsageError(f"The reason has {len(self.reason):,} characters; the limit is {LIMITS.reason_chars:,}.")


async def approve(state: State, refresher: Refresher, requests: Sequence[tuple[Seen, Terms]]) -> list[Skill]:
    try:
        registry = await state.sync()
        held = [registry.find(seen.id) or _moved(seen.id) for seen, _ in requests]
        by_server = defaultdict(list)
        for skill in held:
            by_server[skill.server].append(skill.uri)
        await map_concurrently(lambda label: refresher.skills(registry.server(label), by_server[label]), by_server)
        latest = (state.registry().at(skill.origin, skill.uri) for skill in held)
        await map_concurrently(
            refresher.inspect_indexed, [skill for skill in latest if skill and skill.row.version.index_item]
        )
        return await asyncio.to_thread(_approve, state, held, requests)
    except SkillwardError as error:
        refusals = (
            state.record_refusal("approve", terms.actor, _subject(state, seen), error, seen=seen.fingerprint)
            for seen, terms in requests
        )
        await asyncio.gather(*refusals)
        raise


def deny(state: State, ids: Sequence[str], terms: Terms) -> list[Skill]:
    """Blocks, and contacts no server."""
    with state.store.changing() as change:
        registry = state.registry(change.before)
        skills = list(dict.fromkeys(map(registry.get, ids)))
        change.put_skills(replace(skill.row, decision=TRANSITIONS[skill.row.decision]["deny"]) for skill in skills)
        detail = {"reason": one_line(terms.reason)}
        change.record(
            audit_record(skill, "deny", terms.actor, "denied", {**detail, "was": skill.status}) for skill in skills
        )
    return [state.registry().latest(skill) for skill in skills]


def revoke(state: State, ids: Sequence[str], terms: Terms) -> list[Skill]:
    """Take grants from approvals in force, and change nothing else. Blocks, and contacts no server."""
    with state.store.changing() as change:
        skills, rows, records = list(dict.fromkeys(map(state.registry(change.before).get, ids))), [], []
        for skill in skills:
            if skill.row.decision != "approved" or not (old := skill.row.approval):
                raise UsageError(f"{skill.id} is {skill.status}, so it holds no grant.")
            if (kept := tuple(grant for grant in old.grants if grant not in terms.revoke)) != old.grants:
                rows.append(replace(skill.row, approval=replace(old, token=secrets.token_hex(8), grants=kept)))
                detail = {"grants": sorted(set(old.grants) - set(kept)), "reason": one_line(terms.reason)}
                records.append(audit_record(skill, "revoke", terms.actor, "revoked", detail))
        change.put_skills(rows)
        change.record(records)
    return [state.registry().latest(skill) for skill in skills]


def unapprove(state: State, held: Collection[Skill], terms: Terms) -> list[str]:
    """Back to pending, where a denial would outlast a later lockfile that has the skill again. Blocks."""
    with state.store.changing() as change:
        latest = (state.registry(change.before).at(skill.origin, skill.uri) for skill in held)
        skills = [skill for skill in latest if skill and skill.row.decision == "approved"]
        change.put_skills(replace(skill.row, decision=TRANSITIONS[skill.row.decision]["unapprove"]) for skill in skills)
        change.record(
            audit_record(skill, "unapprove", terms.actor, "pending", {"reason": terms.reason}) for skill in skills
        )
    return [skill.id for skill in skills]


def _approve(state: State, held: list[Skill], requests: Sequence[tuple[Seen, Terms]]) -> list[Skill]:
    with state.store.changing() as change:
        registry = state.registry(change.before)
        servers: dict[str, ServerRow] = {}
        rows, records = {}, []
        for before, (seen, terms) in zip(held, requests, strict=True):
            skill = _unmoved(registry, before, seen)
            toolset = skill.origin.toolset
            if seen.toolset is None and seen.pins is None and skill.approval:
                toolset = skill.approval.toolset
            elif seen.toolset is None:
                pinned = _pinned(skill.origin, seen)
                server = servers.get(skill.server, skill.origin)
                if (toolset := digest_json(pinned)) not in server.toolsets:
                    servers[skill.server] = replace(server, toolsets={**server.toolsets, toolset: pinned})
            approval = _approval(skill, toolset, terms)
            decision = TRANSITIONS[skill.row.decision]["approve"]
            rows[skill.row.key] = replace(skill.row, decision=decision, approval=approval)
            detail = {"grants": approval.grants, "tools": approval.tools, "toolset": toolset, "reason": approval.reason}
            records.append(
                audit_record(skill, "approve", terms.actor, "approved", {**detail, "unattended": terms.unattended})
            )
        for server in servers.values():
            change.put_server(server)
        change.put_skills(rows.values())
        change.record(records)
    for skill in held:
        if entry := rows[skill.row.key].version.entry:
            state.cache.keep_only(skill.origin, skill.row.key, entry.files)
    return [state.registry().latest(skill) for skill in held]


def _unmoved(registry: Registry, before: Skill, seen: Seen) -> Skill:
    skill = registry.at(before.origin, before.uri) or _moved(before.id)
    # Whoever saw only an index item approves the files behind it, unless those have changed since an approval.
    item_alone = skill.row.version.announced == seen.fingerprint and (
        before.fingerprint == seen.fingerprint or not skill.row.approval or skill.approval
    )
    if seen.fingerprint != skill.fingerprint and not item_alone:
        _moved(skill.id)
    if skill.status == "denied" and not seen.denied:
        _moved(skill.id, "has been denied, which is not the status")
    if skill.rule:
        raise skill.unusable()
    if seen.toolset not in (None, skill.origin.toolset):
        _moved(skill.id, "has tools other than those")
    return skill


def _pinned(server: ServerRow, seen: Seen) -> Toolset:
    current = server.toolsets[server.toolset]
    return {
        name: current[name]
        for name, pin in (seen.pins or {}).items()
        if name in current and digest_json(current[name]) == pin
    }


def _approval(skill: Skill, toolset: str, terms: Terms) -> Approval:
    old = skill.approval
    if isinstance(terms.tools, tuple) and (
        unknown := set(terms.tools) - set(skill.origin.toolsets[skill.origin.toolset])
    ):
        raise UsageError(f"{skill.server} has no tool {min(unknown)!r}. Nothing was approved.")
    grants = tuple(grant for grant in GRANTS if grant in {*skill.grants, *terms.grants} and grant not in terms.revoke)
    tools = terms.tools if terms.tools is not None else skill.tool_choice
    same = old is not None and (old.grants, old.tools, old.toolset) == (grants, tools, toolset)
    return Approval(
        token=old.token if old and same else secrets.token_hex(8),
        fingerprint=skill.fingerprint,
        grants=grants,
        tools=tools,
        toolset=toolset,
        by=one_line(terms.actor),
        at=now(),
        reason=one_line(terms.reason),
    )


def _moved(skill_id: str, how: str = "is no longer the version") -> NoReturn:
    remedy = f"Nothing was approved. Look again with `skillward show {skill_id}`."
    raise ApprovalNeeded(f"{skill_id} {how} that you saw. {remedy}", rule="moved")


def _subject(state: State, seen: Seen) -> Skill | str:
    try:
        return state.registry().get(seen.id)
    except SkillwardError:
        return seen.id
