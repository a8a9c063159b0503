"""SIGKILL inside each kind of write. The store opens, keeps what it acknowledged, verifies, and gathers no litter."""

import random
import re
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
    assert {path.name for path in home.iterdir()} <= {"skillward.db", "cache"}
    return statuses, records


def write_skills(body="First.\n"):
    for number in range(SKILLS):
        write_skill("skills", f"s{number}", body=body)
    return [f"docs:s{number}" for number in range(SKILLS)]


async def test_kills_during_approve(forks, home):
    ids, killer = write_skills(), Killer(forks, "skillward.host.decisions._approve")
    forks.admit("docs", "skills")
    for number in killer.rounds():
        kept, *batch = ids[number % SKILLS :] + ids[: number % SKILLS]
        async with Host() as host:
            await host.deny(*batch)
            await host.approve(await host.skill(kept))
            await host.note_shown(await host.list(refresh=False))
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
            await host.approve(*[skill for skill in await host.list() if skill.status != "denied"])
            before = host.verify_audit().records
        write_skills(f"Version {number}.\n")
        killer.run("list")
        statuses, records = await opened(home)
        assert statuses.pop(ids[0]) == "denied"
        assert (set(statuses.values()), len(records) - before) in (({"approved"}, 0), ({"changed"}, SKILLS))


async def test_kills_during_cache_writes(forks, home):
    data, killer = random.Random(0).randbytes(8 * MIB), Killer(forks, "skillward.store.cache.ByteCache.put")
    write_skill("skills", "big", {"data.bin": data})
    forks.admit("docs", "skills")
    for _ in killer.rounds():
        command = killer.run("load", "docs:big", "data.bin")
        statuses, records = await opened(home)
        assert statuses == {"docs:big": "approved"}
        assert not command.output or records[-1]["outcome"] == "delivered"
        async with Host() as host:
            assert await host.read("docs:big", "data.bin") == data
        (cached,) = (path for path in home.glob("cache/**/*") if path.is_file())
        assert re.fullmatch("[0-9a-f]{64}", cached.name)
        cached.unlink()


async def test_kills_during_migration(forks, home):
    killer = Killer(forks, "skillward.store.database.Database._migrate")
    for _ in killer.rounds():
        shutil.rmtree(home, ignore_errors=True)
        killer.run("servers")
        async with Host() as host:
            await host.add("docs", ".")
        assert [record["event"] for record in (await opened(home))[1]] == ["add"]
