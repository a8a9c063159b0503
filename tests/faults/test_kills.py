"""SIGKILL inside each kind of write. The store opens, keeps what it acknowledged, verifies, and gathers no litter."""

import os
import random
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from skillward import Host
from skillward.limits import MIB
from tests.faults.scale import scaled
from tests.support.skills import write_skill

KILLS = scaled(3, 60)
SKILLS = 40
pytestmark = pytest.mark.timeout(scaled(180, 900))


class Killer:
    """Kills a command at a random moment of the function `place`, until `KILLS` have landed inside it."""

    def __init__(self, forks, place):
        self._forks, self._place, self._random = forks, place, random.Random(place)
        self._seconds, self.seen = None, Counter()

    def rounds(self):
        for number in range(20 * KILLS):
            if self.seen["inside"] >= KILLS:
                print(f"\n{self._place}: {dict(self.seen)}")
                return
            yield number
        pytest.fail(f"too few kills landed inside: {self.seen}")

    def run(self, *args):
        """The first command runs to its end, which tells how long the function takes."""
        with self._forks.start(*args, mark=self._place) as command:
            assert command.event() == "in", command.wait() and command.stderr
            started = time.monotonic()
            if self._seconds is None:
                command.event()
                self._seconds = max(time.monotonic() - started, 0.002)
                assert command.wait() == 0, command.stderr
                return command
            time.sleep(self._random.uniform(0, 1.2 * self._seconds))
            command.signal(signal.SIGKILL)
            inside = command.wait() == -signal.SIGKILL and command.marks[-1] == "in"
        self.seen["inside" if inside else "after"] += 1
        self._seconds *= 1.1 if inside else 0.75  # Follows the machine's load, so that kills reach the very end too.
        return command


async def opened(home):
    """Check the store, and return its statuses and records."""
    async with Host() as host:
        statuses = {skill.id: skill.status for skill in await host.list(refresh=False)}
        records = list(host.audit())
        assert host.verify_audit().records == len(records)
    with closing(sqlite3.connect(home / "skillward.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert os.listdir(home) == ["skillward.db"]
    return statuses, records


def held(home):
    with closing(sqlite3.connect(home / "skillward.db")) as database:
        return {data for (data,) in database.execute("SELECT data FROM held")}


def write_skills(body="First.\n"):
    for number in range(SKILLS):
        write_skill("skills", f"s{number}", body=body)
    return [f"docs:s{number}" for number in range(SKILLS)]


async def test_kills_during_approve(forks, home):
    ids, killer = write_skills(), Killer(forks, "skillward.host.decisions.Decider._approve")
    forks.admit("docs", "skills")
    for number in killer.rounds():
        kept, *batch = ids[number % SKILLS :] + ids[: number % SKILLS]
        async with Host() as host:
            await host.deny(*batch)
            await host.approve(await host.skill(kept))
            await host.note_listed(await host.list(refresh=False))
        command = killer.run("approve", *batch, "--yes", "--reason", number)
        statuses, records = await opened(home)
        recorded = sum(record["detail"].get("reason") == str(number) for record in records)
        assert statuses.pop(kept) == "approved"
        assert (set(statuses.values()), recorded) in (({"denied"}, 0), ({"approved"}, len(batch)))
        assert recorded or "Approved" not in command.stdout


async def test_kills_during_refresh(forks, home):
    ids, killer = write_skills(), Killer(forks, "skillward.host.refresh.record_observation")
    forks.admit("docs", "skills")
    forks.run("deny", ids[0])
    for number in killer.rounds():
        async with Host() as host:
            # All of them resemble the denied one, so this must not count as a bulk approval.
            await host.approve(*[skill for skill in await host.list() if skill.status != "denied"], bulk=False)
            before = host.verify_audit().records
        write_skills(f"Version {number}.\n")
        killer.run("list")
        statuses, records = await opened(home)
        assert statuses.pop(ids[0]) == "denied"
        assert (set(statuses.values()), len(records) - before) in (({"approved"}, 0), ({"changed"}, SKILLS))


async def test_kills_while_an_approval_s_bytes_are_held(forks, home):
    killer = Killer(forks, "skillward.store.store.Store.hold")
    for number in killer.rounds():
        data = random.Random(number).randbytes(8 * MIB)
        folder = write_skill("skills", "big", {"data.bin": data})
        forks.run("add", "docs", "skills")
        forks.run("list")
        command = killer.run("approve", "docs:big", "--yes")
        status = (await opened(home))[0]["docs:big"]
        whole = {data, (folder / "SKILL.md").read_bytes()}
        assert (status, held(home)) in (("pending", set()), ("pending", whole), ("approved", whole))
        assert status == "approved" or "Approved" not in command.stdout
        forks.run("approve", "docs:big", "--yes")
        shutil.rmtree("skills")
        async with Host() as host:
            assert await host.read("docs:big", "data.bin") == data
            await host.remove("docs")
        assert not held(home)


async def test_kills_while_a_server_s_file_is_held(forks, server, home):
    data, killer = random.Random(0).randbytes(8 * MIB), Killer(forks, "skillward.store.store.Store.hold")
    server.add("refunds", {"data.bin": data})
    for _ in killer.rounds():
        forks.admit("docs", server.url)
        command = killer.run("load", "docs:refunds", "data.bin")
        statuses, records = await opened(home)
        assert statuses == {"docs:refunds": "approved"}
        assert held(home) <= {data}
        assert not command.output or records[-1]["outcome"] == "delivered"
        async with Host() as host:
            assert await host.read("docs:refunds", "data.bin") == data
            assert held(home) == {data}
            await host.remove("docs")


@pytest.mark.parametrize(
    "place",
    [
        "skillward.store.database.Database._migrate",
        "alembic.operations.Operations.execute",  # Only migration 0002 calls this, with its work half done.
    ],
    ids=["any", "0002"],
)
async def test_kills_during_the_migrations_of_a_new_home(forks, home, place):
    killer = Killer(forks, place)
    for _ in killer.rounds():
        shutil.rmtree(home, ignore_errors=True)
        killer.run("servers")
        async with Host() as host:
            await host.add("docs", write_skill("skills", "refunds").parent)
            await host.approve(*await host.list())
        statuses, records = await opened(home)
        assert statuses == {"docs:refunds": "approved"}
        assert [record["event"] for record in records] == ["add", "offer", "approve"]
