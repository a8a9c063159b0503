"""Ctrl-C, a kill and a closed pipe end every command at once and quietly, and its children with it."""

import os
import pty
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from skillward import Host
from tests.faults.forks import alive, descendants
from tests.support.hosts import ID
from tests.support.processes import SKILLWARD, eventually, free_port
from tests.support.skills import write_skill

PROMPTLY = 15  # Seconds. What is waited for would take 30 or more.
ASK_A_SERVER = [
    "list",
    f"show {ID}",
    f"load {ID}",
    f"approve {ID} --yes",
    "review",
    "lock --check",
    f"vendor {ID} --to copies",
    "check URL",
    "diff URL URL",
    "pilot URL --yes",
]
PRINT = [
    "--help",
    "servers",
    "list",
    "list --json",
    f"show {ID}",
    f"load {ID}",
    f"approve {ID} --yes",
    f"deny {ID}",
    "audit",
    "audit --verify",
    "search refunds",
    "config claude-code",
    "check skills --format json",
    "diff skills URL",
]


@pytest.fixture
def terminal():
    keyboard, terminal = pty.openpty()
    yield terminal
    os.close(keyboard)
    os.close(terminal)


def end(command, number=signal.SIGINT):
    children = descendants(command.pid)
    command.signal(number)
    command.wait()
    try:
        eventually(lambda: not any(map(alive, children)), PROMPTLY)
    finally:
        for child in filter(alive, children):
            os.kill(child, signal.SIGKILL)
    return children


@pytest.fixture
async def admitted(server):
    async with Host() as host:
        await host.add("docs", server.url)
        await host.approve(*await host.list())
        await host.note_listed(await host.list(refresh=False))


@pytest.mark.parametrize("words", ASK_A_SERVER)
async def test_ctrl_c_while_a_server_hangs(forks, server, admitted, terminal, words):
    if words.startswith("lock"):
        forks.run("lock")
    server.log.clear()
    server.hang("server/discover")
    with forks.start(*words.replace("URL", server.url).split(), stdin=terminal, seconds=PROMPTLY) as command:
        eventually(lambda: server.seen("server/discover"), PROMPTLY)
        end(command)
    assert command.code == 1


@pytest.mark.parametrize("words", ["add other .", "remove docs", f"deny {ID}", f"load {ID}", "list"])
async def test_ctrl_c_while_another_process_holds_the_database(forks, admitted, home, words):
    if "load" in words:
        forks.run("load", ID)  # Its bytes are then held, so the next load waits to write its record.
    with closing(sqlite3.connect(home / "skillward.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        mark = "skillward.store.database.Database." + ("writing" if "load" not in words else "recording")
        with forks.start(*words.split(), mark=mark, seconds=PROMPTLY) as command:
            command.event()
            end(command)
    assert (command.code, "Follow" in command.stdout) == (1, False)
    assert forks.statuses() == {ID: "approved"}


def test_ctrl_c_at_a_question(forks, server, terminal):
    forks.run("add", "docs", "--", *server.command)
    with forks.start("review", stdin=terminal, mark="click.prompt", seconds=PROMPTLY) as command:
        command.event()
        assert end(command)
    assert command.code == 1
    assert forks.statuses() == {ID: "pending"}


def test_ctrl_c_while_the_command_still_imports():
    command = [SKILLWARD[0], "-X", "importtime", *SKILLWARD[1:], "list"]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        next(line for line in process.stderr if "sqlalchemy" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("words", ["list", "gateway --http PORT", "serve GIT --http PORT"])
def test_git_that_hangs_ends_with_us_and_leaves_nothing(forks, tmp_path, words, number):
    (scratch := tmp_path / "scratch").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PROMPTLY)
        source = f"git+http://127.0.0.1:{silent.getsockname()[1]}/skills.git"
        forks.run("add", "docs", source)
        args = words.replace("GIT", source).replace("PORT", str(free_port())).split()
        env = {"TMPDIR": str(scratch), "no_proxy": "127.0.0.1"}
        with forks.start(*args, env=env, seconds=PROMPTLY) as command, silent.accept()[0]:
            assert end(command, number)
    eventually(lambda: not os.listdir(scratch), PROMPTLY)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("words", ["list", "gateway --http PORT", "console --http PORT"])
def test_a_server_s_process_ends_with_us(forks, server, words, number):
    forks.run("add", "docs", "--", "sh", "-c", 'sleep 600 & exec "$@"', "sh", *server.command)
    server.hang("skills/list")
    with forks.start(*words.replace("PORT", str(free_port())).split(), seconds=PROMPTLY) as command:
        eventually(lambda: server.seen("skills/list"), PROMPTLY)
        assert len(end(command, number)) >= 2


@pytest.mark.parametrize("words", PRINT)
async def test_a_closed_pipe_is_no_error_to_report(forks, server, admitted, words):
    write_skill("skills", "refunds")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer):
        assert forks.run(*words.replace("URL", server.url).split(), stdout=writer, code=1).stderr == ""
