"""A gateway that nobody uses writes nothing and asks little, and still hears of every denial and edit."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from skillward import ApprovalNeeded, Host, Limits, UnknownSkill
from skillward.catalog.catalog import ANYONE, PROBE
from skillward.console.state import ConsoleState
from skillward.demand import Demand
from skillward.host import refresh, watch
from skillward.host.gateway import ApprovedCatalog
from skillward.host.watch import Watch
from skillward.sources.local import LocalUpstream
from skillward.store.database import Database
from tests.support.hosts import ID, approved
from tests.support.skills import write_skill

PATH = "references/notes.md"
RESTFUL = Limits(fresh_min_seconds=0, fresh_max_seconds=3600, idle_seconds=3600)
"""Every cache hint runs out at once, and no listing falls due during a test."""


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(args) or original(*args, **options))
    return calls


@asynccontextmanager
async def idle_gateway(home, database_url=None, limits=RESTFUL):
    """A running catalog that has been used once, and whose sources have all come to rest."""
    host = Host(home, database_url=database_url, actor="gateway", limits=limits)
    catalog = ApprovedCatalog(host, owned=True)
    async with catalog.running():
        await host.watched_registry()
        await until(lambda: host._watches[0]._heard_from >= host.last_registry.snapshot.servers.keys())
        view, demands = await catalog.view(ANYONE), [link.demand for link in host._state._links.values()]
        await until(lambda: all(demand.resting and not demand.wanted.is_set() for demand in demands))
        yield catalog, view


async def hears_of(catalog, change):
    """Wait as a listening client does, which makes no request."""
    heard = asyncio.create_task(catalog.changed())
    await asyncio.sleep(0)
    if asyncio.iscoroutine(result := change()):
        await result
    await asyncio.wait_for(heard, 30)


@pytest.fixture
def notes(tmp_path):
    return write_skill(tmp_path / "skills", "notes", {"a.md": "a"})


@pytest.fixture
async def reviewer(home, database_url, server, notes):
    """Has approved `docs:refunds` of an MCP server, and `local:notes` of a folder."""
    async with Host(home, database_url=database_url, actor="reviewer") as host:
        await host.add("docs", server.url)
        await host.add("local", notes.parent)
        await host.approve(*await host.list())
        yield host


async def test_the_first_view_waits_only_for_sources_that_could_stop_a_skill(home, tmp_path, monkeypatch):
    folders = {label: write_skill(tmp_path / label, label, body=label) for label in ("keep", "stop", "pending")}
    async with Host(home) as host:
        for label, folder in folders.items():
            await host.add(label, folder.parent, on_change="keep" if label == "keep" else "stop")
        await host.approve(*[skill for skill in await host.list() if skill.name != "pending"])
    write_skill(tmp_path / "stop", "stop", body="Edited while no gateway ran.")
    answer, listing = asyncio.Event(), refresh.Refresher.server

    async def held_back(self, server):
        if server.label != "stop":
            await answer.wait()
        await listing(self, server)

    monkeypatch.setattr(refresh.Refresher, "server", held_back)
    monkeypatch.setattr(watch, "_FIRST_REFRESH_SECONDS", 3600)
    catalog = ApprovedCatalog(Host(home), owned=True)
    async with catalog.running():
        probing = asyncio.create_task(catalog.view(PROBE))
        [offer] = (await asyncio.wait_for(catalog.view(ANYONE), 30)).offers
        assert (await catalog.load(offer, ANYONE)).text.endswith("keep")
        assert not probing.done()
        answer.set()
        await probing


async def test_listings_that_find_nothing_new_write_nothing(reviewer, home, database_url, server, monkeypatch):
    def files():
        return {path: path.stat().st_mtime_ns for path in home.rglob("*") if not path.name.endswith("-shm")}

    eager = Limits(fresh_min_seconds=0, fresh_max_seconds=0.3, idle_seconds=0.3)
    async with idle_gateway(home, database_url, eager):
        before, scans = files(), counted(monkeypatch, LocalUpstream, "listing")
        writes = [counted(monkeypatch, Database, name) for name in ("writing", "recording")]
        server.log.clear()
        await until(lambda: len(server.seen("skills/list")) > 3 and len(scans) > 3)
        assert (writes, files()) == ([[], []], before)


async def test_no_source_is_asked_until_a_request_needs_it(host, home, server, notes, monkeypatch):
    await host.add("local", notes.parent)
    await host.approve(*await host.list())
    async with idle_gateway(home) as (catalog, view):
        await until(lambda: catalog._host._watches[0]._demand.resting)
        server.log.clear()
        polls, scans = counted(monkeypatch, Watch, "_poll"), counted(monkeypatch, LocalUpstream, "listing")
        await catalog.view(PROBE)
        await until(lambda: len(polls) > 3)
        assert server.log == []
        await catalog.load(view.by_id[ID], ANYONE)
        assert server.seen("skills/list") or server.seen("skills/get")
        await catalog.load(view.by_id["local:notes"], ANYONE)
        assert scans == []  # The files' times were enough.


async def test_a_denial_stops_the_very_next_delivery(reviewer, home, database_url, monkeypatch):
    async with idle_gateway(home, database_url) as (catalog, view):
        await catalog.load(view.by_id[ID], ANYONE)
        monkeypatch.setattr(Watch, "_poll", lambda self: asyncio.sleep(0))  # It must not depend on the next poll.
        await reviewer.deny(ID)
        with pytest.raises(UnknownSkill):
            await catalog.load(view.by_id[ID], ANYONE)


async def test_a_listener_hears_of_a_denial_and_of_edits(reviewer, home, database_url, notes):
    async with idle_gateway(home, database_url) as (catalog, _):
        await hears_of(catalog, lambda: reviewer.deny(ID))
        assert list(catalog._view.by_id) == ["local:notes"]
        await hears_of(catalog, lambda: (notes / "a.md").write_text("b"))
        assert not catalog._view.offers
        await hears_of(catalog, lambda: (notes / "a.md").write_text("a"))
        assert list(catalog._view.by_id) == ["local:notes"]


async def test_a_denial_on_another_machine_takes_a_copy_away(home, postgres_url, notes, tmp_path):
    async with Host(tmp_path / "other", database_url=postgres_url) as other:
        await other.add("local", notes.parent)
        await approved(other, "local:notes", grants=["exec"])
        async with idle_gateway(home, postgres_url) as (catalog, _):
            folder = await catalog._host.folder("local:notes")
            await until(lambda: catalog._host._watches[0]._demand.resting)
            assert (folder / "a.md").exists()
            await other.deny("local:notes")
            await until(lambda: not folder.exists())


async def test_a_console_page_wakes_a_source_of_which_nothing_is_approved(host, home, server):
    async with idle_gateway(home) as (catalog, _):
        server.add("new")
        await ConsoleState(catalog._host).queue()
        await until(lambda: catalog._host.last_registry.find("docs:new"))


async def test_a_listener_hears_of_what_a_server_announces(host, home, server):
    await approved(host)
    async with idle_gateway(home) as (catalog, _):
        await until(lambda: server._listeners)
        server.skills["refunds"][PATH] = "Ninety days.\n"
        await hears_of(catalog, server.notify)
        assert not catalog._view.offers


async def test_an_edit_that_gives_no_event_is_noticed(host, home, notes, tmp_path):
    os.link(notes / "a.md", elsewhere := tmp_path / "elsewhere")  # Only the folder of the name in use is told.
    await host.add("local", notes.parent)
    await approved(host, "local:notes")
    async with idle_gateway(home) as (catalog, _):
        await hears_of(catalog, lambda: elsewhere.write_text("b"))
        assert not catalog._view.offers


@pytest.mark.parametrize("skill_id", [ID, "local:notes"])
async def test_what_changed_in_silence_is_not_delivered_after_a_quiet_time(host, home, server, notes, skill_id):
    os.link(notes / "a.md", elsewhere := notes.parent.with_name("elsewhere"))
    await host.add("local", notes.parent)
    await host.approve(*await host.list())
    async with idle_gateway(home) as (catalog, _):
        elsewhere.write_text("b")
        server.skills["refunds"][PATH] = "Ninety days.\n"
        with pytest.raises(ApprovalNeeded):
            await catalog._host.load(skill_id)


@pytest.mark.parametrize("quick_seconds", [60, 0])
async def test_a_server_that_hangs_after_a_quiet_time_counts_as_down(host, home, server, monkeypatch, quick_seconds):
    monkeypatch.setattr(refresh, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(refresh, "_QUICK_SECONDS", quick_seconds)
    await approved(host)
    await host.load(ID)
    patient = Limits(fresh_min_seconds=0, fresh_max_seconds=3600, request_seconds=3600, listing_seconds=3600)
    async with idle_gateway(home, limits=patient) as (catalog, view):
        server.hang("skills/list")
        server.hang("skills/get")
        assert "notes" in (await asyncio.wait_for(catalog.load(view.by_id[ID], ANYONE), 30)).text


async def test_a_request_wakes_a_resting_task_and_waits_for_its_answer(monkeypatch):
    monkeypatch.setattr("skillward.demand.until_beat", lambda: 3600)
    demand, answers = Demand(), []

    async def ask():
        while True:
            answers.append(len(answers))
            await demand.pause()

    task = asyncio.create_task(ask())
    await until(lambda: demand.resting)
    await asyncio.gather(demand.met(), demand.met())
    task.cancel()
    assert answers == [0, 1]
