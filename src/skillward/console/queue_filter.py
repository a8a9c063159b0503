"""Which part of the queue a person is working through. Links and forms carry it, so that they keep their place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec

from skillward.console.state import SkillQueue
from skillward.host.skills import Skill
from skillward.limits import LIMITS

SKILLS_A_PAGE = 50
_TABS = ("waiting", "updates", "changed", "pending", "approved", "denied", "unusable", "all")


class Place(NamedTuple):
    page: int
    """Of the queue."""
    others: list[str]
    """The ids of the other skills that wait, from the next one on."""


class QueueFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    status: str = "waiting"
    server: str = ""
    q: str = ""

    @classmethod
    def given_in(cls, fields: Mapping[str, str]) -> Self:
        given = {name: fields[name][: LIMITS.query_chars] for name in cls.__struct_fields__ if name in fields}
        return cls(**{name: value for name, value in given.items() if name != "status" or value in _TABS})

    @property
    def query(self) -> dict[str, str]:
        query: dict[str, str] = msgspec.to_builtins(self)
        return query

    def tabs(self, queue: SkillQueue) -> tuple[list[Skill], dict[str, int]]:
        """The skills of the chosen tab, and how many each tab has."""
        skills, waiting = self._matching(queue.skills), self._matching(queue.waiting)
        groups = {"waiting": waiting, "updates": [skill for skill in waiting if skill.update], "all": skills}
        counts = Counter[str](skill.status for skill in skills) + Counter({tab: len(of) for tab, of in groups.items()})
        chosen = groups[self.status] if self.status in groups else [s for s in skills if s.status == self.status]
        return chosen, {tab: counts[tab] for tab in _TABS}

    def place(self, queue: SkillQueue, skill_id: str, *, follower: str | None) -> Place:
        """A decision takes a skill from its place, which the `follower` that came after it then marks."""
        skills, _ = self.tabs(queue)
        ids, waiting = [skill.id for skill in skills], set(queue.waiting)
        mark = next((ids.index(each) for each in (follower, skill_id) if each and each in ids), 0)
        others = [skill.id for skill in (*skills[mark:], *skills[:mark]) if skill in waiting and skill.id != skill_id]
        return Place(mark // SKILLS_A_PAGE + 1, others)

    def _matching(self, skills: Sequence[Skill]) -> list[Skill]:
        words = self.q.casefold().split()
        found = [skill for skill in skills if not self.server or skill.server == self.server]
        return [skill for skill in found if _has_words(skill, words)] if words else found


def _has_words(skill: Skill, words: list[str]) -> bool:
    text = f"{skill.id} {skill.description}".casefold()
    return all(word in text for word in words)
