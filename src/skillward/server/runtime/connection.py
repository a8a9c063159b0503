"""One HTTP connection. uvicorn's task, timer and ASGI messages for a request cost more than answering a read does.

So a small POST to the MCP path, on a connection with nothing else under way, goes straight to `Endpoint.answer_whole`.
The parser is the one that uvicorn uses. At the least doubt uvicorn gets the bytes as they came, and it also sends
every response but a plain reply. `tests/server/test_connection.py` compares the two ways.
"""

import asyncio
from functools import partial
from time import monotonic
from typing import Any, cast

import httptools
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from skillward.server.endpoint import PATH, Endpoint
from skillward.server.shortcut import BODY_BYTES

_REQUEST_LINE = f"POST {PATH} HTTP/1.1\r\n".encode()
_FOR_UVICORN = frozenset({b"expect", b"transfer-encoding", b"upgrade"})


class _Request:
    """A parser's callbacks, and what they have found of the request that it is reading."""

    __slots__ = ("begun", "body", "complete", "fields", "headers", "on_body", "parser", "plain")

    def __init__(self) -> None:
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.parser = httptools.HttpRequestParser(self)
        self.begun = 0

    def on_message_begin(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.fields, self.plain, self.complete = 0, False, False
        self.begun += 1

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")
        self.fields += 1

    def on_headers_complete(self) -> None:
        headers = self.headers
        self.plain = (
            self.begun == 1
            and self.fields == len(headers)
            and _FOR_UVICORN.isdisjoint(headers)
            and 0 < int(headers.get(b"content-length", 0)) <= BODY_BYTES
            and self.parser.should_keep_alive()
        )

    def on_message_complete(self) -> None:
        self.complete = True


async def _fail(error: Exception, *_: object) -> None:
    """An application, so that uvicorn logs the error and answers as it does for any other."""
    raise error


class Connection(HttpToolsProtocol):
    """For `uvicorn.Config(http=…)`, whose application is an `Endpoint`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._endpoint = cast(Endpoint, self.config.app)
        self._request: _Request | None = None
        self._received = self._following = b""
        """What has come of the request in hand, and what has come after it. uvicorn has seen neither."""
        self._uvicorn_is_reading = self._answering = self._last = False
        self._answered_at = 0.0
        self._wanted: asyncio.Future[_Request] | None = None
        self._usual: tuple[object, bytes] = None, b""

    def data_received(self, data: bytes) -> None:
        if self._answering:
            self._following += data
            self.flow.pause_reading()
        elif self._received or (
            data.startswith(_REQUEST_LINE)
            and not (self._uvicorn_is_reading or self.flow.write_paused)
            and (not self.cycle or self.cycle.response_complete)
        ):
            self._read(data)
        else:
            super().data_received(data)

    def on_message_begin(self) -> None:
        self._uvicorn_is_reading = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._uvicorn_is_reading = False
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._drop_request()
        if self._wanted:
            self._wanted.cancel()

    def shutdown(self) -> None:
        self._last = True
        if not self._answering:
            self._hand_over()
            super().shutdown()

    def timeout_keep_alive_handler(self) -> None:
        """The timer is not set anew for each reply, so it may be early."""
        idle = 0 if self._answering else monotonic() - self._answered_at
        if idle < self.timeout_keep_alive:
            self._close_if_idle_after(self.timeout_keep_alive - idle)
        else:
            super().timeout_keep_alive_handler()

    def _close_if_idle_after(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.timeout_keep_alive_handler)

    def _read(self, data: bytes) -> None:
        """Many clients write the headers and the body apart, so a request may come in two pieces."""
        request = self._request = self._request or _Request()
        is_first = not self._received
        self._received += data
        try:
            request.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            request.plain = False
        if not request.plain or not (request.complete or is_first):
            self._hand_over()
        elif not request.complete:
            self._answered_at = monotonic()
        elif self._wanted:
            self._answering = True
            self._wanted.set_result(request)
            self._wanted = None
        else:
            self._answering = True
            self.tasks.add(task := self.loop.create_task(self._answer_each(request)))
            task.add_done_callback(self.tasks.discard)

    def _drop_request(self) -> None:
        if self._request:
            del self._request.parser  # They refer to each other.
        self._request, self._received = None, b""

    def _hand_over(self, app: ASGIApp | None = None) -> None:
        """Give uvicorn what has been received. `app` is what remains to be done for it."""
        if received := self._received:
            self._drop_request()
            usual, self.app = self.app, app or self.app
            super().data_received(received)
            self.app = usual

    async def _answer_each(self, request: _Request) -> None:
        try:
            while True:
                body = b"".join(request.body)
                request.body.clear()
                request.begun = 0
                try:
                    answer = await self._endpoint.answer_whole({"client": self.client}, request.headers, body)
                except Exception as error:
                    answer = partial(_fail, error)
                if self.transport.is_closing():
                    return
                wanted = self._wanted = self.loop.create_future()
                self._finish(answer)
                request = await wanted
        finally:
            self.transport.close()

    def _finish(self, answer: bytes | ASGIApp) -> None:
        self._answering = False
        if isinstance(answer, bytes):
            self._reply(answer)
        else:
            self._hand_over(answer)
        if self._last:
            super().shutdown()
        elif self._following:
            following, self._following = self._following, b""
            self.flow.resume_reading()
            self.data_received(following)

    def _reply(self, reply: bytes) -> None:
        if self._usual[0] is not (usual := self.server_state.default_headers):
            self._usual = usual, b"".join(b"%b: %b\r\n" % header for header in usual)
        self.transport.write(
            b"HTTP/1.1 200 OK\r\n%bcontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
            % (self._usual[1], len(reply), b"connection: close\r\n" if self._last else b"", reply)
        )
        self._received, self._answered_at = b"", monotonic()
        if not self.timeout_keep_alive_task:
            self._close_if_idle_after(self.timeout_keep_alive)
