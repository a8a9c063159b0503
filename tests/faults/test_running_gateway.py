"""Under a running gateway, a passing fault costs no approval, and a refused credential stops held bytes too."""

import json
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.deployment.clients import exchange
from tests.faults.forks import alive, descendants
from tests.faults.scale import scaled
from tests.support.endpoints import request
from tests.support.hosts import ID
from tests.support.misbehaving import Misbehaving
from tests.support.processes import eventually
from tests.support.publishing import commit, git
from tests.support.skills import write_skill

SKILLS = scaled(20, 200)
NOTES = "skill://docs/refunds/references/notes.md"
# The gateway announces each refresh, and waits at most a second between two.
WATCHED = {"mark": "skillward.host.refresh.Refresher.server", "limits": {"fresh_max_seconds": 1, "idle_seconds": 1}}


def ask(url, method, **params):
    """The result, or None for a refusal."""
    headers, message = request(method, **params)
    result = json.loads(exchange(urlsplit(url).port, "/mcp", headers, message)[1]).get("result")
    return None if not result or result.get("isError") else result


def listed(url):
    return ask(url, "skills/list")["skills"]


def read(url, uri):
    return (result := ask(url, "resources/read", uri=uri)) and result["contents"][0]["text"]


def load(url, skill_id=ID):
    result = ask(url, "tools/call", name="load_skill", arguments={"id": skill_id})
    return result and result["content"][0]["text"]


def await_refreshes(gateway, count):
    """Until that many have both begun and ended since now."""
    gateway.skip_events()
    begun = gateway.marks.count("in")
    while gateway.marks.count("in") <= begun + count:
        assert gateway.event(), "the gateway has ended"


def records(forks):
    return [json.loads(line) for line in forks.run("audit", "--json").stdout.splitlines()]


@pytest.fixture
def folder(forks):
    """Of skills that are approved with `exec`, without which the gateway would not list them."""
    for number in range(SKILLS):
        write_skill("skills", f"s{number}", {"run.sh": f"echo {number}\n"})
    commit("skills")
    forks.run("add", "docs", "skills")
    forks.run("list")
    forks.run("approve", "--all", "docs", "--grant", "exec", "--yes")
    return Path("skills")


def test_a_checkout_of_another_branch_and_back_leaves_all_approved(forks, folder):
    git(folder, "checkout", "-b", "other")
    for number in range(SKILLS):
        write_skill(folder, f"s{number}", body="Unapproved.\n") if number % 2 else git(folder, "rm", "-r", f"s{number}")
    commit(folder)
    git(folder, "checkout", "main")
    with forks.serving("gateway") as (_, url):
        before = listed(url)
        assert len(before) == SKILLS
        git(folder, "checkout", "other")
        eventually(lambda: not listed(url))
        assert (load(url, "docs:s0"), load(url, "docs:s1")) == (None, None)
        git(folder, "checkout", "main")
        eventually(lambda: listed(url) == before)
        assert read(url, "skill://docs/s1/run.sh") == "echo 1\n"
    assert list(forks.statuses().values()) == ["approved"] * SKILLS


def test_more_idle_connections_than_descriptors_leave_all_approved(forks, folder):
    most, known = scaled(128, 1024), len(records(forks))
    with forks.serving("gateway", caps={"NOFILE": most}, **WATCHED) as (gateway, url):
        before = listed(url)
        assert len(before) == SKILLS
        with ExitStack() as idle:
            for _ in range(most + 6):
                idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30))
            eventually(lambda: len(os.listdir(f"/proc/{gateway.pid}/fd")) >= most - 2)
            # A scan under way gives back the descriptors that it had, and these connections take them.
            for _ in range(3):
                idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30))
                for file in folder.glob("s*/*"):
                    file.touch()  # So that the gateway has to read it again.
                await_refreshes(gateway, 1)
        await_refreshes(gateway, 1)
        eventually(lambda: listed(url) == before)
        assert read(url, "skill://docs/s1/run.sh") == "echo 1\n"
    assert list(forks.statuses().values()) == ["approved"] * SKILLS
    news = [record for record in records(forks)[known:] if record["event"] in ("offer", "withdraw")]
    assert not news, "our own trouble was recorded as news about the source"


def test_a_child_that_still_has_the_old_version_is_restarted(forks, server, tmp_path):
    with Misbehaving() as second:
        second.add("refunds", body="The second version.\n")
        installed = tmp_path / "installed"  # A child stays with the version that was installed when it started.
        installed.write_text(str(server.port))
        forks.admit("docs", "--", "sh", "-c", f'exec "$@" "$(cat {installed})"', "sh", *server.command[:-1])
        with forks.serving("gateway", **WATCHED) as (gateway, url):
            assert "See [notes]" in load(url)
            children = descendants(gateway.pid)
            installed.write_text(str(second.port))
            forks.run("show", ID)
            forks.run("approve", ID, "--yes")
            await_refreshes(gateway, 2)
            assert "The second version." in load(url)
            eventually(lambda: not all(map(alive, children)))
        assert forks.statuses() == {ID: "approved"}
    outcomes = [record["outcome"] for record in records(forks) if record["event"] in ("offer", "approve")]
    assert outcomes == ["pending", "approved", "lapsed", "approved"]


def test_a_server_that_refuses_our_token_gives_nothing_until_it_accepts_us_again(forks, server, monkeypatch):
    def delivered(url):
        by_handle = ask(url, "tools/call", name="read_skill_file", arguments={"handle": handle, "path": "SKILL.md"})
        return [bool(answer) for answer in (listed(url), load(url), read(url, NOTES), by_handle)]

    monkeypatch.setenv("DOCS_TOKEN", "ours")
    server.token = "ours"
    forks.admit("docs", server.url, "--token-env", "DOCS_TOKEN")
    with forks.serving("gateway", **WATCHED) as (gateway, url):
        handle = load(url).split("handle: ")[1].split()[0]
        assert delivered(url) == [True] * 4
        server.stop()
        await_refreshes(gateway, 1)
        assert delivered(url) == [True] * 4, "being down is not a refusal, and these bytes are held"

        server.token = "another"
        server.start()
        eventually(lambda: not listed(url))
        assert delivered(url) == [False] * 4
        server.stop()
        await_refreshes(gateway, 1)
        assert delivered(url) == [False] * 4
        assert not forks.run("load", ID, code=5).stdout
        with forks.serving("gateway", **WATCHED) as (_, new_url):
            assert delivered(new_url) == [False] * 4
            server.token = "ours"
            server.start()
            eventually(lambda: listed(url) and listed(new_url))
            assert delivered(url) == delivered(new_url) == [True] * 4
    assert "See [notes]" in forks.run("load", ID).stdout


def test_a_new_gateway_remembers_the_refusal_while_the_server_hangs(forks, server, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "ours")
    forks.admit("docs", server.url, "--token-env", "DOCS_TOKEN")
    forks.run("load", ID)
    server.token = "another"
    forks.run("list", code=5)
    server.stop()
    limits = {"connect_seconds": 6}  # Longer than a gateway waits for a server before its first answer.
    with socket.create_server(("127.0.0.1", server.port)), forks.serving("gateway", limits=limits) as (_, url):
        assert (listed(url), load(url)) == ([], None)
