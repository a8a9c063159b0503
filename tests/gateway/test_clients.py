"""Other people's clients load a real skill through a gateway process over three kinds of upstream."""

from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.extensions.skills.client import SkillsClientExtension

from tests.support.misbehaving import Misbehaving
from tests.support.peers import peer
from tests.support.processes import SKILLWARD, serving, skillward
from tests.support.skills import write_skill

REAL = Path(str(files("typer")), ".agents", "skills")
TEXT = (REAL / "typer" / "SKILL.md").read_bytes()
URI = "skill://real/typer/SKILL.md"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    root = tmp_path_factory.mktemp("gateway")
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKILLWARD_HOME", str(root / "home"))
        patch.delenv("SKILLWARD_DATABASE_URL", raising=False)
        indexed = stack.enter_context(Misbehaving(form="index", era="handshake"))
        indexed.add("older")
        skillward("add", "real", stack.enter_context(peer("sdk", REAL, "http")).location)
        skillward("add", "ours", "--", *SKILLWARD, "serve", write_skill(root, "skills/refunds").parent)
        skillward("add", "indexed", indexed.url)
        skillward("list")
        skillward("approve", "real:typer", "ours:refunds", "indexed:older", "--yes")
        yield {"SKILLWARD_HOME": str(root / "home")}, stack.enter_context(serving("gateway"))


@pytest.fixture
def url(environment):
    return environment[1]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client(url, mode):
    async with Client(url, extensions=[SkillsClientExtension()], mode=mode) as client:
        skills = client.extension(SkillsClientExtension)
        found = {s.name: (await skills.read_file(s, "SKILL.md")).content for s in (await skills.list_skills()).skills}
    assert (sorted(found), found["typer"]) == (["older", "refunds", "typer"], TEXT)


async def test_fastmcp_s_client(url):
    import fastmcp
    from fastmcp.skills.client import SkillsClientExtension

    async with fastmcp.Client(url, extensions=[SkillsClientExtension()]) as client:
        assert (await client.read_skill(URI)).files["SKILL.md"] == TEXT


@pytest.mark.filterwarnings("ignore:The opentelemetry._logs module is deprecated")
@pytest.mark.filterwarnings("ignore:.*MCPSkill.* is experimental")
async def test_agent_framework(url):
    from agent_framework import MCPSkillsSource

    async with Client(url) as client:
        found = {skill.frontmatter.name: skill for skill in await MCPSkillsSource(client=client).get_skills(None)}
        assert TEXT.decode() in await found["typer"].get_content()


async def test_a_tools_only_client_over_stdio(environment):
    command = StdioServerParameters(command=SKILLWARD[0], args=[*SKILLWARD[1:], "gateway"], env=environment[0])
    async with Client(command, mode="legacy") as client:
        assert "find_skills" in client.instructions
        found = await client.call_tool("find_skills", {"query": "writing a typer CLI"})
        loaded = await client.call_tool("load_skill", {"id": found.structured_content["skills"][0]["id"]})
    assert TEXT.decode().split("---\n", 2)[2].strip() in loaded.content[0].text
    assert loaded.structured_content["server"] == "real"
