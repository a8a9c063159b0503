"""Updates that make the same change: one diff, what is new in each skill, and one decision."""

import asyncio
from itertools import islice

from starlette.responses import RedirectResponse, Response

from skillward.console.displayed_version import displayed_version
from skillward.console.page_request import PageRequest
from skillward.console.queue_filter import QueueFilter
from skillward.console.request_checks import Fields
from skillward.console.skill_page import changes_part
from skillward.host.foresight import rule_against
from skillward.limits import LIMITS
from skillward.review.assessment import in_other_places
from skillward.review.changes import FileReview
from skillward.skill.entry import digest_json

_LINES = 200


async def show(request: PageRequest) -> Response:
    """The `id` is that of any one of them. The others are those that the queue shows under the same filter."""
    console, actor, chosen = request.console, request.person.actor, QueueFilter.given_in(request.query)
    first = await console.review(request.query.get("id", ""), actor, reuse=False)
    queue = await console.queue()
    listed, _ = await chosen.tabs(console.host, queue)
    others = [s for s in listed if queue.shared.get(s.id) == first.assessment.change and s.id != first.skill.id]
    among = others[: LIMITS.console_selection - 1]
    reviews = [first, *await console.host.same_change(first, among=among, actor=actor)]
    # After a refusal the page stays, even for one skill, since the person's choices and reason belong to it.
    is_again = "again" in request.query and bool(first.assessment.change) and not first.failure
    if len(reviews) == 1 and not is_again:
        return RedirectResponse(request.url("/skill", id=first.skill.id, **chosen.query), 303)
    versions = {each.skill.id: displayed_version(each.skill) for each in reviews}
    version, shown_before = digest_json(versions)[-24:], request.query.get("v")
    request.query = Fields({**request.query, "v": version})  # For the links to further pages of the diff.
    policy = queue.registry.snapshot.policy
    return await request.page(
        "change",
        reviews=reviews,
        other_places=await asyncio.to_thread(in_other_places, [each.files for each in reviews]),
        diff_text=_diff_text,
        versions=versions,
        version=version,
        is_again=is_again,
        moved=shown_before not in (None, version),
        left_out=len(others) + 1 - len(reviews),
        against={each.skill.id: rule_against(console.host, each, bulk=True) for each in reviews},
        policy=policy,
        chosen=chosen,
        part=await asyncio.to_thread(changes_part, request, first),
    )


def _diff_text(file: FileReview) -> str:
    lines = [*islice((line.mark + line.text for hunk in file.hunks for line in hunk), _LINES + 1)]
    return "\n".join(line[:1000] for line in lines[:_LINES]) + "\n(The skill's page has the rest.)" * (
        len(lines) > _LINES
    )
