"""`Upstream` for HTTP and stdio servers of both protocol eras. It keeps no reply, and bounds every one."""

import asyncio
import base64
import codecs
import hashlib
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from pydantic_core import from_json

from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, UsageError
from skillward.limits import LIMITS, Limits
from skillward.skill.uri import INDEX_URI
from skillward.source import Source
from skillward.sources.mcp.connection import Connection
from skillward.sources.mcp.http import paused
from skillward.sources.mcp.rounds import until_complete
from skillward.sources.mcp.wire import measure, shallow, without_lone_surrogates
from skillward.sources.pauses import Pauses
from skillward.sources.upstream import Declaration, ErrorReply, Listing, Progress

PARALLEL_READS = 16  # Hides a distant server's latency, and bounds our sockets and the replies in memory.
_NOT_FOUND = (INVALID_PARAMS, -32002)  # The handshake revisions have a code of their own for a resource.
_NO_INDEX = (*_NOT_FOUND, METHOD_NOT_FOUND, 0)  # Version 1 of the Python SDK says 0 for an unknown resource.


class McpUpstream:
    """See `Upstream`. `credentials` is the folder of OAuth tokens, and `label` is for the advice to sign in."""

    def __init__(
        self, source: Source, *, limits: Limits = LIMITS, credentials: Path | None = None, label: str = "LABEL"
    ) -> None:
        if source.kind not in ("http", "stdio"):
            raise UsageError(f"expected an MCP URL or a command, found a {source.kind} source")
        self._limits = limits
        self._changed = asyncio.Event()
        self._pauses = Pauses(limits.retry_after_seconds)
        self._open = partial(
            Connection, source, limits, self._changed, credentials=credentials, label=label, pauses=self._pauses
        )
        self._current: Connection | None = None
        self._connections: set[Connection] = set()
        self._read_slots = asyncio.Semaphore(PARALLEL_READS)
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def declaration(self) -> Declaration:
        return (await self._connection()).declaration

    async def listing(self) -> Listing:
        if self._current:
            self._current.retire_if_outdated()
        declaration = await self.declaration()
        if declaration.extension:
            items, ttl_ms = await self.pages("skills/list", "skills")
            return Listing(declaration=await self.declaration(), form="extension", items=items, ttl_ms=ttl_ms)
        try:
            result = await self._ask("resources/read", {"uri": INDEX_URI}) if declaration.resources else None
        except ErrorReply as error:
            if error.code not in _NO_INDEX:
                raise
            result = None
        if result is None:
            return Listing(declaration=declaration, form=None, items=[])
        items = self._index_items(_content(result, INDEX_URI))
        return Listing(declaration=declaration, form="index", items=items, ttl_ms=_ttl(result))

    async def is_at(self, edition: str) -> bool:
        return False

    async def get(self, uri: str) -> Any:
        try:
            result = await self._ask("skills/get", {"uri": uri})
        except ErrorReply as error:
            if error.code == INVALID_PARAMS:
                raise UnknownSkill("the server has no such skill", detail=error.detail) from None
            raise
        if "skill" not in result:
            raise _malformed("skills/get", "has no `skill`")
        return shallow([result["skill"]], self._limits.reply_depth)[0][0]

    async def read(self, uri: str) -> bytes:
        try:
            return _content(await self._ask("resources/read", {"uri": uri}), uri)
        except ErrorReply as error:
            if error.code in _NOT_FOUND:
                raise UnknownSkill("the server has no such file", detail=error.detail) from None
            raise

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> dict[str, dict[str, bytes]]:
        raise UsageError("The Skills extension forbids reading an MCP server's files ahead of need.")

    async def tools(self) -> list[dict[str, Any]]:
        if not (await self.declaration()).tools:
            return []
        tools, _ = await self.pages("tools/list", "tools", most=self._limits.server_tools)
        # The protocol has a client leave out a tool whose header annotations are invalid.
        return [
            tool
            for tool in tools
            if isinstance(tool, dict)
            and isinstance(tool.get("name"), str)
            and not find_invalid_x_mcp_header(tool.get("inputSchema"))
        ]

    async def call(
        self, tool: dict[str, Any], arguments: dict[str, Any], progress: Progress | None = None
    ) -> dict[str, Any]:
        # The headers follow the caller's definition, which is the approved one, and not the server's latest.
        headers = mcp_param_headers(x_mcp_header_map(tool.get("inputSchema")), arguments)
        params = {"name": tool["name"], "arguments": arguments}
        rounds, seconds = self._limits.input_rounds, self._limits.tool_call_seconds

        async def send(params: dict[str, Any]) -> dict[str, Any]:
            return await (await self._connection()).request("tools/call", params, seconds, headers, progress)

        return self._within_depth(await until_complete(send, "tools/call", params, rounds, seconds))

    async def request(self, method: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
        """The result of any read-only request, with every key as it came. A JSON-RPC error is an `ErrorReply`."""
        if method == "tools/call":
            raise UsageError("a request may be repeated, so a tool is called through `call`")
        return self._within_depth(await self._send(method, params or {}))

    async def pages(
        self, method: str, key: str, params: dict[str, Any] | None = None, *, most: int | None = None
    ) -> tuple[list[Any], int | None]:
        """The elements of `key` from every page of a list, and the shortest `ttlMs`."""
        limits, params, most = self._limits, params or {}, most or self._limits.listing_entries
        items: list[Any] = []
        hints: list[int | None] = []
        cursors: set[bytes] = set()
        size = 0
        try:
            async with asyncio.timeout(limits.listing_seconds):
                for _ in range(limits.listing_pages):
                    result = await self._ask(method, params)
                    page, cursor = result.get(key), result.get("nextCursor")
                    if not isinstance(page, list) or not isinstance(cursor, str | None):
                        raise _malformed(method, f"needs a list `{key}`, and text in any `nextCursor`")
                    page, page_size = shallow(page, limits.reply_depth)
                    items += page
                    size += page_size
                    hints.append(_ttl(result))
                    if len(items) > most:
                        raise _too_long(method, f"{most:,} entries")
                    if size > limits.listing_bytes:
                        raise _too_long(method, f"{limits.listing_bytes:,} bytes")
                    if cursor is None:
                        return items, min((hint for hint in hints if hint is not None), default=None)
                    if (digest := hashlib.sha256(cursor.encode()).digest()) in cursors:
                        raise ServerFault(f"the server's {method} repeats a cursor", rule="cursor-repeated")
                    cursors.add(digest)
                    params = {**params, "cursor": cursor}
        except TimeoutError:
            message = f"the server did not finish {method} within {limits.listing_seconds:g} s"
            raise ServerUnreachable(message, rule="timeout") from None
        raise _too_long(method, f"{limits.listing_pages:,} pages")

    async def changed(self) -> None:
        if not self._changed.is_set():
            await self._connection()
            await self._changed.wait()
        self._changed.clear()

    def restart(self) -> None:
        if self._current:
            self._current.retire(ServerUnreachable("the server was restarted", rule="disconnected"), announce=False)

    async def close(self) -> None:
        self._closed = True
        for connection in self._connections:
            connection.abort(_closed())
        if self._connections:
            await asyncio.wait([connection.task for connection in self._connections])

    async def _connection(self) -> Connection:
        connection = self._current_or_new()
        try:
            await connection.opened()
        except ServerUnreachable:
            if not connection.next_needs_handshake:
                raise
            await (connection := self._current_or_new()).opened()
        return connection

    def _current_or_new(self) -> Connection:
        if self._closed:
            raise _closed()
        if error := paused(self._pauses):
            raise error
        if (last := self._current) and not last.failure:
            return last
        connection = self._current = self._open(handshake=bool(last and last.next_needs_handshake))
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    async def _ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        rounds, seconds = self._limits.input_rounds, self._limits.request_seconds
        return await until_complete(partial(self._send, method), method, params, rounds, seconds)

    async def _send(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Send a read-only request, and once more if a connection that was already open turns out to be dead."""
        earlier = self._current if self._current and self._current.is_open else None
        connection = await self._connection()
        try:
            return await self._send_on(connection, method, params)
        except ServerUnreachable as error:
            if connection is not earlier or error.rule != "disconnected":
                raise
        return await self._send_on(await self._connection(), method, params)

    async def _send_on(self, connection: Connection, method: str, params: dict[str, Any]) -> dict[str, Any]:
        declared = connection.declaration
        if (method.startswith("skills/") and not declared.extension) or (
            method == "resources/directory/read" and not declared.directory_read
        ):
            raise ServerFault(f"the server does not declare {method}", rule="not-declared")
        # Time in the queue does not count toward the limit. Queued requests fail at once with their connection.
        async with self._read_slots:
            return await connection.request(method, params, self._limits.request_seconds)

    def _within_depth(self, result: dict[str, Any]) -> dict[str, Any]:
        if not measure(result, depth := self._limits.reply_depth)[1]:
            raise ServerFault(f"the server's reply is nested over {depth} levels deep", rule="reply-too-deep")
        return result

    def _index_items(self, data: bytes) -> list[Any]:
        try:
            index = from_json(without_lone_surrogates(data.removeprefix(codecs.BOM_UTF8)))
        except ValueError as error:
            raise ServerFault(f"{INDEX_URI} is not JSON", rule="index-malformed", detail=str(error)) from None
        if not isinstance(index, dict) or not isinstance(items := index.get("skills"), list):
            raise ServerFault(f"{INDEX_URI} needs an object with a list `skills`", rule="index-malformed")
        if len(items) > self._limits.listing_entries:
            raise _too_long(INDEX_URI, f"{self._limits.listing_entries:,} entries")
        return shallow(items, self._limits.reply_depth)[0]


def _content(result: dict[str, Any], uri: str) -> bytes:
    match result.get("contents"):
        case [dict() as content]:
            if content.get("uri") != uri:
                raise _malformed("resources/read", "is for another URI")
        case _:
            raise _malformed("resources/read", "needs exactly one item in `contents`")
    match content.get("text"), content.get("blob"):
        case str() as text, None:
            return text.encode()
        case None, str() as blob:
            try:
                return base64.b64decode(blob, validate=True)
            except ValueError:
                raise _malformed("resources/read", "has a `blob` that is not base64") from None
    raise _malformed("resources/read", "needs either `text` or `blob`")


def _ttl(result: dict[str, Any]) -> int | None:
    hint = result.get("ttlMs")
    return min(max(hint, 0), 2**53) if type(hint) is int else None


def _malformed(method: str, problem: str) -> ServerFault:
    return ServerFault(f"the server's answer to {method} {problem}", rule="reply-malformed")


def _too_long(what: str, limit: str) -> ServerFault:
    return ServerFault(f"the server's {what} has over {limit}", rule="listing-too-large")


def _closed() -> ServerUnreachable:
    return ServerUnreachable("the connection to the server was closed", rule="closed")
