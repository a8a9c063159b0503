"""A `Host` over the misbehaving server. Import the fixtures into a `conftest.py`."""

import asyncio
from contextlib import contextmanager

import pytest

from skillward import Host, Limits
from tests.support.misbehaving import Misbehaving

ALWAYS_STALE = Limits(fresh_min_seconds=0, fresh_max_seconds=0)
ID = "docs:refunds"
URI = "skill://refunds/SKILL.md"
NOTES = "skill://refunds/references/notes.md"


@pytest.fixture
def server():
    """Serves `refunds`, which links to `references/notes.md`."""
    with Misbehaving() as server:
        server.add("refunds", {"references/notes.md": "Thirty days.\n"}, body="See [notes](references/notes.md).\n")
        yield server


@pytest.fixture
async def host(server, tmp_path):
    """Knows `server` as `docs`, and asks it again before every delivery."""
    async with Host(actor="reviewer", limits=ALWAYS_STALE, project=tmp_path) as host:
        await host.add("docs", server.url)
        yield host


async def approved(host, skill_id=ID, **terms):
    await host.refresh()
    return (await host.approve(await host.skill(skill_id), **terms))[0]


async def statuses(host, refresh=True):
    return {skill.id: skill.status for skill in await host.list(refresh=refresh)}


@contextmanager
def refused(host, error, rule):
    """The block raises `error` for `rule`, the audit's last word is that refusal, and nothing was delivered."""
    before = len(list(host.audit()))
    with pytest.raises(error) as caught:
        yield caught
    assert caught.value.rule == rule, caught.value.for_people()
    records = list(host.audit())[before:]
    assert (records[-1]["outcome"], records[-1]["rule"]) == ("refused", rule)
    assert "delivered" not in [record["outcome"] for record in records]


def held(host):
    """The bytes that the store holds, of any skill."""
    with host._state.store.database.reading() as connection:
        return sorted(bytes(data) for (data,) in connection.exec_driver_sql("SELECT data FROM held"))


def execute(host, statement):
    with host._state.store.database.writing() as connection:
        connection.exec_driver_sql(statement)


def in_another_process(work):
    """Run `work(host)` on a host and an event loop of its own. For a server's thread, while a request is under way."""

    async def run():
        async with Host(actor="second") as other:
            await work(other)

    asyncio.run(run())
