"""The `login` command, as a process."""

import asyncio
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
    assert not server.log
