"""Carry out a person's decisions. `trust.decisions` judges each; a batch passes whole or not at all."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, SkillwardError, VerificationFailed
from skillward.host import holding, shown
from skillward.host.audit_records import audit_record, covered
from skillward.host.concurrency import map_concurrently
from skillward.host.content import Contents
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.registry import Registry
from skillward.host.signing import signature
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.entry import digest_json
from skillward.skill.inert import as_text
from skillward.skill.invocation import CODEX_FILES
from skillward.skill.uri import SKILL_FILE
from skillward.sources.kinds import KINDS
from skillward.store import held
from skillward.store.audit.chain import Record, now
from skillward.store.changes import Change
from skillward.trust import decisions, other_tools, tools, verify, versions
from skillward.trust.copies import stopped_with
from skillward.trust.decisions import Decision, Moment, Terms
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, ServerRecord, Version
from skillward.trust.seen import Seen, after_approving, after_denying
from skillward.trust.standing import Standing, standing_of

Request = tuple[Seen, Terms]


class Decider:
    def __init__(self, state: State, refresher: Refresher, contents: Contents) -> None:
        self._state, self._refresher, self._contents = state, refresher, contents

    async def approve(self, requests: Sequence[Request]) -> list[Skill]:
        state = self._state
        try:
            registry = await state.sync()
            before = [registry.known(seen.id) or _gone(seen.id, "approved") for seen, _ in requests]
            by_server = defaultdict(list)
            for skill, request in zip(before, requests, strict=True):
                by_server[skill.server].append((skill, request))
            ours = [server for server in map(registry.server, by_server) if not (server.team or server.barred)]
            await map_concurrently(lambda server: self._prepare(server, by_server[server.label]), ours)
            roots = registry.snapshot.policy.signed_by
            await asyncio.to_thread(self._approve, before, requests, {roots: await self._signed(before, roots)})
        except SkillwardError as error:
            await self._record_refusals("approve", requests, error)
            raise
        return [state.registry().latest(skill) for skill in before]

    async def deny(self, targets: Sequence[str | Seen], terms: Terms) -> list[Skill]:
        """Contacts no server. An id is denied whatever its version, or a server could evade denial by changing."""

        def deny(change: Change, skill: Skill) -> Decision:
            decision = decisions.deny(self._with_bodies(skill), terms, _moment())
            detail = {"reason": terms.reason, "was": skill.status}
            detail |= covered(skill.fingerprint, (denial.version for denial in decision.denials))
            change.record([audit_record(skill, "deny", terms.actor, "denied", detail)])
            return decision

        return await self._decide("deny", "denied", targets, terms, deny)

    async def revoke(self, targets: Sequence[str | Seen], terms: Terms) -> list[Skill]:
        """Take grants back, and change nothing else. Contacts no server."""

        def revoke(change: Change, skill: Skill) -> Decision:
            decision = decisions.revoke(skill.standing, terms, self._with_texts(_moment(), skill))
            if taken := {grant for each in skill.approvals for grant in each.grants if grant in terms.revoke}:
                detail = {"revoked": sorted(taken), "reason": terms.reason}
                change.record([audit_record(skill, "revoke", terms.actor, "revoked", detail)])
            return decision

        return await self._decide("revoke", "revoked", targets, terms, revoke)

    async def withdraw(self, kept: Mapping[Skill, str | None], terms: Terms) -> list[str]:
        """End each skill's approvals but that of one fingerprint. Returns the ids of those that had any to end."""

        def withdraw() -> list[str]:
            with self._state.store.changing() as change:
                registry, records, ids = self._state.registry(change.before), [], []
                for earlier, fingerprint in kept.items():
                    skill = registry.at(earlier.standing.server, earlier.uri)
                    if skill and (ending := [each for each in skill.approvals if each.fingerprint != fingerprint]):
                        records.append(decisions.withdraw(skill.standing, keep=fingerprint).record)
                        ids.append(skill.id)
                        record = audit_record(skill, "unapprove", terms.actor, "pending", {"reason": terms.reason})
                        change.record(replace(record, fingerprint=each.fingerprint) for each in ending)
                change.put_skills(records)
            return ids

        return await asyncio.to_thread(withdraw) if kept else []

    def withdraw_votes(self, voter: str, terms: Terms) -> list[str]:
        """Returns the ids of the skills that had any. Blocks."""
        with self._state.store.changing() as change:
            registry = self._state.registry(change.before)
            return end_void_votes(change, registry, registry.snapshot.policy, terms, revoked=voter)

    async def read_bodies(self, skills: Sequence[Skill]) -> None:
        """Before a bulk approval: only its `SKILL.md` can show that an MCP server's skill is like a denied one."""
        await self._read_skill_files([s for s in skills if s.standing.denials.know_bodies and not s.approval])

    async def _prepare(self, server: ServerRecord, chosen: list[tuple[Skill, Request]]) -> None:
        """Have the source confirm these versions, and get the bytes that deciding on them needs."""
        state, refresher, is_mcp = self._state, self._refresher, KINDS[server.source.kind].mcp
        choices = (terms.tools or skill.candidate.tool_choice for skill, (_, terms) in chosen if not terms.amends_only)
        labels = {label for choice in choices for label in other_tools.labels_in(server, choice)}
        await refresher.keep_tools_fresh(server, labels, force=True)
        # An approval that stays in service whatever the source says can be amended without it.
        uris = [
            s.uri
            for s, (seen, _) in chosen
            if not (server.on_change == "keep" and s.approval and seen.named and seen.fingerprint == s.fingerprint)
        ]
        failure = None
        try:
            if uris:
                await refresher.skills(server, uris)
        except SERVER_FAILURES as error:
            if is_mcp:
                raise
            failure = error  # Bytes that are held need no source.

        def latest() -> list[tuple[Skill, Request]]:
            found = ((state.registry().at(server, skill.uri), request) for skill, request in chosen)
            return [(skill, request) for skill, request in found if skill]

        if not is_mcp:
            records = [
                s.standing.record
                for s, (seen, _) in latest()
                if s.standing.record.offered.fingerprint == seen.fingerprint
            ]
            await holding.hold_offered(state, server, records, unreachable=failure)
            return
        await map_concurrently(refresher.inspect_indexed, [s for s, _ in latest() if s.standing.version.index_item])
        await self.read_bodies([skill for skill, (_, terms) in latest() if terms.bulk])
        # A manual-only skill must reach no model, and Codex's way to say so is in a file that no listing shows.
        await map_concurrently(
            lambda file: self._read(*file),
            [(s, path) for s, _ in latest() if not s.rule for path in CODEX_FILES if path in s.entry.by_path()],
        )
        # Where tools go unpinned, only `SKILL.md` can tell whether any of them will wait for a reviewer.
        await self._read_skill_files(
            [
                skill
                for skill, (seen, terms) in latest()
                if seen.toolset is None and skill.standing.server.tools and not skill.rule
                if terms.tools is None and tools.depends_on_text(skill.entry, skill.tool_choice)
            ]
        )

    async def _signed(self, skills: Sequence[Skill], roots: Sequence[str]) -> set[str]:
        """The fingerprints of the versions on offer that have a valid signature."""

        async def check(version: Skill) -> str | None:
            return version.fingerprint if (await signature(self._contents, version, roots)).state == "valid" else None

        found = (self._state.registry().at(skill.standing.server, skill.uri) for skill in skills if roots)
        offered = (skill.candidate for skill in found if skill and not skill.from_team)
        return set(filter(None, await map_concurrently(check, [s for s in offered if not (s.rule or s.approval)])))

    async def _read_skill_files(self, skills: Sequence[Skill]) -> None:
        unread = [s for s in skills if not s.rule and s.file_count and not s.standing.version.traits.body]
        await map_concurrently(lambda skill: self._read(skill, SKILL_FILE), unread)

    async def _read(self, skill: Skill, path: str) -> None:
        with suppress(VerificationFailed):  # Such a file is never delivered either.
            await self._contents.fetch(skill, path)

    def _approve(
        self, before: list[Skill], requests: Sequence[Request], signed: dict[tuple[str, ...], set[str]]
    ) -> None:
        """`signed` is by the roots that it was checked against, since the policy may have changed meanwhile."""
        with self._state.store.changing() as change:
            policy = (registry := self._state.registry(change.before)).snapshot.policy
            moment = _moment()._replace(
                policy=policy, signed=signed.get(policy.signed_by, ()), is_joined=bool(self._state.team.source)
            )
            made: dict[str, Decision] = {}
            servers: dict[str, ServerRecord] = {}
            views, unsigned = shown.Edits(change.connection, before), dict[str, ApprovalNeeded]()
            for earlier, (seen, terms) in zip(before, requests, strict=True):
                skill = registry.at(earlier.standing.server, earlier.uri) or _gone(earlier.id, "approved")
                offered_before = earlier.standing.record.offered.fingerprint
                informed = self._with_texts(moment, skill)
                try:
                    decision = decisions.approve(skill.standing, seen, terms, informed, offered_before=offered_before)
                except ApprovalNeeded as error:
                    if error.rule != "policy-signature":
                        raise
                    unsigned[skill.id] = error
                    continue
                made[decision.record.key], server = decision, servers.get(skill.server, skill.standing.server)
                if not server.team and (pinning := decisions.with_pins(server, decision.pinned)) != server:
                    servers[skill.server] = pinning
                change.record([_approval_record(skill, decision, seen, terms)])
                if not server.team and (views.last(terms.actor, skill) or (seen.named and seen.pins is None)):
                    views.put(terms.actor, skill, after_approving(seen, _given(decision).version))
            if unsigned:
                _refuse_all(unsigned)
            _check_held(change, registry, list(made.values()))
            for server in servers.values():
                change.put_server(server)
            _store(change, list(made.values()))
            views.write()

    async def _decide(
        self,
        event: str,
        verb: str,
        targets: Sequence[str | Seen],
        terms: Terms,
        decide: Callable[[Change, Skill], Decision],
    ) -> list[Skill]:
        def commit() -> list[Skill]:
            with self._state.store.changing() as change:
                registry = self._state.registry(change.before)
                skills = list(dict.fromkeys(_unmoved(registry, target, verb) for target in targets))
                if event == "deny":
                    skills = _under_every_label(registry, skills)
                _store(change, [decide(change, skill) for skill in skills])
                views = shown.Edits(change.connection, skills)
                for skill in skills if event == "deny" else ():
                    if last := views.last(terms.actor, skill):
                        views.put(terms.actor, skill, after_denying(last))
                views.write()
            return [self._state.registry().latest(skill) for skill in skills]

        try:
            return await asyncio.to_thread(commit)
        except SkillwardError as error:
            await self._record_refusals(event, [(each, terms) for each in targets if isinstance(each, Seen)], error)
            raise

    def _with_texts(self, moment: Moment, skill: Skill) -> Moment:
        """Blocks."""
        record, texts = skill.standing.record, {}
        for vote in record.votes if skill.standing.server.tools else ():
            if vote.version.entry and (data := self._state.held(record.key, vote.version.entry.by_path()[SKILL_FILE])):
                texts[vote.fingerprint] = as_text(data) or ""
        return moment._replace(skill_texts=texts)

    def _with_bodies(self, skill: Skill) -> Standing:
        """With what the held `SKILL.md` of each version tells, so that a denial knows the bodies. Blocks."""

        def informed(version: Version) -> Version:
            file = version.entry.by_path().get(SKILL_FILE) if version.entry and not version.traits.body else None
            if version.entry and file and (data := self._state.held(record.key, file)) is not None:
                with suppress(VerificationFailed):
                    return versions.examined(version, [verify.verify(version.entry, SKILL_FILE, file, data)])
            return version

        standing, record = skill.standing, skill.standing.record
        approvals = tuple(replace(approval, version=informed(approval.version)) for approval in record.approvals)
        record = replace(record, offered=informed(record.offered), approvals=approvals)
        return standing_of(standing.server, record, standing.denials)

    async def _record_refusals(self, event: str, requests: Sequence[Request], error: SkillwardError) -> None:
        state, registry = self._state, self._state.registry()
        await asyncio.gather(
            *(
                state.record_refusal(
                    event, terms.actor, registry.known(seen.id) or seen.id, error, seen=seen.fingerprint
                )
                for seen, terms in requests
            )
        )


def end_void_votes(
    change: Change, registry: Registry, policy: Policy, terms: Terms, *, revoked: str | None = None
) -> list[str]:
    """End the first approvals that can no longer count, on the record. Returns the ids of the skills that had any."""
    records, ids = [], []
    for skill in (skill for label in registry.servers for skill in registry.skills(label)):
        before = skill.standing.record
        if before.votes and (after := decisions.with_votes_that_count(before, policy, revoked)) != before:
            records.append(after)
            ids.append(skill.id)
            record = audit_record(skill, "unapprove", terms.actor, skill.status, {"reason": terms.reason})
            ended = (vote for vote in before.votes if vote not in after.votes)
            change.record(replace(record, fingerprint=vote.fingerprint) for vote in ended)
    change.put_skills(records)
    return ids


def _moment() -> Moment:
    return Moment(now(), lambda: secrets.token_hex(8))


def _gone(skill_id: str, verb: str) -> NoReturn:
    decisions.raise_moved(skill_id, "is no longer the version that you saw", verb)


def _refuse_all(refusals: Mapping[str, ApprovalNeeded]) -> NoReturn:
    """By id, all under one rule. Each is named, or a person would find them out one attempt at a time."""
    first, *others = refusals
    more = f" The same goes for {', '.join(others)}." if others else ""
    raise ApprovalNeeded(f"{refusals[first]}{more}", rule=refusals[first].rule)


def _unmoved(registry: Registry, target: str | Seen, verb: str) -> Skill:
    if isinstance(target, str):
        return registry.get(target)
    skill = registry.known(target.id) or _gone(target.id, verb)
    decisions.check_unmoved(target, skill.standing, verb)
    return skill


def _under_every_label(registry: Registry, denied: list[Skill]) -> list[Skill]:
    by_name = defaultdict(list)
    for skill in denied:
        by_name[skill.name].append(skill)
    places = {skill.standing.server.source.publisher[:2] for skill in denied}
    labels = [label for label, server in registry.servers.items() if server.source.publisher[:2] in places]
    others = (other for label in labels for other in registry.skills(label)) if len(labels) > 1 else ()
    same = (
        other for other in others if any(stopped_with(s.standing, other.standing) for s in by_name.get(other.name, ()))
    )
    return list(dict.fromkeys([*denied, *same]))


def _given(decision: Decision) -> Approval:
    return decision.vote or decision.record.approvals[-1]


def _approval_record(skill: Skill, decision: Decision, seen: Seen, terms: Terms) -> Record:
    """It tells what is in force afterwards or, if that is nothing new, what waits for another reviewer."""
    given, last = _given(decision), decision.record.last_approval
    in_force = last if last and last.state == "valid" and last.fingerprint == given.fingerprint else None
    is_unchanged = not in_force or in_force.token in (each.token for each in skill.approvals)
    waits = decision.vote is not None and is_unchanged
    approval = given if waits or not in_force else in_force
    detail = {
        "grants": approval.grants,
        "tools": approval.tools,
        "toolset": approval.toolset,
        **(
            {"pins": {name: digest_json(pin.definition) for name, pin in approval.other_tools.items()}}
            if approval.other_tools
            else {}
        ),
        **({"waiting": {"grants": given.grants, "tools": given.tools}} if decision.vote and not waits else {}),
        "reason": terms.reason,
        "unattended": terms.unattended,
        "inspected": seen.inspected,
        **({"reviewers": [each.by for each in approval.approvers]} if len(approval.approvers) > 1 else {}),
        **covered(approval.fingerprint, [approval.version]),
    }
    record = audit_record(skill, "approve", terms.actor, "waiting" if waits else "approved", detail)
    return replace(record, fingerprint=approval.fingerprint)


def _check_held(change: Change, registry: Registry, made: Sequence[Decision]) -> None:
    """An approval of a folder's or repository's skill commits only with all its bytes."""
    servers = {key: server for key, server in change.before.servers.items() if not KINDS[server.source.kind].mcp}
    local = [decision for decision in made if decision.record.server_id in servers]
    present = held.digests(change.connection, [decision.record.key for decision in local])
    for decision in local:
        record = decision.record
        is_offered = _given(decision).fingerprint == record.offered.fingerprint
        if is_offered and not held.is_whole(record.offered, present[record.key]):
            skill = registry.at(servers[record.server_id], record.offered.uri)
            decisions.raise_moved(skill.id if skill else "", "changed while it was being read", "approved")


def _store(change: Change, made: Sequence[Decision]) -> None:
    """Of a team's skill only this machine's denials are stored."""
    change.put_skills(decision.record for decision in made if decision.record.server_id in change.before.servers)
    change.put_denials((each for d in made for each in d.denials), (each for d in made for each in d.lifted))
