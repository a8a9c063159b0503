import asyncio

import pytest

from skillward.errors import SkillwardError, StoreError
from skillward.limits import Limits
from skillward.store import postgresql
from skillward.store.database import Database
from tests.support.hosts import ID, approved
from tests.support.postgres import PASSWORD


@pytest.fixture
def database_url(postgres_url):
    return f"{postgres_url}?connect_timeout=2"


def deliveries(host):
    host.verify_audit()
    return [record["outcome"] for record in host.audit()].count("delivered")


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_while_idle_costs_no_request_and_no_record(host, postgres, crash):
    skill = await approved(host)
    await host.load(skill)
    postgres.restart(crash=crash)
    await host.load(skill)
    assert deliveries(host) == 2


async def test_nothing_is_delivered_while_the_database_is_down(host, postgres):
    skill = await approved(host)
    await host.load(skill)
    postgres.stop()
    try:
        with pytest.raises(StoreError) as caught:
            await host.load(skill)
    finally:
        postgres.start()
    assert PASSWORD not in caught.value.for_people()
    await host.load(skill)
    assert deliveries(host) == 2


async def test_a_database_that_hangs_fails_requests_and_is_taken_up_again(host, postgres, monkeypatch):
    skill = await approved(host)
    await host.load(skill)
    with monkeypatch.context() as patch, postgres.frozen():
        patch.setattr(postgresql, "LIMITS", Limits(database_silence_seconds=0.3))
        with pytest.raises(StoreError):
            await host.load(skill)
    await host.load(skill)
    assert deliveries(host) == 2


def test_a_hang_inside_a_transaction_ends_it(store, postgres, monkeypatch, caplog):
    revision = store.sync().revision

    def hang():
        with store.database.recording() as driver, monkeypatch.context() as patch, postgres.frozen():
            patch.setattr(postgresql, "LIMITS", Limits(database_silence_seconds=0.3))
            driver.execute("SELECT 1")

    with pytest.raises(StoreError) as caught:
        hang()
    assert "no answer" in caught.value.detail
    assert store.sync().revision == revision
    assert not caplog.records


async def test_a_replica_that_freezes_while_recording_cannot_block_a_denial(host, replica):
    await approved(host)
    with pytest.raises(StoreError), host._state.store.database.recording():
        await asyncio.wait_for(replica.deny(ID), 30)
    assert (await host.skill(ID)).status == "denied"


def test_commits_are_durable_whatever_the_default(store, home, database_url):
    with store.database.writing() as connection:
        connection.exec_driver_sql(f"ALTER DATABASE {connection.engine.url.database} SET synchronous_commit = off")
    store.database.close()
    with store.database.recording() as driver:
        assert driver.execute("SHOW synchronous_commit").fetchone() == ("on",)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://skillward:hunter2@{at}/postgres",
        "postgresql://skillward@{at}/postgres?password=hunter2",
        "postgresql://skillward:x@hunter2@{at}/postgres",
        "postgresql://skillward:hunter2@{at}/postgres?nonsense=1",
        "postgresql://skillward:hunter2/postgres",
        "mysql://skillward:hunter2@{at}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_message_shows_the_password(home, postgres, url):
    with pytest.raises(SkillwardError) as caught:
        Database(home, url.format(at=f"127.0.0.1:{postgres.port}"))
    assert "hunter2" not in caught.value.for_people()
