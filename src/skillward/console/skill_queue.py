"""Every skill at one revision of the decisions and of the notes, in the order in which to review them."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.review.assessment import Assessment

_ORDER = ("changed", "update", "withdrawn", "tools", "pending", "unusable", "denied", "approved")


def standing(skill: Skill) -> str:
    """Its status or, where it is approved, what waits."""
    if skill.approval and skill.waiting and (skill.update or skill.withdrawn):
        return "update" if skill.update else "withdrawn"
    return "tools" if skill.withheld_tools else skill.status


@dataclass
class SkillQueue:
    registry: Registry
    notes_revision: object
    skills: list[Skill]
    """Those that wait come first. Then the risk orders them, and then the status."""
    waiting: list[Skill]
    assessed: dict[str, Assessment]
    names: dict[str, list[str]]
    without_notes: list[Skill]
    """Those that can be read without anyone opening them."""
    shared: dict[str, str]
    """By id, the change of each waiting update that makes the same one as another."""
    searched: tuple[str, list[Skill]] = field(default_factory=lambda: ("", []))
    """The latest search, which a person takes along from page to page."""
    signatures: dict[str, str | None] = field(default_factory=dict)
    """What `refused_signatures` has found so far."""

    @classmethod
    async def of(cls, host: BaseHost, registry: Registry, notes_revision: object) -> "SkillQueue":
        def ranked() -> "SkillQueue":
            first, rest = list[Skill](), list[Skill]()
            for skill in skills:
                (first if skill.waiting else rest).append(skill)
            first.sort(key=lambda skill: (assessed[skill.id].rank, _ORDER.index(standing(skill))))
            rest.sort(key=lambda skill: (assessed[skill.id].rank, _ORDER.index(skill.status)))
            skills[:] = first + rest
            shared = _shared_changes(first, assessed)
            unread = [skill for skill in skills if assessed[skill.id].risk is None and host.notes.can_make(skill)]
            return cls(registry, notes_revision, skills, first, assessed, registry.ids_by_name, unread, shared)

        skills = await asyncio.to_thread(list, registry.skills())
        assessed = await host.notes.assessments(skills)
        return await asyncio.to_thread(ranked)

    def kinds_in(self, skills: list[Skill]) -> list[str]:
        """Of their high notes."""
        return [*dict.fromkeys(kind for skill in skills for kind in self.assessed[skill.id].kinds)]

    async def refused_signatures(self, host: BaseHost, skills: list[Skill], patience: float) -> dict[str, str | None]:
        """By id, the state of a signature that the policy would refuse. Those of a slow source stay unknown."""
        if unknown := [skill for skill in skills if skill.id not in self.signatures]:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    found = await host.notes.refused_signatures(unknown)
                self.signatures |= {skill.id: found.get(skill.id) for skill in unknown}
        return self.signatures

    async def search(self, host: BaseHost, text: str) -> list[Skill]:
        if not text.strip():
            return self.skills
        if self.searched[0] != text:
            self.searched = text, await host.notes.matching(self.skills, text.split())
        return self.searched[1]


def _shared_changes(waiting: list[Skill], assessed: dict[str, Assessment]) -> dict[str, str]:
    by_change = defaultdict(list)
    for skill in waiting:
        if change := assessed[skill.id].change:
            by_change[change].append(skill)
    return {
        skill.id: change
        for change, skills in by_change.items()
        if len(skills) > 1
        for skill in skills
        if not skill.candidate.rule and not skill.candidate.needs_own_decision
    }
