"""Requests to a team's gateway. No redirect is followed, and no answer is read past the limits."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import httpx2
import msgspec

from skillward import errors
from skillward.catalog.team import Failure, Use
from skillward.errors import ServerFault, ServerUnreachable, SkillwardError
from skillward.limits import Limits
from skillward.rules import Rule
from skillward.source import Source
from skillward.sources.pauses import Pauses
from skillward.sources.upstream import Progress
from skillward.startup import prepare_sdk
from skillward.team.folder import route
from skillward.web import new_client

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

T = TypeVar("T")

_KINDS = {
    kind.__name__: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, SkillwardError) and kind is not errors.StoreError
}


class Recorded(Exception):
    """The cause of each refusal that the team has made, and so has in its audit."""


class _Line(msgspec.Struct, frozen=True):
    """Of the answer to a tool call."""

    progress: tuple[float, float | None, str | None] | None = None
    result: dict[str, Any] | None = None
    failure: Failure | None = None


class _SignedIn(httpx2.Auth):
    """The SDK signs requests to the MCP URL alone. The team's routes lie below it, and take the same token."""

    def __init__(self, user: "UserAuth") -> None:
        self._user = user

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        token = await self._user.get_access_token()
        request.headers["Authorization"] = f"Bearer {token}"
        if (yield request).status_code == 401:
            request.headers["Authorization"] = f"Bearer {await self._user.get_access_token(rejected_token=token)}"
            yield request


class TeamClient:
    def __init__(self, source: Source, credentials: Path, limits: Limits) -> None:
        self._source, self._credentials, self._limits = source, credentials, limits
        self._client: httpx2.AsyncClient | None = None
        self._pauses = Pauses(limits.retry_after_seconds)

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def state(self, etag: str, *, wait: float = 0) -> tuple[str, bytes] | None:
        """A new ETag and state, or None if `etag` still holds. The gateway may take `wait` seconds to have news."""
        headers = ({"If-None-Match": etag} if etag else {}) | ({"Prefer": f"wait={wait:.0f}"} if wait else {})
        async with self._asking("state", None, headers, self._limits.team_seconds + wait) as response:
            if response.status_code == 304 and etag:
                return None
            return response.headers.get("etag", ""), await _body(response, self._limits.listing_bytes)

    async def post(self, name: str, request: object) -> bytes:
        async with self._asking(
            name, request, {}, self._limits.connect_seconds + self._limits.request_seconds
        ) as reply:
            return await _body(reply, self._limits.reply_bytes)

    async def call(self, use: Use, progress: Progress | None) -> dict[str, Any]:
        async with self._asking("call", use, {}, self._limits.tool_call_seconds + self._limits.team_seconds) as reply:
            rest = bytearray()
            async for chunk in reply.aiter_raw():
                *lines, rest = (rest + chunk).split(b"\n") if b"\n" in chunk else [rest.__iadd__(chunk)]
                _check_size(len(rest), self._limits.reply_bytes)
                for line in (decoded(each, _Line) for each in lines):
                    if line.failure:
                        raise _error_of(line.failure) from Recorded()
                    if line.result is not None:
                        return line.result
                    if line.progress and progress:
                        await progress(*line.progress)
        raise ServerUnreachable("Your team's gateway went away during the call, which may have run.", rule="closed")

    @asynccontextmanager
    async def _asking(
        self, name: str, request: object, headers: dict[str, str], seconds: float
    ) -> AsyncIterator[httpx2.Response]:
        if cause := self._pauses.cause():
            raise ServerUnreachable(f"Your team's gateway is busy: {cause}.")
        body = None if request is None else _encoded(request)
        self._client = self._client or new_client(httpx2.AsyncClient, auth=self._signed_in(), limits=httpx2.Limits())
        try:
            async with self._client.stream(
                "GET" if body is None else "POST",
                route(self._source.location, name),
                content=body,
                headers={"Accept-Encoding": "identity", "Content-Type": "application/json", **self._token(), **headers},
                timeout=httpx2.Timeout(seconds, connect=self._limits.team_seconds),
            ) as response:
                await self._check(response)
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Its text may quote a header.
            detail = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
            message = f"Your team's gateway at {self._source.location} cannot be reached."
            raise ServerUnreachable(f"{message} Check your network, or try again later.", detail=detail) from None
        except SkillwardError:
            raise
        except Exception as error:
            raise self._of_sign_in(error) from None

    async def _check(self, response: httpx2.Response) -> None:
        status, source = response.status_code, self._source
        if status in (200, 304):
            return
        if status == 409:
            failure = decoded(await _body(response, self._limits.request_bytes), Failure)
            if response.request.method == "GET":  # As in an outage, the last state stands, and so do our own sources.
                raise ServerUnreachable(f"Your team's gateway cannot give its decisions. {failure.message}")
            raise _error_of(failure) from Recorded()
        # A proxy's own 403 has no challenge, and says nothing about our credential.
        if status == 401 or (status == 403 and "www-authenticate" in response.headers):
            remedy = f"Put a live agent's token in {source.token_env}."
            remedy = remedy if source.token_env else "Run `skillward join` again, with --token-env or --oauth."
            message = f"Your team refuses this machine's credential, so none of its skills can be used. {remedy}"
            raise ServerUnreachable(message, rule="unauthorized")
        self._pauses.hear(status, response.headers)
        advice = " Expected the MCP URL of a `skillward gateway`, which ends in /mcp." * (300 <= status < 406)
        advice = advice or " Its skills can be used again once it is back."
        raise ServerUnreachable(f"Your team's gateway at {source.location} answered HTTP {status}.{advice}")

    def _token(self) -> dict[str, str]:
        if not (name := self._source.token_env):
            return {}
        if not (token := os.environ.get(name, "").strip()):
            message = f"{name} is not set. Export it with your token for the team."
            raise ServerUnreachable(message, rule="variable-missing")
        if not (token.isascii() and token.isprintable()):
            raise ServerUnreachable(f"{name} has characters that no token has.", rule="variable-invalid")
        return {"Authorization": f"Bearer {token}"}

    def _signed_in(self) -> httpx2.Auth | None:
        if not self._source.oauth:
            return None
        prepare_sdk()
        from skillward.sources.mcp.oauth import stored_auth  # The SDK is slow to import.

        return _SignedIn(stored_auth(self._source, self._credentials))

    def _of_sign_in(self, error: Exception) -> Exception:
        if not self._source.oauth:
            return error
        from mcp.client.oauth import OAuthError

        from skillward.sources.mcp.oauth import explain
        from skillward.sources.mcp.redaction import Secrets

        if not isinstance(error, OAuthError):
            return error
        if (failure := explain(error, Secrets(), "")).rule != "sign-in-needed":
            return failure
        remedy = f"Run `skillward join {self._source.location} --oauth` again."
        return ServerUnreachable(f"Your sign-in to the team has ended. {remedy}", rule="sign-in-needed")


def decoded(
    data: bytes | bytearray | msgspec.Raw,
    kind: type[T],
    *,
    packed: bool = False,
    check: Callable[[T], None] | None = None,
) -> T:
    try:
        value = msgspec.msgpack.decode(data, type=kind) if packed else msgspec.json.decode(data, type=kind)
        if check:
            check(value)
    except (ValueError, RecursionError) as error:
        message = "The answer is not that of a team's gateway which this Skillward knows."
        raise ServerFault(message, rule="reply-malformed", detail=str(error)[:200]) from None
    return value


def _encoded(request: object) -> bytes:
    try:
        return msgspec.json.encode(request)
    except (TypeError, ValueError, RecursionError):
        raise errors.UsageError("The path or the arguments cannot be written as JSON.") from None


async def _body(response: httpx2.Response, most: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        _check_size(len(body), most)
    return bytes(body)


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise ServerFault(f"The team's answer is over {most:,} bytes.", rule="reply-too-large")


def _error_of(failure: Failure) -> SkillwardError:
    """Trouble with the team's database is, for this machine, a team that cannot be reached."""
    rule = next((each for each in get_args(Rule) if each == failure.rule), None)
    return _KINDS.get(failure.kind, ServerUnreachable)(failure.message, rule=rule)
