"""Reads many files from a 2026-07-28 server over HTTP, at a fraction of what the SDK and httpx spend on each.

It only repeats a request that the SDK has made, for another URI: the address, the headers and the TLS context are that
request's. It starts after a run of plain replies to the SDK. A reply of any other kind ends the run and is dropped, and
the caller asks again through the SDK, which knows what redirects, streams, cookies and failures mean.
"""

import ssl
import time
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
import httptools
import httpx2
import msgspec
from anyio.abc import ByteStream
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import MCP_METHOD_HEADER, MCP_NAME_HEADER
from mcp_types import JSONRPCError, JSONRPCResponse, jsonrpc_message_adapter

from skillward.limits import KIB, Limits
from skillward.sources.mcp.wire import too_large, without_lone_surrogates

METHOD = "resources/read"
RUN = 32  # Fewer reads would not repay the opening of more sockets.
IDLE_SECONDS = 4  # Uvicorn and Node close an idle connection after 5.
_FRAMING_BYTES = 100 * KIB  # What httpx allows for a reply's headers.
_STATUSES = (200, 400, 404, 500)  # Those in which a JSON-RPC message is the whole story.
_FAILURES = (
    *(OSError, anyio.EndOfStream, anyio.BrokenResourceError),
    *(httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError),
)


class Shortcut:
    def __init__(self, url: str, tls: ssl.SSLContext, limits: Limits) -> None:
        self._url, self._tls, self._limits = httpx2.URL(url), tls, limits
        self._run, self._head, self._numbers = 0, b"", count()
        self._idle: list[tuple[ByteStream, float]] = []
        self._reading: set[anyio.CancelScope] = set()
        self._closed = False

    def watch(self, response: httpx2.Response) -> None:
        """Take note of a reply to the SDK."""
        request = response.request
        if request.headers.get(MCP_METHOD_HEADER) == METHOD or "set-cookie" in response.headers:
            plain = request.url == self._url and _is_plain(response.status_code, dict(response.headers))
            self._run = self._run + 1 if plain else 0
            if self._run == RUN:
                own = (b"content-length", MCP_NAME_HEADER.encode())
                lines = [b"%b: %b\r\n" % header for header in request.headers.raw if header[0].lower() not in own]
                self._head = b"POST %b HTTP/1.1\r\n%b" % (request.url.raw_path, b"".join(lines))

    async def read(self, params: dict[str, Any], name: str) -> dict[str, Any] | None:
        """The result, or None if the SDK has to ask. `name` is the URI as a header value. Raises `MCPError`."""
        if self._run < RUN or self._closed:
            return None
        id = f"read-{next(self._numbers)}"
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": id, "method": METHOD, "params": params})
        own = f"{MCP_NAME_HEADER}: {name}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._reading.add(scope := anyio.CancelScope())
        try:
            with scope, suppress(*_FAILURES):
                reply = await self._exchange(self._head + own.encode() + body)
                message = jsonrpc_message_adapter.validate_json(without_lone_surrogates(reply.body), by_name=False)
                if isinstance(message, JSONRPCResponse) and message.id == id and reply.status == 200:
                    return message.result
                if isinstance(message, JSONRPCError) and message.id == id:
                    raise MCPError.from_error_data(message.error)
        finally:
            self._reading.remove(scope)
        self._run = 0
        return None

    async def aclose(self) -> None:
        self._closed = True
        for scope in self._reading:
            scope.cancel()
        with anyio.CancelScope(shield=True):
            while self._idle:
                await anyio.aclose_forcefully(self._idle.pop()[0])

    async def _exchange(self, request: bytes) -> "_Reply":
        stream, reply = await self._stream(), _Reply(self._limits)
        try:
            await stream.send(request)
            while not reply.feed(await stream.receive()):
                pass
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise
        finally:
            del reply.parser  # It points back, so the body would stay until the next garbage collection.
        if reply.keep_alive and not self._closed:
            self._idle.append((stream, time.monotonic() + IDLE_SECONDS))
        else:
            await anyio.aclose_forcefully(stream)
        return reply

    async def _stream(self) -> ByteStream:
        while self._idle:
            stream, expiry = self._idle.pop()
            if time.monotonic() < expiry:
                return stream
            await anyio.aclose_forcefully(stream)
        host, port = self._url.raw_host.decode(), self._url.port
        if self._url.scheme == "http":
            return await anyio.connect_tcp(host, port or 80)
        return await anyio.connect_tcp(host, port or 443, ssl_context=self._tls, tls_standard_compatible=False)


class _Reply:
    """One plain reply, as the parser's callbacks build it. `feed` raises for anything else."""

    def __init__(self, limits: Limits) -> None:
        self.status, self.body, self.keep_alive = 0, b"", False
        self._limits, self.parser = limits, httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._received = self._size = 0

    def feed(self, data: bytes) -> bool:
        """Whether the reply is whole."""
        self._received += len(data)
        self.parser.feed_data(data)
        if self._size > self._limits.reply_bytes:
            raise too_large(self._limits)
        if self._received - self._size > _FRAMING_BYTES:
            raise ValueError("too many headers or chunks")
        return bool(self.body)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode().lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        is_second, self.status = self.status, self.parser.get_status_code()
        if is_second or not _is_plain(self.status, self._headers):
            raise ValueError("not a plain reply")

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)

    def on_message_complete(self) -> None:
        if not self._size:
            raise ValueError("an empty reply")
        self.body, self.keep_alive = b"".join(self._chunks), self.parser.should_keep_alive()


def _is_plain(status: int, headers: dict[str, str]) -> bool:
    is_json = headers.get("content-type", "").partition(";")[0] == "application/json"
    framed = "content-length" in headers or "transfer-encoding" in headers
    return status in _STATUSES and is_json and framed and headers.keys().isdisjoint(("content-encoding", "set-cookie"))
