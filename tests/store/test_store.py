import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta

import pytest
import sqlalchemy as sa

from skillward import Host
from skillward.errors import StoreError, UsageError
from skillward.host import servers
from skillward.store.database import driver_of
from skillward.store.records import Row
from skillward.store.snapshot import Snapshot, catch_up
from skillward.store.store import Store
from skillward.store.tokens import Tokens, hash_of
from tests.support.hosts import ID, approved, statuses
from tests.support.skills import write_skill


def create(tokens):
    return tokens.create("ci", role="agent", groups=("ops",), lifetime=timedelta(days=1), actor="admin")


async def test_decisions_reach_a_replica(host, replica, server):
    await approved(host, grants=["exec"])
    assert (await replica.load(ID)).skill.grants == ("exec",)
    assert await replica.read(ID, "references/notes.md") == b"Thirty days.\n"
    server.add("refunds", body="Other.\n")
    await replica.refresh()
    assert await statuses(host, refresh=False) == {ID: "changed"}
    await replica.deny(ID)
    assert await statuses(host, refresh=False) == {ID: "denied"}
    await host.remove("docs")
    assert await statuses(replica) == {}
    assert host._state.store.secret() == replica._state.store.secret()
    assert replica.verify_audit().records == len(list(host.audit())) == 8


async def test_catching_up_step_by_step_equals_reading_afresh(host, replica, server):
    steps = [
        lambda: server.add("other"),
        lambda: server.tool("echo"),
        lambda: server.add("other", body="Changed.\n"),
        lambda: server.skills.pop("other"),
    ]
    for step in steps:
        step()
        await host.refresh()
        stepwise = replica._state.store.sync()
        with host._state.store.database.reading() as connection:
            fresh = catch_up(connection, Snapshot())
        assert (stepwise.servers, stepwise.skills) == (fresh.servers, fresh.skills)
    assert replica._state.store.sync() is stepwise


async def test_looking_for_one_skill_decodes_no_other_and_misses_none(host, home, database_url, tmp_path):
    for folder in ("a/pdf", "b/pdf", "é/pdf", "docx", "xlsx"):
        write_skill(tmp_path / "skills", folder, {"a.md": "a"})
    (tmp_path / "skills/linked").symlink_to("docx")
    await host.remove("docs")
    await host.add("local", tmp_path / "skills", on_change="keep")
    await host.approve(*await host.list())
    write_skill(tmp_path / "skills", "b/pdf", body="Changed.\n")
    await host.refresh()

    def answers(registry):
        yield registry.ids_named({"pdf"})["pdf"]
        yield [each.id for each in registry.sharing_files_with([registry.get("local:a/pdf")])]
        yield [each.id for each in registry.updates("local")]
        yield registry.get("local:docx").aliases

    expected = list(answers(registry := await host.registry()))
    assert [len(each) for each in expected] == [3, 3, 1, 1]
    assert registry.ids_by_name["pdf"] == expected[0]
    async with Host(home, database_url=database_url) as fresh:
        registry = await fresh.registry()
        assert list(answers(registry)) == expected
        [records] = registry.snapshot.skills.values()
        assert [uri for uri, each in records.by_uri.items() if isinstance(each, Row)] == ["skill://xlsx/SKILL.md"]


async def test_a_change_between_two_statements_does_not_tear_a_snapshot(host, replica):
    await approved(host)
    old = replica._state.store.sync()
    await host.deny(ID)

    def remove_before_the_skills_are_read(_connection, _cursor, statement, *_):
        if "FROM skills" in statement and host.servers():
            servers.remove(host._state, "docs", "a")

    with replica._state.store.database.reading() as connection:
        sa.event.listen(connection, "before_cursor_execute", remove_before_the_skills_are_read)
        assert catch_up(connection, old).skills == {}


async def test_a_change_that_fails_leaves_nothing(host):
    before = host._state.store.sync()
    with suppress(ZeroDivisionError), host._state.store.changing() as change:
        change.drop_server(*before.servers.values())
        raise ZeroDivisionError
    assert host._state.store.sync() is before
    assert len(host.servers()) == 1


async def test_replicas_that_refresh_and_show_at_once_record_each_offer_once(host, replica, server):
    for number in range(20):
        server.add(f"skill-{number}")
    listings = await asyncio.gather(host.list(), replica.list())
    await asyncio.gather(*(h.note_listed(listings[0], actor="one person") for h in (host, replica) * 3))
    assert len((await host.waiting_versions("docs", actor="one person")).versions) == 21
    assert [record["event"] for record in host.audit()].count("offer") == 21


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    "change",
    ["state SET revision = 'x'", "state SET secret = x'00'", "servers SET toolsets = 5", "skills SET offered = '{'"],
)
async def test_values_of_the_wrong_type_get_a_message(host, home, change):
    await host.refresh()
    with host._state.store.database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {change}")
    store = Store(home)
    with closing(store.database), pytest.raises(StoreError, match="damaged"):
        (store.sync(), store.secret())


def test_a_token_works_until_it_is_revoked(store):
    tokens = Tokens(store.database)
    secret = create(tokens)
    assert tokens.by_hash(hash_of(secret)).groups == ("ops",)
    tokens.revoke("ci", actor="admin")
    assert tokens.by_hash(hash_of(secret)) is None
    assert tokens.by_hash(hash_of(create(tokens))).live


def test_of_those_who_create_one_name_at_once_one_succeeds(store):
    tokens = Tokens(store.database)

    def attempt(_):
        with suppress(UsageError):
            return create(tokens)

    with ThreadPoolExecutor(6) as pool:
        for _ in range(5):
            (secret,) = filter(None, pool.map(attempt, range(6)))
            assert list(tokens.all()) == [hash_of(secret)]
            tokens.revoke("ci", actor="admin")


def test_a_connection_that_outlasts_close_is_closed(home):
    store = Store(home)
    with store.database.reading() as connection:
        driver = driver_of(connection)
        store.database.close()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        driver.execute("SELECT 1")
