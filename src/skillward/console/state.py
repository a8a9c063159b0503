"""What the console keeps between requests, and the work that it does in the background. None of it decides anything."""

import asyncio
import logging
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from skillward.console.background_notes import BackgroundNotes
from skillward.console.skill_queue import SkillQueue
from skillward.demand import until_beat
from skillward.errors import SkillwardError, StoreError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.limits import LIMITS
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line
from skillward.store.audit.chain import ChainBroken, Record, now

_log = logging.getLogger("skillward.console")

_RETRY_SECONDS = 30
_KEPT_REVIEWS = 8  # Each may hold two versions of a 16 MiB skill.


class Checked(NamedTuple):
    time: str
    findings: list[Finding]
    failure: str = ""
    """Why the server could not be checked."""


class ConsoleState:
    def __init__(self, host: BaseHost) -> None:
        self.host = host
        self.checks: dict[str, Checked] = {}
        """By server id."""
        self.verifying: asyncio.Task[None] | None = None
        self.unrecorded: dict[str, Any] | None = None
        """The last verification, if the audit could not take it. An earlier "intact" must not stand in for it."""
        self.patience = LIMITS.console_patience_seconds
        self.notes = BackgroundNotes(host)
        self._settling: asyncio.Task[None] | None = None
        self._settled: tuple[list[str], float] = [], 0
        """For which toolsets that was last begun, and when to try again."""
        self._queue: SkillQueue | None = None
        self._queueing = asyncio.Lock()
        self._reviews: OrderedDict[tuple[str, str], tuple[Review, object]] = OrderedDict()
        """Each with the policy and the scans that it was made under."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.host.watching():
            tally = asyncio.create_task(self._keep_tally())
            try:
                yield
            finally:
                for chore in (chores := [*filter(None, [tally, self._settling, self.notes.task])]):
                    chore.cancel()
                await asyncio.gather(*filter(None, [*chores, self.verifying]), return_exceptions=True)

    async def queue(self, *, latest_notes: bool = True) -> SkillQueue:
        """As the store has it now. Sources rest while nobody looks, so they are woken first.

        Without `latest_notes` it is not ranked again for new notes alone, which opening any unread skill makes.
        """
        await self.host.wake_sources()
        await self._settle_tools(await self.host.registry())
        last = self._queue
        if not latest_notes and last and last.registry.snapshot is self.host.last_registry.snapshot:
            return last
        queue = await self._ranked()
        return await self._ranked() if await self.notes.start(queue.without_notes, self.patience / 10) else queue

    async def _ranked(self) -> SkillQueue:
        async with self._queueing:
            revision, registry, last = await self.host.notes.revision(), self.host.last_registry, self._queue
            if not last or last.registry.snapshot is not registry.snapshot or last.notes_revision != revision:
                last = self._queue = await SkillQueue.of(self.host, registry, revision)
            return last

    async def review(self, skill_id: str, actor: str, *, reuse: bool, wait: bool = False) -> Review:
        """With `reuse`, moving between the files of one version does not read and record all of them again.

        Unless the person chose to `wait`, a source that is slow to answer counts as down.
        """
        registry = (await self.queue(latest_notes=False)).registry
        await self.host.notes.revision()
        known, (kept, kept_under) = registry.find(skill_id), self._reviews.get((actor, skill_id), (None, None))
        if known and (known.standing.server.barred or (known.from_team and not known.approval)):
            return Review(known, None, [], [], {}, {}, [], None)  # Nobody would send its files.
        under = registry.snapshot.policy, known and self.host.notes.scans_of(known)
        is_current = (
            known and kept and under == kept_under and state_of(known) == state_of(kept.in_service or kept.skill)
        )
        if reuse and not wait and kept and is_current:
            return kept
        # To ask a folder or repository about one skill is to scan all of it, which the watch does anyway.
        watched = known if known and not (await asyncio.to_thread(self.host.server, known.server)).mcp else None
        # Of a skill that is not known yet, nothing is held that could be shown meanwhile.
        patience, withheld = self.patience if known and not wait else None, known and known.withheld_tools
        review = await self.host.inspect(watched or skill_id, patience=patience, actor=actor)
        if watched and review.failure:
            review = await self.host.inspect(skill_id, patience=patience, actor=actor)
        if known and known.withheld_tools != withheld:
            await self._forget_queue()
        self._reviews.pop((actor, skill_id), None)
        if not review.failure:
            self._reviews[actor, skill_id] = review, under
            if len(self._reviews) > _KEPT_REVIEWS:
                self._reviews.popitem(last=False)
        return review

    def verify(self, actor: str) -> asyncio.Task[None]:
        """Start verifying the chain, unless that is under way. The result becomes a record."""
        self.verifying = self.verifying or asyncio.create_task(self._verify(actor))
        return self.verifying

    async def _verify(self, actor: str) -> None:
        outcome, detail = "unverified", dict[str, Any](problem="Verifying stopped before the end.")
        try:
            try:
                outcome, detail = "intact", (await asyncio.to_thread(self.host.verify_audit))._asdict()
            except ChainBroken as error:
                outcome, detail = "broken", {"problem": str(error), "record": error.record}
            await self.host.record(Record(actor=one_line(actor), event="verify", outcome=outcome, detail=detail))
            detail = {}
        except SkillwardError as error:
            _log.error("The audit was not verified: %s", one_line(error.for_people()))
            if outcome != "broken":
                outcome, detail = "unverified", {"problem": error.for_people()}
        finally:
            self.unrecorded = {"time": now(), "actor": actor, "outcome": outcome, "detail": detail} if detail else None
            self.verifying = None

    async def _forget_queue(self) -> None:
        """Holding a `SKILL.md` can show that no tool waits, and makes no new revision."""
        async with self._queueing:
            self._queue = None

    async def _settle_tools(self, registry: Registry) -> None:
        """Once tools have changed, find out whose they are. Only the first page waits for that, and briefly."""

        async def settle() -> None:
            with suppress(SkillwardError):  # The watch reports it.
                if await self.host.settle_tools():
                    self._settled = toolsets, math.inf
            await self._forget_queue()

        toolsets, (begun_for, retry) = [server.toolset for server in registry.servers.values()], self._settled
        if (toolsets != begun_for or time.monotonic() > retry) and (not self._settling or self._settling.done()):
            self._settled, self._settling = (toolsets, time.monotonic() + _RETRY_SECONDS), asyncio.create_task(settle())
            await asyncio.wait([self._settling], timeout=self.patience if toolsets != begun_for else 0)

    async def _keep_tally(self) -> None:
        while True:
            try:
                more = await asyncio.to_thread(self.host.audit_tally.advance)
            except StoreError:  # The watch reports it.
                more = False
            await asyncio.sleep(0.01 if more else until_beat())


def state_of(skill: Skill) -> object:
    """Differs once anything has happened that a page about the skill would show."""
    return (
        skill.status,
        skill.fingerprint,
        skill.candidate.seen.toolset,
        skill.reason,
        skill.waiting,
        skill.decision_stamp,
        skill.approval,
    )
