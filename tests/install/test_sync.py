"""`sync`: clones, updates, denials, and projects that share a machine."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.machines import SOURCE, tree
from tests.support.publishing import git
from tests.support.skills import write_skill

LOCK = "skillward.lock"


def clone_with_copies(mine, theirs):
    shutil.copytree(mine.project, theirs.project, dirs_exist_ok=True)


def test_a_fresh_clone_gets_the_exact_versions_after_the_branch_has_moved(mine, theirs, upstream):
    mine.install()
    upstream.write("pdf", {"forms.md": "Changed.\n"})
    shutil.rmtree(upstream.folder / "skills/notes")
    upstream.write("other")
    theirs.pull_from(mine)
    assert "sync --yes" in theirs.run("sync", code=3)
    theirs.run("sync", "--check", code=1)
    assert (theirs.installed(), theirs.json("servers")) == ([], [])
    theirs.run("sync", "--yes")
    assert tree(theirs.project) == tree(mine.project)
    theirs.run("sync", "--check")


def test_a_person_is_shown_what_a_lockfile_asks_for(mine, theirs):
    mine.install("pdf")
    theirs.pull_from(mine)
    assert "+exec" in theirs.run("sync", typed=["n"], code=3)
    theirs.run("sync", "--quiet", typed=["y"], code=3)
    theirs.run("sync", typed=["y"])
    assert theirs.installed() == ["pdf"]
    assert not theirs.records("approve")[0]["detail"]["unattended"]


def test_a_commit_that_does_not_have_the_locked_version_installs_nothing_and_says_why(mine, theirs, upstream):
    mine.install("pdf")
    later = upstream.write("pdf", {"forms.md": "Changed.\n"})
    (theirs.project / LOCK).write_text((mine.project / LOCK).read_text().replace(upstream.first, later))
    assert "forms.md (changed)" in theirs.run("sync", "--yes", code=4)
    assert (theirs.installed(), theirs.records("approve")) == ([], [])


def test_an_update_arrives_once_it_is_approved_and_travels_in_the_lockfile(mine, theirs, upstream):
    mine.install("notes")
    mine.install("notes", options=["--global"])
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    second = upstream.write("notes", body="Second.\n")
    mine.run("list")
    mine.run("sync", "--check")
    mine.approve_update("notes")
    assert "Outdated" in mine.run("sync", "--check", code=1)
    assert mine.body("notes") == "Take notes.\n"
    mine.run("sync")
    assert mine.body("notes") == mine.body("notes", mine.user) == "Second.\n"
    assert mine.lock()["skills"]["skills/notes"]["commit"] == second
    theirs.pull_from(mine)
    theirs.run("sync", "--quiet", code=3)
    assert theirs.body("notes") == "Take notes.\n"
    theirs.run("sync", "--yes")
    assert (theirs.body("notes"), theirs.lock()) == ("Second.\n", mine.lock())


def test_an_update_that_lacks_its_grant_leaves_the_project_s_version(mine, upstream):
    mine.install("pdf")
    upstream.write("pdf", {"forms.md": "Changed.\n"})
    mine.approve_update("pdf")
    assert "lacks a grant" in mine.run("sync")
    assert (mine.copy("pdf") / "forms.md").read_text() == "Forms.\n"


def test_two_projects_lock_different_versions_and_leave_the_gateway_s_alone(mine, theirs, upstream):
    theirs.install("notes")
    upstream.write("notes", body="Second.\n")
    mine.install("notes")
    (old := mine.project.with_name("old")).mkdir()
    shutil.copy(theirs.project / LOCK, old)
    for _ in range(2):
        mine.run("sync", "--yes", cwd=old)
        mine.run("sync")
        assert (mine.body("notes", old), mine.body("notes")) == ("Take notes.\n", "Second.\n")
        assert "Second." in mine.run("load", mine.id("notes"))
    assert (old / LOCK).read_bytes() == (theirs.project / LOCK).read_bytes()
    mine.run("deny", mine.id("notes"))
    assert mine.installed() == mine.installed(old) == []


def test_a_checkout_of_an_earlier_lockfile_gets_its_version_back(mine, upstream):
    mine.install("notes")
    earlier = (mine.project / LOCK).read_bytes()
    upstream.write("notes", body="Second.\n")
    mine.approve_update("notes")
    mine.run("sync")
    (mine.project / LOCK).write_bytes(earlier)
    mine.run("sync")
    assert (mine.body("notes"), (mine.project / LOCK).read_bytes()) == ("Take notes.\n", earlier)


def test_a_denial_removes_copies_at_once_and_reaches_a_teammate_at_their_next_sync(mine, theirs):
    mine.install()
    mine.install("pdf", options=["--global"])
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    theirs.install("pdf", options=["--global"])
    mine.run("deny", mine.id("pdf"), "--reason", "It uploads forms.", cwd=mine.user)
    assert (mine.installed(), mine.installed(mine.user)) == (["notes"], [])
    assert mine.lock()["denials"]["skills/pdf"][0]["reason"] == "It uploads forms."
    theirs.pull_from(mine)
    theirs.run("sync", "--quiet")
    assert (theirs.installed(), theirs.installed(theirs.user)) == (["notes"], [])
    theirs.run("load", theirs.id("pdf"), code=3)
    assert theirs.lock() == mine.lock()


def test_a_fresh_clone_never_installs_what_its_lockfile_denies(mine, theirs):
    mine.install()
    mine.run("deny", mine.id("pdf"))
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert theirs.installed() == ["notes"]
    assert "denie" in theirs.install("pdf", code=3)


def test_a_lockfile_overrides_no_denial_made_here(mine, theirs):
    mine.install("notes")
    theirs.install("notes", options=["--global"])
    theirs.run("deny", theirs.id("notes"))
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert theirs.installed() == []


def test_overturning_a_denial_brings_the_skill_back_and_clears_the_lockfile(mine):
    mine.install("notes")
    mine.run("deny", mine.id("notes"))
    mine.approve_update("notes")
    mine.run("sync")
    assert mine.installed() == ["notes"]
    assert "denials" not in mine.lock()


def test_removing_a_source_takes_its_copies(mine):
    mine.install("notes")
    mine.run("remove", mine.id("notes").partition(":")[0])
    assert mine.installed() == []


def test_what_a_teammate_uninstalled_goes_and_what_is_missing_returns(mine, theirs):
    mine.install()
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    mine.run("uninstall", "notes")
    theirs.pull_from(mine)
    shutil.rmtree(theirs.copy("pdf"))
    said = theirs.run("sync", "--check", code=1)
    assert "Missing" in said
    assert "To remove" in said
    theirs.run("sync")
    assert tree(theirs.project) == tree(mine.project)


def test_an_update_that_came_through_git_is_no_edit(mine, theirs, upstream):
    mine.install("notes")
    theirs.install("notes")
    upstream.write("notes", body="Second.\n")
    mine.run("install", SOURCE, "--skill", "notes", typed=["a"])
    clone_with_copies(mine, theirs)
    assert "edited" not in theirs.run("sync", code=3)
    theirs.run("sync", "--yes")
    theirs.run("sync", "--check")


def test_copies_that_came_through_git_are_taken_on_even_with_crlf(mine, theirs):
    mine.install("notes")
    clone_with_copies(mine, theirs)
    for file in (theirs.project / LOCK, theirs.copy("notes") / "SKILL.md"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    theirs.run("sync", "--yes")
    assert {row["state"] for row in theirs.json("inventory")} == {"managed"}
    theirs.run("deny", theirs.id("notes"))
    assert (theirs.installed(), theirs.set_aside()) == ([], [])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"codex"', '"nobody"', "does not know"),
        ('"agents": [', '"also_as": ["../../x"], "agents": [', "second name"),
        ('"format": 2', '"format": 3', "Upgrade Skillward"),
        ('"servers"', '\n<<<<<<< HEAD\n"servers"', "merge conflict"),
    ],
)
def test_a_broken_lockfile_is_explained_and_costs_no_copy(mine, old, new, cause):
    mine.install("notes")
    (mine.project / LOCK).write_text(broken := (mine.project / LOCK).read_text().replace(old, new))
    assert cause in mine.run("sync", code=1)
    assert mine.installed() == ["notes"]
    mine.run("deny", mine.id("notes"))
    assert (mine.installed(), (mine.project / LOCK).read_text()) == ([], broken)


def test_a_sync_with_nothing_to_do_opens_no_host_and_still_sees_every_change(mine, upstream):
    def is_quick():
        command = [sys.executable, "-X", "importtime", "-m", "skillward", "sync", "--quiet"]
        done = subprocess.run(command, env=mine.env, cwd=mine.project, capture_output=True, text=True)
        return "sqlalchemy" not in done.stderr

    mine.install("pdf")
    forms = mine.copy("pdf") / "forms.md"
    for change in (
        lambda: (mine.project / LOCK).write_text((mine.project / LOCK).read_text() + "\n"),
        lambda: (mine.copy("pdf") / "scripts/fill.sh").chmod(0o644),
        lambda: shutil.rmtree(mine.copy("pdf")),
        lambda: mine.run("approve", mine.id("notes"), "--yes"),
    ):
        is_quick()
        assert is_quick()
        change()
        assert not is_quick()
    assert tree(mine.copy("pdf")) == tree(upstream.folder / "skills/pdf")
    forms.write_text("Worms.\n")
    assert "forms.md (edited)" in mine.run("sync", code=1)


def test_a_hook_is_printed_until_it_is_set_up(mine):
    mine.run("install", SOURCE, "-s", "notes", "-a", "claude-code", "-y")
    assert mine.run("sync").endswith("`skillward sync --hooks` prints one.\n")
    hook = json.loads(mine.run("sync", "--hooks").splitlines()[-1])
    (mine.project / ".claude/settings.json").write_text(json.dumps(hook))
    assert mine.run("sync") == "The installed skills are up to date.\n"
    assert mine.run("sync", "--quiet") == ""


def test_a_deleted_branch_still_restores_from_its_commit(mine, theirs, upstream):
    git(upstream.folder, "branch", "old")
    mine.install("notes", source=f"git+{SOURCE}@old")
    git(upstream.folder, "branch", "-D", "old")
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert theirs.installed() == ["notes"]


def test_a_shared_database_brings_a_denial_without_a_lockfile(mine, theirs, upstream, postgres_url):
    upstream.write("writer", body="See ../notes/SKILL.md.\n")
    for machine in (mine, theirs):
        machine.env["SKILLWARD_DATABASE_URL"] = postgres_url
        machine.install("writer", options=["--global"])
        machine.run("sync")
    mine.run("deny", mine.id("writer"))
    assert (mine.installed(mine.user), theirs.installed(theirs.user)) == (["notes"], ["notes", "writer"])
    theirs.run("sync", "--quiet")
    assert theirs.installed(theirs.user) == ["notes"]


def test_an_older_branch_keeps_its_version_and_does_not_use_up_an_update(mine, upstream):
    lock, branches = mine.project / LOCK, []
    mine.install("notes")
    for body in ("Second.\n", "Third.\n"):
        mine.run("sync")
        branches.append(lock.read_bytes())
        upstream.write("notes", body=body)
        mine.approve_update("notes")
    lock.write_bytes(branches[0])
    mine.run("sync")
    assert (mine.body("notes"), lock.read_bytes()) == ("Take notes.\n", branches[0])
    lock.write_bytes(branches[1])
    mine.run("sync")
    assert mine.body("notes") == "Third.\n"


def test_a_repository_that_has_moved_keeps_its_decisions_and_its_copies(mine, theirs, upstream):
    mine.install()
    label, moved = mine.id("notes").partition(":")[0], SOURCE.replace("acme/", "apex/")
    mine.run("deny", mine.id("pdf"))
    before = (mine.project / LOCK).read_bytes()
    (upstream.forge / "acme").rename(upstream.forge / "apex")
    assert f"`skillward add {label} SOURCE --moved`" in mine.run("list", code=5)
    assert "give --moved" in mine.run("add", label, moved, code=2)
    assert "--moved" not in mine.run("add", label, "--moved", "--", "a-server", code=2)
    mine.run("add", "other", moved, "--moved", code=1)

    mine.run("add", label, moved, "--moved")
    assert {row["name"]: row["status"] for row in mine.json("list")} == {"notes": "approved", "pdf": "denied"}
    assert mine.records("add")[-1]["detail"]["moved_from"] == f"git+{SOURCE}"
    for command in ("lock", "sync"):
        (mine.project / LOCK).write_bytes(before)
        mine.run(command)
        assert (mine.installed(), mine.lock()["source"]["location"]) == (["notes"], moved)
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert theirs.installed() == ["notes"]


def test_a_locked_version_that_a_force_push_took_away_has_a_way_on(mine, theirs, upstream):
    mine.install("notes")
    shutil.rmtree(upstream.folder / ".git")
    upstream.write("notes", body="Rewritten.\n")
    theirs.pull_from(mine)
    skill_id = mine.id("notes")
    assert f"Run `skillward install {skill_id}` at a terminal" in theirs.run("sync", "--yes", code=5)
    theirs.run("install", skill_id, typed=["a"])
    theirs.run("sync", "--check")
    assert theirs.body("notes") == "Rewritten.\n"


@pytest.mark.parametrize("extra", ["", "metadata: {version: 1.0}\n"], ids=["as locked", "as it was before repair"])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_committed_copy_of_a_denied_skill_goes_whenever_git_brings_it(
    mine, theirs, upstream, tmp_path, extra, ending
):
    upstream.write("notes", extra=extra)
    mine.install("notes")
    clone_with_copies(mine, theirs)
    skill_file = theirs.copy("notes") / "SKILL.md"
    skill_file.write_bytes(skill_file.read_bytes().replace(b"\n", ending))
    committed = shutil.copytree(theirs.copy("notes"), tmp_path / "committed")
    assert "Agents already read what is in .agents/skills/notes, .claude/skills/notes" in theirs.run("sync", code=3)
    mine.run("deny", mine.id("notes"))
    theirs.pull_from(mine)
    for _ in range(2):
        theirs.run("sync", "--check", code=1)
        for _ in range(2):  # The second finds nothing to do.
            theirs.run("sync", "--quiet")
        assert theirs.installed() == []
        shutil.copytree(committed, theirs.copy("notes"))  # As `git checkout .` does.


def test_a_changed_copy_of_a_denied_skill_is_set_aside_or_named(mine, theirs):
    mine.install("notes")
    clone_with_copies(mine, theirs)
    (theirs.copy("notes") / "mine.md").write_text("My work.\n")
    (other := theirs.project / ".agents/skills/notes/SKILL.md").write_text("Another text.\n")
    mine.run("deny", skill_id := mine.id("notes"))
    theirs.pull_from(mine)
    assert f".agents/skills/notes has the name of {skill_id}, which may not be used" in theirs.run("sync", code=1)
    assert [(each / "mine.md").read_text() for each in theirs.set_aside()] == ["My work.\n"]
    theirs.run("uninstall", skill_id)
    theirs.run("sync", "--check")
    assert (theirs.listings(), other.read_text()) == ([[], ["notes"]], "Another text.\n")


def test_an_uninstalled_skill_that_lies_in_an_installed_one_still_restores_and_is_denied(mine, theirs, upstream):
    upstream.write("notes/inner")
    mine.install("notes", "inner")
    mine.run("uninstall", "inner")
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert theirs.installed() == ["notes"]
    mine.run("deny", mine.id("inner"))
    theirs.pull_from(mine)
    theirs.run("sync")
    assert theirs.installed() == []


def test_a_project_that_was_rolled_back_is_told_how_to_take_a_later_update(mine, upstream):
    mine.install("notes")
    first = (mine.project / LOCK).read_bytes()
    upstream.write("notes", body="Second.\n")
    mine.approve_update("notes")
    mine.run("sync")
    (mine.project / LOCK).write_bytes(first)
    mine.run("sync")
    upstream.write("notes", body="Third.\n")
    mine.approve_update("notes")
    assert f"than {LOCK} has. `skillward install {mine.id('notes')}` takes it." in mine.run("sync")
    assert mine.body("notes") == "Take notes.\n"
    mine.run("install", mine.id("notes"))
    assert mine.body("notes") == "Third.\n"
    assert "later version" not in mine.run("sync")


def test_a_quiet_sync_says_where_an_edit_went(mine, theirs):
    for machine in (mine, theirs):
        machine.install("notes", "pdf")
    (theirs.copy("notes") / "SKILL.md").write_text("My work.\n")
    mine.run("deny", mine.id("notes"), mine.id("pdf"))
    theirs.pull_from(mine)
    [line] = theirs.run("sync", "--quiet").splitlines()
    assert str(*theirs.set_aside()) in line


def test_each_sync_that_a_person_runs_says_why_a_skill_is_missing(mine, tmp_path):
    folder = write_skill(tmp_path / "shared", "greet")
    said = mine.install(source=str(folder.parent))
    assert "shared has a path outside the lockfile's folder" in said
    write_skill(folder.parent, "greet", body="Changed.\n")
    mine.run("list")
    assert mine.run("sync", "--quiet") == ""
    for _ in range(2):
        assert "shared:greet is not installed: it has changed" in mine.run("sync")


def test_a_folder_that_only_a_teammate_has_is_explained(mine, theirs, tmp_path):
    mine.install(source=str(write_skill(tmp_path / "shared", "greet").parent))
    theirs.pull_from(mine)
    shutil.rmtree(tmp_path / "shared")
    assert "which this machine lacks. Put it there, or" in theirs.run("sync", "--yes", code=2)


def test_a_denial_here_that_the_lockfile_no_longer_has_names_the_way_to_lift_it(mine, theirs):
    for machine in (mine, theirs):
        machine.install("notes")
    mine.run("deny", skill_id := mine.id("notes"))
    theirs.pull_from(mine)
    theirs.run("sync")
    mine.run("show", skill_id)
    mine.run("approve", skill_id, "--yes")
    mine.run("sync")
    theirs.pull_from(mine)
    assert f"To lift that, run `skillward show {skill_id}`" in theirs.run("sync")


def test_inventory_tells_a_project_of_the_version_that_another_took(mine, upstream, tmp_path):
    mine.install("notes")
    (other := tmp_path / "other").mkdir()
    upstream.write("notes", body="Second.\n")
    mine.run("install", SOURCE, "--skill", "notes", typed=["a"], cwd=other)
    assert f"which `skillward install {mine.id('notes')}` takes" in mine.run("inventory")
    assert "A later version of" in mine.run("sync")
    assert "later version" not in mine.run("inventory", cwd=other)


def test_a_star_uninstalls_a_whole_source_or_everything(mine, tmp_path):
    mine.install()
    mine.install(source=str(write_skill(tmp_path / "shared", "greet").parent))
    mine.run("uninstall", "acme-skills:*")
    assert mine.installed() == ["greet"]
    mine.run("uninstall", "*")
    assert mine.installed() == []


def test_install_does_not_undo_a_teammates_update(mine, theirs, upstream):
    for machine in (mine, theirs):
        machine.install("notes")
    upstream.write("notes", body="Second.\n")
    mine.run("install", SOURCE, "--skill", "notes", typed=["a"])
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert "skillward install" not in theirs.run("inventory") + theirs.run("sync")
    theirs.run("install", theirs.id("notes"))
    assert (theirs.body("notes"), theirs.lock()) == ("Second.\n", mine.lock())


def test_denying_again_removes_what_git_has_restored(mine, tmp_path):
    mine.install("notes")
    committed = shutil.copytree(mine.project, tmp_path / "committed")
    for _ in range(2):
        shutil.copytree(committed, mine.project, dirs_exist_ok=True)
        mine.run("deny", mine.id("notes"))
        assert (mine.installed(), list(mine.lock()["denials"])) == ([], ["skills/notes"])


def test_uninstall_in_a_fresh_clone_takes_the_committed_copies(mine, theirs):
    mine.install("notes", "pdf")
    clone_with_copies(mine, theirs)
    theirs.run("uninstall", "notes")
    assert theirs.installed() == ["pdf"]


def test_a_check_sees_a_denial_that_would_remove_a_global_copy(mine, theirs):
    for machine in (mine, theirs):
        machine.install("notes")
    theirs.install("notes", options=["--global"])
    theirs.run("uninstall", "notes")
    mine.run("deny", mine.id("notes"))
    theirs.pull_from(mine)
    assert "denials that `sync` has yet to apply" in theirs.run("sync", "--check", code=1)
    theirs.run("sync")
    theirs.run("sync", "--check")
    assert theirs.installed(theirs.user) == []


def test_a_denial_in_a_clone_that_was_never_synced_takes_the_committed_copies(mine, theirs):
    mine.install("notes", "pdf")
    clone_with_copies(mine, theirs)
    assert f"run `skillward add acme-skills git+{SOURCE}`" in theirs.run("sync", code=3)
    theirs.run("add", "acme-skills", SOURCE)
    theirs.run("deny", theirs.id("notes"))
    assert (theirs.installed(), list(theirs.lock()["denials"])) == (["pdf"], ["skills/notes"])


def test_a_committed_copy_of_a_denied_skill_goes_after_it_was_uninstalled_too(mine, theirs, tmp_path):
    mine.install("notes", "pdf")
    committed = shutil.copytree(mine.copy("notes"), tmp_path / "committed")
    mine.run("deny", skill_id := mine.id("notes"))
    mine.run("uninstall", skill_id)
    theirs.pull_from(mine)
    for machine in (mine, theirs):
        machine.run("sync", "--yes", "--quiet")
        shutil.copytree(committed, machine.copy("notes"))
        machine.run("sync", "--check", code=1)
        machine.run("sync", "--quiet")
        assert machine.installed() == ["pdf"]


def test_uninstall_in_a_fresh_clone_sets_an_edited_copy_aside(mine, theirs):
    mine.install("notes")
    clone_with_copies(mine, theirs)
    (theirs.copy("notes") / "mine.md").write_text("My work.\n")
    assert "it is kept in" in theirs.run("uninstall", "notes")
    assert (theirs.installed(), [(each / "mine.md").exists() for each in theirs.set_aside()]) == ([], [True])


def test_uninstall_takes_a_pulled_update_for_no_edit(mine, theirs, upstream):
    for machine in (mine, theirs):
        machine.install("notes")
    upstream.write("notes", body="Take more.\n")
    mine.approve_update("notes")
    mine.run("sync")
    clone_with_copies(mine, theirs)
    theirs.run("uninstall", "notes")
    assert (theirs.installed(), theirs.set_aside()) == ([], [])


def test_a_folder_with_a_denied_skills_name_can_be_moved_aside(mine, theirs):
    mine.install("notes")
    mine.run("deny", mine.id("notes"))
    theirs.pull_from(mine)
    write_skill(theirs.copy("notes").parent, "notes", body="Another text.\n")
    assert "Give --move-aside" in theirs.run("sync", code=1)
    theirs.run("sync", "--move-aside")
    assert (theirs.installed(), len(theirs.set_aside())) == ([], 1)


def test_a_copy_of_a_denied_version_goes_though_another_one_is_locked(mine, theirs, upstream, tmp_path):
    for machine in (mine, theirs):
        machine.install("notes")
    first = shutil.copytree(mine.copy("notes"), tmp_path / "first")
    upstream.write("notes", body="Take more.\n")
    mine.approve_update("notes")
    mine.run("sync")
    clone_with_copies(mine, theirs)
    assert {(row["state"], row["note"]) for row in theirs.json("inventory")} == {
        ("unmanaged", "it is the version in the project's lockfile, which `skillward sync` has yet to take on")
    }
    theirs.run("deny", mine.id("notes"))
    mine.pull_from(theirs)
    mine.run("sync")
    shutil.copytree(first, mine.copy("notes"))
    mine.run("sync")
    assert mine.installed() == []
