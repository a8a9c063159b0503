"""Answers that are not the last: a server that wants the request again, or wants a person to open a page first."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

from skillward.errors import ServerFault, ServerUnreachable
from skillward.limits import LIMITS
from skillward.sources.mcp.redaction import Secrets

Send = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.05, 1  # A server that sends only its state is at work, or shedding load.
_PAGES_SHOWN = 3
# Only ASCII and no user name, so that a person sees which host it is.
_PAGE = re.compile(r"https?://[A-Za-z0-9.:\[\]_-]+(?:[/?#][!-~]*)?")

_log = logging.getLogger("skillward.host")


async def until_complete(
    send: Send, method: str, params: dict[str, Any], rounds: int, seconds: float
) -> dict[str, Any]:
    """The final result. A request is sent again, up to `rounds` times, only where the server asks for just that."""
    result = await send(params)
    deadline = asyncio.get_running_loop().time() + seconds  # For all the repeats together.
    for number in range(rounds):
        state = result.get("requestState")
        if result.get("resultType") != "input_required" or result.get("inputRequests") or not isinstance(state, str):
            break
        try:
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(min(_FIRST_WAIT_SECONDS * 2 ** min(number, 10), _LONGEST_WAIT_SECONDS))
                result = await send({**params, "requestState": state})
        except TimeoutError:
            message = f"the server did not finish {method} within {seconds:g} s"
            raise ServerUnreachable(message, rule="timeout") from None
    if result.get("resultType") in (None, "complete"):
        return result
    if result.get("requestState") is not None and not result.get("inputRequests"):
        message = f"the server has no answer to {method} after {rounds + 1} requests; try again later"
    else:
        message = f"the server wants input for {method} that Skillward does not give"
    raise ServerFault(message, rule="reply-incomplete")


def elicitations_in(result: dict[str, Any]) -> list[Any]:
    """The parameters of each question for a person in a 2026-07-28 result."""
    requests = result.get("inputRequests")
    if result.get("resultType") != "input_required" or not isinstance(requests, dict):
        return []
    return [
        request.get("params")
        for request in requests.values()
        if isinstance(request, dict) and request.get("method") == "elicitation/create"
    ]


def refuse_for_pages(elicitations: Any, secrets: Secrets, label: str) -> None:
    """If any of them is a web page, tell a person and raise. Nothing opens or fetches the page.

    The fronts give a model only the message, so the log is the one way that reaches a person from all of them.
    """
    pages = [
        page
        for page in (elicitations if isinstance(elicitations, list) else [])
        if isinstance(page, dict) and page.get("mode") == "url" and _is_page(page.get("url"))
    ]
    if not pages:
        return
    detail = "; ".join(
        f"{secrets.hide(page['url'])} with the reason {secrets.detail(str(page.get('message', '')))!r}"
        for page in pages[:_PAGES_SHOWN]
    )
    _log.warning("%s asks a person to open %s", label, detail, extra={"event": "visit-needed"})
    message = (
        "the server needs a person to connect an account or confirm something in a browser; "
        "Skillward's log has the address. Try again after that"
    )
    raise ServerFault(message, rule="visit-needed", detail=f"open {detail}")


def _is_page(url: object) -> bool:
    return isinstance(url, str) and len(url) <= LIMITS.uri_chars and bool(_PAGE.fullmatch(url))
