"""One connection to a server, from negotiation until it is lost. It is never reopened.

The SDK's contexts must be left by the task that entered them, so a connection has a task of its own.
Requests go to the SDK's dispatcher, below its session: nothing there caches, retries or validates a result.
"""

import asyncio
import contextvars
import time
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp_types as types
import msgspec
from mcp import ClientSession
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError, UsageError
from skillward.limits import Limits
from skillward.source import Source
from skillward.sources.mcp import oauth
from skillward.sources.mcp.http import BoundedClient, Refusal
from skillward.sources.mcp.negotiation import discover, shake_hands
from skillward.sources.mcp.redaction import Secrets, quietly
from skillward.sources.mcp.rounds import elicitations_in, refuse_for_pages
from skillward.sources.mcp.stdio import Child, run_child
from skillward.sources.mcp.wire import too_large
from skillward.sources.pauses import Pauses
from skillward.sources.upstream import Declaration, ErrorReply, Progress
from skillward.web import new_client

EXTENSION = "io.modelcontextprotocol/skills"
OPTIONAL_STEP_SECONDS = 0.5  # For steps that may be skipped: confirming a subscription, and ending a session.
PROGRESS_BACKLOG = 64  # Updates not yet passed on; each one replaces the last anyway.
_CLIENT = {"name": "skillward", "version": version("skillward")}
_CHANGES = types.ResourceListChangedNotification | types.ToolListChangedNotification | types.ResourceUpdatedNotification


class Connection:
    declaration: Declaration
    _dispatcher: JSONRPCDispatcher[Any]

    def __init__(
        self,
        source: Source,
        limits: Limits,
        changed: asyncio.Event,
        *,
        credentials: Path | None,
        label: str,
        pauses: Pauses,
        handshake: bool,
    ) -> None:
        """With `handshake`, the server is not asked `server/discover` first."""
        self._source, self._limits, self._changed = source, limits, changed
        self._credentials, self._label, self._pauses, self._handshake = credentials, label, pauses, handshake
        self.next_needs_handshake = False
        """Whether the server's process exited when it was asked `server/discover`, this time or before."""
        self._secrets = Secrets()
        self._child: Child | None = None
        self._envelope: dict[str, Any] | None = None
        self._http: BoundedClient | None = None
        self._requests = self._results = 0
        self._began = time.monotonic()
        self._negotiated, self._done = asyncio.Event(), asyncio.Event()
        self._opening = anyio.CancelScope()
        self.is_open = False
        """True from the end of negotiation on, even after a failure."""
        self.failure: SkillwardError | None = None
        # An empty context, so that the first caller's variables do not stay with the connection.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def opened(self) -> None:
        await self._negotiated.wait()
        if self.failure and not self.is_open:
            raise _copy_of(self.failure)

    def retire(self, failure: SkillwardError, *, announce: bool = True) -> None:
        """Take no more requests, and close once those under way have ended."""
        if not self.failure:
            self.failure = failure
            if self.is_open and announce:
                self._changed.set()
        if not self._requests:
            self._done.set()

    def retire_if_outdated(self) -> None:
        """Renew an old connection that has no session, since nothing else would show that the server was replaced."""
        old = time.monotonic() - self._began > self._limits.fresh_max_seconds
        if old and self.is_open and self._http and not self._http.has_session:
            self.retire(ServerUnreachable("the connection was renewed", rule="disconnected"), announce=False)

    def abort(self, failure: SkillwardError) -> None:
        self.retire(failure)
        self._opening.cancel()
        self._done.set()

    async def request(
        self,
        method: str,
        params: dict[str, Any],
        seconds: float,
        headers: dict[str, str] | None = None,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        """Send once, and return the result as it came. `headers` are for the 2026-07-28 wire alone."""
        if self.failure:
            raise _copy_of(self.failure)
        try:
            msgspec.json.encode(params)  # In the SDK's task, this failure would end every other request too.
        except (TypeError, ValueError, RecursionError):
            raise UsageError(f"the parameters of {method} cannot be written as JSON in UTF-8") from None
        options: CallOptions = {"headers": {inbound.MCP_PROTOCOL_VERSION_HEADER: self.declaration.protocol}}
        if self._envelope:
            params = {**params, "_meta": {**params.get("_meta", {}), **self._envelope}}
            options["headers"] |= {inbound.MCP_METHOD_HEADER: method, **(headers or {})}
            if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
                options["headers"][inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if progress:
            options["on_progress"] = _bounded(progress)
        self._requests += 1
        results = self._results
        try:
            with quietly():
                async with asyncio.timeout(seconds):
                    result = await self._dispatcher.send_raw_request(method, params, options)
            self._results += 1
            refuse_for_pages(elicitations_in(result), self._secrets, self._label)
            return result
        except (MCPError, OAuthError, TimeoutError) as error:
            if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
                asked = error.data.get("elicitations") if isinstance(error.data, dict) else None
                refuse_for_pages(asked, self._secrets, self._label)
            failure = self._explain(error, method, seconds)
            # A slow tool, or one slow reply among quick ones, must not cost the others or a stdio server's state.
            only_slow = failure.rule == "timeout" and (method == "tools/call" or self._results > results)
            if isinstance(failure, ServerUnreachable) and not only_slow:
                self.retire(failure)
            raise failure from None
        finally:
            self._requests -= 1
            if self.failure and not self._requests:
                self._done.set()

    async def _run(self) -> None:
        with quietly():
            try:
                with anyio.CancelScope() as leaving:
                    async with AsyncExitStack() as stack:
                        await self._serve(stack)
                        if not self._child:
                            leaving.deadline = anyio.current_time() + OPTIONAL_STEP_SECONDS
            except Exception as error:
                self.retire(self._explain(error, "the connection", self._limits.connect_seconds))
            finally:
                self.retire(ServerUnreachable("the connection to the server was closed", rule="disconnected"))
                self._negotiated.set()

    async def _serve(self, stack: AsyncExitStack) -> None:
        self._dispatcher = JSONRPCDispatcher(*await self._transport(stack))
        client = types.Implementation.model_validate(_CLIENT)
        # Without callbacks the session declares, and grants, no sampling, roots or elicitation.
        session = ClientSession(dispatcher=self._dispatcher, client_info=client, message_handler=self._on_message)
        await stack.enter_async_context(session)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        try:
            with self._opening, anyio.fail_after(self._limits.connect_seconds):
                if self._handshake or not await discover(session, repeat=self._child is not None):
                    await shake_hands(session)
                self._adopt(session)
                self.next_needs_handshake = self._handshake and not self._envelope
                if self._envelope:
                    subscribed = asyncio.Event()
                    tasks.start_soon(self._subscribe, session, subscribed)
                    with anyio.move_on_after(OPTIONAL_STEP_SECONDS):
                        await subscribed.wait()
                self.is_open = True
        except Exception as error:
            self.retire(self._explain(error, "the first request", self._limits.connect_seconds))
        self._negotiated.set()
        await self._done.wait()

    async def _transport(self, stack: AsyncExitStack) -> tuple[Any, Any]:
        source, limits = self._source, self._limits
        if source.kind == "stdio":
            self._child = await stack.enter_async_context(run_child(source, limits, self._secrets, self._on_child_lost))
            return self._child, self._child
        auth = oauth.stored_auth(source, self._credentials, self._secrets) if source.oauth else None
        self._http = new_client(
            BoundedClient,
            source,
            limits,
            self._secrets,
            auth,
            self._on_announcements_ended,
            pauses=self._pauses,
            label=self._label,
        )
        await stack.enter_async_context(self._http)
        return await stack.enter_async_context(
            streamable_http_client(
                source.location,
                http_client=self._http,
                max_sse_event_size=limits.reply_bytes,
                keep_open_on_network_error=True,
            )
        )

    def _on_child_lost(self, failure: SkillwardError) -> None:
        if failure.rule == "disconnected" and not (self.is_open or self.failure or self._handshake):
            self.next_needs_handshake = True
        self.retire(failure)

    def _adopt(self, session: ClientSession) -> None:
        offers, info = session.server_capabilities or types.ServerCapabilities(), session.server_info
        extension = (offers.extensions or {}).get(EXTENSION)
        self.declaration = Declaration(
            name=self._secrets.detail(info.name) if info else "",
            version=self._secrets.detail(info.version) if info else "",
            protocol=session.protocol_version or "",
            extension=extension is not None,
            directory_read=(extension or {}).get("directoryRead") is True,
            tools=offers.tools is not None,
            resources=offers.resources is not None,
        )
        if session.protocol_version in MODERN_PROTOCOL_VERSIONS:
            self._envelope = {
                types.PROTOCOL_VERSION_META_KEY: session.protocol_version,
                types.CLIENT_INFO_META_KEY: _CLIENT,
                # Without this a server may not name the page that a person has to open.
                types.CLIENT_CAPABILITIES_META_KEY: {"elicitation": {"url": {}}},
            }

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._changed.set()

    def _on_announcements_ended(self) -> None:
        if not self.failure:
            self._changed.set()

    async def _subscribe(self, session: ClientSession, subscribed: asyncio.Event) -> None:
        """Pass on a 2026-07-28 server's announcements. Without them, callers go by the cache hints."""
        offers = session.server_capabilities or types.ServerCapabilities()
        resources, tools = (bool(offer and offer.list_changed) for offer in (offers.resources, offers.tools))
        earliest_end = anyio.current_time() + self._limits.fresh_min_seconds
        with suppress(MCPError, OAuthError, SubscriptionLost):
            if resources or tools:
                async with listen(session, resources_list_changed=resources, tools_list_changed=tools) as events:
                    if not (events.honored.resources_list_changed or events.honored.tools_list_changed):
                        subscribed.set()
                        return
                    if self.is_open:
                        self._changed.set()  # Something may have changed before this late acknowledgement.
                    subscribed.set()
                    with suppress(SubscriptionLost):
                        async for _ in events:
                            self._changed.set()
                # A server that ends each stream at once must not make us reconnect in a tight loop.
                await anyio.sleep_until(earliest_end)
                self.retire(ServerUnreachable("the server ended its announcements", rule="disconnected"))
        subscribed.set()

    def _explain(self, error: BaseException, what: str, seconds: float) -> SkillwardError:
        """Our error for any failure. Only its `detail` has words that the server may have chosen."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error
        detail = self._secrets.detail(str(cause))
        match cause:
            case SkillwardError():
                return cause
            case Refusal():
                return cause.error
            case OAuthError():
                return oauth.explain(cause, self._secrets, self._label)
            case TimeoutError() | RequestTimeoutError() | httpx2.TimeoutException():
                detail = self._child.recent_output() if self._child else ""
                message = f"the server did not answer {what} within {seconds:g} s"
                return ServerUnreachable(message, rule="timeout", detail=detail)
            case httpx2.ConnectError() | httpx2.ProxyError() | httpx2.UnsupportedProtocol() | httpx2.InvalidURL():
                return ServerUnreachable("could not connect to the server", detail=detail)
            case ConnectionClosedError() if self.failure:
                return _copy_of(self.failure)
            case SessionNotFoundError():
                return ServerUnreachable("the server has ended our session", rule="disconnected")
            case ConnectionClosedError() | httpx2.TransportError():
                message = f"the connection broke before the server had answered {what}"
                return ServerUnreachable(message, rule="disconnected", detail=detail)
            case MCPError() if cause.code == types.CONNECTION_CLOSED and cause.message.endswith("byte limit."):
                return too_large(self._limits)  # How the SDK reports an event of many lines.
            case MCPError() if cause.code != types.PARSE_ERROR:
                return ErrorReply(what, cause.code, cause.data, detail)
            case OSError():
                return ServerUnreachable(f"could not reach the server: {cause.strerror}", detail=detail)
        return ServerFault(f"the server's answer to {what} is not valid MCP", rule="reply-malformed", detail=detail)


def _bounded(report: Progress) -> ProgressFnT:
    """The SDK starts a task for each update, so a flood is dropped while a slow receiver is behind."""
    room = asyncio.Semaphore(PROGRESS_BACKLOG)

    async def bounded(progress: float, total: float | None, message: str | None) -> None:
        if not room.locked():
            async with room:
                await report(progress, total, message)

    return bounded


def _copy_of(failure: SkillwardError) -> SkillwardError:
    """A copy for one more caller, since an exception that many tasks raise gathers all their tracebacks."""
    kind = ServerUnreachable if isinstance(failure, ServerUnreachable) else ServerFault
    return kind(str(failure), rule=failure.rule, detail=failure.detail)
