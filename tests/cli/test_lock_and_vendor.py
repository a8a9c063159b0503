import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.support.hosts import server  # noqa: F401
from tests.support.processes import SKILLWARD, skillward
from tests.support.skills import write_skill

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    return tmp_path / "first"


def lock(*source):
    skillward("add", "docs", *source)
    skillward("list")
    skillward("approve", "--all", "docs", "--yes")
    skillward("lock")


def at_a_terminal(*args, answers):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answers.encode())
        return subprocess.run([*SKILLWARD, *args], stdin=theirs, capture_output=True, text=True, timeout=120)
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_folder_source_works_in_another_checkout(checkout, home, tmp_path, monkeypatch):
    write_skill("skills", "refunds")
    lock("skills")
    text = (checkout / "skillward.lock").read_text()
    assert str(tmp_path) not in text
    monkeypatch.chdir(checkout.rename(tmp_path / "second"))
    shutil.rmtree(home)
    assert "matches" in skillward("lock", "--check").stdout
    assert not home.exists()
    assert "not registered here" in skillward("lock").stderr
    assert (tmp_path / "second/skillward.lock").read_text() == text
    assert "needs --yes" in skillward("lock", "--apply", code=2).stderr
    skillward("lock", "--apply", "--yes")
    assert "Copied" in skillward("vendor", "docs:refunds", "--to", "vendored").stdout
    write_skill("skills", "refunds", description="Now \u202e does more.")
    assert '+    "description": "Now \\u202e does more."' in skillward("lock", "--check", code=1).stdout


def test_a_command_in_the_file_starts_only_when_a_person_confirms_it(checkout, server, home):
    lock(server.url)
    file = json.loads((checkout / "skillward.lock").read_text())
    file["servers"]["docs"]["source"] = {"kind": "stdio", "command": server.command, "cwd": "."}
    (checkout / "skillward.lock").write_text(json.dumps(file))
    assert "skillward remove docs" in skillward("lock", "--apply", "--yes", code=3).stderr
    shutil.rmtree(home)
    server.log.clear()
    assert sys.executable in skillward("lock", "--apply", "--yes", input="y\n", code=3).stderr
    skillward("lock", "--check", "--yes", code=3)
    assert at_a_terminal("lock", "--apply", answers="y\nn\n").returncode == 3
    assert not server.log
    assert at_a_terminal("lock", "--apply", answers="y\ny\n").returncode == 0
    skillward("lock", "--check")


def test_a_variable_goes_only_where_a_person_sent_it(checkout, server, home, monkeypatch):
    server.token = "docs-token"
    monkeypatch.setenv("DOCS_TOKEN", server.token)
    monkeypatch.setenv("CLOUD_KEY", "not for this server")
    lock(server.url, "--token-env", "DOCS_TOKEN")
    file = checkout / "skillward.lock"
    assert server.token not in file.read_text()
    file.write_text(file.read_text().replace("DOCS_TOKEN", "CLOUD_KEY"))
    skillward("lock", "--apply", "--yes")  # The server would refuse the other variable's value.
    shutil.rmtree(home)
    for mode in ("--check", "--apply"):
        assert "$CLOUD_KEY" in skillward("lock", mode, "--yes", code=3).stderr
    assert json.loads(skillward("servers", "--json").stdout) == []


def test_a_file_that_is_no_lockfile_is_not_overwritten(checkout):
    (checkout / "notes.md").write_text("Mine.")
    skillward("lock", "notes.md", code=1)
    assert (checkout / "notes.md").read_text() == "Mine."


def test_a_machine_that_applied_the_file_writes_the_same_file(checkout, home):
    write_skill("skills", "refunds")
    write_skill("others", "unapproved")
    skillward("add", "another", "others")
    lock("skills")
    (checkout / "skillward.lock").rename(shared := checkout / "shared.lock")
    (checkout / "skillward.lock").symlink_to(shared)
    text = shared.read_text()
    shutil.rmtree(home)
    skillward("lock", "--apply", "--yes")
    assert skillward("lock").stderr == ""
    assert (checkout / "skillward.lock").read_text() == text
    skillward("deny", "docs:refunds")
    assert "docs:refunds is denied" in skillward("lock").stderr
    assert json.loads(shared.read_text())["servers"]["docs"]["skills"] == {}
