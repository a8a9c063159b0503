"""The queue: what waits, from the store alone, so that no server can hold it up."""

import asyncio
from collections import Counter

from starlette.responses import Response

from skillward.console.desk import standing
from skillward.console.tickets import Ticket
from skillward.console.visit import Visit
from skillward.host.skills import Skill
from skillward.limits import LIMITS

_SKILLS_A_PAGE = 50
_TABS = ("waiting", "changed", "pending", "approved", "denied", "unusable", "all")


async def show(visit: Visit) -> Response:
    shelf = await visit.desk.shelf()
    status = given if (given := visit.query.get("status")) in _TABS else "waiting"
    server, words = visit.query.get("server", ""), visit.query.get("q", "")[: LIMITS.query_chars].casefold().split()
    skills = [skill for skill in shelf.skills if skill.server == server] if server else shelf.skills
    if words:
        skills = [skill for skill in skills if _matches(skill, words)]
    waiting = [skill for skill in skills if skill.waiting] if server or words else shelf.waiting
    counts = Counter[str](skill.status for skill in skills) + Counter(waiting=len(waiting), all=len(skills))
    chosen = {"waiting": waiting, "all": skills}.get(status)
    return await visit.page(
        "queue",
        part=visit.part([s for s in skills if s.status == status] if chosen is None else chosen, _SKILLS_A_PAGE),
        status=status,
        counts={tab: counts[tab] for tab in _TABS},
        servers=await asyncio.to_thread(visit.desk.host.servers),
        shelf=shelf,
        standing=standing,
        ticket=Ticket.of,
    )


def _matches(skill: Skill, words: list[str]) -> bool:
    text = f"{skill.id} {skill.description}".casefold()
    return all(word in text for word in words)
