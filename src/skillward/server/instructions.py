"""The server's `instructions`. With the tool definitions they stay within one budget at any catalog size."""

import json

import anyio

from skillward.catalog.catalog import Caller
from skillward.catalog.listing import fitting_listing
from skillward.catalog.view import Offer
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.model_tools.arguments import CAUTION
from skillward.server.tools import Tools

SCAN_WAIT_SECONDS = 0.1  # Enough to scan a catalog that fits inline; clients drop a server that starts slowly.

GENERAL = (
    "This server offers skills: written instructions for particular tasks. Before you start a task, call find_skills "
    f"with a few words about it. If a skill fits, call load_skill and follow it. {CAUTION}"
)
"""All that a handshake revision gets, since there the text can never be refreshed."""


async def current(tools: Tools, caller: Caller) -> str:
    """`GENERAL`, with the caller's skills if they are known soon and all fit."""
    offers: list[Offer] = []
    with anyio.move_on_after(SCAN_WAIT_SECONDS):
        try:
            offers = [offer for offer in (await tools.catalog.view(caller)).offers if offer.listed]
        except SkillwardError:
            return GENERAL

    def text(listing: str) -> str:
        return f"{GENERAL}\nThe skills now, by id:\n{listing}" if listing else GENERAL

    def fits(listing: str) -> bool:
        return len(json.dumps([text(listing), tools.definitions])) < LIMITS.instructions_chars

    return text(fitting_listing(offers, fits, origin=tools.name))
