import errno
import json
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date, datetime, timedelta, timezone

import pytest

from skillward import UsageError
from skillward.store.audit import chain, pruning, verification
from skillward.store.audit.archive import Archive
from skillward.store.audit.chain import ChainBroken, Record
from skillward.store.audit.query import AuditSearch, Filter
from skillward.store.audit.tally import AuditTally
from skillward.store.store import Store
from tests.store.test_audit import edit, sqlite_only, start_writers
from tests.support.hosts import ID, URI, approved
from tests.support.processes import skillward

LOAD = chain.row_of(Record(actor="é\n", event="load", outcome="delivered", server="docs", detail={"n": 1e16}))
FUTURE = date(2999, 1, 1)
# Kills itself as it is about to make its Nth call that makes something durable.
KILLED = """
import datetime, itertools, os, pathlib, signal, sys
import sqlalchemy
from skillward.store.audit import pruning
from skillward.store.store import Store
database, calls = Store(pathlib.Path(sys.argv[1]), sys.argv[2]).database, itertools.count()
def fatal(function):
    def call(*arguments):
        if next(calls) == int(sys.argv[4]):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return call
os.fsync, os.link, sqlalchemy.Connection.commit = map(fatal, (os.fsync, os.link, sqlalchemy.Connection.commit))
pruning._STEP = 6
pruning.prune(database, datetime.date(2020, 1, 3), pathlib.Path(sys.argv[3]), "admin")
"""


def day(number):
    return date(2020, 1, number)


def write(database, when, records=2):
    """That many records three times, on PostgreSQL in three lanes."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as together:
        patch.setattr(chain, "now", lambda: f"{when}T12:00:00.000Z")
        for _ in range(3):
            chain.append_rows(together.enter_context(database.recording()), [LOAD] * records)
            if database.sqlite:
                together.close()


def verify(database, *archives, head=None):
    with database.reading() as connection:
        return verification.verify(connection, head, [*map(Archive, archives)])


def alone(*archives, head=None):
    return verification.verify(None, head, [*map(Archive, archives)])


def records(database):
    with database.reading() as connection:
        return list(chain.read(connection))


@pytest.fixture
def database(store):
    """Six records on each of four days."""
    for number in range(1, 5):
        write(store.database, day(number))
    return store.database


@pytest.fixture
def prune(database, tmp_path):
    return lambda before, name="a": pruning.prune(database, before, tmp_path / name, "admin")


def test_both_parts_and_their_link_verify_and_nothing_is_lost(database, prune, tmp_path):
    before, pruned, file = records(database), prune(day(3)), tmp_path / "a"
    assert (pruned.records, pruned.moved) == (12, 12)
    *kept, last = records(database)
    assert [*Archive(file).records(), *kept] == before
    assert (last["actor"], last["event"], last["outcome"]) == ("admin", "prune", "archived")
    assert (last["detail"]["records"], last["detail"]["through"]) == (12, pruned.head)
    assert alone(file, head=pruned.head) == (12, pruned.head)
    assert (verify(database).records, verify(database).earlier) == (13, 12)
    assert (verify(database, file).records, verify(database, file).earlier) == (25, 0)
    assert AuditTally(database).by_hour(since="2020", until="2020-01-01T23") == [("2020-01-01T12", 6, 0)]
    assert (os.listdir(tmp_path), file.stat().st_mode & 0o777) == (["a"], 0o600)


def test_several_prunes_link_in_any_order_and_a_missing_one_shows(database, prune, tmp_path):
    a, b, c = files = [tmp_path / name for name in "abc"]
    for file, before in zip(files, (day(2), day(3), FUTURE), strict=True):
        prune(before, file.name)
    assert [record["id"] for record in records(database)] == [27]
    assert verify(database, c, a, b, a).records == 27
    assert verify(database, b, c).earlier == 6
    for check in (lambda: verify(database, a, c), lambda: verify(database, a, b), lambda: alone(a, c)):
        with pytest.raises(ChainBroken, match="an archive is missing"):
            check()


def test_a_saved_head_is_checked_wherever_its_records_are_and_never_passed_over(database, prune, tmp_path):
    head = verify(database).head
    write(database, day(5))
    prune(day(2))
    assert verify(database, head=head).records
    with pytest.raises(UsageError, match="past these archives"):
        alone(tmp_path / "a", head=head)
    prune(day(6), "b")
    with pytest.raises(UsageError, match="which was pruned"):
        verify(database, head=head)
    assert verify(database, tmp_path / "b", head=head).earlier == 6
    with pytest.raises(ChainBroken, match="recomputed"):
        verify(database, tmp_path / "b", head=head[:-64] + "f" * 64)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM audit WHERE id = 13",
        "DELETE FROM audit WHERE time < '2020-01-04'",
        "DELETE FROM audit WHERE event = 'load'",
        "DELETE FROM audit WHERE event = 'prune'",
        "DELETE FROM audit",
        "UPDATE audit SET detail = '{\"through\": 1}' WHERE event = 'prune'",
        "UPDATE audit SET id = 1, seq = 1 WHERE id = 13",
    ],
)
def test_after_a_prune_work_by_hand_still_shows(database, prune, statement):
    prune(day(3))
    edit(database, statement)
    with pytest.raises(ChainBroken):
        verify(database)


@pytest.mark.parametrize("broken", [2, 24])
def test_a_broken_chain_is_not_pruned(database, prune, tmp_path, broken):
    edit(database, f"UPDATE audit SET actor = 'other' WHERE id = {broken}")
    with pytest.raises(ChainBroken, match="is not pruned") as caught:
        prune(day(3))
    *kept, last = records(database)
    assert (caught.value.record, len(kept), os.listdir(tmp_path)) == (broken, 24, [])
    assert (last["event"], last["outcome"], last["rule"]) == ("prune", "refused", "chain-broken")


@sqlite_only
def test_no_file_is_overwritten_and_no_other_audit_s_archive_is_trusted(database, prune, tmp_path):
    other = Store(tmp_path / "home").database
    write(other, day(2))
    pruning.prune(other, day(3), tmp_path / "foreign", "admin")
    other.close()
    prune(day(2), "earlier")
    (tmp_path / "notes").write_text("Mine.\n")
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")

    def everything():
        return records(database), {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    before = everything()
    for name in ("foreign", "earlier", "notes", "empty", "link", "pipe", "home", "missing/a"):
        with pytest.raises(UsageError):
            prune(day(3), name)
    assert everything() == before
    with pytest.raises(ChainBroken):
        verify(database, tmp_path / "foreign")


@sqlite_only
@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(database, prune, tmp_path, monkeypatch, has_links):
    def link(source, target, real=os.link):
        if target.name == "taken":
            target.write_text("Mine.\n")
        if not has_links:
            raise OSError(errno.EPERM, "No hard links")
        real(source, target)

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(UsageError, match="exists"):
        prune(day(3), "taken")
    assert (tmp_path / "taken").read_text() == "Mine.\n"
    assert prune(day(3)).moved == 12


@sqlite_only
def test_a_full_disk_moves_nothing(database, prune, tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        prune(day(3))
    assert (len(records(database)), os.listdir(tmp_path)) == (24, [])


@sqlite_only
def test_any_damage_to_an_archive_shows_but_saving_it_on_windows_does_not(prune, tmp_path):
    head, file, chance = prune(day(3)).head, tmp_path / "a", random.Random(1)
    whole = file.read_bytes()
    lines = whole.splitlines(keepends=True)
    damaged = [b"".join(lines[:n] + lines[n + 1 :]) for n in range(len(lines))] + [whole + lines[0], whole[:-9]]
    for _ in range(200):
        at = chance.randrange(len(whole) - len(lines[-1]))
        damaged.append(whole[:at] + bytes([chance.choice([0xFF, 0, ord("~")])]) + whole[at + 1 :])
    for data in damaged:
        file.write_bytes(data)
        with pytest.raises(ChainBroken):
            alone(file)
    file.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n") + b"\r\n")
    assert alone(file) == (12, head)


def test_a_record_from_a_slow_clock_stays_behind_a_newer_one(database, prune):
    write(database, day(1))
    assert prune(datetime(2020, 1, 2, 13, tzinfo=timezone(timedelta(hours=2)))).moved == 6
    assert verify(database).records == 25


def test_killed_at_every_durable_step_in_turn_it_verifies_and_then_finishes(database, home, database_url, tmp_path):
    file, before, seen = tmp_path / "a", records(database), set()
    AuditTally(database).advance()
    # Each run goes on from the last. Once the file is there, a run syncs it and its folder, and commits two steps.
    for survived in (0, 1, 2, 2, 3, 99):
        run = subprocess.run([sys.executable, "-c", KILLED, home, database_url or "", file, str(survived)], check=False)
        assert verify(database, *[file] * file.exists()).earlier == 0
        seen.add((file.exists(), verify(database).earlier))
        if run.returncode != -signal.SIGKILL:
            break
    assert (run.returncode, seen) == (0, {(False, 0), (True, 0), (True, 6), (True, 12)})
    assert [*Archive(file).records(), *records(database)][:-2] == before
    assert pruning.prune(database, day(3), file, "admin")[:2] == (12, 0)


def test_prunes_race_with_each_other_with_writers_and_with_verification(
    database, prune, home, database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(pruning, "_STEP", 7)
    write(database, day(5), 40)
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        start_writers(stack, home, database_url, 2)
        prunes = [pool.submit(prune, *given) for given in ((day(6), "a"), (day(6), "a"), (FUTURE, "b"))]
        while not all(each.done() for each in prunes):
            verify(database)
    assert sum(each.result().moved for each in prunes) == verify(database).earlier >= 144
    archives = list(tmp_path.iterdir())
    assert verify(database, *archives).earlier == 0
    found = [*records(database), *(record for file in archives for record in Archive(file).records())]
    assert len({record["id"] for record in found if record["event"] != "prune"}) == 144 + 2 * 200


def test_memory_does_not_grow_with_the_records(database, prune):
    peaks, sizes = [], {5: 800, 6: 3_200}
    for number, size in sizes.items():
        write(database, day(number), size)
    for number, size in sizes.items():
        tracemalloc.start()
        assert prune(day(number + 1), str(number)).moved >= 3 * size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


async def test_decisions_charts_and_searches_outlast_their_records(host, replica, tmp_path):
    await approved(host, grants=["exec"])
    await host.load(ID)
    host.prune_audit(FUTURE, tmp_path / "a")
    assert (await replica.skill(ID)).grants == ("exec",)
    assert (await replica.inspect(ID)).files
    await host.load(ID)
    host.audit_tally.advance()
    assert [each.loads for each in host.audit_tally.loaders(server="docs", uri=URI, most=9)] == [2]
    assert host.audit_tally.size() == (len(list(host.audit())), 0)
    assert AuditSearch(host._state.store.database).page(Filter()) == (list(host.audit())[::-1], None)
    assert host.verify_audit(archives=[tmp_path / "a"]).earlier == 0


@sqlite_only
def test_the_command(database, tmp_path, monkeypatch):
    file, before = tmp_path / "a.jsonl", skillward("audit", "--json").stdout.splitlines()
    assert "No record is that old" in skillward("audit", "--prune", "2019-01-01", "--to", file).stdout
    assert "such as 2026-07-28" in skillward("audit", "--prune", "03/01/2020", "--to", file, code=2).stderr
    assert "--to FILE" in skillward("audit", "--prune", "2020-01-03", code=2).stderr
    assert "Moved 12 records" in skillward("audit", "--prune", "2020-01-03", "--to", file).stdout
    assert skillward("audit", "--json", file).stdout.splitlines() == before[:12]
    assert "12 earlier records were pruned" in skillward("audit", "--verify").stdout
    assert json.loads(skillward("audit", "--verify", "--json", file).stdout)["records"] == 25
    monkeypatch.setenv("SKILLWARD_HOME", str(tmp_path / "unused"))
    assert "12 records is intact" in skillward("audit", "--verify", "--alone", file).stdout
    assert not (tmp_path / "unused").exists()
