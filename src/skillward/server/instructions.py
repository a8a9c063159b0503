"""The server's `instructions`. With the tool definitions they stay within one budget at any catalog size."""

import json
from collections.abc import Callable
from functools import cache

import anyio

from skillward.catalog.catalog import Caller
from skillward.catalog.view import View
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.model_tools.arguments import CAUTION
from skillward.model_tools.listing import Overview, overview
from skillward.server.tools import Tools

GENERAL = (
    "This server offers skills: written instructions for particular tasks. Before you start a task, see if one fits, "
    f"then call load_skill and follow it. find_skills searches the current ones. {CAUTION}"
)


async def current(tools: Tools, caller: Caller) -> str:
    """`GENERAL`, with as much as fits of the caller's skills, if they are known soon."""
    with anyio.move_on_after(tools.catalog.opening_seconds):
        try:
            view = await tools.catalog.view(caller)
        except SkillwardError:
            return GENERAL
        return view.derived(_writer(tools.name, len(json.dumps(tools.definitions))))
    return GENERAL


@cache
def _writer(origin: str, definitions_chars: int) -> Callable[[View], str]:
    """One function for each server, since a view remembers a result by the function that gave it."""

    def text(skills: Overview) -> str:
        return f"{GENERAL}\n{skills.text('find_skills')}".rstrip()

    def fits(skills: Overview) -> bool:
        whole = text(skills)
        room = LIMITS.instructions_chars - definitions_chars
        return len(whole.encode()) <= LIMITS.server_instructions_bytes and len(whole) < room

    return lambda view: text(overview(view, fits, origin=origin))
