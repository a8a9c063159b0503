import asyncio
import threading

import pytest

from skillward.errors import ApprovalNeeded, StoreError
from skillward.limits import Limits
from skillward.store import postgresql, recorder as recorder_module
from skillward.store.audit import chain as audit
from skillward.store.audit.chain import Record
from skillward.store.audit.verification import verify
from skillward.store.recorder import Recorder
from tests.support.hosts import ID, approved
from tests.support.processes import eventually

RECORDER = "FROM pg_stat_activity WHERE query LIKE '%%WITH advanced%%' AND pid <> pg_backend_pid()"


def record(actor):
    return Record(actor=actor, event="read", outcome="delivered")


def actors(store):
    with store.database.reading() as connection:
        verify(connection)
        return [record["actor"] for record in audit.read(connection)]


@pytest.fixture
async def recorder(store):
    recorder = Recorder(store)
    store.sync()
    yield recorder
    await recorder.close()


async def test_a_failed_condition_costs_only_its_own_record(store, recorder):
    def refuse(_):
        raise ApprovalNeeded("No.")

    group = [recorder.record(record("a")), recorder.record(record("b"), refuse), recorder.record(record("c"))]
    results = await asyncio.gather(*group, return_exceptions=True)
    assert [type(result) for result in results] == [type(None), ApprovalNeeded, type(None)]
    assert actors(store) == ["a", "c"]


async def test_text_that_no_database_holds_is_spelled_out(store, recorder):
    await asyncio.gather(*(recorder.record(record(actor)) for actor in ("a\0", "\udcff", "я")))
    assert actors(store) == ["a<U+0000>", "<U+DCFF>", "я"]


async def test_text_is_stored_as_it_is_given(store, recorder):
    given = ["first", "'); COMMIT; --", "\\'\"\\u0000", "%s %(x)s ? $1 $$", "\t\r\n\x01\u2028\U0001f600", "", "null"]
    await recorder.record(record(given[0]))  # It opens a lane, and later groups take another path.
    await asyncio.gather(*(recorder.record(record(actor)) for actor in given[1:]))
    assert actors(store) == given


async def test_a_cancelled_caller_does_not_disturb_its_group(store, recorder):
    first, second = recorder.record(record("a")), recorder.record(record("b"))
    first.cancel()
    await second
    assert actors(store) == ["a", "b"]


async def test_a_commit_that_fails_confirms_nothing_and_the_next_works(store, recorder):
    def rename(old, new):
        with store.database.writing() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    rename("audit", "elsewhere")
    with pytest.raises(StoreError):
        await recorder.record(record("a"))
    rename("elsewhere", "audit")
    await recorder.record(record("b"))
    assert actors(store) == ["b"]


async def test_waiting_for_a_lock_leaves_the_event_loop_free(store, recorder):
    with store.database.writing() as connection:
        store.database.stop_recorders(connection)
        done = recorder.record(record("a"))
        assert not (await asyncio.wait([done], timeout=0.1))[0]
    await done
    assert actors(store) == ["a"]


@pytest.mark.parametrize("database_url", [None])
async def test_commits_leave_the_event_loop_when_they_are_slow(recorder, monkeypatch):
    monkeypatch.setattr(recorder_module, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(recorder_module, "_RETURN_SECONDS", 1000)
    threads = []
    for _ in range(2):
        await recorder.record(record("a"), lambda _: threads.append(threading.current_thread()))
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
class TestABusyRecorder:
    @pytest.fixture
    async def busy(self, recorder, monkeypatch):
        monkeypatch.setattr(recorder_module, "_BUSY_SECONDS", 1000)
        for actor in "ab":
            await recorder.record(record(actor))
        return recorder

    async def test_needs_one_round_trip(self, store, busy, monkeypatch):
        monkeypatch.setattr(store.database, "recording", None)
        await asyncio.gather(busy.record(record("c")), busy.record(record("я'\\")))
        assert actors(store) == [*"abc", "я'\\"]

    async def test_records_nothing_after_it_has_given_up(self, store, recorder, postgres, monkeypatch):
        await recorder.record(record("a"))
        await recorder.record(record("b"))
        recorder._busy_until += 1000
        with monkeypatch.context() as patch, postgres.frozen():
            patch.setattr(postgresql, "LIMITS", Limits(database_silence_seconds=0.3))
            with pytest.raises(StoreError):
                await recorder.record(record("c"))
        with store.database.reading() as connection:
            eventually(lambda: connection.rollback() or not connection.exec_driver_sql(f"SELECT 1 {RECORDER}").all())
        assert actors(store) == [*"ab"]

    async def test_follows_another_writer_in_its_lane(self, store, busy):
        with store.database.writing() as connection:
            audit.append(connection, [record("c")])
        await busy.record(record("d"))
        with store.database.writing() as connection:
            audit.append(connection, [record("e")])
            await busy.record(record("f"))  # It does not wait for the lane.
        assert actors(store) == [*"abcdef"]

    async def test_tests_its_condition_again_after_a_decision_that_it_waited_for(self, store, busy):
        before = store.snapshot.revision

        def unchanged(snapshot):
            if snapshot.revision != before:
                raise ApprovalNeeded("No.")

        with store.database.writing() as connection:
            connection.exec_driver_sql("UPDATE state SET revision = revision + 1")
            store.database.stop_recorders(connection)
            done = busy.record(record("c"), unchanged)
            assert not (await asyncio.wait([done], timeout=0.1))[0]
        with pytest.raises(ApprovalNeeded):
            await done
        assert actors(store) == [*"ab"]

    @pytest.mark.parametrize(
        "fault",
        [
            "UPDATE alembic_version SET version_num = 'later'",
            "ALTER TABLE audit ADD CHECK (actor <> 'c')",
            f"SELECT pg_terminate_backend(pid, 30000) {RECORDER}",
        ],
    )
    async def test_confirms_nothing_that_was_not_committed(self, store, busy, fault):
        with store.database.writing() as connection:
            connection.exec_driver_sql(fault)
        with pytest.raises(StoreError):
            await busy.record(record("c"))
        assert actors(store) == [*"ab"]


async def test_a_denial_elsewhere_stops_the_very_next_delivery(host, replica):
    skill = await approved(host)
    await host.load(skill)
    await replica.deny(ID)
    with pytest.raises(ApprovalNeeded, match="denied"):
        await host.load(skill)


async def test_a_denial_waits_for_a_delivery_that_is_being_recorded(host, replica):
    await approved(host)
    with host._state.store.database.recording() as driver:
        denial = asyncio.create_task(replica.deny(ID))
        assert not (await asyncio.wait([denial], timeout=0.3))[0]
        audit.append_rows(driver, [audit.row_of(record("agent"))])
    await denial
    assert [record["outcome"] for record in host.audit()][-2:] == ["delivered", "denied"]


async def test_under_load_no_delivery_is_recorded_after_the_denial(host, replica):
    skill, busy = await approved(host), asyncio.Event()

    async def agent():
        for count in range(20_000):
            try:
                await host.load(skill)
            except ApprovalNeeded:
                return count
            busy.set()
        pytest.fail("the denial never got its turn")

    agents = asyncio.gather(*(agent() for _ in range(8)))
    await busy.wait()
    await replica.deny(ID)
    delivered = sum(await agents)
    outcomes = [record["outcome"] for record in host.audit()]
    assert outcomes.count("delivered") == outcomes[: outcomes.index("denied")].count("delivered") == delivered
    assert host.verify_audit().records == len(outcomes)
