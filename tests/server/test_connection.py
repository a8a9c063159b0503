"""Our connection against uvicorn's own: the same bytes in give the same responses and the same calls to the catalog."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import uvicorn
from hypothesis import given, settings, strategies as st
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from skillward.limits import LIMITS
from skillward.server.endpoint import Endpoint
from skillward.server.runtime.connection import Connection
from skillward.server.settings import Settings
from tests.support.endpoints import LOCAL, request
from tests.support.memory_catalog import MemoryCatalog

URI = "skill://docs/s/SKILL.md"


def wire(method="resources/read", *more, line="POST /mcp HTTP/1.1", pad=0, uri=URI, **changed):
    headers, message = request(method, **({} if method == "tools/list" else {"uri": uri}))
    body = json.dumps(message).ljust(pad)
    if "Transfer-Encoding: chunked" in more:
        body = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n"
    else:
        headers["content-length"] = len(body)
    fields = [f"{name.title()}: {value}" for name, value in (headers | changed).items()]
    return "\r\n".join([line, *fields, *more, "", body]).encode()


READ = wire()
PLAIN = [READ, wire("skills/get"), wire(uri="skill://nobody/SKILL.md"), wire(host="localhost \t")]
OTHERS = [
    wire("tools/list"),
    wire(host="rebound.example"),
    wire(origin="https://other.example"),
    wire("skills/get", "HOST: localhost"),
    wire("skills/get", "Mcp-Method: skills/list"),
    wire("skills/get", "Transfer-Encoding: chunked"),
    wire(pad=20_000),
    wire(line="POST /mcp/?a HTTP/1.1"),
    wire(line="PUT /mcp HTTP/1.1"),
    b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"POST /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n",
]
LAST = [
    wire(connection="close"),
    wire(line="POST /mcp HTTP/1.0"),
    wire(connection="upgrade", upgrade="h2c"),
    wire(expect="100-continue"),
    wire("skills/get", "Content-Length: 1"),
    wire("skills/get", "Transfer-Encoding: gzip, chunked"),
    wire("skills/get", "No colon"),
    wire(**{"content-length": "x"}),
    wire(**{"content-length": LIMITS.request_bytes + 1}),
    READ + b"junk\r\n",
]


class Line(asyncio.Transport):
    """A transport whose pieces arrive exactly as the test cuts them, which a socket does not promise."""

    def __init__(self, protocol):
        super().__init__()
        self.protocol, self.sent, self.paused, self.closed = protocol, b"", False, asyncio.Event()
        self.wrote = asyncio.Event()
        protocol.connection_made(self)

    def write(self, data):
        self.sent += b"" if self.is_closing() else data
        self.wrote.set()

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def is_closing(self):
        return self.closed.is_set()

    def close(self):
        if not self.is_closing():
            self.closed.set()
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    async def feed(self, *pieces, turns=100):
        for piece in pieces:
            while self.paused and not self.is_closing():
                await asyncio.sleep(0)
            if piece and not self.is_closing():
                self.protocol.data_received(piece)
            for _ in range(turns):
                await asyncio.sleep(0)

    @property
    def statuses(self):
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", self.sent)]

    async def answered(self, count):
        while len(self.statuses) < count:
            self.wrote.clear()
            await self.wrote.wait()


@asynccontextmanager
async def connected(protocol=Connection, *, keep_alive=75, **options):
    catalog, state = MemoryCatalog(), ServerState()
    catalog.put("docs:s", description="Проверить заказ — 检查订单")
    state.default_headers = [(b"date", b"today")]
    app = Endpoint(catalog, name="test", address=LOCAL, settings=Settings(**options))
    config = uvicorn.Config(app, ws="none", log_config=None, proxy_headers=False, timeout_keep_alive=keep_alive)
    async with app.running():
        line = Line(protocol(config, state, {}))
        yield line, catalog
        line.close()
        if state.tasks:
            await asyncio.wait(state.tasks)  # None outlives its connection.


async def compare(pieces, *, turns=100, count=0, **options):
    outcomes = []
    for protocol in (Connection, HttpToolsProtocol):
        async with connected(protocol, **options) as (line, catalog):
            await line.feed(*pieces, turns=turns)
            await line.answered(count)
            await line.feed(b"")
            outcomes.append((line.sent, line.is_closing(), list(catalog.calls)))
    assert outcomes[0] == outcomes[1]
    return line.statuses


def halves(message):
    head, blank, body = message.partition(b"\r\n\r\n")
    return head + blank, body


@pytest.mark.parametrize("cut", [lambda message: [message], halves])
async def test_plain_reads_pass_uvicorn_by_even_after_a_request_that_did_not(cut):
    async with connected() as (line, _):
        for other in OTHERS:
            await line.feed(other)
            cycle, line.sent = line.protocol.cycle, b""
            await line.feed(*(piece for message in PLAIN for piece in cut(message)))
            assert (line.statuses, line.protocol.cycle) == ([200] * len(PLAIN), cycle)


@pytest.mark.parametrize("cut", [lambda message: [message], halves])
@pytest.mark.parametrize("message", PLAIN + OTHERS + LAST, ids=range(len(PLAIN + OTHERS + LAST)))
async def test_each_kind_of_request_is_answered_as_uvicorn_would(message, cut):
    assert (await compare([READ, *cut(message)]))[0] == 200


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(PLAIN * 3 + OTHERS), min_size=1, max_size=5),
    st.lists(st.floats(0, 1), max_size=4),
    st.booleans(),
    st.sampled_from([0, 1, 100]),
)
async def test_requests_that_are_cut_anywhere_or_sent_without_waiting_are_answered_in_order(
    messages, shares, apart, turns
):
    stream = b"".join(messages)
    cuts = {0, len(stream), *(int(share * len(stream)) for share in shares)}
    cuts |= {len(b"".join(messages[:number])) for number in range(len(messages)) if apart}
    pieces = [stream[start:end] for start, end in pairwise(sorted(cuts))]
    assert len(await compare(pieces, turns=turns, count=len(messages))) == len(messages)


async def test_a_request_that_the_sdk_answers_counts_once_against_the_rate(monkeypatch):
    monkeypatch.setattr("skillward.server.auth.rates.monotonic", lambda: 0)
    assert await compare([wire("tools/list"), READ, READ, READ], rate=3) == [200, 200, 200, 429]


async def test_a_body_that_looks_like_a_request_is_not_taken_for_one():
    head = f"POST /mcp HTTP/1.1\r\nHost: rebound.example\r\nContent-Length: {20_000 + len(READ)}\r\n\r\n".encode()
    assert await compare([head + b" " * 20_000, READ]) == [421]


async def test_a_client_that_reads_nothing_is_sent_nothing_more():
    async with connected() as (line, _):
        await line.feed(READ)
        line.protocol.pause_writing()
        await line.feed(READ)
        assert line.statuses == [200]
        line.protocol.resume_writing()
        await line.answered(2)


def hold_reads(catalog):
    release, read = asyncio.Event(), catalog.read

    async def slow(*args):
        await release.wait()
        return await read(*args)

    catalog.read = slow
    return release


async def test_a_read_under_way_outlasts_the_idle_limit_and_a_shutdown():
    async with connected(keep_alive=0.001) as (line, catalog):
        release = hold_reads(catalog)
        await line.feed(wire("skills/get"), READ, turns=0)
        await line.answered(1)
        await asyncio.sleep(0.01)
        line.protocol.shutdown()
        assert not line.is_closing()
        release.set()
        await line.closed.wait()
        assert line.statuses == [200, 200]
        assert line.sent.count(b"connection: close") == 1


async def test_a_shutdown_lets_a_request_that_has_begun_finish():
    async with connected() as (line, _):
        head, body = halves(READ)
        await line.feed(head)
        line.protocol.shutdown()
        await line.feed(body)
        assert (line.statuses, line.is_closing()) == ([200], True)


async def test_an_idle_connection_is_closed():
    async with connected(keep_alive=0.001) as (line, _):
        await line.feed(READ)
        await line.closed.wait()
        assert line.statuses == [200]


async def test_a_client_that_leaves_during_a_read_leaves_nothing_behind():
    async with connected() as (line, catalog):
        release = hold_reads(catalog)
        await line.feed(READ)
        line.close()
        await line.feed(b"")
        release.set()
    assert not line.sent


async def test_a_fault_in_the_guards_is_answered_with_status_500():
    async def fail(*_):
        raise RuntimeError

    async with connected() as (line, _):
        line.protocol.config.app.identify = fail
        await line.feed(READ)
        assert (line.statuses, line.is_closing()) == ([500], True)
