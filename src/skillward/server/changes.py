"""Change notifications. Each listener follows its own view, so it hears nothing about skills that it may not have."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, NoReturn, TypeVar

import anyio
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.shared.subscriptions import (
    SUBSCRIPTION_ID_META_KEY,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    event_to_notification,
)
from mcp_types import SubscriptionFilter

from skillward.catalog.catalog import Caller, Catalog
from skillward.catalog.view import View
from skillward.errors import SkillwardError
from skillward.skill.uri import INDEX_URI

T = TypeVar("T")


def _version(view: View, uri: str) -> object:
    if uri == INDEX_URI:
        return view.generation
    found = view.locate(uri)
    return found and (found.file or found.offer.fingerprint)


async def follow(
    catalog: Catalog, caller: Caller, uris: Collection[str], send: Callable[[ServerEvent], Awaitable[None]]
) -> NoReturn:
    """Send an event for each change to the caller's view, and for each of `uris` that it touches."""
    seen: View | None = None
    while True:
        try:
            view = await catalog.view(caller)
        except SkillwardError:
            await catalog.changed()
            continue
        if seen is None or view is seen or view.generation == seen.generation:
            seen = view
            await catalog.changed()
            continue
        updated = [ResourceUpdated(uri) for uri in uris if _version(view, uri) != _version(seen, uri)]
        seen = view
        await send(ResourcesListChanged())
        for event in updated:
            await send(event)
        await send(PromptsListChanged())


async def listening(
    catalog: Catalog,
    caller: Caller,
    ctx: ServerRequestContext[Any, Any],
    wanted: SubscriptionFilter,
    stream: Callable[[], Awaitable[T]],
) -> T:
    """Run the SDK's `subscriptions/listen` handler `stream`, and add the catalog's changes to what it sends."""

    async def send(event: ServerEvent) -> None:
        asked = wanted.prompts_list_changed if isinstance(event, PromptsListChanged) else wanted.resources_list_changed
        if asked or isinstance(event, ResourceUpdated):
            notification = event_to_notification(event, {SUBSCRIPTION_ID_META_KEY: ctx.request_id})
            await ctx.session.send_notification(notification, related_request_id=ctx.request_id)

    async with anyio.create_task_group() as group:
        group.start_soon(follow, catalog, caller, wanted.resource_subscriptions or (), send)
        try:
            return await stream()
        except MCPError as error:
            refusal = error  # Raised in here, it would reach the SDK inside an exception group.
        finally:
            group.cancel_scope.cancel()
    raise refusal
