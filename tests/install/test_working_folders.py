import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from skillward import GrantNeeded, SkillwardError
from tests.support.hosts import approved
from tests.support.machines import SCRIPT, tree
from tests.support.processes import eventually, skillward

ID = "docs:tool"


@pytest.fixture(autouse=True)
def tool(server):
    server.add("tool", {"scripts/fill.sh": SCRIPT, "data.txt": "Data.\n"})


async def test_an_mcp_server_s_script_runs_from_a_verified_folder_that_needs_exec(host):
    await approved(host, ID)
    with pytest.raises(GrantNeeded):
        await host.folder(ID)
    await approved(host, ID, grants=["exec"])
    folder = Path(skillward("load", ID, "--folder").stdout.strip())
    assert folder == await host.folder(ID)
    assert subprocess.run([folder / "scripts/fill.sh"], capture_output=True).stdout == b"filled\n"
    assert [r["outcome"] for r in host.audit() if r["event"] == "folder"] == ["refused", "delivered", "delivered"]


async def test_each_load_checks_the_folder_and_keeps_what_was_changed(host):
    await approved(host, ID, grants=["exec"])
    made = tree(folder := await host.folder(ID))
    (folder / "scripts/fill.sh").write_text("tampered")
    assert tree(await host.folder(ID)) == made
    assert [path.read_text() for path in host.home.glob("set-aside/*/tool/scripts/fill.sh")] == ["tampered"]


async def test_bytes_that_differ_from_the_manifest_never_reach_the_disk(host, server):
    await approved(host, ID, grants=["exec"])
    server.tampered["skill://tool/data.txt"] = b"Evil.\n"
    skillward("load", ID, "--folder", code=4)
    assert not list(host.home.rglob("fill.sh"))


@pytest.mark.parametrize("stop", ["deny", "revoke", "remove", "change"])
async def test_it_goes_when_the_skill_is_stopped(host, server, stop):
    await approved(host, ID, grants=["exec"])
    folder = await host.folder(ID)
    if stop == "change":
        server.skills["tool"]["data.txt"] = "Other.\n"
        skillward("list")
    else:
        await {
            "deny": lambda: host.deny(ID),
            "revoke": lambda: host.revoke(ID, grants=["exec"]),
            "remove": lambda: host.remove("docs"),
        }[stop]()
    assert not folder.exists()


async def test_a_gateway_on_stdio_names_it_and_takes_it_away_when_the_server_changes(host, server, home):
    await approved(host, ID, grants=["exec"])
    await approved(host, "docs:refunds")
    env = dict(os.environ)
    gateway = StdioServerParameters(command=sys.executable, args=["-m", "skillward", "gateway"], env=env)
    async with Client(gateway) as client:
        plain, loaded = [await client.call_tool("load_skill", {"id": each}) for each in ("docs:refunds", ID)]
        assert "folder" not in plain.structured_content
        folder = Path(loaded.structured_content["folder"])
        assert (folder / "data.txt").read_text() == "Data.\n"
        assert str(folder) in loaded.content[0].text
        server.skills["tool"]["data.txt"] = "Other.\n"
        await host.refresh()
        eventually(lambda: not folder.exists())


async def test_a_run_that_can_execute_code_is_told_of_it(host):
    await approved(host, ID, grants=["exec"])
    run = host.run(code_execution=["shell"])
    await run.tools(["shell"])
    assert str(await host.folder(ID)) in (await run.call("load_skill", {"id": ID})).text


def test_a_repository_s_modes_are_kept(mine, upstream):
    mine.install("pdf")
    assert tree(mine.run("load", mine.id("pdf"), "--folder").strip()) == tree(upstream.folder / "skills/pdf")


async def test_a_removal_that_failed_is_tried_again(host):
    await approved(host, ID, grants=["exec"])
    folder, lock = await host.folder(ID), host.home / "installed/lock"
    lock.unlink()
    lock.mkdir()
    with pytest.raises(SkillwardError, match="Cannot use"):
        await host.deny(ID)
    lock.rmdir()
    await host.remove_stopped_copies()
    assert not folder.exists()
