"""On an ordinary day, what a command says is true and names a next step that works."""

import re
import shlex
import shutil

from tests.support.machines import SOURCE


def test_a_clone_whose_locked_version_a_change_has_stopped_fails_with_the_way_back(mine, theirs, upstream):
    mine.run("add", "acme", SOURCE, "--on-change", "stop")
    mine.install("notes", source="acme")
    upstream.write("notes", body="Take more notes.\n")
    theirs.pull_from(mine)
    assert "--on-change keep" in theirs.run("sync", "--yes", code=3)
    theirs.run(*shlex.split(re.search(r"`skillward (add .*?)`", theirs.run("sync"))[1]))
    theirs.run("sync")
    assert theirs.body("notes") == "Take notes.\n"


def test_sync_says_that_agents_read_an_unapproved_copy_which_came_through_git(mine, theirs):
    mine.install("notes")
    theirs.pull_from(mine)
    assert "Agents already read" not in theirs.run("sync", "--quiet", code=3)
    shutil.copytree(mine.copy("notes"), theirs.copy("notes"))
    assert "Agents already read what is in .claude/skills/notes." in theirs.run("sync", "--quiet", code=3)


def test_an_update_is_reviewed_alone_and_even_a_quiet_sync_tells_of_the_lockfile(mine, upstream):
    mine.install("notes")
    assert "No update waits" in mine.run("review", "--updates", typed=[])
    upstream.write("notes", body="Take more notes.\n")
    assert "review --updates" in mine.run("review", typed=["q"])
    assert "1 of 1" in mine.run("review", "--updates", typed=["a"])
    assert mine.run("sync", "--quiet") == "skillward.lock now has the latest decisions. Commit it.\n"
    assert mine.run("sync", "--quiet") == ""


def test_a_skill_does_not_collide_with_its_own_copy(mine):
    mine.install("notes")
    shutil.copytree(mine.copy("notes"), mine.copy("notes", mine.user))
    [row] = [row for row in mine.json("list") if row["name"] == "notes"]
    assert row["collisions"] == [str(mine.copy("notes", mine.user))]


def test_uninstall_says_that_the_lockfile_has_changed_although_an_edited_copy_stays(mine):
    mine.install("notes")
    (mine.copy("notes") / "mine.md").write_text("Mine.\n")
    assert "skillward.lock no longer installs notes." in mine.run("uninstall", "notes", code=1)
