import json
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import date

import pytest

from skillward.cli.terminal import to_json
from skillward.errors import SkillwardError
from skillward.store.audit import chain as audit, verification
from skillward.store.audit.chain import ChainBroken, Record
from skillward.store.audit.query import AuditSearch, Filter
from skillward.store.audit.tally import AuditTally
from skillward.store.database import Database
from tests.support.processes import skillward

WRITER = """
import asyncio, pathlib, sys
from skillward.store.audit.chain import Record
from skillward.store.recorder import Recorder
from skillward.store.store import Store
async def main():
    recorder = Recorder(Store(pathlib.Path(sys.argv[1]), sys.argv[2]))
    print(flush=True); sys.stdin.read()
    for group in range(50):
        await asyncio.gather(*(recorder.record(Record(actor=sys.argv[3], event="e", outcome="o")) for _ in range(4)))
asyncio.run(main())
"""
sqlite_only = pytest.mark.parametrize("database_url", [None])


def write(database, *actors):
    with database.writing() as connection:
        audit.append(connection, [Record(actor=actor, event="read", outcome="delivered") for actor in actors])


def start_writers(stack, home, database_url, count):
    """Processes that each write 200 records, starting together."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITER, home, database_url or ""]
    writers = [stack.enter_context(subprocess.Popen([*command, str(n)], **pipes)) for n in range(count)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    return writers


def edit(database, *statements):
    with database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def verify(database, head=None):
    with database.reading() as connection:
        return verification.verify(connection, head)


@pytest.fixture
def database(store):
    write(store.database, "YWJj", "b", "c")
    write(store.database, "d", "é\t\\N\n")
    return store.database


def test_an_earlier_head_holds_as_the_chain_grows(database):
    head = verify(database).head
    write(database, "f")
    assert verify(database, head).records == 6
    with database.reading() as connection:
        assert [record["actor"] for record in audit.read(connection)] == ["YWJj", "b", "c", "d", "é\t\\N\n", "f"]


def test_an_edit_to_any_column_shows(database):
    for column in ("time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "detail", "hash"):
        with database.writing() as connection:
            connection.exec_driver_sql(f"UPDATE audit SET {column} = {column} || 'x' WHERE id = 2")
            with pytest.raises(ChainBroken, match="Record 2 does not match"):
                verification.verify(connection)
            connection.rollback()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM audit WHERE id = 1", "removed or moved"),
        ("DELETE FROM audit WHERE id = 3", "removed or moved"),
        ("UPDATE audit SET id = 99 WHERE id = 2", "removed or moved"),
        ("DELETE FROM audit WHERE id = 5", "was cut"),
        ("DELETE FROM audit_lanes", "past its end"),
    ],
)
def test_a_removed_or_reordered_record_shows(database, statement, message):
    edit(database, statement)
    with pytest.raises(ChainBroken, match=message):
        verify(database)


@pytest.mark.parametrize(("rewritten", "message"), [((), "was cut"), (("x", "y"), "recomputed")])
def test_only_a_noted_head_shows_a_cut_or_recomputed_tail(database, rewritten, message):
    head = verify(database).head
    rewind = "UPDATE audit_lanes SET seq = 3, hash = (SELECT hash FROM audit WHERE id = 3)"
    edit(database, "DELETE FROM audit WHERE id > 3", rewind)
    write(database, *rewritten)
    assert verify(database).records == 3 + len(rewritten)
    with pytest.raises(ChainBroken, match=message):
        verify(database, head)


def test_only_a_noted_head_shows_a_dropped_lane(database):
    edit(database, "UPDATE audit_lanes SET lane = 7", f"INSERT INTO audit_lanes VALUES (1, 0, '{'0' * 64}')")
    write(database, "in another lane")
    edit(database, "UPDATE audit_lanes SET lane = 0 WHERE lane = 7")
    head = verify(database).head
    edit(database, "DELETE FROM audit WHERE lane = 1", "DELETE FROM audit_lanes WHERE lane = 1")
    assert verify(database).records == 5
    with pytest.raises(ChainBroken, match="Lane 1 ends"):
        verify(database, head)


@sqlite_only
@pytest.mark.parametrize(
    "change",
    [
        "audit SET actor = CAST('abc' AS BLOB)",  # Whose base64 is the actor that was there.
        "audit SET actor = CAST(x'ff' AS TEXT)",
        "audit SET detail = CAST(x'7b2261223a22ff227d' AS TEXT)",
        "audit SET hash = CAST(x'ff' AS TEXT)",
        "audit SET hash = x'00'",
        "audit SET time = time || CAST(x'ff' AS TEXT), outcome = 'refused', server = CAST(x'ff' AS TEXT)",
        "audit SET seq = 'one'",
        "audit SET lane = 0.5",
        "audit SET detail = x'00'",
        f"audit SET detail = '{'[' * 5000}'",
    ],
    ids=lambda change: change[10:40],
)
def test_a_record_of_the_wrong_type_is_named_and_hides_no_other(database, change):
    edit(database, f"UPDATE {change} WHERE id = 2")
    with pytest.raises(ChainBroken, match="Record 2 ") as caught:
        verify(database)
    assert caught.value.record == 2
    with database.reading() as connection:
        records = json.loads(to_json(list(audit.read(connection))))
    assert [record.get("damaged") for record in records] == [None, True, None, None, None]
    search = AuditSearch(database)
    assert next(search.batches(Filter())) == search.page(Filter()).records[::-1] == records
    assert len(search.page(Filter(since=date(2020, 1, 1))).records) == 5
    AuditTally(database).advance()
    assert AuditTally(database).size().uncounted == 0


@sqlite_only
@pytest.mark.parametrize("change", ["seq = 'five'", "hash = x'00'"])
def test_a_lane_of_the_wrong_type_stops_writers_with_a_message(database, change):
    edit(database, f"UPDATE audit_lanes SET {change}")
    for action in (verify, lambda database: write(database, "a")):
        with pytest.raises(SkillwardError, match="damaged"):
            action(database)


@sqlite_only
def test_a_damaged_page_reads_as_a_broken_chain(database, home):
    write(database, *["filler"] * 1000, "marked", *["filler"] * 100)
    database.close()
    data = (file := home / "skillward.db").read_bytes()
    page = data.index(b"marked") // 4096 * 4096
    file.write_bytes(data[:page] + b"\xff" * 4096 + data[page + 4096 :])
    with closing(Database(home)) as reopened, pytest.raises(ChainBroken, match="damaged: a record after the first"):
        verify(reopened)


def test_an_edited_time_does_not_reach_the_chart(database):
    edit(database, "UPDATE audit SET outcome = 'refused', time = '2026-07-28Tno' WHERE id = 2")
    AuditTally(database).advance()
    assert AuditTally(database).by_hour(since="2026", until="2027") == []


@sqlite_only
def test_the_command_names_a_record_of_the_wrong_type(database):
    edit(database, "UPDATE audit SET fingerprint = x'00', uri = CAST(x'ff' AS TEXT) WHERE id = 2")
    assert "Record 2 was edited" in skillward("audit", "--verify", code=1).stderr
    assert ["record 2 is damaged" in line for line in skillward("audit").stdout.splitlines()] == [0, 1, 0, 0, 0]
    assert [json.loads(line)["id"] for line in skillward("audit", "--json").stdout.splitlines()] == [1, 2, 3, 4, 5]


def test_the_chain_verifies_while_many_processes_write(store, home, database_url):
    with ExitStack() as stack:
        writers = start_writers(stack, home, database_url, 5)
        head = None
        while any(writer.poll() is None for writer in writers):
            head = verify(store.database, head).head or None
    assert [writer.returncode for writer in writers] == [0] * 5
    assert verify(store.database, head).records == 5 * 200


def test_recorders_on_postgresql_do_not_wait_for_each_other(home, postgres_url):
    row = audit.row_of(Record(actor="a", event="read", outcome="delivered"))
    with closing(Database(home, postgres_url)) as database:
        for _ in range(2):  # Opening lanes, then taking them again.
            with ExitStack() as open_together:
                for driver in [open_together.enter_context(database.recording()) for _ in range(5)]:
                    audit.append_rows(driver, [row])
        chain = verify(database)
    assert [lane.split(":")[:2] for lane in chain.head.split(",")] == [[str(n), "2"] for n in range(5)]
