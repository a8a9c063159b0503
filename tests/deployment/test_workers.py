"""`--workers`, and the options of a service, with real processes."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from tests.deployment.clients import exchange, handle_in, rpc, status, tool
from tests.server.guarded import PLAIN, bearer
from tests.server.issuer import Issuer
from tests.support.processes import SKILLWARD, eventually, free_port, listening, skillward
from tests.support.skills import write_skill


def children(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


@contextmanager
def only(worker, process):
    """The other workers are stopped, so this one takes every connection."""
    others = [pid for pid in children(process) if pid != worker]
    try:
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
        eventually(lambda: all(state(pid) == "T" for pid in others))
        yield
    finally:
        for pid in others:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def two_workers(tmp_path, *options):
    write_skill(tmp_path / "skills", "notes", {"more.md": "The rest."})
    command = [*SKILLWARD, "serve", tmp_path / "skills", "--http", port := free_port(), "--workers", 2, *options]
    with listening(command, port, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(children(process)) == 2)
        yield process, port


def test_workers_share_handles_and_metrics_are_restarted_and_stop_in_order(tmp_path):
    token = skillward("token", "create", "bot").stdout.strip()
    with two_workers(tmp_path, "--log-format", "json") as (process, port):
        first, second = children(process)
        with only(first, process):
            assert rpc(port, "skw_mistyped", "skills/list")[0] == 401
            handle = handle_in(tool(port, token, "load_skill", id="notes"))
        with only(second, process):
            assert "The rest." in tool(port, token, "read_skill_file", handle=handle, path="more.md")[1]
            older = {"jsonrpc": "2.0", "id": 1, "method": "skills/list"}
            assert "skill://notes" in exchange(port, "/mcp", PLAIN | bearer(token), older)[1]
        os.kill(first, signal.SIGKILL)
        [third] = eventually(lambda: set(children(process)) - {first, second})
        with only(third, process):
            assert "The rest." in tool(port, token, "read_skill_file", handle=handle, path="more.md")[1]
            assert 'skillward_requests_total{method="tools/call"} 3.0' in exchange(port, "/metrics")[1]
        process.terminate()
        assert process.wait(30) == 0
        assert state(second) == state(third) == "Z"
        log = process.stderr.read()
    assert {json.loads(line).get("event") for line in log.splitlines()} == {
        "listening",
        "serving",
        "refused",
        "worker-ended",
    }
    assert "skw_" not in log


def test_no_worker_outlives_a_killed_parent(tmp_path):
    with two_workers(tmp_path) as (process, port):
        workers = children(process)
        eventually(lambda: status(port) == 200)
        process.kill()
        eventually(lambda: all(state(pid) == "Z" for pid in workers))
        assert status(port) is None


async def test_gateway_workers_take_jwts_apply_rules_and_finish_a_call_on_shutdown(host, server, tmp_path):
    def stop_meanwhile(arguments):
        process.terminate()
        eventually(lambda: status(port) is None)
        return "finished"

    server.tool("slow", stop_meanwhile)
    await host.approve(*await host.list(), tools="all")
    (rules := tmp_path / "access.toml").write_text('[[allow]]\ngroups = ["support"]\nservers = ["docs"]')
    with Issuer() as issuer:
        options = "--http", (port := free_port()), "--workers", 2, "--issuer", issuer.url, "--access", rules
        with listening([*SKILLWARD, "gateway", *options, "--groups-claim", "teams"], port) as process:
            member, other = (issuer.jwt(aud=f"http://127.0.0.1:{port}/mcp", teams=[t]) for t in ("support", "sales"))
            assert '"isError":true' in tool(port, other, "load_skill", id="docs:refunds")[1]
            handle = handle_in(tool(port, member, "load_skill", id="docs:refunds"))
            assert "finished" in tool(port, member, "call_skill_tool", handle=handle, tool="slow", arguments={})[1]
            assert process.wait(30) == 0
    assert [record["actor"] for record in host.audit() if record["event"] == "call"] == ["oidc:agent-1"]


async def test_a_call_that_a_shutdown_cuts_short_is_logged_without_a_traceback(host, server, tmp_path):
    def outlast_it(arguments):
        process.terminate()
        process.wait(60)
        return "too late"

    server.tool("slow", outlast_it)
    await host.approve(*await host.list(), tools="all")
    command = [*SKILLWARD, "gateway", "--http", port := free_port()]
    with open(tmp_path / "log", "w") as log, listening(command, port, stderr=log) as process:
        handle = handle_in(tool(port, "", "load_skill", id="docs:refunds"))
        with suppress(OSError, HTTPException):
            tool(port, "", "call_skill_tool", handle=handle, tool="slow", arguments={})
        assert process.wait(30) == 0
    logged = (tmp_path / "log").read_text()
    assert "timeout graceful shutdown exceeded" in logged
    assert "Traceback" not in logged


@pytest.mark.parametrize("options", [["--public"], ["--no-sign-in"]])
def test_serve_stays_open_beside_tokens_only_when_told_to(tmp_path, options):
    skillward("token", "create", "bot")
    with listening([*SKILLWARD, "serve", tmp_path, "--http", port := free_port(), *options], port):
        assert rpc(port, None, "skills/list")[0] == 200
