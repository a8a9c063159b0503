import itertools

import pytest
from mcp import Client, MCPError
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.server import MCPServer
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.subscriptions import ResourcesListChanged, ToolsListChanged

import skillward
from skillward.publisher import DynamicSkill
from skillward.server import pages
from tests.support.skills import skill_text, write_skill

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
def server(tmp_path):
    write_skill(tmp_path, "alpha", {"notes.md": "Notes."}, extra="nothing: null\n")
    write_skill(tmp_path, "beta")
    write_skill(tmp_path, "quiet")
    counter = itertools.count()
    daily = DynamicSkill("reports/daily", lambda: {"SKILL.md": skill_text("daily"), "n.txt": str(next(counter))})
    publisher = skillward.Publisher(tmp_path, unlisted=["quiet"], dynamic=[daily])
    server = MCPServer("shop", instructions="The author's words.", extensions=[publisher])
    server.tool(name="double")(lambda n: n * 2)
    server.resource("skill://own/readme", name="own")(lambda: "Mine.")
    return server


def connect(server, mode="auto"):
    return Client(server, mode=mode, extensions=[SkillsClientExtension()], cache=None)


@ERAS
async def test_listed_unlisted_and_dynamic_skills_are_served(server, mode):
    async with connect(server, mode) as client:
        skills = client.extension(SkillsClientExtension)
        alpha, beta, daily = (await skills.list_skills()).skills
        assert (beta.name, daily.resources) == ("beta", "dynamic")
        assert "nothing" in (await skills.read_file(alpha)).text
        assert (await skills.get_skill("skill://quiet/SKILL.md")).skill.name == "quiet"
        assert len({(await skills.read_file(daily, "n.txt", allow_dynamic=True)).text for _ in range(2)}) == 2
        assert [r.name for r in (await skills.read_directory("skill://reports/daily")).resources] == ["daily", "n.txt"]
        assert "skill://beta/SKILL.md" in (await client.read_resource("skill://index.json")).contents[0].text


@ERAS
async def test_the_authors_tools_and_resources_stay_beside_ours(server, mode):
    async with connect(server, mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["double", "find_skills", "load_skill", "read_skill_file"]
        assert (await client.call_tool("double", {"n": "ab"})).content[0].text == "abab"
        assert (await client.call_tool("load_skill", {"id": "alpha"})).structured_content["files"] == ["notes.md"]
        assert (await client.read_resource("skill://own/readme")).contents[0].text == "Mine."
        assert client.instructions.startswith("The author's words.")
        assert ("find_skills" in client.instructions) == (mode == "auto")
        with pytest.raises(MCPError) as raised:
            await client.read_resource("skill://alpha/absent")
        assert (raised.value.code, raised.value.data) == (-32602, {"uri": "skill://alpha/absent"})


async def test_the_resource_list_pages_from_the_authors_into_ours(server, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_WEIGHT", 1)
    async with connect(server) as client:
        results = [await client.list_resources()]
        while cursor := results[-1].next_cursor:
            results.append(await client.list_resources(cursor=cursor))
    assert [[r.name for r in page.resources] for page in results] == [
        ["own", "index.json", "alpha"],
        ["beta"],
        ["daily"],
    ]


async def test_edits_share_a_stream_with_the_authors_events(tmp_path):
    bus = InMemorySubscriptionBus()
    server = MCPServer("shop", subscriptions=bus, extensions=[skillward.Publisher(tmp_path, tools=False)])
    async with connect(server) as client:
        assert (await client.list_tools()).tools == []
        assert (await client.extension(SkillsClientExtension).list_skills()).skills == []
        async with client.listen(resources_list_changed=True, tools_list_changed=True) as events:
            await bus.publish(ToolsListChanged())
            assert await anext(events) == ToolsListChanged()
            write_skill(tmp_path, "fresh")
            assert await anext(events) == ResourcesListChanged()


def test_a_missing_folder_fails_at_once(tmp_path):
    with pytest.raises(skillward.UsageError, match="absent"):
        skillward.Publisher(tmp_path / "absent")
