"""Long runs of reads leave the SDK's path. They must end as they would have on it."""

import asyncio
import gzip
import json
import ssl
import subprocess
import threading

import pytest

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError, UnknownSkill
from skillward.source import Source
from skillward.sources.mcp import shortcut
from tests.support.misbehaving import Misbehaving, Raw, RpcError
from tests.support.misbehaving_wire import Listener
from tests.support.processes import require

NOTES, TEXT = "skill://alpha/notes.md", b"Notes.\n"


@pytest.fixture(autouse=True)
def short_run(monkeypatch):
    monkeypatch.setattr(shortcut, "RUN", 2)


def taken(server):
    """For each read, whether it came by the shortcut."""
    return [isinstance(request.id, str) for request in server.seen("resources/read")]


async def read_thrice(upstream):
    assert [await upstream.read(NOTES) for _ in range(3)] == [TEXT] * 3
    return upstream


def encoded(request, result, **changes):
    return json.dumps({"jsonrpc": "2.0", "id": request.id, "result": result, **changes}).encode()


async def test_request_is_the_one_that_the_sdk_sends(server, connect, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    monkeypatch.setenv("TEAM", "billing")
    server.token = "sesame"
    await read_thrice(connect(server.source(token_env="TOKEN", header_env={"X-Team": "TEAM"})))
    assert taken(server) == [False, False, True]
    _, usual, short = server.seen("resources/read")
    assert short.params == usual.params
    assert short.headers | {"content-length": ""} == usual.headers | {"content-length": ""}


async def test_uri_cannot_add_a_header(server, upstream):
    await read_thrice(upstream)
    with pytest.raises(UnknownSkill):
        await upstream.read("skill://alpha/é\r\nx-added: 1")
    assert taken(server)[3:] == [True]
    assert "x-added" not in server.log[-1].headers


def failing(request, result):
    raise RpcError(-32603, "Broken")


REPLIES = {
    "error": failing,
    "other-uri": lambda request, result: {"contents": [{"uri": "skill://other", "text": ""}]},
    "half-surrogate": lambda request, result: {"contents": [{"uri": NOTES, "text": "\ud83d"}]},
    "too-large": lambda request, result: Raw([b" " * 60_000, b" " * 60_000, encoded(request, result)]),
    "too-deep": lambda request, result: Raw([b"[" * 10_000]),
    "not-json": lambda request, result: Raw([b"<html>"]),
    "empty": lambda request, result: Raw(),
    "cut": lambda request, result: Raw([b'{"jsonrpc"'], cut=True),
    "html": lambda request, result: Raw([encoded(request, result)], headers={"content-type": "text/html"}),
    "result-in-500": lambda request, result: Raw([encoded(request, result)], 500),
    "unauthorized": lambda request, result: Raw([encoded(request, result)], 401),
    "unavailable": lambda request, result: Raw([encoded(request, result)], 503),
    "redirect": lambda request, result: Raw(status=307, headers={"location": "https://127.0.0.1:1/mcp"}),
    "header-flood": lambda request, result: Raw([encoded(request, result)], headers={"x-filler": "x" * 400_000}),
    "gzip": lambda request, result: Raw(
        [gzip.compress(encoded(request, result))], headers={"content-encoding": "gzip"}
    ),
    "events": lambda request, result: Raw(
        [b"data: %b\n\n" % encoded(request, result)], headers={"content-type": "text/event-stream"}
    ),
}


@pytest.mark.parametrize("reply", REPLIES)
async def test_reply_ends_as_it_does_through_the_sdk(server, connect, reply):
    async def outcome(upstream):
        try:
            return await upstream.read(NOTES)
        except SkillwardError as error:
            return type(error), error.rule, str(error)

    fresh, warm = connect(reply_bytes=100_000), await read_thrice(connect(reply_bytes=100_000))
    server.replies["resources/read"] = REPLIES[reply]
    short = await outcome(warm)
    assert taken(server)[3]
    assert short == await outcome(fresh)


async def test_error_that_comes_once_is_not_hidden_by_asking_again(server, upstream):
    await read_thrice(upstream)
    server.replies["resources/read"] = failing
    with pytest.raises(ServerFault):
        await upstream.read(NOTES)
    assert taken(server)[3:] == [True]


async def test_reply_to_another_request_is_not_taken(server, upstream):
    await read_thrice(upstream)
    stray = {"contents": [{"uri": NOTES, "text": "Stray."}]}
    server.replies["resources/read"] = lambda request, _: (
        Raw([encoded(request, stray, id="other")]) if isinstance(request.id, str) else None
    )
    assert await upstream.read(NOTES) == TEXT


async def test_new_cookie_is_sent_from_then_on(server, upstream):
    await read_thrice(upstream)
    server.replies["ping"] = lambda request, result: Raw([encoded(request, result)], headers={"set-cookie": "node=b"})
    await upstream.request("ping")
    await read_thrice(upstream)
    assert taken(server)[3:] == [False, False, True]
    assert [request.headers["cookie"] for request in server.seen("resources/read")[3:]] == ["node=b"] * 3


async def test_proxy_is_not_bypassed(server, connect, monkeypatch):
    with Misbehaving(skills=server.skills) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        await (await read_thrice(connect())).close()
    assert (taken(proxy), server.log) == ([False] * 3, [])


@pytest.mark.parametrize(("era", "transport"), [("handshake", "http"), ("modern", "sse"), ("modern", "stdio")])
async def test_other_wires_stay_with_the_sdk(server, upstream):
    await read_thrice(upstream)
    assert taken(server) == [False] * 3


async def test_silent_server_times_out(server, connect):
    upstream = await read_thrice(connect(request_seconds=1))
    server.hang("resources/read")
    with pytest.raises(ServerUnreachable, match="did not answer"):
        await upstream.read(NOTES)
    assert taken(server)[3:] == [True]


async def test_closing_ends_a_read_under_way(server, upstream):
    await read_thrice(upstream)
    arrived, ended = threading.Event(), threading.Event()

    def stall(request, result):
        arrived.set()
        ended.wait(60)

    server.replies["resources/read"] = stall
    reading = asyncio.create_task(upstream.read(NOTES))
    await asyncio.to_thread(arrived.wait, 60)
    await upstream.close()
    with pytest.raises(ServerUnreachable, match="closed"):
        await reading
    ended.set()


async def test_server_may_restart_between_reads(server, upstream):
    await read_thrice(upstream)
    server.stop()
    server.start()
    await read_thrice(upstream)


async def test_certificate_is_checked_on_each_new_socket(server, connect, monkeypatch, tmp_path):
    def certify(name):
        subject = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {subject}".split()
        subprocess.run([require("openssl"), *options], cwd=tmp_path, check=True, capture_output=True)
        tls.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")

    def accept(listener):
        link, address = listener.socket.accept()
        return tls.wrap_socket(link, server_side=True), address

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certify("trusted")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.crt"))
    monkeypatch.setattr(shortcut, "IDLE_SECONDS", 0)
    monkeypatch.setattr(Listener, "get_request", accept)
    upstream = await read_thrice(connect(Source(kind="http", location=server.url.replace("http", "https"))))
    certify("stranger")
    assert await upstream.read(NOTES) == TEXT  # On the SDK's socket, which is still open.
    assert taken(server) == [False, False, True, False]
