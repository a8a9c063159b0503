"""The ASGI application. A request meets the guards, gets its caller, and only then takes the shortcut or the SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from skillward.catalog.catalog import ANYONE, Caller, Catalog
from skillward.limits import LIMITS, MIB
from skillward.server.address import Address
from skillward.server.sdk import CALLER, SkillServer
from skillward.server.shortcut import Shortcut

PATH = "/mcp"

_JSON = (b"content-type", b"application/json")
_TOO_LARGE = f"The request is over {LIMITS.request_bytes // MIB} MiB."


class Refusal(Exception):
    """Ends a request with an HTTP error before either path sees it."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.response = PlainTextResponse(message, status, headers)


class Endpoint:
    """MCP over Streamable HTTP at `/mcp`. It serves while `running` is entered, and needs no ASGI lifespan."""

    def __init__(self, catalog: Catalog, *, name: str, address: Address, shortcut: bool = True) -> None:
        self.catalog, self.address = catalog, address
        self.server = SkillServer(catalog, name=name)
        self._sessions = StreamableHTTPSessionManager(self.server, max_request_body_size=LIMITS.request_bytes)
        self._shortcut = Shortcut(self.server) if shortcut else None
        self._check_source = lru_cache(maxsize=64)(self._check_host_and_origin)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.catalog.running(), self._sessions.run():
            yield

    async def identify(self, scope: Scope, headers: dict[bytes, bytes]) -> Caller:
        """Who is asking. This is the one place where a request gets its caller; raise `Refusal` to turn it away."""
        return ANYONE

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers = dict(scope["headers"])
        repeats = len(headers) != len(scope["headers"])
        try:
            if repeats:
                _refuse_repeats(scope)
            self._check_source(headers.get(b"host", b""), headers.get(b"origin"))
            if scope["path"] != PATH and scope["path"] != f"{PATH}/":
                raise Refusal(404, f"MCP is at {PATH}.")
            length = headers.get(b"content-length", b"")
            if len(length) > 6 and length.isdigit() and float(length) > LIMITS.request_bytes:
                raise Refusal(413, _TOO_LARGE)
            caller = await self.identify(scope, headers)
            message = await receive()
            if message.get("more_body"):
                message = await _whole(message, receive)
            body = message.get("body", b"")
            if len(body) > LIMITS.request_bytes:
                raise Refusal(413, _TOO_LARGE)
        except Refusal as refusal:
            await refusal.response(scope, receive, send)
            return
        if message["type"] != "http.request":
            return

        if self._shortcut and scope["method"] == "POST" and not repeats:
            reply = await self._shortcut.answer(headers, body, caller)
            if reply is not None:
                start = [_JSON, (b"content-length", b"%d" % len(reply))]
                await send({"type": "http.response.start", "status": 200, "headers": start})
                await send({"type": "http.response.body", "body": reply})
                return

        unread = [message]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        scope[CALLER] = caller
        whole = b"mcp-session-id" in headers and _is_read(body)
        await self._sessions.handle_request(scope, replay, _as_json(send) if whole else send)

    def _check_host_and_origin(self, host: bytes, origin: bytes | None) -> None:
        if not self.address.accepts_host(host.decode("latin-1")):
            raise Refusal(421, "This server is not known by that Host. Its operator can add one with --allow-host.")
        if origin is not None and not self.address.accepts_origin(origin.decode("latin-1")):
            raise Refusal(403, "Requests from that Origin are refused. Its operator can add one with --allow-origin.")


def _refuse_repeats(scope: Scope) -> None:
    """A proxy and this server might each believe another copy."""
    names = [name for name, _ in scope["headers"]]
    for name in (b"host", b"origin", b"authorization"):
        if names.count(name) > 1:
            raise Refusal(400, f"The {name.decode().title()} header appears more than once.")


async def _whole(message: Message, receive: Receive) -> Message:
    """A body that comes in pieces as one message, cut short once it is over the limit."""
    body = bytearray(message.get("body", b""))
    while message.get("more_body") and len(body) <= LIMITS.request_bytes:
        message = await receive()
        body += message.get("body", b"")
    return {"type": message["type"], "body": bytes(body)}


class _Call(msgspec.Struct):
    method: str
    params: dict[str, Any] | None = None


def _is_read(body: bytes) -> bool:
    """Whether the request's reply may be large, and has no progress to report before it."""
    try:
        call = msgspec.json.decode(body, type=_Call)
    except (ValueError, RecursionError):
        return False
    reads_file = call.method == "tools/call" and (call.params or {}).get("name") == "read_skill_file"
    return reads_file or call.method.startswith(("skills/", "resources/"))


def _as_json(send: Send) -> Send:
    """Turn an event stream of one reply into a JSON response.

    Clients cap an event at 1 MiB, which a file may pass. Under the handshake revisions the SDK either streams every
    reply or none, and a tool call needs the stream for its progress.
    """
    held: list[Message] = []

    async def convert(message: Message) -> None:
        if not held and not dict(message.get("headers", ())).get(b"content-type", b"").startswith(b"text/event-stream"):
            await send(message)
            return
        held.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            lines = b"".join(part.get("body", b"") for part in held).splitlines()
            reply = b"".join(line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: "))
            headers = [*(h for h in held[0]["headers"] if h[0] != b"content-type"), _JSON]
            await send({**held[0], "headers": headers})
            await send({"type": "http.response.body", "body": reply})

    return convert
