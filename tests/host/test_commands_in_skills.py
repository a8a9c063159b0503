"""What a client would run needs `exec`, also where only a file's content says so."""

import pytest

from skillward import GrantNeeded
from skillward.catalog.catalog import ANYONE
from skillward.host.gateway import ApprovedCatalog
from tests.support.hosts import ID, approved
from tests.support.skills import write_skill

CODEX = "dependencies:\n  tools:\n    - type: mcp\n      command: run-this\n"
POWERS = {
    "inline": ({}, "Today: !`run-this`\n"),
    "fenced": ({}, "```!\nrun-this\n```\n"),
    "plugin": ({".claude-plugin/plugin.json": '{"name": "run-this"}'}, "Steps.\n"),
    "language server": ({".lsp.json": '{"x": {"command": "run-this"}}'}, "Steps.\n"),
    "monitor": ({"monitors/monitors.json": '[{"command": "run-this"}]'}, "Steps.\n"),
    "codex": ({"agents/openai.yaml": CODEX}, "Steps.\n"),
    "shebang": ({"tool": "#!/bin/sh\nrun-this\n"}, "Steps.\n"),
}


async def native_ids(host):
    return [offer.id for offer in (await ApprovedCatalog(host).view(ANYONE)).listed]


@pytest.mark.parametrize("power", POWERS)
async def test_a_folder_s_skill_asks_for_exec_as_soon_as_it_is_listed(host, tmp_path, power):
    files, body = POWERS[power]
    await host.add("files", write_skill(tmp_path, "skills/one", files, body=body).parent)
    assert (await host.list("files"))[0].ungranted == ["exec"]
    await approved(host, "files:one")
    loaded = await host.load("files:one")
    assert ("run-this" in loaded.text, loaded.files, await native_ids(host)) == (False, (), [])
    assert "exec grant" in loaded.withheld[0]
    await approved(host, "files:one", grants=["exec"])
    assert b"run-this" in await host.read("files:one", next(iter(files), "SKILL.md"))
    assert await native_ids(host) == ["files:one"]


@pytest.mark.parametrize("power", ["inline", "codex"])
async def test_a_server_s_skill_is_refused_natively_by_the_read_that_finds_a_command(host, server, power):
    files, body = POWERS[power]
    server.add("refunds", files, body=body)
    await approved(host)
    catalog = ApprovedCatalog(host)
    with pytest.raises(GrantNeeded):
        await catalog.read((await catalog.view(ANYONE)).by_id[ID], next(iter(files), "SKILL.md"), ANYONE)
    assert ((await host.skill(ID)).ungranted, await native_ids(host)) == (["exec"], [])
    assert "run-this" not in (await host.load(ID)).text


async def test_punctuation_and_codex_settings_without_a_command_ask_for_nothing(host, tmp_path):
    files = {"agents/openai.yaml": "interface:\n  display_name: Run a command\n"}
    await host.add(
        "files", write_skill(tmp_path, "skills/one", files, body="Fix `#REF!` and `#DIV/0!`, or `!`.\n").parent
    )
    assert (await host.list("files"))[0].ungranted == []
