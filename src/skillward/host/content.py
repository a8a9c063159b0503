"""A skill's verified bytes: from memory, from the store or from its own source, and never ahead of need."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from skillward.catalog.recent import Recent
from skillward.errors import ServerFault, ServerUnreachable, StoreError, UnknownSkill, VerificationFailed
from skillward.host.reconcile import record_traits
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.host.team_delivery import TeamDelivery
from skillward.skill.entry import File
from skillward.skill.invocation import CODEX_FILES
from skillward.skill.uri import file_uri
from skillward.trust import verify
from skillward.trust.changes import refuses_us
from skillward.trust.verify import Verified
from skillward.trust.versions import examined


class Contents:
    def __init__(self, state: State, refresher: Refresher) -> None:
        self._state, self._refresher = state, refresher
        self.team = TeamDelivery(state)
        self._recent: Recent[tuple[str, str, str], tuple[Verified, float]] = Recent(state.limits.body_cache_bytes)

    async def fetch(self, skill: Skill, reference: str, fetched: list[Verified] | None = None) -> Verified:
        """A file of this version of `skill`. After a `VerificationFailed`, the skill's entry has been refreshed.

        What comes from the source is held at once, or else added to `fetched` for the caller to `hold`.
        """
        if skill.from_team:
            return await self.team.read(skill, reference, whole=True)
        now = skill.standing
        key = now.record.key, skill.fingerprint, reference
        if (recent := self._recent.get(key)) and time.monotonic() < recent[1]:
            return recent[0]
        try:
            verified, is_new = await self._verified(skill, reference)
        except VerificationFailed as failure:
            link = self._state.link(now.server)
            restarts = link.restarts
            with suppress(*SERVER_FAILURES):
                if now.version.index_item:
                    await self._refresher.inspect_indexed(skill)
                elif not now.superseded:
                    await self._refresher.skills(now.server, [skill.uri])
            if link.kind.mcp and link.restarts == restarts:
                raise
            try:
                verified, is_new = await self._verified(skill, reference)  # Our child, or scan, was behind the store.
            except VerificationFailed:
                if link.kind.mcp or not now.superseded:
                    raise
                message = (
                    f"The approved version of {skill.id} is not stored here whole, and its source has moved on. Review "
                    f"what it has now with `skillward show {skill.id}`, or add it at the earlier ref and run `list`."
                )
                raise VerificationFailed(message, rule=failure.rule, detail=str(failure)) from None
        if fetched is None:
            with suppress(StoreError):  # Without room to hold it, it is fetched again next time.
                await self.hold(skill, [verified] if is_new else [])
            await self.learn(skill, [verified])
        elif is_new:
            fetched.append(verified)
        if verified.file and verified.path == reference:
            # An index says nothing of content, so only reading the file again can show that it has changed.
            lifetime = self._state.link(now.server).lifetime if now.version.index_item else math.inf
            self._recent.put(key, (verified, time.monotonic() + lifetime), len(verified.data))
        return verified

    async def hold(self, skill: Skill, files: Sequence[Verified]) -> None:
        if files and not skill.entry.dynamic:
            await asyncio.to_thread(self._state.store.hold, [(skill.standing.record, files)])

    async def learn(self, skill: Skill, files: Sequence[Verified]) -> None:
        """Store what files tell, if that bears on a grant, a denial or who starts it. Every process catches up."""
        now = skill.standing
        if not (skill.entry.dynamic or skill.from_team) and (
            any(file.code or file.path in CODEX_FILES for file in files) or now.denials.know_bodies
        ):
            version = examined(now.version, files)
            alike = (len(now.denials.resembled_by(skill.server, each)) for each in (version, now.version))
            told = (version.traits.code, version.traits.manual) != (now.version.traits.code, now.version.traits.manual)
            if told or (not now.approval and len(set(alike)) > 1):
                await asyncio.to_thread(record_traits, self._state, [(now.record, version)])

    async def held(self, skill: Skill, file: File) -> bytes | None:
        key = skill.standing.record.key
        if self._state.store.database.sqlite:
            return self._state.held(key, file)
        return await asyncio.to_thread(self._state.held, key, file)

    async def _verified(self, skill: Skill, reference: str) -> tuple[Verified, bool]:
        """The file, and whether the store lacks it."""
        entry = skill.entry
        path, file = verify.resolve(entry, reference)
        held = await self.held(skill, file) if file else None
        if held is not None and not skill.standing.version.index_item:
            return verify.verify(entry, path, file, held), False
        try:
            data = await self._state.link(skill.standing.server).upstream.read(
                file.uri if file else file_uri(entry.root, path)
            )
        except ServerUnreachable as error:
            if held is None or refuses_us(error.rule, refused_before=False):
                raise
            data = held
        except (UnknownSkill, ServerFault) as error:
            rule = error.rule if isinstance(error, ServerFault) else "file-missing"
            message = f"{skill.server} did not deliver {path!r}: {error}"
            raise VerificationFailed(message, rule=rule, detail=error.detail) from None
        return verify.verify(entry, path, file, data), held is None
