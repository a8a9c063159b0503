"""What a person put on disk survives every command, and a kill at any point leaves only whole skills."""

import shutil
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from skillward.install.writer import differences, write_files
from skillward.skill.entry import digest_of
from tests.support.machines import SOURCE, Machine, tree
from tests.support.processes import SKILLWARD
from tests.support.skills import write_skill

# The command kills itself just before its Nth change to the file system.
KILLED = """
import os, signal, sys
from skillward.cli.main import main
left = int(sys.argv.pop(1))
def count(event, args):
    global left
    writes = event == "open" and args[2] & os.O_CREAT
    if (writes or event in ("os.rename", "os.mkdir", "os.rmdir", "os.remove")) and "skillward-git" not in str(args[0]):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.dont_write_bytecode = True
sys.addaudithook(count)
main()
"""


def test_a_folder_that_we_did_not_write_is_never_replaced(mine):
    own = tree(write_skill(mine.project / ".claude/skills", "notes", {"mine.md": "Mine.\n"}))
    assert "mine.md (added)" in mine.install("notes", code=1)
    mine.run("sync", code=1)
    mine.run("deny", mine.id("notes"))
    mine.run("uninstall", "notes")
    assert tree(mine.copy("notes")) == own


def test_move_aside_keeps_what_was_in_the_way(mine):
    own = tree(write_skill(mine.project / ".claude/skills", "notes", {"mine.md": "Mine.\n"}))
    mine.install("notes", options=["--move-aside"])
    assert ([*map(tree, mine.set_aside())], mine.body("notes")) == ([own], "Take notes.\n")


def test_a_symlink_is_never_written_through(mine, tmp_path):
    own = tree(elsewhere := write_skill(tmp_path / "elsewhere", "notes"))
    mine.copy("notes").parent.mkdir(parents=True)
    mine.copy("notes").symlink_to(elsewhere)
    assert "symlink" in mine.install("notes", code=1)
    shutil.rmtree(mine.project / ".claude")
    (mine.project / ".claude").symlink_to(elsewhere)
    assert "leads out of the project" in mine.install("notes", code=1)
    assert tree(elsewhere) == own


def test_agents_that_share_a_folder_through_a_symlink_get_one_copy(mine):
    (mine.project / ".agents/skills").mkdir(parents=True)
    (mine.project / ".claude").mkdir()
    (mine.project / ".claude/skills").symlink_to("../.agents/skills")
    mine.install("notes")
    assert mine.installed() == ["notes"]
    mine.run("sync", "--check")


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (lambda folder: (folder / "forms.md").write_text("Mine.\n"), "forms.md (edited)"),
        (lambda folder: (folder / "mine.md").write_text("Mine.\n"), "mine.md (added)"),
        (lambda folder: (folder / "forms.md").unlink(), "forms.md (deleted)"),
    ],
)
def test_an_edited_copy_outlasts_updates_and_uninstalling_and_a_denial_moves_it_away(mine, upstream, edit, told):
    mine.install("pdf")
    edit(mine.copy("pdf"))
    edited = tree(mine.copy("pdf"))
    upstream.write("pdf", body="Second.\n")
    mine.approve_update("pdf", "--grant", "exec")
    assert told in mine.run("sync", code=1)
    assert told in mine.run("uninstall", "pdf", code=1)
    assert tree(mine.copy("pdf")) == edited
    said = mine.run("deny", mine.id("pdf"))
    [kept] = mine.set_aside()
    assert (mine.installed(), tree(kept), str(kept) in said) == ([], edited, True)


def test_running_a_script_is_no_drift(mine, upstream):
    upstream.write("tool", {"scripts/run.py": "import helper\n", "scripts/helper.py": "print('ran')\n"})
    mine.install("tool")
    subprocess.run([sys.executable, mine.copy("tool") / "scripts/run.py"], env=mine.env, check=True)
    assert (mine.copy("tool") / "scripts/__pycache__").is_dir()
    mine.run("sync", "--check")
    assert {row["state"] for row in mine.json("inventory")} == {"managed"}


@pytest.mark.parametrize("command", ["uninstall", "sync"])
def test_an_editor_s_files_in_a_copy_are_no_edit_and_are_not_deleted(mine, upstream, command):
    mine.install("notes")
    (mine.copy("notes") / "SKILL.md~").write_text("A draft.\n")
    mine.run("sync", "--check")
    upstream.write("notes", body="Second.\n")
    mine.approve_update("notes")
    assert "is kept in" in mine.run(command, *["notes"] * (command == "uninstall"))
    assert [(kept / "SKILL.md~").read_text() for kept in mine.set_aside()] == ["A draft.\n"]


def test_commands_at_the_same_time_lose_no_entry(mine):
    mine.run("install", SOURCE, code=3)
    commands = ([*SKILLWARD, "install", SOURCE, "-s", name, "-y", "--grant", "exec"] for name in ("notes", "pdf"))
    running = [subprocess.Popen(each, env=mine.env, cwd=mine.project, stdout=subprocess.DEVNULL) for each in commands]
    assert [each.wait(120) for each in running] == [0, 0]
    assert (mine.installed(), list(mine.lock()["skills"])) == (["notes", "pdf"], ["skills/notes", "skills/pdf"])


@pytest.mark.parametrize("step", ["install", "update", "deny"])
def test_a_kill_at_any_point_leaves_only_whole_skills_and_the_next_run_finishes(tmp_path, upstream, step):
    machine, whole = Machine(tmp_path / "machine", upstream.forge), [tree(upstream.folder / "skills/pdf")]
    shutil.rmtree(machine.user / ".codex")
    machine.install("pdf")
    skill_id, folder = machine.id("pdf"), machine.copy("pdf")
    if step == "install":
        machine.run("uninstall", "pdf")
        command = ["install", skill_id]
    elif step == "update":
        upstream.write("pdf", {"forms.md": "Changed.\n"})
        whole.append(tree(upstream.folder / "skills/pdf"))
        machine.approve_update("pdf", "--grant", "exec")
        command = ["sync"]
    else:
        (folder / "forms.md").write_text("Mine.\n")
        whole, command = [tree(folder)], ["deny", skill_id]
    shutil.rmtree(upstream.folder)
    shutil.copytree(tmp_path / "machine", tmp_path / "before", symlinks=True)
    for kills in range(200):
        killed = [sys.executable, "-c", KILLED, str(kills), *command]
        if subprocess.run(killed, env=machine.env, cwd=machine.project, capture_output=True).returncode != -9:
            break
        assert all(tree(each) in whole for each in folder.parent.iterdir()), kills
        machine.run(*(["sync"] if kills % 2 and step == "deny" and machine.records("deny") else command))
        if step == "deny":
            assert (folder.exists(), [*map(tree, machine.set_aside())]) == (False, whole), kills
        else:
            assert tree(folder) == whole[-1], kills
        assert [path.name for path in folder.parents[1].iterdir()] == ["skills"], kills
        assert sorted(path.name for path in machine.project.iterdir()) == [".claude", ".git", "skillward.lock"], kills
        shutil.rmtree(tmp_path / "machine")
        shutil.copytree(tmp_path / "before", tmp_path / "machine", symlinks=True)
    assert 5 < kills < 199


paths = st.lists(st.sampled_from(["a", "b", "c d", "é"]), min_size=1, max_size=3).map(
    lambda parts: "/".join(parts) + ".md"
)
folders = st.dictionaries(paths, st.binary(max_size=8).filter(lambda data: b"\r" not in data), max_size=5)


@given(written=folders, expected=folders)
def test_a_folder_differs_in_exactly_the_files_that_differ(tmp_path_factory, written, expected):
    write_files(folder := str(tmp_path_factory.mktemp("copy") / "skill"), written, ())
    found = differences(folder, {path: digest_of(data) for path, data in expected.items()})
    differing = sorted(path for path in {*written, *expected} if written.get(path) != expected.get(path))
    assert [each.rpartition(" (")[0] for each in found] == differing
