"""What a host asks a server, what it does not ask, and what it makes of the answer."""

import pytest

from skillward import ApprovalNeeded, Host, Limits, ServerUnreachable, SkillUnusable, UnknownSkill, VerificationFailed
from skillward.host import asking
from skillward.source import Source
from skillward.sources.kinds import open_upstream
from tests.support.hosts import ID, NOTES, URI, approved, execute, refused, statuses
from tests.support.misbehaving import RpcError
from tests.support.skills import write_skill

PATH = "references/notes.md"


def failing(code):
    def fail(request, result):
        raise RpcError(code)

    return fail


async def test_a_stale_entry_is_refreshed_before_even_a_cached_file_goes_out(host, server):
    await approved(host)
    await host.load(ID)
    server.skills["refunds"][PATH] = "Ninety days.\n"
    with refused(host, ApprovalNeeded, "changed"):
        await host.load(ID)


async def test_a_fresh_or_denied_skill_costs_no_request(host, server):
    server.ttl_ms = 60_000
    async with Host() as patient:
        await approved(patient)
        loaded = await patient.load(ID)
        server.log.clear()
        await patient.load(loaded.skill)
    await host.deny(ID)
    with refused(host, ApprovalNeeded, "denied"):
        await host.load(ID)
    assert server.log == []


async def test_while_a_server_is_watched_a_load_asks_for_no_entry(host, server):
    server.ttl_ms = 60_000
    await approved(host)
    async with Host() as agent, agent.watching():
        await agent.watched_registry()
        server.log.clear()
        await agent.load(ID)
        assert [request.method for request in server.log] == ["resources/read"]


async def test_a_file_is_fetched_once_while_memory_or_the_store_has_it(host, server):
    await approved(host)
    await host.read(ID, PATH)
    async with Host() as later:
        await later.read(ID, PATH)
    execute(host, "DELETE FROM held")
    await host.read(ID, PATH)
    assert server.reads == [NOTES]


async def test_a_cached_skill_md_is_compared_with_a_later_entry_s_frontmatter(host, server):
    await approved(host)
    await host.load(ID)
    server.entries["refunds"] = lambda entry: entry["frontmatter"].update(description="Something else.")
    await approved(host)
    with refused(host, VerificationFailed, "frontmatter-mismatch"):
        await host.load(ID)


@pytest.mark.parametrize(("code", "missing"), [(-32602, True), (-32603, False)])
async def test_a_missing_file_is_told_from_a_failing_server(host, server, code, missing):
    await approved(host)
    server.replies["resources/read"] = failing(code)
    with pytest.raises(VerificationFailed) as caught:
        await host.read(ID, PATH)
    assert (caught.value.rule == "file-missing") == missing


async def test_an_unchanged_refresh_writes_nothing(host):
    await host.refresh()
    before = host._state.store.snapshot
    await host.refresh()
    assert host._state.store.snapshot is before
    assert host.server("docs").contact.notes == ()


async def test_a_server_with_neither_form_is_said_to_have_none(host, server):
    server.form = "none"
    await host.refresh()
    assert "neither declares" in host.server("docs").contact.notes[0]


async def test_only_a_listing_says_whether_a_skill_is_listed(host, server):
    assert (await approved(host)).standing.record.listed
    server.unlisted.add("refunds")
    await host.refresh()
    assert not (await host.load(ID)).skill.standing.record.listed
    del server.skills["refunds"]
    server.log.clear()
    with refused(host, SkillUnusable, "withdrawn"):
        await host.load(ID)
    assert server.seen("skills/list") == []


async def test_an_absent_skill_is_asked_for_only_while_the_answer_matters(host, server):
    for name in ("denied", "pending", "withdrawn", "unlisted"):
        server.add(name)
    server.unlisted.add("unlisted")
    await approved(host, "docs:withdrawn")
    await host.skill("docs:unlisted", discover=True)
    await host.approve(await host.skill("docs:denied"))
    await host.deny("docs:denied")
    del server.skills["withdrawn"]
    await host.refresh()
    server.unlisted |= {"denied", "pending"}
    server.log.clear()
    assert (await statuses(host)).keys() == {ID, "docs:denied", "docs:withdrawn", "docs:unlisted"}
    assert {request.params["uri"].split("/")[2] for request in server.seen("skills/get")} == {"denied", "unlisted"}


async def test_a_failing_skills_get_withdraws_nothing(host, server):
    await approved(host)
    server.unlisted.add("refunds")
    server.replies["skills/get"] = failing(-32603)
    assert await statuses(host) == {ID: "approved"}


async def test_a_skill_that_leaves_an_index_is_withdrawn_once_its_skill_md_is_gone(host, server):
    server.form = "index"
    await approved(host)
    server.unlisted.add("refunds")
    assert await statuses(host) == {ID: "approved"}
    del server.skills["refunds"]
    assert await statuses(host) == {ID: "unusable"}


async def test_a_large_batch_is_confirmed_by_one_listing(host, server):
    for number in range(20):
        server.add(f"s{number}")
    assert len(await host.approve(*await host.list())) == 21
    assert server.seen("skills/get") == []


@pytest.mark.parametrize(("path", "asked"), [("nothing", 1), ("../up", 0)])
async def test_looking_for_a_skill_that_is_not_there_leaves_no_trace(host, server, path, asked):
    with pytest.raises(UnknownSkill):
        await host.skill(f"docs:{path}", discover=True)
    assert len(server.seen("skills/get")) == asked
    assert await statuses(host, refresh=False) == {ID: "pending"}


async def test_the_record_names_just_the_tools_that_changed_and_unpinned_definitions_are_dropped(host, server):
    server.tool("kept"), server.tool("gone")
    await host.refresh()
    del server.tools["gone"]
    [skill] = await host.list()
    assert list(host.audit())[-1]["detail"] == {"tools": {"gone": None}}
    assert list(skill.standing.server.toolsets) == [skill.standing.server.toolset]


@pytest.mark.parametrize("limits", [Limits(skill_files=30), Limits(skill_bytes=2000)], ids=["files", "bytes"])
async def test_inspecting_an_index_item_stops_reading_past_a_limit(host, server, limits, monkeypatch):
    server.form, files = "index", {f"f{number}.md": "x" * 500 for number in range(60)}
    server.add("refunds", files, body=" ".join(f"[a]({path})" for path in files))
    monkeypatch.setattr(asking, "LIMITS", limits)
    await host.approve(*await host.list())
    assert len({uri for uri in server.reads if "/f" in uri}) < len(files)


async def test_inspecting_an_index_item_follows_no_link_out_of_it(host, server):
    server.form = "index"
    server.add("refunds", body="[a](../other/a.md) [b](b/%252e%252e/%252e%252e/b.md)\n")
    await approved(host)
    assert set(server.reads) == {"skill://index.json", URI}


@pytest.mark.parametrize("before", ["listed", "unreadable", "inspected"])
async def test_while_an_index_server_is_down_only_what_was_inspected_can_be_shown(host, server, before):
    server.form = "index"
    await host.refresh()
    server.tampered |= {URI: b"No frontmatter."} if before == "unreadable" else {}
    if before != "listed":
        await host.inspect(ID)
    server.stop()
    if before == "inspected":
        assert [file.path for file in (await host.inspect(ID)).files if file.data] == ["SKILL.md", PATH]
    else:
        with pytest.raises(ServerUnreachable):
            await host.inspect(ID)


async def test_an_inspection_stops_asking_a_server_that_is_down_and_still_shows_cached_files(host, server):
    server.add("refunds", {f"f{number:02}.md": str(number) for number in range(40)})
    skill = await approved(host)
    await host.read(ID, "f39.md")
    server.stop()
    assert [file.path for file in (await host.inspect(skill)).files if file.data] == ["f39.md"]
    assert sum(record["outcome"] == "refused" for record in host.audit()) < 40


async def test_a_folder_answers_unknown_for_what_it_lacks(tmp_path):
    write_skill(tmp_path, "a")
    upstream = open_upstream(
        Source(kind="folder", location=str(tmp_path)), limits=Limits(), credentials=None, label="a"
    )
    for ask in (upstream.get, upstream.read):
        with pytest.raises(UnknownSkill):
            await ask("skill://b/SKILL.md")
    await upstream.close()
