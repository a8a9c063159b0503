"""The queue: what waits, as the store has it."""

import asyncio

from starlette.responses import Response

from skillward.console.displayed_version import displayed_version
from skillward.console.page_request import PageRequest
from skillward.console.queue_filter import RISKS, SKILLS_A_PAGE, QueueFilter, rows_of
from skillward.console.skill_queue import standing
from skillward.host.foresight import rule_against


async def show(request: PageRequest) -> Response:
    queue, chosen = await request.console.queue(), QueueFilter.given_in(request.query)
    skills, counts = await chosen.tabs(request.console.host, queue)
    part, policy = request.part(rows_of(skills, queue), SKILLS_A_PAGE), queue.registry.snapshot.policy
    unread = [skill for skill in queue.waiting if queue.assessed[skill.id].risk is None]
    host, on_page = request.console.host, [skill for row in part.items for skill in row]
    signatures = await queue.refused_signatures(host, on_page, request.console.patience)
    against = {
        first.id: rule_against(host, first, bulk=True) or ("policy-signature" if signatures.get(first.id) else None)
        for first, *_ in part.items
    }
    return await request.page(
        "queue",
        part=part,
        policy=policy,
        against=against,
        signatures={skill.id: state for skill in on_page if (state := signatures.get(skill.id))},
        risks=RISKS,
        unread=sum(chosen.server in ("", skill.server) for skill in unread),
        is_reading=request.console.notes.is_reading,
        chosen=chosen,
        counts=counts,
        servers=await asyncio.to_thread(request.console.host.servers),
        queue=queue,
        standing=standing,
        displayed_version=displayed_version,
    )
