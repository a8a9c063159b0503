"""One lockfile that several people write."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.machines import SOURCE
from tests.support.skills import write_skill


@pytest.fixture
def team(mine, theirs):
    for machine in (mine, theirs):
        machine.run("add", "acme", f"git+{SOURCE}")
        machine.run("list")
    return mine, theirs


def hand_over(first, second):
    first.run("lock")
    second.pull_from(first)
    return second.run("lock")


def test_a_teammate_s_approval_and_grant_stay(team):
    mine, theirs = team
    theirs.run("approve", "--all", "acme", "--yes", "--grant", "exec")
    mine.run("approve", "acme:pdf", "--yes")
    assert "acme:skills/notes stays" in hand_over(theirs, mine)
    assert mine.lock() == theirs.lock()
    mine.run("lock", "--yes")
    assert {path: entry["grants"] for path, entry in mine.lock()["skills"].items()} == {"skills/pdf": []}


def test_a_teammate_s_denial_stays_even_with_yes(team):
    mine, theirs = team
    theirs.run("deny", "acme:notes")
    hand_over(theirs, mine)
    mine.run("lock", "--yes")
    assert list(mine.lock()["denials"]) == ["skills/notes"]


def test_a_grant_that_was_revoked_here_goes(team):
    mine, _ = team
    mine.run("approve", "acme:pdf", "--yes", "--grant", "exec")
    mine.run("lock")
    mine.run("approve", "acme:pdf", "--revoke", "exec")
    mine.run("lock")
    assert mine.lock()["skills"]["skills/pdf"]["grants"] == []


def test_the_later_version_wins_whoever_writes_last(team, upstream):
    mine, theirs = team
    mine.run("approve", "acme:notes", "--yes")
    upstream.write("notes", body="Second.\n")
    theirs.approve_update("notes")
    hand_over(theirs, mine)
    later = theirs.lock()
    assert mine.lock() == later
    (mine.project / "skillward.lock").unlink()
    hand_over(mine, theirs)
    assert theirs.lock() == later


def test_a_server_that_is_not_registered_here_stays(team):
    mine, theirs = team
    theirs.run("approve", "acme:notes", "--yes")
    mine.run("remove", "acme")
    assert "not registered here: acme" in hand_over(theirs, mine)
    assert mine.lock() == theirs.lock()


def test_a_denial_is_written_kept_and_applied(team):
    mine, theirs = team
    for machine in team:
        machine.run("approve", "acme:notes", "--yes")
    hand_over(mine, theirs)
    theirs.run("deny", "acme:notes")
    assert "The file denies acme:skills/notes" in hand_over(theirs, mine)
    assert (mine.lock()["skills"], list(mine.lock()["denials"])) == ({}, ["skills/notes"])
    mine.run("lock", "--apply", "--yes")
    assert "denied" in mine.run("load", "acme:notes", code=3)


def test_lock_keeps_what_the_project_installs(mine):
    mine.install("pdf")
    before = mine.lock()
    for options in ([], ["--yes"]):
        mine.run("lock", *options)
        assert mine.lock() == before


def test_apply_restores_a_version_from_its_commit(team, upstream):
    mine, theirs = team
    mine.run("approve", "acme:notes", "--yes")
    mine.run("lock")
    upstream.write("notes", body="Second.\n")
    theirs.pull_from(mine)
    theirs.run("lock", "--apply", "--yes")
    assert "Take notes." in theirs.run("load", "acme:notes")


def test_apply_keeps_equal_approvals_of_a_server_with_tools_that_is_down_with_nothing_held(mine, server):
    server.tool("refund", lambda arguments: arguments)
    server.add("orders", body="Call the `refund` tool.\n")
    mine.run("add", "docs", server.url)
    mine.run("show", "docs:orders")
    mine.run("approve", "docs:orders", "--yes")
    mine.run("lock")
    assert list(mine.lock()["skills"]["orders"]["pins"]) == ["refund"]
    server.stop()
    with closing(sqlite3.connect(mine.home / "skillward.db")) as connection, connection:
        connection.execute("DELETE FROM held")
    assert "Withdrew" not in mine.run("lock", "--apply", "--yes", code=5)
    server.start()
    mine.run("load", "docs:orders")


def test_a_mismatch_says_which_files_differ_and_when_only_line_endings_do(mine):
    folder = write_skill(mine.project / "skills", "own", {"a.md": "One.\n"})
    mine.run("add", "own", "./skills")
    mine.run("list")
    mine.run("approve", "--all", "own", "--yes")
    mine.run("lock")
    shutil.rmtree(mine.home)
    (folder / "a.md").write_bytes(b"One.\r\n")
    assert "a.md (changed). Only line endings differ" in mine.run("lock", "--check", code=1)
    (folder / "b.md").write_text("Two.\n")
    assert "a.md (changed), b.md (added)\n" in mine.run("lock", "--check", code=1)


def conflict(mine, theirs, base):
    command = ["git", "merge-file", "--diff3", mine.project / "skillward.lock", base, theirs.project / "skillward.lock"]
    assert subprocess.run(command).returncode > 0


def test_a_merge_conflict_loses_no_install_and_no_denial(mine, theirs, upstream, tmp_path):
    for name in ("alpha", "beta"):
        upstream.write(name)
    mine.install("notes", "pdf")
    base = shutil.copy(mine.project / "skillward.lock", tmp_path)
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    theirs.install("beta")
    theirs.run("deny", theirs.id("pdf"))
    mine.install("alpha")
    conflict(mine, theirs, base)
    for command in (["sync"], ["lock"], ["lock", "--yes"]):
        assert "lock --merge" in mine.run(*command, code=1)
    mine.run("lock", "--merge")
    mine.run("sync", "--yes")
    assert mine.installed() == ["alpha", "beta", "notes"]


def test_two_versions_of_one_skill_are_not_merged(mine, theirs, upstream, tmp_path):
    mine.install("notes")
    upstream.write("notes", body="Second.\n")
    theirs.install("notes")
    (tmp_path / "base").touch()
    conflict(mine, theirs, tmp_path / "base")
    assert "different versions of acme-skills:skills/notes" in mine.run("lock", "--merge", code=1)
