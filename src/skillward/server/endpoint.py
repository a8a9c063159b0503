"""The ASGI application. A request meets the guards, gets its caller, and only then takes the shortcut or the SDK."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import anyio
import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skillward.catalog.access import RuledCatalog
from skillward.catalog.catalog import ANYONE, PROBE, Caller, Catalog
from skillward.limits import LIMITS, MIB
from skillward.server.address import Address
from skillward.server.auth.authenticator import Authenticator, TokenStore
from skillward.server.auth.rates import RateLimit
from skillward.server.auth.refusal import Refusal
from skillward.server.metrics import CONTENT_TYPE, Metrics
from skillward.server.sdk import CALLER, SkillServer
from skillward.server.settings import Settings
from skillward.server.shortcut import REVISION, Shortcut
from skillward.server.site import FOLDER as SITE, Site
from skillward.server.team_routes import TeamRoutes

__all__ = ["PATH", "Endpoint", "Refusal"]

PATH = "/mcp"

_TEAM = f"{PATH}/team/"
_CREDENTIAL = "skillward.pass"
_PROBES = ("/healthz", "/readyz", "/metrics")
_READY_SECONDS = 0.5  # Within the second that an orchestrator gives a probe.
_JSON = (b"content-type", b"application/json")
_TOO_LARGE = f"The request is over {LIMITS.request_bytes // MIB} MiB."

_log = logging.getLogger(__name__)


class Endpoint:
    """MCP over Streamable HTTP at `/mcp`. It serves while `running` is entered, and needs no ASGI lifespan."""

    def __init__(
        self,
        catalog: Catalog,
        *,
        name: str,
        address: Address,
        shortcut: bool = True,
        settings: Settings = Settings(),  # noqa: B008  # It is frozen.
        tokens: TokenStore | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        required = bool(settings.sign_in or settings.oidc or settings.rules)
        if required:
            if not tokens:
                raise ValueError("Sign-in needs `tokens`.")
            catalog.private = True  # Or a shared cache could answer those who did not sign in.
        self.catalog = RuledCatalog(catalog, settings.rules) if settings.rules else catalog
        self.address, self._settings = address, settings
        self.server = SkillServer(self.catalog, name=name, stateless=settings.stateless)
        self._authenticator = Authenticator(tokens, settings.oidc, required=required) if tokens else None
        self._rate = RateLimit(settings.rate or LIMITS.requests_per_second)
        self._metrics = metrics or Metrics()
        self.server.handlers.tools.failed = self._metrics.failed
        self._sessions = StreamableHTTPSessionManager(
            self.server, stateless=settings.stateless, max_request_body_size=LIMITS.request_bytes
        )
        self._shortcut = Shortcut(self.server) if shortcut else None
        self._site, service = Site(self.catalog), self.catalog.team
        self.team = service and TeamRoutes(self.catalog, service, self._metrics.failed)
        self._check_source = lru_cache(maxsize=64)(self._check_host_and_origin)
        self._logged: dict[int, float] = {}
        self._unlogged: Counter[int] = Counter()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.catalog.running(), self._sessions.run(), anyio.create_task_group() as group:
            if self._authenticator:
                group.start_soon(self._authenticator.run)
            yield
            group.cancel_scope.cancel()

    def end_waiting(self) -> None:
        """As the server stops. Listeners and joined machines would wait out its time limit."""
        self.server.streams.close()
        if self.team:
            self.team.close()

    async def identify(self, scope: Scope, headers: dict[bytes, bytes]) -> Caller:
        """Who is asking. This is the one place where a request gets its caller; raise `Refusal` to turn it away."""
        if self._authenticator and self._authenticator.required:
            held = scope[_CREDENTIAL] = await self._authenticator.admit(headers.get(b"authorization", b""))
            self._rate.charge(held.caller.name)
            return held.caller
        if self._settings.rate:
            self._rate.charge(_client(scope))
        return ANYONE

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started = perf_counter()
        headers = dict(scope["headers"])
        repeats = len(headers) != len(scope["headers"])
        try:
            if repeats:
                _refuse_repeats(scope)
            self._check_source(headers.get(b"host", b""), headers.get(b"origin"))
            is_mcp = (path := scope["path"]) == PATH or path == f"{PATH}/"
            if not is_mcp and not path.startswith((_TEAM, SITE)):
                await (await self._beside_mcp(scope))(scope, receive, send)
                return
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
            if (
                self._authenticator and self._authenticator.required
            ):  # A body may be held back until after a revocation.
                held = scope[_CREDENTIAL] = await self._authenticator.admit(headers.get(b"authorization", b""))
                caller = held.caller
            if not is_mcp:
                await (await self._for_installers(scope, headers, body, caller))(scope, receive, send)
                self._metrics.opened(b"")
                return
        except Refusal as refusal:
            await self._refuse(refusal, scope, receive, send)
            return
        if message["type"] != "http.request":
            return

        may_skip_sdk = scope["method"] == "POST" and not repeats
        if may_skip_sdk and (reply := await self._by_shortcut(headers, body, caller, started)):
            start = [_JSON, (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": start})
            await send({"type": "http.response.body", "body": reply})
            return

        unread = [message]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._by_sdk({CALLER: caller}, headers, body, started, scope, replay, send)

    async def answer_whole(self, scope: Scope, headers: dict[bytes, bytes], body: bytes) -> bytes | ASGIApp:
        """For a small POST to `PATH` that has arrived whole and repeats no header. Of a `scope` it needs the client.

        Returns the JSON reply, or else the application that is still to answer the request.
        """
        started = perf_counter()
        try:
            self._check_source(headers.get(b"host", b""), headers.get(b"origin"))
            caller = scope[CALLER] = await self.identify(scope, headers)
        except Refusal as refusal:
            return partial(self._refuse, refusal)
        reply = await self._by_shortcut(headers, body, caller, started)
        return reply or partial(self._by_sdk, scope, headers, body, started)

    async def _by_shortcut(
        self, headers: dict[bytes, bytes], body: bytes, caller: Caller, started: float
    ) -> bytes | None:
        if self._shortcut and (reply := await self._shortcut.answer(headers, body, caller)):
            self._metrics.answered(headers[b"mcp-method"], perf_counter() - started)
            return reply
        return None

    async def _by_sdk(
        self,
        known: Scope,
        headers: dict[bytes, bytes],
        body: bytes,
        started: float,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """`known` is what the guards have found out about the request."""
        scope.update(known)
        method = headers.get(b"mcp-method", b"")
        if stream := scope["method"] == "GET" or method == b"subscriptions/listen":
            self._metrics.opened(method)
        handshake = headers.get(b"mcp-protocol-version") != REVISION.encode()
        await self._through_sdk(scope, receive, send, whole=handshake and _is_read(body))
        if not stream:
            self._metrics.answered(method, perf_counter() - started)

    async def _through_sdk(self, scope: Scope, receive: Receive, send: Send, *, whole: bool) -> None:
        """The SDK's requests may stay open, so the authenticator ends them when their credential dies."""
        if not self._authenticator:
            await self._sessions.handle_request(scope, receive, _as_json(send) if whole else send)
            return
        last: Message = {}

        async def noting(message: Message) -> None:
            nonlocal last
            await send(message)
            last = message

        if held := scope.get(_CREDENTIAL):
            scope["user"] = held.user
        with self._authenticator.watching(held) as watch:
            await self._sessions.handle_request(scope, receive, _as_json(noting) if whole else noting)
        if watch.cancelled_caught and not last:
            await self._refuse(self._authenticator.lapsed(held), scope, receive, send)
        elif watch.cancelled_caught and (last.get("more_body") or "status" in last):
            await send({"type": "http.response.body"})

    async def _for_installers(self, scope: Scope, headers: dict[bytes, bytes], body: bytes, caller: Caller) -> ASGIApp:
        """The site index and a joined machine's routes, for callers who were let in as they are for MCP."""
        path, method = scope["path"], scope["method"]
        if path.startswith(SITE):
            return await self._site.answer(method, path.removeprefix(SITE), caller)
        if not self.team:
            raise Refusal(404, "This server publishes skills, and is no team's gateway. Use `skillward add`.")
        identify = partial(self.identify, scope, headers)
        answer = partial(self.team.answer, method, path.removeprefix(_TEAM), headers, body, caller, identify)
        if not self._authenticator or b"prefer" not in headers:
            return await answer()
        with self._authenticator.watching(held := scope.get(_CREDENTIAL)):  # It waits for news while that lives.
            return await answer()
        raise self._authenticator.lapsed(held)

    async def _beside_mcp(self, scope: Scope) -> ASGIApp:
        """These need no sign-in, and so still answer while the database is lost. They name nobody and nothing."""
        path = scope["path"]
        if self._authenticator and path in self._authenticator.routes:
            return self._authenticator.routes[path]
        if path not in _PROBES:
            raise Refusal(404, f"MCP is at {PATH}.")
        if scope["method"] not in ("GET", "HEAD"):
            raise Refusal(405, "Use GET.", {"Allow": "GET, HEAD"})
        ready, fresh = path == "/healthz" or await self._is_ready(), {"Cache-Control": "no-store"}
        if path == "/metrics":
            waiting = await self.catalog.count_waiting() if ready else None
            return Response(self._metrics.page(ready=ready, waiting=waiting), headers=fresh, media_type=CONTENT_TYPE)
        return PlainTextResponse("ok\n" if ready else "not ready\n", 200 if ready else 503, fresh)

    async def _is_ready(self) -> bool:
        # Shielded, because a probe must not cancel the first scan.
        viewing = asyncio.gather(self.catalog.view(PROBE), return_exceptions=True)
        with suppress(TimeoutError):
            [view] = await asyncio.wait_for(asyncio.shield(viewing), _READY_SECONDS)
            return not isinstance(view, Exception) and (not self._authenticator or self._authenticator.ready)
        return False

    async def _refuse(self, refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
        """Each status is logged once a second at most, so that nobody can fill the disk."""
        status, now, client = refusal.status, perf_counter(), _client(scope)
        self._metrics.refused(status)
        if now >= self._logged.get(status, now):
            self._logged[status] = now + 1
            fields = {"event": "refused", "status": status, "caller": refusal.caller, "client": client}
            fields["unlogged"] = self._unlogged.pop(status, 0)
            _log.info("Refused %s with %d: %s", refusal.caller or client, status, refusal, extra=fields)
        else:
            self._unlogged[status] += 1
        await refusal.response(scope, receive, send)

    def _check_host_and_origin(self, host: bytes, origin: bytes | None) -> None:
        if not self.address.accepts_host(host.decode("latin-1")):
            raise Refusal(421, "This server is not known by that Host. Its operator can add one with --allow-host.")
        if origin is not None and not self.address.accepts_origin(origin.decode("latin-1")):
            raise Refusal(403, "Requests from that Origin are refused. Its operator can add one with --allow-origin.")


def _client(scope: Scope) -> str:
    return str((scope.get("client") or ["unknown"])[0])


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
