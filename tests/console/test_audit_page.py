"""The audit's filter, its chart, and who loaded a skill, on SQLite and PostgreSQL."""

import json
import re

import pytest

from skillward.errors import SkillwardError
from skillward.store.audit import query as audit_query
from tests.console.consoles import link, until, words
from tests.support.hosts import ID, URI, approved


@pytest.fixture
def console_database(database_url):
    return database_url


async def counted(host):
    await until(lambda: not host.audit_tally.size().uncounted)


async def test_every_route_to_a_skill_file_counts_as_a_load(host, server, reviewer):
    server.add("refunds", {"notes.md": "Notes.\n", "a/SKILL.md.txt": "Other.\n"})
    skill = await approved(host)
    await host.load(ID, actor="by-tool")
    await host.read(ID, "SKILL.md", whole=True, actor="native")
    await host.copier.record("install", "installed", [(skill, {})], "installer")
    await host.read(ID, "a/SKILL.md.txt", actor="browser")
    await counted(host)
    text = words(await reviewer.page("/skill", id=ID))
    found = dict(re.findall(r"(\S+) \w{12} this version (1 load|other files only)", text))
    assert found == {"by-tool": "1 load", "native": "1 load", "installer": "1 load", "browser": "other files only"}
    for query in ({}, {"uri": ID}):
        assert "3 loads0 refusals" in words(await reviewer.page("/audit", **query))


async def test_a_long_list_of_loaders_goes_on(host, reviewer):
    await approved(host)
    for number in range(53):
        await host.load(ID, actor=f"agent-{number}")
    await counted(host)
    first = await reviewer.page("/skill", id=ID)
    both = words(first) + words(await reviewer.get(link(first, "Earlier")))
    assert sorted(map(int, re.findall(r"agent-(\d+)", both))) == list(range(53))


async def test_the_filter_takes_ids_and_removed_servers_and_the_chart_follows_it(host, server, reviewer):
    async def events(**query):
        return [json.loads(line)["event"] for line in (await reviewer.page("/audit.jsonl", **query)).text.splitlines()]

    server.add("returns")
    await approved(host, grants=["exec"]), await approved(host, "docs:returns")
    await host.load(ID, actor="one"), await host.load("docs:returns", actor="two")
    await host.revoke(ID, grants=["exec"])
    for name in (ID, "refunds", URI):
        assert await events(uri=name) == ["offer", "approve", "load", "revoke"], name
    await host.remove("docs")
    assert await events(uri=ID) == ["offer", "approve", "load", "revoke"]
    page = await reviewer.page("/audit")
    assert {"docs", "revoke", "revoked"} <= set(re.findall("<option>([^<]*)", page.text))
    assert "1 load0 refusals3 other records" in words(await reviewer.page("/audit", uri=ID))
    assert "1 load0 refusals0 other records" in words(await reviewer.page("/audit", actor="two"))
    text = words(await reviewer.page("/audit", event="revoke"))
    assert ("0 loads0 refusals1 other record" in text, "revoked exec" in text, "granted" in text) == (True, True, False)


async def test_every_recorded_event_is_offered_and_found(host, reviewer):
    skill = await approved(host)
    await host.record_refusal("novel", skill, SkillwardError("No."))
    await host.copier.record("folder", "delivered", [(skill, {})], "someone")
    for event in ("novel", "folder"):
        assert f"<option>{event}<" in (await reviewer.page("/audit")).text
        assert f'<td class="word">{event}<' in (await reviewer.page("/audit", event=event)).text


async def test_a_chart_that_ran_out_of_time_says_so_and_can_be_finished(host, reviewer, monkeypatch):
    await approved(host)
    for _ in range(5):
        await host.load(ID, actor="one")
    monkeypatch.setattr(audit_query, "_SEARCH_SECONDS", -1)
    monkeypatch.setattr(audit_query, "_WINDOW", 2)
    page = await reviewer.page("/audit", actor="one")
    assert re.search("2 loads.* counts only from record", words(page))
    assert "5 loads" in words(await reviewer.get(link(page, "Count them all")))
