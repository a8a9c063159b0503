"""Bring the store up to date with sources: when to ask, whose word counts, and what a failure means."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError
from skillward.host import holding
from skillward.host.asking import Inquiry
from skillward.host.concurrency import map_concurrently
from skillward.host.links import Link
from skillward.host.reconcile import Observation, record_observation, recorded_listing
from skillward.host.registry import split_id
from skillward.host.servers import Contact, forget_repositories, last_contact
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.entry import digest_json
from skillward.skill.inert import one_line
from skillward.skill.uri import SKILL_FILE, UriError, name_of
from skillward.trust.changes import is_settled, refuses_us
from skillward.trust.records import ServerRecord

SERVER_FAILURES = (ServerUnreachable, ServerFault)
_QUICK_SECONDS = 0.5  # If a listing takes longer, a delivery asks for its own skill instead of waiting for one.
_PATIENCE_SECONDS = 3  # A watched source that takes longer counts as down for the delivery that waits.
_TOOLS = "tools"  # In place of a skill's key.
Question = Callable[[Inquiry], Awaitable[Observation]]


class Refresher:
    def __init__(self, state: State, actor: str) -> None:
        self._state, self._actor = state, actor
        self._offers_held: dict[str, dict[str, str]] = {}  # By server id, then by skill key, the fingerprint.

    def is_fresh(self, skill: Skill) -> bool:
        """Whether it can be delivered without asking its source first."""
        now = skill.standing
        if now.server.team or now.server.barred:  # The team admits each use by itself.
            return True
        return is_settled(now.record, now.server.on_change) or self._state.link(now.server).is_fresh(now.record.key)

    async def recall_refusal(self, server: ServerRecord) -> None:
        """A refusal that another process stored holds until this one has an answer of its own."""
        state, link = self._state, self._state.link(server)
        if link.kind.mcp and (await asyncio.to_thread(last_contact, state, server.id)).refused and not link.asked:
            message = f"{server.label} has refused our credential, and has not answered since."
            state.refusals = {**state.refusals, server.id: ServerUnreachable(message, rule="unauthorized")}

    async def server(self, server: ServerRecord) -> None:
        """Read the whole listing, and the tools. A source that the policy rules out is not contacted."""
        if server.team:
            await self._state.team.ask(unless_just_asked=True)
        elif not server.barred:
            await self._ask(server, Inquiry.everything)

    async def skills(self, server: ServerRecord, uris: Collection[str]) -> None:
        """Refresh at least these skills, and the tools."""
        if server.team or server.barred:
            await self.server(server)
            return
        await self._ask(server, lambda inquiry: inquiry.some(uris))
        records = self._state.store.snapshot.skills.get(server.id, {})
        for uri in filter(records.__contains__, uris):
            self._state.link(server).mark_fresh(records[uri].key)

    async def thoroughly(self, server: ServerRecord, uris: Collection[str]) -> None:
        """Read the whole listing, and what a listing cannot show of these skills."""

        async def ask_about(uri: str) -> None:
            if not (skill := self._state.registry().at(server, uri)):
                await self.skills(server, [uri])
            elif skill.standing.version.index_item:
                await self.inspect_indexed(skill)

        await self.server(server)
        await map_concurrently(ask_about, uris if self._state.link(server).kind.mcp else ())

    async def keep_fresh(self, skill: Skill) -> None:
        """Refresh a skill whose entry is stale. If its source is down, what we hold is good a little longer."""
        if not self.is_fresh(skill):
            server = skill.standing.server
            link = self._state.link(server)
            patience = _PATIENCE_SECONDS if link.demand and link.asked else None
            if link.demand and not (link.kind.mcp and link.listing_seconds > _QUICK_SECONDS):
                await link.demand.met(patience)  # One answer serves every request that waits.
                return
            # One skill of a folder may cost as much as all. So it is asked for alone only the first time, which for
            # most commands is the last.
            whole = link.asked and not link.kind.mcp
            try:
                async with asyncio.timeout(patience):
                    await (self.server(server) if whole else self.skills(server, [skill.uri]))
            except (*SERVER_FAILURES, TimeoutError):
                link.mark_fresh(skill.standing.record.key)

    async def keep_tools_fresh(self, server: ServerRecord, labels: Collection[str], *, force: bool = False) -> None:
        """Of these neighbours of a server. If one is down, what we know of it is good a little longer."""

        async def refresh(other: ServerRecord) -> None:
            link = self._state.link(other)
            if force or not link.is_fresh(_TOOLS):
                with suppress(*SERVER_FAILURES, TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SECONDS if link.demand and link.asked else None):
                        await self.skills(other, ())
                link.mark_fresh(_TOOLS)

        await map_concurrently(refresh, [server.neighbours[label] for label in labels])

    async def discover(self, skill_id: str) -> Skill:
        """Find a skill that the store does not know: in the listing, or else by asking for its URI."""
        label, rest = split_id(skill_id)
        server = self._state.registry().server(label)
        if server.team:
            await self._state.team.ask(unless_just_asked=True)
            return self._state.registry().get(skill_id)
        link = self._state.link(server)
        by_uri = link.kind.mcp and "://" in rest and (await link.upstream.declaration()).extension
        if not by_uri:
            await self.server(server)
        if link.kind.mcp and not self._state.registry().find(skill_id):
            with suppress(UriError):
                name_of(uri := rest if "://" in rest else f"skill://{rest}/{SKILL_FILE}")
                await self.skills(server, [uri])
        if by_uri and not self._state.registry().find(skill_id):
            await self.server(server)
        return self._state.registry().get(skill_id)

    async def inspect_indexed(self, skill: Skill) -> None:
        """Read and hold the files behind an index item, which alone can show that it has changed."""
        item = skill.standing.version.index_item
        assert item
        inquiry = await self._ask(skill.standing.server, lambda inquiry: inquiry.index_item(item))
        await asyncio.to_thread(self._state.store.hold, [(skill.standing.record, inquiry.files)])

    async def _ask(self, server: ServerRecord, question: Question) -> Inquiry:
        state, link = self._state, self._state.link(server)
        try:
            inquiry, seen = await self._answer(server, link, question)
            await asyncio.to_thread(record_observation, state, self._actor, server.id, link.source, seen)
            if seen.recorded:
                await asyncio.to_thread(forget_repositories, state)
            if not link.kind.mcp and inquiry.contact and (inquiry.is_news or question is Inquiry.everything):
                await self._hold_what_waits(server)
        except SERVER_FAILURES as error:
            await self._note_failure(server, link, error)
            raise
        was_unsure, link.asked = not link.asked or server.id in state.refusals, True
        if server.id in state.refusals:
            state.refusals = {key: error for key, error in state.refusals.items() if key != server.id}
        if inquiry.contact:
            await asyncio.to_thread(self._note_contact, server.id, inquiry.contact, watched=bool(link.demand))
            link.reached = inquiry.contact.refreshed
            link.mark_fresh()
        elif was_unsure and link.kind.mcp and (last := await asyncio.to_thread(last_contact, state, server.id)).refused:
            await asyncio.to_thread(state.store.note_contact, server.id, replace(last, refused=False, error=None))
        return inquiry

    def _note_contact(self, server_id: str, contact: Contact, *, watched: bool) -> None:
        """A watch stores no time alone, or an idle process would write for ever. Blocks."""
        if watched:
            contact, last = replace(contact, or_later=True), last_contact(self._state, server_id)
            if replace(contact, refreshed=last.refreshed) == last:
                return
        self._state.store.note_contact(server_id, contact)

    async def _answer(self, server: ServerRecord, link: Link, question: Question) -> tuple[Inquiry, Observation]:
        """A child process that is behind the store is replaced, and asked again."""
        for may_restart in (True, False):
            recorded = (
                None if link.kind.answers_for_one else await asyncio.to_thread(recorded_listing, self._state, server.id)
            )
            snapshot = self._state.store.snapshot
            denials = snapshot.denials.by_id.values()
            denied = {each.version.uri for each in denials if each.binds_id and each.label == server.label}
            seen = await question(inquiry := Inquiry(link, snapshot.skills.get(server.id, {}), denied, recorded))
            if not link.kind.child_process:
                break
            toolset = None if seen.tools is None else digest_json(seen.tools)
            latest = await asyncio.to_thread(self._state.store.sync)
            if not (may_restart and link.restart_if_stale(latest, seen.versions, toolset)):
                link.hear(seen.versions, toolset)
                break
        return inquiry, seen

    async def _hold_what_waits(self, server: ServerRecord) -> None:
        """So that a reviewer on any machine gets the diff, and that an approval from format 0001 gets its bytes."""
        done = self._offers_held.get(server.id, {})
        records = [
            record
            for record in self._state.store.snapshot.skills.get(server.id, {}).values()
            if (last := record.last_approval) and last.state != "ended" and not record.offered.rule
            if last.migrated or last.fingerprint != record.offered.fingerprint
        ]
        if new := [record for record in records if done.get(record.key) != record.offered.fingerprint]:
            await holding.hold_offered(self._state, server, new)
            if any(map(holding.awaits_holding, new)):
                await asyncio.to_thread(holding.complete_migration, self._state, server.id)
        self._offers_held[server.id] = {record.key: record.offered.fingerprint for record in records}

    async def _note_failure(self, server: ServerRecord, link: Link, error: SkillwardError) -> None:
        state = self._state
        last = await asyncio.to_thread(last_contact, state, server.id)
        before = server.id in state.refusals or (last.refused and not link.asked)
        link.asked = True
        if (refused := refuses_us(error.rule, refused_before=before)) and server.id not in state.refusals:
            message = (
                f"{server.label} has refused our credential, so nothing of it is delivered until it answers again."
            )
            refusal = ServerUnreachable(
                f"{message} The latest failure: {error}.", rule="unauthorized", detail=error.detail
            )
            state.refusals = {**state.refusals, server.id: refusal}
        if (contact := replace(last, error=one_line(error.for_people()), refused=refused or last.refused)) != last:
            contact = replace(contact, refreshed=max(last.refreshed or "", link.reached or "") or None, or_later=False)
            await asyncio.to_thread(state.store.note_contact, server.id, contact)
