"""A decision that lands while a request is under way."""

import asyncio

import pytest

from skillward import ApprovalNeeded, Host, SkillwardError, StoreError, UnknownSkill
from skillward.catalog.catalog import ANYONE
from skillward.host import servers, watch
from skillward.host.gateway import ApprovedCatalog
from skillward.host.reconcile import Observation, record_observation
from tests.support.hosts import ID, URI, approved, held, in_another_process, refused, statuses

PATH = "references/notes.md"


def deny_during(server, method):
    server.replies[method] = lambda request, result: in_another_process(lambda other: other.deny(ID))


async def test_a_denial_while_the_server_is_asked_is_not_overwritten_by_the_approval(host, server):
    [seen] = await host.list()
    deny_during(server, "skills/get")
    with refused(host, ApprovalNeeded, "moved"):
        await host.approve(seen)
    assert await statuses(host) == {ID: "denied"}


@pytest.mark.parametrize(("method", "calls"), [("resources/read", 0), ("tools/call", 1)])
async def test_a_denial_during_a_tool_call_stops_it_or_withholds_its_result(host, server, method, calls):
    server.tool("echo")
    skill = await approved(host, tools="all")
    deny_during(server, method)
    with refused(host, ApprovalNeeded, "denied"):
        await host.call(skill, "echo", {})
    assert len(server.seen("tools/call")) == calls


async def test_a_denial_by_another_process_stops_the_very_next_tool_call(server):
    server.ttl_ms = 60_000
    server.tool("echo")
    async with Host() as host, Host() as other:
        await host.add("docs", server.url)
        await approved(host, tools="all")
        loaded = await host.load(ID)
        await other.deny(ID)
        with refused(host, ApprovalNeeded, "denied"):
            await host.call(loaded, "echo", {})
    assert server.seen("tools/call") == []


async def test_an_approval_by_another_process_counts_for_the_very_next_load(server):
    server.ttl_ms = 60_000
    async with Host() as host, Host() as other:
        await host.add("docs", server.url)
        await host.refresh()
        await approved(other)
        assert (await host.load(ID)).skill.status == "approved"


async def test_a_skill_held_from_before_its_approval_or_under_an_earlier_one_does_not_load(host):
    [pending] = await host.list()
    earlier = await approved(host)
    await approved(host, grants=["exec"])
    for stale in (pending, earlier):
        with refused(host, ApprovalNeeded, "approval-replaced"):
            await host.load(stale)


async def test_a_server_removed_during_a_read_leaves_nothing_held(host, server):
    await approved(host)
    server.replies["resources/read"] = lambda request, result: servers.remove(host._state, "docs", "second")
    with pytest.raises(SkillwardError, match="is gone"):
        await host.read(ID, PATH)
    assert held(host) == []


@pytest.mark.parametrize("knew_it", [True, False])
async def test_a_late_answer_does_not_undo_later_news(host, server, knew_it):
    [old] = await host.list()
    server.skills["refunds"][PATH] = "Ninety days.\n"
    await approved(host)
    record, origin = old.standing.record, old.standing.server
    answer = Observation({URI: record} if knew_it else {}, {URI: record.offered})
    record_observation(host._state, "slow", origin.id, origin.source, answer)
    assert await statuses(host, refresh=False) == {ID: "approved"}


async def test_a_lockfile_withdraws_nothing_that_was_denied_or_removed_meanwhile(host):
    earlier = await approved(host)
    await host.deny(ID)
    assert await host.withdraw({earlier: None}) == []
    assert await statuses(host) == {ID: "denied"}
    await host.remove("docs")
    assert await host.withdraw({earlier: None}) == []


@pytest.mark.parametrize("decision", ["denied", "replaced"])
@pytest.mark.parametrize("noticed", [True, False])
async def test_a_gateway_offer_dies_with_its_approval_and_reads_as_unknown(host, decision, noticed):
    await approved(host)
    catalog = ApprovedCatalog(host)
    offer = (await catalog.view(ANYONE)).by_id[ID]
    await (host.deny(ID) if decision == "denied" else approved(host, grants=["exec"]))
    if noticed:
        await catalog.view(ANYONE)
    with pytest.raises(UnknownSkill, match="no such skill"):
        await catalog.read(offer, PATH, ANYONE)


async def test_a_watch_tells_no_decisions_while_the_database_fails_or_hangs(host, monkeypatch):
    watching, asked, answer = watch.Watch(host._state), asyncio.Event(), asyncio.Event()

    async def sync():
        asked.set()
        await answer.wait()
        raise StoreError("down")

    monkeypatch.setattr(host._state, "sync", sync)
    watching._end_first_wait()
    poll = asyncio.create_task(watching._poll())
    await asked.wait()
    monkeypatch.setattr(watch, "_STALE_SECONDS", 3600)
    assert await watching.registry() is host._state.registry()
    monkeypatch.setattr(watch, "_STALE_SECONDS", -1)
    with pytest.raises(StoreError):
        await watching.registry()
    answer.set()
    await poll
    with pytest.raises(StoreError):
        await watching.registry()
