"""The migration when processes race for it or die in it, and a process that a later migration overtakes."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from skillward import Limits, StoreError
from tests.deployment.clients import handle_in, tool
from tests.faults.scale import scaled
from tests.support.processes import serving
from tests.upgrade.released import FORMAT, ReleasedHome
from tests.upgrade.sources import NOTES

KILLS = scaled(12, 1000)
"""The full form kills at every step."""


class Opener:
    def __init__(self, process):
        self._process = process

    def start(self, home, fatal_step=0):
        print(json.dumps([str(home.folder), home.database_url, fatal_step]), file=self._process.stdin, flush=True)

    def answer(self):
        return self._process.stdout.readline().strip()


@contextmanager
def openers(count):
    command = [sys.executable, "-P", Path(__file__).with_name("opener.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        started = [Opener(stack.enter_context(subprocess.Popen(command, **pipes))) for _ in range(count)]
        assert [opener.answer() for opener in started] == ["ready"] * count
        yield started


@pytest.fixture
def restore(request, tmp_path, database_url, sources):
    """Makes one more copy of the released home, on the same kind of database."""

    def restore(name):
        url = database_url and request.getfixturevalue("postgres").new_database()
        return ReleasedHome(tmp_path / name, url, sources)

    return restore


async def test_processes_that_open_the_home_at_once_migrate_it_once(released, restore):
    alone = restore("alone")
    with openers(4) as processes:
        for opener in processes:
            opener.start(released)
        answers = [opener.answer() for opener in processes]
    assert all(answer.isdecimal() for answer in answers), answers
    async with released.host() as host, alone.host():
        assert released.row_counts() == alone.row_counts()
        await released.assert_whole(host)
    assert released.format() != FORMAT


@pytest.mark.timeout(scaled(180, 1800))
async def test_a_kill_at_any_step_of_the_migration_leaves_a_home_that_opens_whole(released, restore, sources):
    sources.crm.stop()  # So that its files can come only from what the released version cached.
    formats = set()
    with openers(1) as (opener,):
        opener.start(released)
        steps, counts = int(opener.answer()), released.row_counts()
        spread = range(1, steps + 1, max(1, steps // KILLS))
        for step in sorted({*spread, *range(max(1, steps - 3), steps + 1)}):
            home = restore(f"killed-at-{step}")
            opener.start(home, step)
            assert opener.answer() == "killed", step
            formats.add(home.format())
            async with home.host() as host:
                assert home.row_counts() == counts, step
                await home.assert_whole(host)
                assert await host.read("crm:orders", "notes.md") == NOTES.encode()
            if not home.database_url:
                assert home.query("PRAGMA integrity_check") == [("ok",)]
                assert home.query("PRAGMA foreign_key_check") == []
    assert formats == {FORMAT, released.format()}
    assert len(formats) == 2, "Kills should land both before and after the commit."


def move_to_a_later_format(home, *, new_revision):
    with home.connection() as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
        if new_revision:
            connection.execute("UPDATE state SET revision = revision + 1")


@pytest.mark.parametrize("new_revision", [False, True], ids=["same-revision", "new-revision"])
@pytest.mark.parametrize("first", ["load", "call", "approve"])
async def test_a_running_host_stops_at_a_later_format(released, sources, first, new_revision):
    """Whichever it is asked for `first` has to notice by itself."""
    async with released.host(limits=Limits(fresh_min_seconds=600, fresh_max_seconds=600)) as host:
        pending = (await host.inspect("docs:drafts")).skill
        loaded = await host.load("crm:orders")
        actions = {
            "load": lambda: host.load("crm:orders"),
            "read": lambda: host.read(loaded, "notes.md"),
            "call": lambda: host.call(loaded, "lookup", {}),
            "approve": lambda: host.approve(pending),
            "deny": lambda: host.deny("docs:refunds"),
            "add": lambda: host.add("more", sources.crm.url),
            "remove": lambda: host.remove("team"),
        }
        move_to_a_later_format(released, new_revision=new_revision)
        before = released.tables()
        for action in (actions.pop(first), *actions.values()):
            with pytest.raises(StoreError, match=r"(?i)upgrade Skillward"):
                await action()
    assert released.tables() == before
    assert sources.crm.seen("tools/call") == []


@pytest.mark.parametrize("new_revision", [False, True], ids=["same-revision", "new-revision"])
def test_a_running_gateway_stops_at_a_later_format(released, sources, tmp_path, new_revision):
    secret, log = released.facts["secrets"]["support-bot"], tmp_path / "gateway.log"
    with log.open("w") as errors, serving("gateway", env=released.environment(), stderr=errors) as url:
        port = urlsplit(url).port
        handle = handle_in(tool(port, secret, "load_skill", id="crm:orders"))
        move_to_a_later_format(released, new_revision=new_revision)
        records = released.query("SELECT count(*) FROM audit")
        replies = [
            tool(port, secret, "load_skill", id="crm:orders"),
            tool(port, secret, "read_skill_file", handle=handle, path="notes.md"),
            tool(port, secret, "call_skill_tool", handle=handle, tool="lookup", arguments={}),
        ]
    said = "".join(body for _, body in replies)
    assert "for an order" not in said
    assert NOTES.strip() not in said
    assert sources.crm.seen("tools/call") == []
    assert released.query("SELECT count(*) FROM audit") == records
    assert "upgrade skillward" in (said + log.read_text()).lower()
