"""Child processes: what they inherit, what they print, and that they end."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

from skillward.errors import ServerUnreachable
from skillward.source import Source
from tests.sources.mcp.ways import NOTES, fails, until
from tests.support.misbehaving import HANDSHAKE, MODERN, RpcError
from tests.support.processes import eventually

STUBBORN = "trap '' TERM HUP; sleep 120 & echo $$ $! > pids; "


def shell(server, script, folder=None, **fields):
    """A source that runs `script`, in which "$@" is the server."""
    command = ("/bin/sh", "-c", script, "sh", *server.command)
    return Source(kind="stdio", command=command, cwd=folder and str(folder), **fields)


def running(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True).stdout
    return [state for state in states.split() if not state.startswith("Z")]


async def test_a_missing_program(connect, tmp_path):
    with pytest.raises(ServerUnreachable, match="did not start") as caught:
        await connect(Source(kind="stdio", command=(str(tmp_path / "gone"),))).listing()
    assert caught.value.detail.endswith("gone")


async def test_an_early_exit_gives_its_code_and_last_words_without_secrets(server, connect, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret-value")
    with fails(ServerUnreachable, "disconnected") as caught:
        await connect(shell(server, 'echo "bad key $KEY" >&2; exit 7', env=("KEY",))).listing()
    assert (str(caught.value), caught.value.detail) == ("the server exited with code 7", "bad key [secret]")


async def test_only_the_named_variables_are_inherited(server, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("NAMED", "yes")
    monkeypatch.setenv("OTHER", "no")
    await connect(shell(server, 'echo "$NAMED,$OTHER" > seen; exec "$@"', tmp_path, env=("NAMED",))).listing()
    assert (tmp_path / "seen").read_text() == "yes,\n"
    with pytest.raises(ServerUnreachable, match="variable NEVER_SET"):
        await connect(shell(server, 'exec "$@"', env=("NEVER_SET",))).listing()


async def test_a_flood_on_stderr_blocks_nothing_and_is_not_shown(server, connect, capfd):
    upstream = connect(shell(server, 'yes flood | head -c 50000000 >&2; "$@"; echo the end >&2'))
    assert await upstream.read(NOTES) == b"Notes.\n"
    server.stop()
    with pytest.raises(ServerUnreachable) as caught:
        await upstream.read(NOTES)
    assert caught.value.detail.endswith("the end")
    assert len(caught.value.detail) < 1000
    assert "flood" not in capfd.readouterr().err


async def test_a_banner_on_stdout_is_skipped(server, connect):
    assert await connect(shell(server, """echo Starting; echo; echo '{"level": 1}'; exec "$@" """)).read(NOTES)


@pytest.mark.parametrize("line", ["noise", '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'])
async def test_a_flood_on_stdout_times_out(server, connect, line):
    with fails(ServerUnreachable, "timeout"):
        await connect(shell(server, f"exec yes '{line}'"), connect_seconds=0.2).listing()


async def test_closing_ends_a_stubborn_child_and_what_it_started(server, connect, tmp_path):
    upstream = connect(shell(server, STUBBORN + '"$@"; wait', tmp_path))
    await upstream.listing()
    pids = (tmp_path / "pids").read_text().split()
    assert len(running(pids)) == 2
    await upstream.close()
    await until(lambda: not running(pids))


async def test_a_restart_starts_a_new_child_and_lets_a_call_finish(server, connect, tmp_path):
    release = threading.Event()
    server.tool("slow", lambda arguments: release.wait(30) and "finished")
    upstream = connect(shell(server, 'echo $$ >> pids; exec "$@"', tmp_path))
    call = asyncio.create_task(upstream.call({"name": "slow"}, {}))
    await until(lambda: server.seen("tools/call"))
    upstream.restart()
    assert await upstream.read(NOTES) == b"Notes.\n"
    old, new = (tmp_path / "pids").read_text().split()
    assert len(running([old, new])) == 2
    release.set()
    assert (await call)["content"][0]["text"] == "finished"
    await until(lambda: not running([old]))
    upstream.restart()  # An idle child ends at once.
    await until(lambda: not running([new]))


@pytest.mark.parametrize("ending", ["killed", "forgetful"])
def test_no_child_outlives_us(server, tmp_path, ending):
    program = f"""
import asyncio
from skillward.sources.mcp.client import McpUpstream
from skillward.source import Source
async def main():
    await McpUpstream({shell(server, STUBBORN + '"$@"; wait', tmp_path)!r}).listing()
    print(flush=True)
    input()
asyncio.run(main())
"""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe, stderr=pipe) as parent:
        parent.stdout.readline()
        pids = (tmp_path / "pids").read_text().split()
        assert len(running(pids)) == 2
        if ending == "killed":
            parent.kill()
        assert parent.communicate(b"\n")[1] == b""
    eventually(lambda: not running(pids))


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_reconnecting_leaks_no_descriptors(server, connect):
    async def cycle():
        upstream = connect()
        await upstream.listing()
        server.stop()
        server.start()
        await upstream.listing()
        await upstream.close()

    await cycle()
    before = len(os.listdir("/dev/fd"))
    for _ in range(5):
        await cycle()
    await until(lambda: len(os.listdir("/dev/fd")) <= before)


@pytest.mark.parametrize("era", ["handshake"])
@pytest.mark.parametrize("ending", ["exit 1", "read -r _; exit 1"], ids=["at once", "at the next line, as mcp 1.6.0"])
async def test_a_child_that_exits_on_discovery_is_started_again_for_the_handshake(server, connect, tmp_path, ending):
    script = f"""read -r first; printf '%s\\n' "$first" >> firsts
        case $first in *server/discover*) {ending};; esac
        {{ printf '%s\\n' "$first"; cat; }} | "$@" """
    upstream = connect(shell(server, script, tmp_path))
    assert await asyncio.gather(upstream.read(NOTES), upstream.read(NOTES)) == [b"Notes.\n"] * 2
    upstream.restart()
    await upstream.listing()
    firsts = [json.loads(line)["method"] for line in (tmp_path / "firsts").read_text().splitlines()]
    assert firsts == ["server/discover", "initialize", "initialize"]


async def test_a_child_that_always_exits_is_started_twice_and_no_more(server, connect, tmp_path):
    with fails(ServerUnreachable, "disconnected"):
        await connect(shell(server, "echo >> starts; exit 1", tmp_path)).listing()
    assert (tmp_path / "starts").read_text() == "\n\n"


async def test_a_child_that_crashed_once_as_it_started_is_not_held_to_the_handshake(server, connect, tmp_path):
    def refuse(*_):
        raise RpcError(-32022, "Unsupported protocol version", {"supported": [MODERN], "requested": HANDSHAKE})

    server.replies["initialize"] = refuse
    upstream = connect(shell(server, '[ -e crashed ] || { : > crashed; exit 1; }; exec "$@"', tmp_path))
    assert (await upstream.declaration()).protocol == MODERN
    upstream.restart()
    await upstream.declaration()
    assert len(server.seen("initialize")) == 1
