"""The catalog behind the official SDK, which owns transports, negotiation and the validation of messages."""

from collections.abc import Awaitable
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
import msgspec
from mcp import MCPError
from mcp.server import CallNext, HandlerResult, InitializationOptions, NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourceUpdated,
    ServerEvent,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from skillward.catalog.catalog import ANYONE, Caller, Catalog
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.server import changes, instructions, prompts
from skillward.server.faults import INVALID_PARAMS, wire_error
from skillward.server.resources import EXTENSION, Resources, Result
from skillward.server.tools import Tools

Context = ServerRequestContext[Any, Any]

CALLER = "skillward.caller"
"""The key of the ASGI scope under which an HTTP request carries its `Caller`."""
SETTINGS = {"directoryRead": True}


class GetParams(types.RequestParams):
    uri: str


class DirectoryParams(types.PaginatedRequestParams):
    uri: str


class Handlers:
    """SDK request handlers over one catalog, for our own server and for `Publisher`."""

    def __init__(self, catalog: Catalog, *, name: str, local: Caller = ANYONE) -> None:
        self.catalog, self._local = catalog, local
        self.resources = Resources(catalog)
        self.tools = Tools(catalog, name=name)

    def caller_of(self, ctx: Context) -> Caller:
        return ctx.request.scope.get(CALLER, ANYONE) if ctx.request is not None else self._local

    async def list_skills(self, ctx: Context, params: types.PaginatedRequestParams) -> Result:
        return await self._cacheable(ctx, self.resources.list_skills(params.cursor, self.caller_of(ctx)))

    async def get_skill(self, ctx: Context, params: GetParams) -> Result:
        return await self._cacheable(ctx, self.resources.get_skill(params.uri, self.caller_of(ctx)))

    async def read_directory(self, ctx: Context, params: DirectoryParams) -> Result:
        return await self._cacheable(ctx, self.resources.read_directory(params.uri, params.cursor, self.caller_of(ctx)))

    async def list_resources(self, ctx: Context, params: types.PaginatedRequestParams) -> Result:
        return await self._cacheable(ctx, self.resources.list_resources(params.cursor, self.caller_of(ctx)))

    async def read(self, ctx: Context, params: types.ReadResourceRequestParams) -> Result:
        return await self._cacheable(ctx, self.resources.read(params.uri, self.caller_of(ctx)))

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Result:
        call = self.tools.call(params.name, params.arguments, self.caller_of(ctx), ctx.session.report_progress)
        result = await self._answer(call)
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return result | {"resultType": "complete"}
        if not isinstance(result.get("structuredContent"), dict):
            result.pop("structuredContent", None)  # A newer upstream may send any JSON; these revisions take objects.
        return result

    async def list_prompts(self, ctx: Context, params: types.PaginatedRequestParams) -> Result:
        return await self._cacheable(ctx, prompts.list_prompts(self.tools, params.cursor, self.caller_of(ctx)))

    async def get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> Result:
        result = await self._answer(prompts.get_prompt(self.tools, params.name, params.arguments, self.caller_of(ctx)))
        return result | ({"resultType": "complete"} if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else {})

    def envelope(self, ctx: Context) -> Result:
        modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        return {"resultType": "complete", **self.resources.cache_hints()} if modern else {}

    async def _cacheable(self, ctx: Context, work: Awaitable[Result]) -> Result:
        result: Result = msgspec.to_builtins(await self._answer(work))
        return result | self.envelope(ctx)

    async def _answer(self, work: Awaitable[Result]) -> Result:
        try:
            return await work
        except SkillwardError as error:
            self.tools.failed(error)
            raise MCPError.from_error_data(types.ErrorData.model_validate(wire_error(error))) from None


EXTENSION_METHODS = (
    ("skills/list", types.PaginatedRequestParams, Handlers.list_skills),
    ("skills/get", GetParams, Handlers.get_skill),
    ("resources/directory/read", DirectoryParams, Handlers.read_directory),
)


class SkillServer(Server[Any]):
    """An SDK server over `catalog`. Whoever runs it enters `catalog.running()` first.

    `local` is the caller over stdio. A `stateless` server keeps no handshake sessions, so it promises them no news.
    """

    def __init__(self, catalog: Catalog, *, name: str, local: Caller = ANYONE, stateless: bool = False) -> None:
        super().__init__(
            name,
            version=version("skillward"),
            instructions=instructions.GENERAL,
            get_tool_input_schema=lambda _: None,  # No argument of ours is mirrored in a header.
        )
        self.handlers = handlers = Handlers(catalog, name=name, local=local)
        self._stateless = stateless
        self.streams = ListenHandler(InMemorySubscriptionBus())
        self._subscribed: dict[int, set[str]] = {}
        self.extensions[EXTENSION] = SETTINGS
        self.middleware.clear()  # Tracing only the requests that miss the shortcut would mislead.
        self.middleware.append(self._introduce)
        bindings: list[tuple[str, Any, Any]] = [
            *((method, params, partial(handler, handlers)) for method, params, handler in EXTENSION_METHODS),
            ("server/discover", types.RequestParams, self._discover),
            ("resources/list", types.PaginatedRequestParams, handlers.list_resources),
            ("resources/read", types.ReadResourceRequestParams, handlers.read),
            ("resources/templates/list", types.PaginatedRequestParams, self._list_templates),
            ("resources/subscribe", types.SubscribeRequestParams, self._subscribe),
            ("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe),
            ("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen),
            ("prompts/list", types.PaginatedRequestParams, handlers.list_prompts),
            ("prompts/get", types.GetPromptRequestParams, handlers.get_prompt),
            ("tools/list", types.PaginatedRequestParams, self._list_tools),
            ("tools/call", types.CallToolRequestParams, handlers.call_tool),
        ]
        for binding in bindings:
            if not (stateless and binding[0].endswith("subscribe")):
                self.add_request_handler(*binding)
        if not stateless:
            self.add_notification_handler("notifications/initialized", types.NotificationParams, self._follow)

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        news = not self._stateless
        options = notification_options or NotificationOptions(prompts_changed=news, resources_changed=news)
        return super().create_initialization_options(options, *args, **kwargs)

    async def _introduce(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK answers a handshake itself, with instructions that are the same for every caller."""
        result = await call_next(ctx)
        if ctx.method != "initialize" or not isinstance(result, dict):
            return result
        return result | {"instructions": await instructions.current(self.handlers.tools, self.handlers.caller_of(ctx))}

    async def _discover(self, ctx: Context, _: object) -> Result:
        capabilities = self.get_capabilities(protocol_version=ctx.protocol_version)
        capabilities.tools = types.ToolsCapability(list_changed=False)
        return self.handlers.envelope(ctx) | {
            "supportedVersions": list(MODERN_PROTOCOL_VERSIONS),
            "capabilities": capabilities.model_dump(by_alias=True, exclude_none=True),
            "instructions": await instructions.current(self.handlers.tools, self.handlers.caller_of(ctx)),
        }

    async def _list_tools(self, ctx: Context, _: object) -> Result:
        return self.handlers.envelope(ctx) | {"tools": self.handlers.tools.definitions}

    async def _list_templates(self, ctx: Context, _: object) -> Result:
        return self.handlers.envelope(ctx) | {"resourceTemplates": []}

    async def _listen(self, ctx: Context, params: types.SubscriptionsListenRequestParams) -> types.Result:
        stream = partial(self.streams, ctx, params)
        return await changes.listening(
            self.handlers.catalog, self.handlers.caller_of(ctx), ctx, params.notifications, stream
        )

    async def _follow(self, ctx: Context, _: object) -> None:
        """Notify a handshake client. The SDK cancels this handler when the connection ends."""

        async def send(event: ServerEvent) -> None:
            if isinstance(event, ResourceUpdated):
                await ctx.session.send_resource_updated(event.uri)
            elif isinstance(event, PromptsListChanged):
                await ctx.session.send_prompt_list_changed()
            else:
                await ctx.session.send_resource_list_changed()

        # The handshake's parameters are the one public object that lasts as long as a connection.
        connection = ctx.session.client_params
        if id(connection) not in self._subscribed:
            uris = self._subscribed[id(connection)] = set()
            try:
                await changes.follow(self.handlers.catalog, self.handlers.caller_of(ctx), uris, send)
            finally:
                del self._subscribed[id(connection)]

    async def _subscribe(self, ctx: Context, params: types.SubscribeRequestParams) -> None:
        uris = self._subscribed.get(id(ctx.session.client_params), set())
        if len(uris) >= LIMITS.subscribed_uris or len(params.uri) > LIMITS.uri_chars:
            message = (
                f"A connection can follow {LIMITS.subscribed_uris:,} URIs of up to {LIMITS.uri_chars:,} characters."
            )
            raise MCPError(INVALID_PARAMS, message)
        uris.add(params.uri)

    async def _unsubscribe(self, ctx: Context, params: types.UnsubscribeRequestParams) -> None:
        self._subscribed.get(id(ctx.session.client_params), set()).discard(params.uri)
