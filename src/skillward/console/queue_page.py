"""The queue: what waits, from the store alone, so that no server can hold it up."""

import asyncio
from collections import Counter

from starlette.responses import Response

from skillward.console.displayed_version import displayed_version
from skillward.console.page_request import PageRequest
from skillward.console.state import standing
from skillward.host.skills import Skill
from skillward.limits import LIMITS

_SKILLS_A_PAGE = 50
_TABS = ("waiting", "updates", "changed", "pending", "approved", "denied", "unusable", "all")


async def show(request: PageRequest) -> Response:
    queue = await request.console.queue()
    status = given if (given := request.query.get("status")) in _TABS else "waiting"
    server, words = request.query.get("server", ""), request.query.get("q", "")[: LIMITS.query_chars].casefold().split()
    skills = [skill for skill in queue.skills if skill.server == server] if server else queue.skills
    if words:
        skills = [skill for skill in skills if _matches(skill, words)]
    waiting = [skill for skill in skills if skill.waiting] if server or words else queue.waiting
    groups = {"waiting": waiting, "updates": [skill for skill in waiting if skill.update], "all": skills}
    counts = Counter[str](skill.status for skill in skills) + Counter({tab: len(each) for tab, each in groups.items()})
    chosen = groups.get(status)
    return await request.page(
        "queue",
        part=request.part([s for s in skills if s.status == status] if chosen is None else chosen, _SKILLS_A_PAGE),
        status=status,
        counts={tab: counts[tab] for tab in _TABS},
        servers=await asyncio.to_thread(request.console.host.servers),
        queue=queue,
        standing=standing,
        displayed_version=displayed_version,
    )


def _matches(skill: Skill, words: list[str]) -> bool:
    text = f"{skill.id} {skill.description}".casefold()
    return all(word in text for word in words)
