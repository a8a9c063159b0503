"""The `login` command, as a process."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import httpx2
import pytest

from skillward import Host, Source
from skillward.sources.mcp.client import McpUpstream
from tests.sources.mcp.authorizing import authorizing
from tests.support.processes import SKILLWARD, skillward


@pytest.mark.parametrize("options", [[], ["--no-browser"]], ids=["browser", "printed"])
async def test_login_stores_tokens_where_the_host_looks(tmp_path, options):
    opened, browser = tmp_path / "opened", tmp_path / "browser.py"
    browser.write_text(f"import sys, urllib.request as r; open({str(opened)!r}, 'w'); r.urlopen(sys.argv[1])")
    env = os.environ | {"BROWSER": shlex.join([sys.executable, str(browser), "%s"])}
    with authorizing() as authority:
        source = Source(kind="http", location=authority.url, oauth=True)
        async with Host() as host:
            await host.add("docs", source)
            credentials = host.credentials("docs")

        login = await asyncio.create_subprocess_exec(
            *SKILLWARD, "login", "docs", *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env
        )
        url = (await login.stdout.readline()).decode().strip()
        if options:
            httpx2.get(url, follow_redirects=True)
        _, said = await login.communicate()
        assert (login.returncode, opened.exists()) == (0, not options), said
        assert b"Signed in to docs" in said

        async with McpUpstream(source, credentials=credentials) as upstream:
            assert await upstream.read("note://hello") == b"Hello."


async def test_login_refuses_an_unknown_server_and_one_without_oauth(server):
    async with Host() as host:
        await host.add("plain", server.source())
    assert "OAuth" in skillward("login", "plain", code=2).stderr
    assert "nobody" in skillward("login", "nobody", code=1).stderr
    assert [request.method for request in server.log] == ["ping"]


def login(*arguments, code=0):
    """Run `login` with a browser that follows every redirect."""
    script = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    env = os.environ | {"BROWSER": shlex.join([sys.executable, "-c", script.replace("; ", "\n"), "%s"])}
    return skillward("login", *arguments, env=env, code=code)


def stored():
    (server,) = json.loads(skillward("servers", "--json").stdout)
    return server["source"]


def test_login_works_for_a_server_that_was_added_by_its_url_alone():
    with authorizing() as authority:
        skillward("add", "docs", authority.url)
        assert "skillward login docs" in skillward("list", "docs", code=5).stderr
        login("docs")
        skillward("list", "docs")
    assert stored() == {"kind": "http", "location": authority.url, "oauth": True}


def test_login_adds_its_options_to_those_of_add_once_it_has_worked(monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "s3cret-of-the-client")
    with authorizing(registers=False) as authority:
        port = authority.register_by_hand("s3cret-of-the-client")
        skillward("add", "docs", authority.url, "--client-id", "ours", "--scope", "skills files:read")
        added = stored()
        options = ("--callback-port", port, "--client-secret-env")
        login("docs", *options, "NEVER_SET", code=5)
        assert "not its value" in login("docs", *options, "s3cret-of-the-client", code=2).stderr
        assert stored() == added
        login("docs", *options, "CLIENT_SECRET")
        skillward("list", "docs")
    assert added["scopes"] == ["skills", "files:read"]
    assert stored() == added | {"callback_port": port, "client_secret_env": "CLIENT_SECRET"}
