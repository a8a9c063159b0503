"""What a joined machine asks of a gateway, below `/mcp/team/`. It gets no skill here that MCP would refuse it."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from skillward.catalog.catalog import Caller, Catalog, Event
from skillward.catalog.team import Copies, Copy, Failure, Missed, Report, TeamService, Use
from skillward.catalog.view import Offer
from skillward.errors import SkillwardError, UnknownSkill
from skillward.limits import LIMITS
from skillward.server.auth.refusal import Refusal
from skillward.skill.paths import find_file

T = TypeVar("T")

_PRIVATE = {"Cache-Control": "private, no-cache"}
_WAIT = re.compile(rb"wait=(\d{1,4})")
_HEARTBEAT_SECONDS = 20  # During a tool call, so that no proxy takes the request for dead.
_encode = msgspec.json.Encoder().encode


class TeamRoutes:
    def __init__(self, catalog: Catalog, service: TeamService, failed: Callable[[Exception], None]) -> None:
        self._catalog, self._service, self._failed = catalog, service, failed
        self._closing = asyncio.Event()

    def close(self) -> None:
        """Answer those who wait for news, so that the server can stop."""
        self._closing.set()

    async def answer(
        self,
        method: str,
        name: str,
        headers: dict[bytes, bytes],
        body: bytes,
        caller: Caller,
        identify: Callable[[], Awaitable[object]],
    ) -> ASGIApp:
        """`identify` raises once the caller's credential has died."""
        if method != ("GET" if name == "state" else "POST"):
            raise Refusal(405, "Use GET for the state, and POST for all else.", {"Allow": "GET, POST"})
        try:
            if name == "state":
                return await self._state(headers, caller)
            if name == "call":
                return StreamingResponse(self._call(_decoded(body, Use), caller, identify), headers=_UNBUFFERED)
            return Response(
                await self._post(name, body, caller), headers=_PRIVATE, media_type="application/octet-stream"
            )
        except SkillwardError as error:
            return Response(_encode(self._failure(error)), 409, _PRIVATE, "application/json")

    async def _state(self, headers: dict[bytes, bytes], caller: Caller) -> ASGIApp:
        known = headers.get(b"if-none-match", b"").removeprefix(b"W/")  # A proxy that compresses weakens the tag.
        await self._service.catch_up()
        etag, body = await self._service.state(await self._catalog.view(caller), self._catalog.permits(caller))
        if etag == known and b"prefer" in headers and (wait := _WAIT.search(headers[b"prefer"])):
            deadline = asyncio.get_running_loop().time() + min(int(wait[1]), LIMITS.fresh_max_seconds)
            while etag == known and await self._next_change(deadline):
                etag, body = await self._service.state(await self._catalog.view(caller), self._catalog.permits(caller))
        return (
            _Unchanged(etag)
            if etag == known
            else Response(body, 200, {"ETag": etag.decode(), **_PRIVATE}, "application/json")
        )

    async def _next_change(self, deadline: float) -> bool:
        """Whether something has changed before the deadline. A denial may leave every view as it is."""
        changes = [asyncio.ensure_future(each) for each in (self._catalog.changed(), self._service.changed())]
        waits = [*changes, asyncio.ensure_future(self._closing.wait())]
        try:
            seconds = deadline - asyncio.get_running_loop().time()
            done, _ = await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return not done.isdisjoint(changes)
        finally:
            for each in waits:
                each.cancel()

    async def _post(self, name: str, body: bytes, caller: Caller) -> bytes:
        catalog, service = self._catalog, self._service
        match name:
            case "load":
                return _encode(await catalog.load(await self._offer(_decoded(body, Use), caller, "load"), caller))
            case "read":
                offer = await self._offer(use := _decoded(body, Use), caller, "read")
                found = find_file(offer.entry, use.path)
                return await catalog.read(offer, found[0] if found else use.path, caller)
            case "missed":
                missed = _decoded(body, Missed)
                await catalog.missed(missed.id, caller, event=missed.event)
            case "download":
                copy: Copy = _decoded(body, Copy)  # type: ignore[arg-type]
                files = await service.download(copy, await catalog.view(caller), catalog.permits(caller), caller.name)
                return msgspec.msgpack.encode(files)
            case "record":
                copies = _decoded(body, Copies)
                await service.record(copies, await catalog.view(caller), catalog.permits(caller), caller.name)
            case "report":
                await service.report(_decoded(body, Report), caller.name)
            case _:
                raise Refusal(404, "This gateway has no such route. It may be older than the Skillward that asks.")
        return b""

    async def _call(self, use: Use, caller: Caller, identify: Callable[[], Awaitable[object]]) -> AsyncIterator[bytes]:
        """Lines of JSON: any progress, and then the result or the failure."""
        lines: asyncio.Queue[dict[str, Any]] = asyncio.Queue(1)

        async def call() -> None:
            try:
                offer = await self._offer(use, caller, "call")
                result = await self._catalog.call(
                    offer, use.tool, use.arguments, caller, lambda *p: lines.put({"progress": p})
                )
                await identify()
                await lines.put({"result": result})
            except SkillwardError as error:
                await lines.put({"failure": self._failure(error)})
            except Refusal as refusal:
                await lines.put({"failure": Failure("ServerUnreachable", "unreachable", str(refusal))})

        task, line = asyncio.create_task(call()), dict[str, Any]()
        try:
            while not line.keys() - {"progress"} and not (task.done() and lines.empty()):
                try:
                    line = await asyncio.wait_for(lines.get(), _HEARTBEAT_SECONDS)
                except TimeoutError:
                    line = {}
                yield _encode(line) + b"\n"
        finally:
            task.cancel()

    async def _offer(self, use: Use, caller: Caller, event: Event) -> Offer:
        offer = (await self._catalog.view(caller)).by_id.get(use.id)
        if not offer or offer.approval != use.approval:  # The machine may have heard of it from another replica.
            await self._service.catch_up()
            offer = (await self._catalog.view(caller)).by_id.get(use.id)
        if not offer or offer.approval != use.approval:
            await self._catalog.missed(use.id, caller, rule="approval-replaced" if offer else None, event=event)
            raise UnknownSkill("Your team does not offer this skill to you.")
        return offer

    def _failure(self, error: SkillwardError) -> Failure:
        self._failed(error)
        kind = next(each for each in type(error).__mro__ if each.__module__ == SkillwardError.__module__)
        return Failure(kind.__name__, error.rule, str(error))


class _Unchanged:
    """The answer to nearly every `sync`, without the cost of a `Response`."""

    def __init__(self, etag: bytes) -> None:
        self._headers = [(b"etag", etag), (b"cache-control", b"private, no-cache")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 304, "headers": self._headers})
        await send({"type": "http.response.body"})


_UNBUFFERED = {"Content-Type": "application/jsonl", "X-Accel-Buffering": "no", **_PRIVATE}


def _decoded(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError):
        raise Refusal(400, "The request is not one that this gateway knows.") from None
