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


def test_a_cache_without_room_costs_nothing_and_leaves_nothing(forks, admitted, home):
    forks.run("load", ID, "data.bin", caps={"FSIZE": MIB}, stdout=(null := os.open(os.devnull, os.O_WRONLY)))
    os.close(null)
    assert not [path for path in home.glob("cache/**/*") if path.is_file()]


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


@pytest.mark.parametrize("damage", ["edited", "cut", "longer", "folder", "pipe", "loop"])
def test_a_damaged_cache_file_is_fetched_again(forks, admitted, home, damage):
    forks.run("load", ID, "notes.md")
    (cached,) = (path for path in home.glob("cache/**/*") if path.is_file())
    cached.unlink()
    if text := {"edited": "Ninety days.\n", "cut": "Thirty", "longer": "Thirty days.\nOr more."}.get(damage):
        cached.write_text(text)
    else:
        {"folder": os.mkdir, "pipe": os.mkfifo, "loop": lambda path: path.symlink_to(path)}[damage](cached)
    assert forks.run("load", ID, "notes.md", seconds=15).stdout == "Thirty days.\n"
    assert damage == "folder" or cached.read_text() == "Thirty days.\n"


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
        "skills SET decision = 'approvee'",
        "skills SET approved_version = 'x'",
        "shown SET seen = 'x'",
    ],
)
def test_a_damaged_value_in_the_database_gives_a_message(forks, admitted, home, edit):
    with closing(sqlite3.connect(home / "skillward.db")) as database, database:
        database.execute(f"UPDATE {edit}")
    args = ("approve", ID, "--yes") if edit.startswith("shown") else ("show", ID)
    assert "The database is damaged" in forks.run(*args, code=1).stderr


@pytest.mark.parametrize("attempt", range(scaled(1, 5)))
def test_twenty_commands_at_once_on_a_fresh_home(forks, attempt):
    def at_once(commands):
        with ExitStack() as stack:
            for command in [stack.enter_context(forks.start(*args)) for args in commands]:
                assert command.wait() == 0, command.stderr

    write_skill("skills", "refunds")
    labels = [f"s{number}" for number in range(20)]
    at_once(("add", label, "skills") for label in labels)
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
        shutil.rmtree(home / "cache", ignore_errors=True)
        async with Host(limits=ALWAYS_STALE) as host:
            await host.add("docs", "skills")
            await host.approve(*await host.list())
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
