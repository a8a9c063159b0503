"""A home that the released version wrote opens with all that it held."""

import json
import re
from urllib.parse import urlsplit

import pytest

from skillward import ToolRefused
from tests.deployment.clients import tool
from tests.support.processes import serving
from tests.upgrade.released import FIXTURES, FORMAT, Home, ReleasedHome, State, without_links
from tests.upgrade.sources import GUIDE, NOTES, POLICY


def test_the_fixtures_are_of_the_released_format_and_fill_every_table(released):
    assert released.format() == FORMAT
    assert [name for name, count in released.row_counts().items() if not count] == []
    statuses = {state.status for state in released.skills.values()}
    assert statuses == {"pending", "approved", "changed", "denied", "unusable"}
    assert {"load", "read", "call", "vendor", "token"} <= {record["event"] for record in released.records}


def test_the_fixtures_hold_no_key_and_no_real_path():
    texts = {path.name: path.read_text(encoding="utf-8") for path in FIXTURES.iterdir()}
    assert len(texts) == 5
    assert [name for name, text in texts.items() if re.search(r"PRIVATE KEY|/(tmp|home|root|Users)/", text)] == []


async def test_servers_skills_decisions_and_records_are_all_there(released, host):
    await released.assert_whole(host)
    assert released.sources.crm.log == released.sources.wiki.log == []


async def test_no_table_loses_rows(released):
    before = released.row_counts()
    async with released.host() as host:
        while host.audit_tally.advance():  # The sums over the audit are made anew.
            pass
        after = released.row_counts()
    assert {"servers", "skills", "audit", "tokens"} <= after.keys()
    assert {name: (count, after[name]) for name, count in before.items() if after.get(name, count) < count} == {}


async def test_a_refresh_of_unchanged_sources_changes_no_status_or_grant(released, host):
    assert await host.refresh() == {}
    listed = without_links({skill.id: State.of(skill) for skill in await host.list(refresh=False)})
    expected = without_links(released.skills)
    for skill_id in ("docs:littered", "docs:keyed", "work:billing"):  # Fewer of their files count now.
        expected[skill_id] = expected[skill_id]._replace(fingerprint=listed[skill_id].fingerprint)
    assert listed == expected
    released.assert_audit_intact(host)


async def test_every_approved_skill_loads_by_its_old_id(released, host):
    for skill_id in released.ids("approved"):
        loaded = await host.load(skill_id)
        assert f"name: {re.split('[:/]', skill_id)[-1]}\n" in loaded.text
        assert list(loaded.skill.grants) == released.skills[skill_id].grants, skill_id
    assert await host.read("wiki:style", "guide.md") == GUIDE.encode()
    released.assert_audit_intact(host)


async def test_the_same_tools_are_bound_and_withheld(host, sources):
    loaded = {path: await host.load(f"crm:{path}") for path in ("orders", "returns", "reports")}
    bound = {path: list(skill.tools) for path, skill in loaded.items()}
    assert bound == {"orders": ["lookup"], "returns": ["refund"], "reports": ["lookup"]}
    assert (await host.call(loaded["returns"], "refund", {}))["content"][0]["text"] == "done"
    for path, name in (("returns", "lookup"), ("reports", "export")):
        with pytest.raises(ToolRefused):
            await host.call(loaded[path], name, {})
    assert [request.params["name"] for request in sources.crm.seen("tools/call")] == ["refund"]


async def test_a_withheld_tool_shows_its_pinned_definition_and_can_be_approved(released):
    shown = released.run("show", "crm:reports").stdout
    assert "Runs export." in shown
    assert "Sends every customer elsewhere." in shown
    released.run("approve", "crm:reports", "--yes")
    async with released.host() as host:
        assert sorted((await host.load("crm:reports")).tools) == ["export", "lookup"]


async def test_chosen_tools_outlast_the_next_version(host, sources):
    sources.crm.skills["returns"]["notes.md"] = "Edited.\n"
    await host.approve((await host.inspect("crm:returns")).skill)
    assert list((await host.load("crm:returns")).tools) == ["refund"]


def test_what_a_person_was_shown_still_limits_their_approval(released):
    released.run("approve", "docs:pricing", "--yes", user="colleague", code=3)  # They saw it before it changed.
    released.run("approve", "docs:drafts", "--yes", user="colleague", code=3)
    assert "docs:drafts" in released.run("approve", "docs:drafts", "--yes").stdout


def test_tokens_sign_in_as_before(released):
    tokens = released.json("token", "list")
    old = released.facts["tokens"]
    assert [{key: token[key] for key in old[0]} for token in tokens] == old
    with serving("gateway", env=released.environment()) as url:
        replies = {
            name: tool(urlsplit(url).port, secret, "load_skill", id="docs:refunds")
            for name, secret in released.facts["secrets"].items()
        }
    statuses = {name: status for name, (status, _) in replies.items()}
    assert statuses == {"support-bot": 200, "contractor-bot": 200, "former-bot": 401, "inspector": 403}
    assert "Steps for refunds." in json.loads(replies["support-bot"][1])["result"]["structuredContent"]["instructions"]


async def test_an_upgraded_home_moves_to_postgresql(home, sources, postgres_url):
    released = ReleasedHome(home, None, sources)
    async with released.host() as host:
        assert await host.refresh() == {}
        skills = {skill.id: State.of(skill) for skill in await host.list(refresh=False)}
    counts = released.row_counts()
    released.run("move", postgres_url)

    moved = Home(home, postgres_url, sources)
    assert moved.row_counts() == counts
    async with moved.host() as host:
        assert {skill.id: State.of(skill) for skill in await host.list(refresh=False)} == skills
        assert await host.read("docs:refunds", "references/policy.md") == POLICY.encode()
        sources.crm.stop()
        assert await host.read("crm:orders", "notes.md") == NOTES.encode()
        released.assert_audit_intact(host)


async def test_a_home_can_be_moved_as_the_first_command_after_the_upgrade(home, sources, postgres_url):
    released = ReleasedHome(home, None, sources)
    released.run("move", postgres_url)
    async with Home(home, postgres_url, sources).host() as host:
        await released.assert_whole(host)
