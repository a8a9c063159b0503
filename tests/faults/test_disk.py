"""A full disk, a read-only home, damaged files, a crowd on one home, and files edited while they are read."""

import json
import os
import random
import shutil
import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from skillward import Host
from skillward.errors import ApprovalNeeded, VerificationFailed
from skillward.limits import KIB, MIB
from skillward.store import schema
from tests.faults.scale import scaled
from tests.support.hosts import ALWAYS_STALE
from tests.support.skills import write_skill

ID = "docs:refunds"
READERS = [("servers",), ("audit",), ("audit", "--verify"), ("lock", "--check")]
WRITERS = [("list",), ("show", ID), ("load", ID), ("approve", ID, "--yes"), ("deny", ID), ("remove", "docs")]
NOBODY = 65534
pytestmark = pytest.mark.timeout(scaled(180, 900))


@pytest.fixture
def admitted(forks):
    write_skill("skills", "refunds", {"notes.md": "Thirty days.\n", "data.bin": bytes(2 * MIB)})
    forks.admit("docs", "skills")
    forks.run("lock")


def query(home, statement, *values):
    with closing(sqlite3.connect(home / "skillward.db")) as database, database:
        return database.execute(statement, values).fetchall()


def events(forks):
    return Counter(json.loads(line)["event"] for line in forks.run("audit", "--json").stdout.splitlines())


@pytest.mark.parametrize("room", scaled([4 * KIB, 40 * KIB], range(4 * KIB, 132 * KIB, 8 * KIB)))
def test_a_full_disk_acknowledges_nothing_that_it_did_not_keep(forks, admitted, room):
    for args in WRITERS[2:5]:
        before = events(forks)
        command = forks.run(*args, caps={"FSIZE": room}, code=(0, 1))
        assert command.code == 0 or ("The database cannot be used" in command.stderr and not command.stdout)
        assert "disk" in command.stderr or not command.code
        assert (events(forks) - before)[args[0]] == 1 or command.code
    assert command.code or forks.statuses() == {ID: "denied"}
    assert command.code or room > 4 * KIB
    forks.run("audit", "--verify")


def test_a_disk_that_fills_during_migration(forks):
    for room in (0, 32 * KIB):
        with forks.start("servers", caps={"FSIZE": room}) as command:
            assert command.wait() != 0
    forks.run("add", "docs", ".")


def test_an_approval_without_room_for_its_bytes_is_not_given(forks, home):
    write_skill("skills", "refunds", {"data.bin": bytes(2 * MIB)})
    forks.run("add", "docs", "skills")
    forks.run("list")
    assert "disk" in forks.run("approve", ID, "--yes", caps={"FSIZE": MIB}, code=1).stderr
    assert (forks.statuses(), query(home, "SELECT digest FROM held")) == ({ID: "pending"}, [])
    forks.run("approve", ID, "--yes")


def test_a_server_s_file_without_room_to_be_held_is_still_delivered(forks, server, home):
    server.add("refunds", {"data.bin": bytes(2 * MIB)})
    forks.admit("docs", server.url)
    with open(os.devnull, "wb") as null:
        forks.run("load", ID, "data.bin", caps={"FSIZE": MIB}, stdout=null.fileno())
    assert (events(forks)["read"], query(home, "SELECT digest FROM held")) == (1, [])


@pytest.mark.parametrize("args", [("load", ID), ("list", "--json"), ("audit",), ("--help",)], ids=lambda args: args[0])
def test_output_to_a_full_disk_is_a_failure(forks, admitted, args):
    with open("/dev/full", "wb") as full:
        assert "No space left" in forks.run(*args, stdout=full.fileno(), code=1).stderr


def test_a_read_only_home_delivers_nothing_and_names_the_cause(forks, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # Another user cannot reach into pytest's folders.
        monkeypatch.chdir(folder)
        monkeypatch.setenv("SKILLWARD_HOME", str(home := Path(folder, "home")))
        write_skill("skills", "refunds")
        forks.admit("docs", "skills")
        user = NOBODY if os.getuid() == 0 else None  # Root ignores modes.
        for path in [Path(folder), *Path(folder).rglob("*")]:
            os.chown(path, user or -1, -1)
            path.chmod(0o500 if path.is_dir() else 0o400)
        for args in WRITERS:
            command = forks.run(*args, user=user, code=1, env={"HOME": folder})
            assert str(home) in command.stderr
            assert "read-only" in command.stderr
            assert "Follow the steps" not in command.stdout
        assert "SKILLWARD_HOME" in forks.run("list", user=user, code=1, env={"SKILLWARD_HOME": f"{folder}/new"}).stderr
        for path in [Path(folder), *Path(folder).rglob("*")]:
            path.chmod(0o700)
        assert "Follow the steps" in forks.run("load", ID).stdout


HELD_DAMAGE = {
    "edited": "UPDATE held SET data = CAST('Ninety days.' || char(10) AS BLOB)",
    "cut": "UPDATE held SET data = substr(data, 1, 6)",
    "longer": "UPDATE held SET data = CAST(data || 'Or more.' AS BLOB)",
    "text": "UPDATE held SET data = 'Ninety days.'",
    "text that is not UTF-8": "UPDATE held SET data = CAST(x'ff' AS TEXT)",
    "number": "UPDATE held SET data = 90",
    "digest": "UPDATE held SET digest = 'x'",
    "key": "UPDATE held SET skill_key = 'x'",
    "deleted": "DELETE FROM held",
}


@pytest.mark.parametrize("damage", HELD_DAMAGE)
@pytest.mark.parametrize("kind", ["folder", "server"])
def test_damaged_held_bytes_are_never_served_and_are_fetched_again(forks, server, home, kind, damage):
    path, text = "references/notes.md", b"Thirty days.\n"
    write_skill("skills", "refunds", {path: text})
    forks.admit("docs", "skills" if kind == "folder" else server.url)
    forks.run("load", ID, path)
    assert query(home, f"{HELD_DAMAGE[damage]} WHERE data = ? RETURNING 1", text)
    os.rename("skills", "away")
    server.stop()
    assert not forks.run("load", ID, path, code=(1, 5)).stdout
    os.rename("away", "skills")
    server.start()
    assert forks.run("load", ID, path).output == text
    shutil.rmtree("skills")
    server.stop()
    assert forks.run("load", ID, path).output == text


def test_damaged_held_bytes_are_not_replaced_with_those_of_an_update(forks, admitted, home):
    forks.run("add", "docs", "skills", "--on-change", "keep")
    write_skill("skills", "refunds", {"notes.md": "Sixty days.\n"})
    assert query(home, f"{HELD_DAMAGE['edited']} WHERE data = ? RETURNING 1", b"Thirty days.\n")
    assert not forks.run("load", ID, "notes.md", code=4).stdout
    shown = forks.run("show", ID).stdout
    assert ("+Sixty days." in shown, "Ninety" in shown) == (True, False)
    write_skill("skills", "refunds", {"notes.md": "Thirty days.\n"})
    assert forks.run("load", ID, "notes.md").stdout == "Thirty days.\n"


def test_a_damaged_database_file_gives_a_message_or_the_right_answer(forks, admitted, home):
    forks.run("deny", ID)
    sound, chance, codes = (home / "skillward.db").read_bytes(), random.Random(0), Counter()
    damaged = [b"not a database" * 100, sound[: len(sound) // 2]]
    for at in chance.sample(range(0, len(sound), 4096), scaled(2, len(sound) // 4096)):
        damaged.append(sound[:at] + chance.randbytes(4096) + sound[at + 4096 :])
    for data in damaged:
        for args in [*scaled(READERS[2:3], READERS), *scaled(WRITERS[:1], WRITERS), ("load", ID)]:
            shutil.rmtree(home)
            home.mkdir()
            (home / "skillward.db").write_bytes(data)
            command = forks.run(*args, code=(1, 3) if args[0] == "load" else (0, 1))
            codes[command.code] += 1
            if command.code == 1 and args[0] != "lock":
                assert "The database is damaged" in command.stderr
    print(f"\n{len(damaged)} damaged databases, exit codes: {dict(codes)}")
    assert codes[1]


@pytest.mark.parametrize(
    "edit",
    [
        "servers SET source = '{'",
        "servers SET source = '{}'",
        "servers SET contact = 'x'",
        "servers SET contact = '[]'",
        "servers SET toolset = 'x'",
        "servers SET on_change = 'kept'",
        "skills SET offered = 'x'",
        "shown SET seen = 'x'",
    ],
)
def test_a_damaged_value_in_the_database_gives_a_message(forks, admitted, home, edit):
    query(home, f"UPDATE {edit}")
    args = ("approve", ID, "--yes") if edit.startswith("shown") else ("show", ID)
    assert "The database is damaged" in forks.run(*args, code=1).stderr


# The columns of `held` are damaged above, since those bytes can be fetched again.
COLUMNS = [f"{table.name}.{column.name}" for table in (schema.approvals, schema.denials) for column in table.columns]
COLUMNS += ["servers.on_change", "skills.absence_accepted"]


@pytest.mark.parametrize("column", COLUMNS)
def test_a_damaged_decision_gives_a_message_or_changes_nothing(forks, home, column):
    """One skill has two approved versions and an update. Another is approved, and its files were denied elsewhere."""
    for label, name in (("docs", "refunds"), ("docs", "copied"), ("other", "copied")):
        write_skill(label, name, body=f"The first of {name}.\n")
    forks.admit("docs", "docs", "--on-change", "keep")
    write_skill("docs", "refunds", body="The second.\n")
    forks.admit("docs", "docs")
    write_skill("docs", "refunds", body="The third.\n")
    forks.run("add", "other", "other")
    forks.run("list")
    forks.run("deny", "other:copied")
    commands = [("list", "--json"), ("load", ID), ("load", "docs:copied")]
    commands += scaled([], [("show", ID), ("approve", ID, "--yes"), ("deny", ID)])
    sound = (home / "skillward.db").read_bytes()

    def outcomes(edit=None):
        for args in commands:
            shutil.rmtree(home)
            home.mkdir()
            (home / "skillward.db").write_bytes(sound)
            assert not edit or query(home, edit)
            yield forks.run(*args, code=(0, 1, 3))

    expected, (table, name) = list(outcomes()), column.split(".")
    assert [command.code for command in expected[:3]] == [0, 0, 3]
    for value in scaled(["'x'", "-7"], ["'x'", "-7", "'{}'", "'[]'", "x'ff'"]):
        last = f"(SELECT max(rowid) FROM {table})" if name in ("position", "skill_key") else "rowid"
        edit = f"UPDATE {table} SET {name} = {value} WHERE rowid = {last} RETURNING 1"
        for args, right, found in zip(commands, expected, outcomes(edit), strict=True):
            reported = found.code == 1 and "The database is damaged" in found.stderr and not found.stdout
            assert reported or (found.code, found.stdout) == (right.code, right.stdout), (value, args, found.stderr)


@pytest.mark.parametrize("attempt", range(scaled(1, 5)))
def test_twenty_commands_at_once_on_a_fresh_home(forks, attempt):
    def at_once(commands):
        with ExitStack() as stack:
            for command in [stack.enter_context(forks.start(*args)) for args in commands]:
                assert command.wait() == 0, command.stderr

    labels = [f"s{number}" for number in range(20)]
    for label in labels:  # With the same files, one denial would stop them all.
        write_skill(label, "refunds", body=f"Of {label}.\n")
    at_once(("add", label, label) for label in labels)
    at_once(("list", *([label] if number % 5 else [])) for number, label in enumerate(labels))
    at_once(
        ("approve", f"{label}:refunds", "--yes") if n % 2 else ("deny", f"{label}:refunds")
        for n, label in enumerate(labels)
    )
    assert forks.statuses() == {f"{label}:refunds": ("denied", "approved")[n % 2] for n, label in enumerate(labels)}
    assert events(forks) == {"add": 20, "offer": 20, "approve": 10, "deny": 10}
    forks.run("audit", "--verify")


async def test_files_edited_during_reads_are_never_delivered_unapproved(home):
    versions = [letter * 300 * KIB for letter in (b"a", b"b")]
    file, outcomes = write_skill("skills", "refunds", {"data.txt": versions[0]}) / "data.txt", Counter()
    chance = random.Random(0)

    def edit():
        with open(file, "r+b", buffering=0) as stream:  # In place and in pieces, so a reader can see a mixture.
            stream.writelines(versions[1][at : at + 4096] for at in range(0, len(versions[1]), 4096))

    for number in range(scaled(12, 200)):
        file.write_bytes(versions[0])
        async with Host(limits=ALWAYS_STALE) as host:
            await host.add("docs", "skills")
            await host.approve(*await host.list())
            query(home, "DELETE FROM held")  # So that the read has to go to the file.
            editor = threading.Timer(chance.uniform(0, 0.01), edit)
            if number:  # The first read is left in peace.
                editor.start()
            try:
                assert await host.read(ID, "data.txt") == versions[0]
                outcomes["the approved bytes"] += 1
            except (ApprovalNeeded, VerificationFailed) as error:
                outcomes[error.rule] += 1
            if number:
                editor.join()
                assert [skill.status for skill in await host.list()] == ["changed"]
    print(f"\nreads during edits: {dict(outcomes)}")
    assert outcomes["the approved bytes"]
