import asyncio
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest

from skillward import Host
from skillward.errors import ApprovalNeeded, SkillwardError, StoreError, UsageError
from skillward.limits import Limits
from skillward.store import postgresql
from skillward.store.database import Database, driver_of
from skillward.store.move import move
from tests.support.hosts import ID, approved
from tests.support.postgres import PASSWORD, PgBouncer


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


@pytest.mark.parametrize("sessions", [1, 3])
async def test_replicas_work_behind_a_pooler_in_transaction_mode(home, postgres, postgres_url, server, sessions):
    """With one session, any use of a second connection inside a transaction would hang."""
    with PgBouncer(postgres, default_pool_size=sessions, server_round_robin=1) as pooler:
        url = pooler.in_front_of(postgres_url)
        async with Host(home) as alone:
            await alone.add("docs", server.url)
        move(home, url)
        async with Host(home, database_url=url) as one, Host(home / "other", database_url=url) as other:
            skill = await approved(one)

            async def agent(host):
                for _ in range(25):
                    await host.load(ID)

            await asyncio.gather(*(agent(host) for host in [one, other] * 4))
            one.tokens.create("bot", role="agent", groups=(), lifetime=timedelta(1), actor="test")
            await other.deny(ID)
            with pytest.raises(ApprovalNeeded, match="denied"):
                await one.load(skill)
            assert deliveries(other) == 200
        left = (
            "SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_cursors"
            " UNION ALL SELECT pg_listening_channels() UNION ALL SELECT name FROM pg_settings"
            " WHERE source = 'session' AND name <> 'application_name' AND name <> 'client_encoding'"
            " UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        )
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as probe:
            assert [probe.execute(left).fetchall() for _ in range(sessions)] == [[]] * sessions


@pytest.mark.parametrize(("option", "threshold"), [("", None), ("none", None), ("None", None), ("0", 0), ("5", 5)])
async def test_statements_are_prepared_only_if_the_url_asks(home, postgres_url, server, option, threshold):
    url = postgres_url + f"?prepare_threshold={option}" * bool(option)
    with closing(Database(home, url)) as database, database.reading() as connection:
        assert driver_of(connection).prepare_threshold == threshold
    async with Host(home, database_url=url) as host:
        await host.add("docs", server.url)
        await host.load(await approved(host))
        assert deliveries(host) == 1


@pytest.mark.parametrize(
    "option",
    ["prepare_threshold=-1", "autocommit=true", "row_factory=x", "plugin=x", "pgbouncer=true", "sslmode=a&sslmode=b"],
)
def test_an_option_that_cannot_be_used_is_named(home, postgres_url, option):
    with pytest.raises(UsageError, match=option.partition("=")[0]):
        Database(home, f"{postgres_url}?{option}")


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
        "postgresql://skillward:hunter2@{at}/postgres?connect_timeout=soon",
        "postgresql://skillward:hunter2@{at}/postgres?sslmode=%00",
        "postgresql://skillward:hunter2\udcff@{at}/postgres",
        "postgresql://skillward:hunter2@{at}/postgres?port=x",
        "postgresql://skillward:hunter2@a..b/postgres",
        "postgresql://skillward:hunter2@127.0.0.1:99999999999999999999/postgres",
        "postgresql://skillward:hunter2/postgres",
        "mysql://skillward:hunter2@{at}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_message_shows_the_password(home, postgres, url):
    with pytest.raises(SkillwardError) as caught:
        Database(home, url.format(at=f"127.0.0.1:{postgres.port}"))
    assert "hunter2" not in caught.value.for_people()
