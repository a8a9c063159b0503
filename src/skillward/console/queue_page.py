"""The queue: what waits, as the store has it."""

import asyncio

from starlette.responses import Response

from skillward.console.displayed_version import displayed_version
from skillward.console.page_request import PageRequest
from skillward.console.queue_filter import SKILLS_A_PAGE, QueueFilter
from skillward.console.state import standing


async def show(request: PageRequest) -> Response:
    queue, chosen = await request.console.queue(), QueueFilter.given_in(request.query)
    skills, counts = chosen.tabs(queue)
    return await request.page(
        "queue",
        part=request.part(skills, SKILLS_A_PAGE),
        chosen=chosen,
        counts=counts,
        servers=await asyncio.to_thread(request.console.host.servers),
        queue=queue,
        standing=standing,
        displayed_version=displayed_version,
    )
