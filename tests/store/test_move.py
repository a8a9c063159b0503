import asyncio
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa

from skillward import Host
from skillward.errors import StoreError, UsageError
from skillward.store.audit.chain import ChainBroken
from skillward.store.database import Database
from skillward.store.move import move
from skillward.store.schema import metadata
from skillward.store.tokens import Tokens
from tests.support.hosts import ID, approved
from tests.support.postgres import PASSWORD
from tests.support.processes import skillward


@pytest.fixture
def database_url():
    return None


def contents(database):
    with database.reading() as connection:
        return {name: set(connection.execute(sa.select(table))) for name, table in metadata.tables.items()}


async def test_every_table_arrives_and_the_chain_goes_on(host, server, home, postgres_url):
    await host.note_listed([await approved(host, reason="Tab\t, \\N and я")])
    await host.load(ID)
    server.add("denied", body="Other.")
    await host.deny((await host.skill("docs:denied", discover=True)).id)
    Tokens(host._state.store.database).create("ci", role="agent", groups=(), lifetime=timedelta(1), actor="admin")
    before, chain = contents(host._state.store.database), host.verify_audit()
    done = skillward("move", postgres_url)
    assert chain.head in done.stdout
    assert PASSWORD not in done.stdout + done.stderr
    async with Host(home, database_url=postgres_url) as moved:
        assert contents(moved._state.store.database) == before
        await moved.load(ID)
        assert moved.verify_audit(chain.head).records == chain.records + 1
    with pytest.raises(StoreError, match="Set SKILLWARD_DATABASE_URL"):
        Host(home)


async def test_what_is_delivered_during_a_move_is_in_the_copy(host, home, postgres_url):
    skill, delivered = await approved(host), []

    async def agent():
        while True:
            delivered.append(await host.load(skill))
            await asyncio.sleep(0.001)

    await host.load(skill)
    stopped, _ = await asyncio.gather(agent(), asyncio.to_thread(move, home, postgres_url), return_exceptions=True)
    assert stopped.rule == "moved-away"
    async with Host(home, database_url=postgres_url) as moved:
        assert [record["outcome"] for record in moved.audit()].count("delivered") == len(delivered) + 1


async def test_a_database_in_use_is_refused(host, home, postgres_url, server):
    async with Host(home, database_url=postgres_url) as other:
        await other.add("theirs", server.url)
        with pytest.raises(UsageError, match="already has rows"):
            move(home, postgres_url)
        assert [s.label for s in other.servers()] == ["theirs"]
    assert (await approved(host)).status == "approved"


async def test_a_broken_chain_moves_nothing(host, home, postgres_url):
    with host._state.store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE audit SET actor = 'another'")
    with closing(Database(home, postgres_url)) as target:
        empty = contents(target)
        with pytest.raises(ChainBroken):
            move(home, postgres_url)
        assert contents(target) == empty
    assert len(host.servers()) == 1


def test_a_home_without_a_database_is_refused(home, postgres_url):
    with pytest.raises(UsageError, match="no skillward"):
        move(home, postgres_url)
