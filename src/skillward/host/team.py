"""A host's part in a team: the policy, joining and leaving, and the machines that have joined this one."""

import asyncio
import os
import platform
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import msgspec

from skillward.catalog.team import Copy, Report
from skillward.errors import ApprovalNeeded, SkillwardError, UsageError
from skillward.host import machines
from skillward.host.decisions import end_void_votes
from skillward.host.machines import Machine
from skillward.host.state import State
from skillward.source import Source
from skillward.store.audit.chain import Record
from skillward.team.folder import URL_VARIABLE
from skillward.trust.decisions import Terms
from skillward.trust.policy import Policy


class Team:
    """`Host.team`."""

    def __init__(self, state: State, actor: str) -> None:
        self._state, self._membership, self._actor = state, state.team, actor
        self.folder = state.team.folder
        """For `skillward.install` and the commands. Not a public interface."""
        self.note_report = partial(machines.note, state.store.database)
        """For the gateway. Not a public interface. Blocks."""

    # On a joined machine

    @property
    def gateway(self) -> Source | None:
        """That of the team which this machine has joined."""
        return self._membership.source

    @property
    def etag(self) -> str:
        """Names the team's decisions as they were last heard. Empty while it refuses our credential, or without one."""
        heard = self._membership.heard
        return heard.etag if heard and not heard.refused else ""

    @property
    def failure(self) -> SkillwardError | None:
        """Why the team did not answer when it was last asked."""
        return self._membership.failure

    async def join(self, url: str | Source, *, token_env: str | None = None) -> None:
        """Follow the gateway with this MCP URL. Nothing changes unless it answers, and accepts the credential."""
        source = Source(kind="http", location=url, token_env=token_env) if isinstance(url, str) else url
        self.check_may_join(source)
        await self._membership.join(source)
        await self._record("join", "joined", source)
        await self._state.sync()

    async def catch_up(self) -> None:
        """Hear what the team has decided by now. Raises if it does not answer, or refuses our credential."""
        await self._membership.ask()

    def check_may_join(self, source: Source) -> None:
        self._check_not_by_environment()
        if self.gateway and self.gateway.location.rstrip("/") != source.location.rstrip("/"):
            raise UsageError(f"This machine has joined {self.gateway.location}. Run `skillward leave` first.")

    async def leave(self) -> bool:
        """Forget the team and any sign-in to it. `Host.remove_stopped_copies` then takes away its installed skills.

        Returns whether the team could be told.
        """
        self._check_not_by_environment()
        if not (source := self.gateway):
            raise UsageError("This machine has joined no team.")
        is_told = False
        with suppress(SkillwardError):  # Nobody has to stay because the gateway is gone.
            await self.report([], leaves=True)
            is_told = True
        await self._record("leave", "left", source)
        os.unlink(self.folder.gateway)
        shutil.rmtree(self.folder.path, ignore_errors=True)
        await self._state.sync()
        return is_told

    async def report(self, copies: Collection[Copy], *, leaves: bool = False) -> None:
        """Tell the team which of its skills this machine has installed."""
        membership, heard = self._membership, self._membership.heard
        if heard and heard.state:
            name, knows_of = platform.node()[:255], heard.state.latest_denial
            await membership.client.post("report", Report(membership.machine_id(), name, knows_of, [*copies], leaves))

    # On the team's own database

    async def policy(self) -> Policy:
        """The one in force, which on a joined machine is the team's."""
        return (await self._state.sync()).snapshot.policy

    async def set_policy(self, policy: Policy, *, actor: str | None = None) -> bool:
        """Replace the policy, on the record. Returns whether it differs."""
        if self.gateway:
            message = "This machine obeys its team's policy, which is set where the team's database is."
            raise ApprovalNeeded(message, rule="team-decides")

        def store() -> bool:
            with self._state.store.changing() as change:
                if differs := policy != change.before.policy:
                    change.put_policy(policy)
                    detail = msgspec.to_builtins({"policy": policy, "was": change.before.policy})
                    change.record([Record(actor=actor or self._actor, event="policy", outcome="set", detail=detail)])
                    if policy.inspected or not policy.unattended:
                        terms = Terms(actor=actor or self._actor, reason="The new policy does not count it.")
                        end_void_votes(change, self._state.registry(change.before), policy, terms)
            return differs

        return await asyncio.to_thread(store)

    async def machines(self, skill_id: str | None = None) -> list[Machine]:
        """The machines that have joined this team, with what each has installed. Those that are behind come first.

        With a full `skill_id`, only those that have that skill.
        """
        return await asyncio.to_thread(machines.every, self._state.store.database, await self._state.sync(), skill_id)

    async def forget(self, caller: str, *, actor: str | None = None) -> int:
        """Drop a caller's machines from that list, and return how many. A live one returns with its next change."""
        return await asyncio.to_thread(machines.forget, self._state.store.database, caller, actor or self._actor)

    def _check_not_by_environment(self) -> None:
        if self.folder.url_in_environment:
            raise UsageError(f"{URL_VARIABLE} joins this machine to a team. Unset it first.")

    async def _record(self, event: str, outcome: str, source: Source) -> None:
        record = Record(actor=self._actor, event=event, outcome=outcome, detail={"team": source.location})
        await self._state.recorder.record(record)
