"""Skills beside an author's own tools and resources: `MCPServer(extensions=[Publisher(path)])`.

The answers are those of `skillward serve`. Any URI or tool that is not ours goes on to the author's server.
"""

import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server import Extension, ExtensionMiddleware, HandleNext, HandlerResult, MethodBinding

from skillward.catalog.catalog import ANYONE
from skillward.server import changes, instructions
from skillward.server.pages import is_cursor
from skillward.server.resources import EXTENSION, Result
from skillward.server.sdk import EXTENSION_METHODS, SETTINGS, Context, Handlers
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line
from skillward.skill.uri import INDEX_URI
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.dynamic import DynamicSkill
from skillward.sources.parsing import published_source

__all__ = ["DynamicSkill", "Publisher"]

logger = logging.getLogger(__name__)


def _log(finding: Finding) -> None:
    level = logging.INFO if finding.severity == "note" else logging.WARNING
    logger.log(level, "%s", one_line(f"{finding.place}: {finding.message}"))


class Publisher(Extension):
    """Publish folders, repositories, archives or sites, and keep them current while the server runs.

    Each source is spelled as for `skillward serve`. For `OWNER/REPO` or a tree URL, the repository is asked at once.

    Args:
        name: The origin that the tags around skill text give.
        strict: Repair nothing.
        unlisted: The skill paths to serve by URI only.
        dynamic: Skills whose files are generated for each read.
        tools: Offer `find_skills`, `load_skill` and `read_skill_file`, in place of any tools with those names.
        report: Gets each repair and each omission. By default they are logged.
    """

    identifier = EXTENSION

    def __init__(
        self,
        *sources: str | os.PathLike[str],
        name: str = "skillward",
        strict: bool = False,
        unlisted: Iterable[str] = (),
        dynamic: Iterable[DynamicSkill] = (),
        tools: bool = True,
        report: Callable[[Finding], None] = _log,
    ) -> None:
        self._name, self._tools = name, tools
        self._catalog = partial(
            PublishedCatalog,
            [published_source(source) for source in sources],
            strict=strict,
            unlisted=(unlisted,) if isinstance(unlisted, str) else tuple(unlisted),
            dynamic=tuple(dynamic),
            report=report,
        )
        self._catalog()  # A wrong source fails on the author's line, not at the first request.

    def settings(self) -> dict[str, Any]:
        return dict(SETTINGS)

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[Handlers]:
        # Some transports open a lifespan for each connection, and they may end in any order.
        catalog = self._catalog()
        async with catalog.running():
            yield Handlers(catalog, name=self._name)

    def methods(self) -> Sequence[MethodBinding]:
        return [
            MethodBinding(method, params, partial(self._handle, handler))
            for method, params, handler in EXTENSION_METHODS
        ]

    def middleware_layers(self) -> Sequence[ExtensionMiddleware]:
        return [self._layer]

    async def _handle(self, handler: Any, ctx: Context, params: Any) -> HandlerResult:
        result: Result = await handler(ctx.extension_state(self), ctx, params)
        return result

    async def _layer(self, ctx: Context, call_next: HandleNext) -> HandlerResult:
        ours, params = ctx.extension_state(self), ctx.params or {}
        match ctx.method:
            case "resources/read":
                uri = params["uri"]
                if uri.startswith("skill://") and (uri == INDEX_URI or (await ours.catalog.view(ANYONE)).locate(uri)):
                    return await ours.read(ctx, types.ReadResourceRequestParams(uri=uri))
            case "resources/list":
                return await _list_resources(ours, ctx, call_next)
            case "subscriptions/listen":
                wanted = types.SubscriptionFilter.model_validate(params["notifications"])
                return await changes.listening(ours.catalog, ANYONE, ctx, wanted, partial(call_next, ctx))
            case "tools/call" if self._tools and params["name"] in ours.tools.names:
                return await ours.call_tool(ctx, types.CallToolRequestParams.model_validate(params))
            case "tools/list" if self._tools:
                result = await call_next(ctx)
                theirs = [tool for tool in result["tools"] if tool["name"] not in ours.tools.names]
                return result | {"tools": theirs + ([] if result.get("nextCursor") else ours.tools.definitions)}
            case "server/discover" if self._tools:
                result = await call_next(ctx)
                parts = (result.get("instructions"), await instructions.current(ours.tools, ANYONE))
                return _no_longer_than(ours, result | {"instructions": "\n\n".join(filter(None, parts))})
        return await call_next(ctx)


async def _list_resources(ours: Handlers, ctx: Context, call_next: HandleNext) -> Result:
    """The author's pages come first, and ours begin on the last of them."""
    cursor = (ctx.params or {}).get("cursor")
    if is_cursor(cursor):
        return await ours.list_resources(ctx, types.PaginatedRequestParams(cursor=cursor))
    result = await call_next(ctx)
    if result.get("nextCursor"):
        return result
    first = await ours.list_resources(ctx, types.PaginatedRequestParams())
    return _no_longer_than(ours, first | result | {"resources": result["resources"] + first["resources"]})


def _no_longer_than(ours: Handlers, result: Result) -> Result:
    """A result that mixes the author's content with ours may be cached only as long as both may."""
    return result | {"ttlMs": min(result.get("ttlMs", 0), ours.catalog.ttl_ms)}
