"""An upstream that hangs, drips, floods or dies costs only its own skills, through the command and the gateway."""

import time
from contextlib import contextmanager
from itertools import repeat

import pytest
from mcp import Client

from skillward import Host
from skillward.limits import KIB, MIB
from tests.faults.forks import alive, descendants
from tests.faults.scale import scaled
from tests.support.hosts import ID
from tests.support.misbehaving import Raw
from tests.support.processes import eventually
from tests.support.skills import write_skill

LIMITS = {"request_seconds": 1, "listing_seconds": 2, "tool_call_seconds": 1, "reply_bytes": 4 * MIB}
OPENING = b'{"jsonrpc": "2.0", "result": {"text": "SECRET'


def drip():
    yield OPENING
    for _ in range(600):
        time.sleep(0.1)
        yield b" "


FAULTS = {
    "hangs": None,
    "drips": lambda *_: Raw(drip()),
    "floods": lambda *_: Raw([OPENING, *repeat(b"x" * 64 * KIB, 1024)]),
    "dies": lambda *_: Raw([OPENING], cut=True),
}
CASES = scaled(
    [("hangs", "stdio"), ("drips", "http"), ("floods", "http"), ("dies", "stdio")],
    [(fault, transport) for fault in FAULTS for transport in ("stdio", "http")],
)


@contextmanager
def broken(server, fault, *methods):
    for method in methods:
        server.replies.update({method: FAULTS[fault]}) if FAULTS[fault] else server.hang(method)
    yield
    server.replies.clear()
    server.release()


async def admit(server, source):
    server.add("refunds", {"notes.md": "Thirty days.\n"}, body="Call echo.\n")
    server.tool("echo")
    async with Host() as host:
        await host.add("docs", source)
        await host.add("local", write_skill("skills", "sound").parent)
        await host.approve(*await host.list())


@pytest.mark.parametrize(("fault", "transport"), CASES)
async def test_through_the_command(forks, server, fault, transport):
    await admit(server, server.source(transport))
    with broken(server, fault, "skills/list", "resources/read"):
        listed = forks.run("list", limits=LIMITS, code=1 if fault == "floods" else 5)
        loaded = forks.run("load", ID, limits=LIMITS, code=4 if fault == "floods" else 5)
    assert "local:sound" in listed.stdout
    assert "listed as last seen" in listed.stderr
    assert not loaded.stdout
    assert "SECRET" not in loaded.stderr
    assert "Call echo" in forks.run("load", ID).stdout


@pytest.mark.parametrize(("fault", "transport"), CASES)
async def test_through_the_gateway(forks, server, fault, transport):
    await admit(server, server.source(transport))
    with forks.serving("gateway", limits=LIMITS) as (gateway, url):
        async with Client(url) as client:
            handle = (await client.call_tool("load_skill", {"id": ID})).structured_content["handle"]
            requests = {"read_skill_file": {"path": "notes.md"}, "call_skill_tool": {"tool": "echo", "arguments": {}}}
            children = set(descendants(gateway.pid))
            with broken(server, fault, "resources/read", "tools/call"):
                for tool, arguments in requests.items():
                    result = await client.call_tool(tool, {"handle": handle, **arguments})
                    assert result.is_error
                    assert "SECRET" not in result.model_dump_json()
                    assert not (await client.call_tool("load_skill", {"id": "local:sound"})).is_error
            deadline = time.monotonic() + 30
            for tool, arguments in requests.items():
                while (await client.call_tool(tool, {"handle": handle, **arguments})).is_error:
                    assert time.monotonic() < deadline, "the gateway did not return to its upstream"
                    time.sleep(0.2)
            children |= set(descendants(gateway.pid))
    eventually(lambda: not any(map(alive, children)))
    assert bool(children) == (transport == "stdio")


async def test_a_flood_on_stderr_is_neither_shown_nor_kept(forks, server):
    flood = f'yes SECRET | head -c {scaled(256, 2048) * MIB} >&2; exec "$@"'
    await admit(server, server.source("stdio"))
    async with Host() as host:
        await host.add("loud", ["sh", "-c", flood, "sh", *server.command])
        await host.approve(*await host.list("loud"))
    caps = {"DATA": 400 * MIB}
    assert forks.run("load", "loud:refunds", caps=caps).stderr == ""
    with forks.serving("gateway", caps=caps) as (gateway, url):
        async with Client(url) as client:
            assert not (await client.call_tool("load_skill", {"id": "loud:refunds"})).is_error
    assert "SECRET" not in gateway.stderr
