"""The page of a skill that names the tools of another server."""

from tests.console.consoles import fields, words
from tests.support.skills import write_skill

ID = "git:triage"


async def test_a_suggested_tool_is_bound_only_when_ticked_and_a_missing_one_is_named(host, server, reviewer, tmp_path):
    server.tool("get_issue")
    write_skill(tmp_path / "skills", "triage", body="Call get_issue, and then mcp__tracker__close_issue.\n")
    await host.add("git", tmp_path / "skills")
    await host.refresh()
    page = await reviewer.page("/skill", id=ID)
    assert (fields(page, "tool"), fields(page, "bound")) == (["docs:get_issue"], [])
    assert "docs:get_issue suggested" in words(page)
    assert "It says that it uses close_issue, and would load without." in words(page)

    await reviewer.decide("approve", ID)
    assert not (await host.load(ID)).tools
    page = await reviewer.decide("approve", ID, tool="docs:get_issue")
    assert "docs:get_issue bound" in words(page)
    assert list((await host.load(ID)).tools) == ["get_issue"]
