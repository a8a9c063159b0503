"""Which part of the queue a person is working through. Links and forms carry it, so that they keep their place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec

from skillward.console.skill_queue import SkillQueue
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.limits import LIMITS

SKILLS_A_PAGE = 50
_TABS = ("waiting", "second", "updates", "changed", "pending", "approved", "denied", "unusable", "all")
RISKS = ("high", "low", "none", "unread")
_CHOICES = {"status": _TABS, "risk": RISKS}


class Place(NamedTuple):
    page: int
    """Of the queue."""
    others: list[str]
    """The ids of the other skills that wait, from the next one on."""


class QueueFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    status: str = "waiting"
    server: str = ""
    risk: str = ""
    q: str = ""

    @classmethod
    def given_in(cls, fields: Mapping[str, str]) -> Self:
        given = {name: fields[name][: LIMITS.query_chars] for name in cls.__struct_fields__ if name in fields}
        return cls(**{name: value for name, value in given.items() if value in _CHOICES.get(name, [value])})

    @property
    def query(self) -> dict[str, str]:
        query: dict[str, str] = msgspec.to_builtins(self)
        return query

    async def tabs(self, host: BaseHost, queue: SkillQueue) -> tuple[list[Skill], dict[str, int]]:
        """The skills of the chosen tab, and how many each tab has."""
        skills = await queue.search(host, self.q)
        if self.server:
            skills = [skill for skill in skills if skill.server == self.server]
        if self.risk:
            skills = [skill for skill in skills if (queue.assessed[skill.id].risk or "unread") == self.risk]
        waiting = [*filter(set(queue.waiting).__contains__, skills)]
        groups = {
            "waiting": waiting,
            "second": [s for s in waiting if s.standing.record.votes and (s.votes or s.candidate.votes)],
            "updates": [skill for skill in waiting if skill.update],
            "all": skills,
        }
        counts = Counter[str](skill.status for skill in skills) + Counter({tab: len(of) for tab, of in groups.items()})
        chosen = groups[self.status] if self.status in groups else [s for s in skills if s.status == self.status]
        return chosen, {tab: counts[tab] for tab in _TABS}

    async def place(self, host: BaseHost, queue: SkillQueue, skill_id: str, *, follower: str | None) -> Place:
        """A decision takes a skill from its place, which the `follower` that came after it then marks."""
        skills, _ = await self.tabs(host, queue)
        ids, waiting = [skill.id for skill in skills], set(queue.waiting)
        mark = next((ids.index(each) for each in (follower, skill_id) if each and each in ids), 0)
        others = [skill.id for skill in (*skills[mark:], *skills[:mark]) if skill in waiting and skill.id != skill_id]
        row = len(rows_of(skills[: mark + 1], queue)) - 1 if queue.shared else mark
        return Place(max(row, 0) // SKILLS_A_PAGE + 1, others)


def rows_of(skills: Sequence[Skill], queue: SkillQueue) -> list[list[Skill]]:
    """Updates that make the same change share the row of the riskiest."""
    rows: dict[str, list[Skill]] = {}
    for skill in skills:
        rows.setdefault(queue.shared.get(skill.id, skill.id), []).append(skill)
    return [*rows.values()]
