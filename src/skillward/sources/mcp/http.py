"""The HTTP client under the SDK's transport: our headers, bounded bodies, and a plain cause for each bad status.

The SDK follows a redirect only within the server's origin, so the headers go nowhere else.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError
from skillward.limits import Limits
from skillward.source import Source
from skillward.sources.mcp.redaction import Secrets
from skillward.sources.mcp.wire import too_large, without_lone_surrogates
from skillward.sources.pauses import Pauses

_HEADER_VALUE = re.compile(r"[ -~]+")
_EVENTS, _JSON = "text/event-stream", "application/json"
_LINGER_SECONDS = 0.05
_IDLE_SECONDS = 4  # Uvicorn and Node close an idle connection after 5.


class Refusal(httpx2.TransportError):
    """Carries our error through the SDK, which fails one request for a network error and all of them for any other."""

    def __init__(self, error: SkillwardError) -> None:
        super().__init__(str(error))
        self.error = error


class BoundedClient(httpx2.AsyncClient):
    def __init__(
        self,
        source: Source,
        limits: Limits,
        secrets: Secrets,
        auth: httpx2.Auth | None,
        on_stream_end: Callable[[], None],
        *,
        pauses: Pauses,
        label: str,
    ) -> None:
        """`on_stream_end` is called when a handshake server's stream of announcements ends."""
        # Requests have deadlines of their own. This one frees the sockets of abandoned calls and of dead streams.
        timeout = httpx2.Timeout(max(limits.tool_call_seconds, limits.request_seconds) + 1)
        super().__init__(
            headers=headers_of(source, secrets),
            auth=auth,
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS),
            event_hooks={"response": [self._bound]},
        )
        self._source, self._bounds, self._secrets, self._on_stream_end = source, limits, secrets, on_stream_end
        self._pauses, self._label = pauses, label
        self.has_session = False

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if error := paused(self._pauses):  # The SDK also sends on its own: to reopen a stream, cancel or end a session.
            raise Refusal(error)
        response = await super().send(request, **options)
        if request.method == "POST" and (error := self._error_for(response)):
            await response.aclose()
            raise Refusal(error)
        return response

    async def _bound(self, response: httpx2.Response) -> None:
        """A hook, so that it also covers the replies that redirects and OAuth read before `send` returns."""
        self._pauses.hear(response.status_code, response.headers)
        if self._source.oauth:
            self._secrets.add(response.request.headers.get("authorization", ""))
        self.has_session |= MCP_SESSION_ID in response.request.headers
        announces = response.request.method == "GET" and response.is_success
        response.stream = _Body(response, self._bounds, self._on_stream_end if announces else None)
        response.headers.pop("content-encoding", None)

    def _error_for(self, response: httpx2.Response) -> SkillwardError | None:
        status, kind = response.status_code, _kind(response)
        if status in (401, 403):
            advice = "check its credentials" if self._source.variables else "add it with credentials"
            if status == 401 and not (self._source.token_env or self._source.oauth):
                advice += f", or run `skillward login {self._label}` if it uses OAuth"
            return ServerUnreachable(f"the server refused us with HTTP {status}; {advice}", rule="unauthorized")
        if status in (408, 429, 502, 503, 504):
            return paused(self._pauses) or ServerUnreachable(f"the server is unavailable (HTTP {status})")
        if target := response.next_request:
            if target.url.netloc == response.url.netloc and target.method == "POST":
                return None
            message = f"the server redirects elsewhere (HTTP {status}); add it under that address if you trust it"
            return ServerUnreachable(message, rule="redirected", detail=self._secrets.detail(str(target.url)))
        if kind in (_JSON, _EVENTS) or status in (202, 204):
            return None
        if status == 404 and MCP_SESSION_ID in response.request.headers:
            return None
        message = f"the server answered HTTP {status} without an MCP message; check its URL"
        return ServerFault(message, rule="not-mcp", detail=self._secrets.detail(kind))


class _Body(httpx2.AsyncByteStream):
    """A body, decompressed and counted as it arrives. It yields whole lines of events, and any other body whole."""

    def __init__(self, response: httpx2.Response, limits: Limits, ended: Callable[[], None] | None) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream, self._limits, self._ended = response.stream, limits, ended
        self._events = _kind(response) == _EVENTS
        self._chunks: AsyncIterator[bytes]
        if "content-encoding" in response.headers:
            # httpx decompresses in pieces of bounded size.
            self._chunks = httpx2.Response(200, headers=response.headers, stream=self._stream).aiter_bytes()
        else:
            self._chunks = aiter(self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for chunk in self._chunks:
            if len(held) + len(chunk) > self._limits.reply_bytes:
                raise Refusal(too_large(self._limits))
            cut = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._events else 0
            if cut:
                yield without_lone_surrogates(bytes(held) + chunk[:cut])
                held.clear()
            held += chunk[cut:]
        if held:
            yield without_lone_surrogates(bytes(held))

    async def aclose(self) -> None:
        try:
            if self._events:
                # The SDK stops at the result. Reading the body's end too saves a new connection for each request.
                with suppress(TimeoutError, httpx2.RequestError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await anext(self._chunks, None)
        finally:
            if self._ended:
                self._ended()
            await self._stream.aclose()


def paused(pauses: Pauses) -> SkillwardError | None:
    return ServerUnreachable(cause, rule="retry-later") if (cause := pauses.cause()) else None


def _kind(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def headers_of(source: Source, secrets: Secrets) -> dict[str, str]:
    def value(variable: str) -> str:
        text = secrets.variable(variable).strip()
        if not _HEADER_VALUE.fullmatch(text):
            message = f"the environment variable {variable} must hold one line of ASCII to go in a header"
            raise ServerUnreachable(message, rule="variable-invalid")
        return text

    headers = {name: value(variable) for name, variable in source.header_env.items()}
    if source.token_env:
        headers["Authorization"] = f"Bearer {value(source.token_env)}"
    return headers
