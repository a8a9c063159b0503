"""What the console keeps between requests, and the work that it does in the background. None of it decides anything."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from skillward.demand import until_beat
from skillward.errors import StoreError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line
from skillward.store.audit.chain import ChainBroken, Record

_log = logging.getLogger("skillward.console")

_KEPT_REVIEWS = 8  # Each may hold two versions of a 16 MiB skill.
_ORDER = ("changed", "update", "withdrawn", "tools", "pending", "unusable", "denied", "approved")


def standing(skill: Skill) -> str:
    """Its status or, where it is approved, what waits."""
    if skill.approval and skill.waiting and (skill.update or skill.withdrawn):
        return "update" if skill.update else "withdrawn"
    return "tools" if skill.withheld_tools else skill.status


class SkillQueue(NamedTuple):
    """Every skill at one revision, the most urgent first."""

    registry: Registry
    skills: list[Skill]
    waiting: list[Skill]
    names: dict[str, list[str]]


class Checked(NamedTuple):
    time: str
    findings: list[Finding]


class ConsoleState:
    def __init__(self, host: BaseHost) -> None:
        self.host = host
        self.checks: dict[str, Checked] = {}
        """By server id."""
        self.verifying: asyncio.Task[None] | None = None
        self._queue: SkillQueue | None = None
        self._queueing = asyncio.Lock()
        self._reviews: OrderedDict[tuple[str, str], Review] = OrderedDict()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.host.watching():
            tally = asyncio.create_task(self._keep_tally())
            try:
                yield
            finally:
                tally.cancel()
                await asyncio.gather(tally, *filter(None, [self.verifying]), return_exceptions=True)

    async def queue(self) -> SkillQueue:
        """As the store has it now. Sources rest while nobody looks, so they are woken first."""
        await self.host.wake_sources()
        async with self._queueing:
            registry = await self.host.registry()
            if not self._queue or self._queue.registry.snapshot is not registry.snapshot:
                self._queue = await asyncio.to_thread(_queue_of, registry)
            return self._queue

    async def review(self, skill_id: str, actor: str, *, reuse: bool) -> Review:
        """With `reuse`, moving between the files of one version does not read and record all of them again."""
        now, kept = (await self.queue()).registry.find(skill_id), self._reviews.get((actor, skill_id))
        if reuse and now and kept and _state(now) == _state(kept.in_service or kept.skill):
            return kept
        # To ask a folder or repository about one skill is to scan all of it, which the watch does anyway.
        watched = now if now and not (await asyncio.to_thread(self.host.server, now.server)).mcp else None
        review = await self.host.inspect(watched or skill_id, actor=actor)
        if watched and review.failure:
            review = await self.host.inspect(skill_id, actor=actor)
        self._reviews.pop((actor, skill_id), None)
        if not review.failure:
            self._reviews[actor, skill_id] = review
            if len(self._reviews) > _KEPT_REVIEWS:
                self._reviews.popitem(last=False)
        return review

    def verify(self, actor: str) -> asyncio.Task[None]:
        """Start verifying the chain, unless that is under way. The result becomes a record."""
        self.verifying = self.verifying or asyncio.create_task(self._verify(actor))
        return self.verifying

    async def _verify(self, actor: str) -> None:
        try:
            try:
                chain = await asyncio.to_thread(self.host.verify_audit)
                outcome, detail = "intact", chain._asdict()
            except ChainBroken as error:
                outcome, detail = "broken", {"problem": str(error)}
            record = Record(actor=one_line(actor), event="verify", outcome=outcome, detail=detail)
            await self.host.record(record)
        except StoreError as error:
            _log.error("The audit was not verified: %s", one_line(error.for_people()))
        finally:
            self.verifying = None

    async def _keep_tally(self) -> None:
        while True:
            try:
                more = await asyncio.to_thread(self.host.audit_tally.advance)
            except StoreError:  # The watch reports it.
                more = False
            await asyncio.sleep(0.01 if more else until_beat())


def _state(skill: Skill) -> object:
    return (
        skill.status,
        skill.fingerprint,
        skill.candidate.seen.toolset,
        skill.reason,
        skill.decision_stamp,
        skill.approval,
    )


def _queue_of(registry: Registry) -> SkillQueue:
    skills = sorted(registry.skills(), key=lambda skill: _ORDER.index(standing(skill)))
    return SkillQueue(registry, skills, [skill for skill in skills if skill.waiting], registry.ids_by_name)
