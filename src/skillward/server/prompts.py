"""Skills as MCP prompts, which clients offer to people as slash commands. Nothing here imports the SDK.

Getting a prompt is a load like any other, and the only one that a manual-only skill allows.
"""

from collections import Counter

from skillward.catalog.catalog import Caller
from skillward.catalog.view import Offer, View
from skillward.errors import UnknownSkill, UsageError
from skillward.model_tools.arguments import CAUTION
from skillward.server.pages import page
from skillward.server.tools import Result, Tools
from skillward.skill.inert import one_line
from skillward.skill.invocation import is_for_people

_REQUEST = {"name": "request", "description": "What to use the skill for.", "required": False}


def _by_name(view: View) -> dict[str, Offer]:
    """In the order of their URIs. Skills that share a name go by their ids."""
    offers = [offer for offer in view.offers if offer.listed and is_for_people(offer.entry.frontmatter)]
    counts = Counter(offer.entry.name for offer in offers)
    return {offer.entry.name if counts[offer.entry.name] == 1 else offer.id: offer for offer in offers}


async def list_prompts(tools: Tools, cursor: str | None, caller: Caller) -> Result:
    named = list((await tools.catalog.view(caller)).derived(_by_name).items())
    some, more = page(named, lambda item: item[1].entry.uri, cursor)
    prompts = [
        {"name": name, "description": one_line(" ".join(offer.entry.description.split())), "arguments": [_REQUEST]}
        for name, offer in some
    ]
    return {"prompts": prompts, **more}


async def get_prompt(tools: Tools, name: str, arguments: dict[str, str] | None, caller: Caller) -> Result:
    view = await tools.catalog.view(caller)
    offer = view.derived(_by_name).get(name) or view.by_id.get(name)
    unknown = UsageError("There is no such prompt. List the prompts again.")
    if offer is None or not is_for_people(offer.entry.frontmatter):
        await tools.catalog.missed(name, caller, event="load")
        raise unknown
    try:
        loaded = (await tools.activate(offer, caller))["content"][0]["text"]
    except UnknownSkill:
        raise unknown from None
    request = (arguments or {}).get("request", "").strip()
    # Claude Code sends only the first word of a request, and tells its model the whole in a message of its own.
    lines = (f"Follow this skill. {CAUTION}", loaded, request and f"My request ($ARGUMENTS) starts with: {request}")
    return {"messages": [{"role": "user", "content": {"type": "text", "text": "\n".join(filter(None, lines))}}]}
