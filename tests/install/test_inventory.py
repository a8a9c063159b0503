import json
import shutil

from tests.support.skills import write_skill


def states(machine, code=0):
    return sorted((row["name"], row["state"]) for row in machine.json("inventory", code=code))


def test_every_skill_that_an_agent_would_load_is_listed_once_with_its_state(mine):
    mine.install(options=["--agent", "claude-code"])
    (mine.copy("pdf") / "forms.md").write_text("Mine.\n")
    write_skill(mine.user / ".codex/skills/team", "deep")
    write_skill(mine.project / ".cursor/skills", "broken", {"SKILL.md": b"\xff no frontmatter"})
    assert states(mine) == [("broken", "unmanaged"), ("deep", "unmanaged"), ("notes", "managed"), ("pdf", "edited")]
    row = next(row for row in mine.json("inventory") if row["name"] == "notes")
    assert (row["path"], "opencode" in row["agents"]) == (str(mine.copy("notes")), True)


def test_a_denied_skill_that_came_another_way_is_found_under_any_folder_name_and_left_there(mine, upstream):
    mine.install("pdf")
    mine.run("deny", mine.id("pdf"))
    shutil.copytree(upstream.folder / "skills/pdf", mine.copy("pdf", mine.user))
    shutil.copytree(upstream.folder / "skills/pdf", mine.copy("renamed"))
    assert [state for _, state in states(mine, code=1)] == ["denied", "denied"]
    assert mine.copy("renamed").is_dir()


def test_a_lockfile_s_denial_counts_on_a_machine_that_has_never_synced(mine, theirs, upstream):
    mine.install("pdf")
    mine.run("deny", mine.id("pdf"))
    theirs.pull_from(mine)
    shutil.copytree(upstream.folder / "skills/pdf", theirs.copy("pdf"))
    assert states(theirs, code=1) == [("pdf", "denied")]


def test_an_unmanaged_skill_comes_into_review_and_stays_where_it_is(mine):
    write_skill(mine.project / ".claude/skills", "own", body="My own.\n")
    assert "pending" in mine.run("inventory", "--review", "own")
    [row] = mine.json("list")
    assert "My own." in mine.run("show", row["id"])
    mine.run("deny", row["id"])
    assert states(mine, code=1) == [("own", "denied")]


def test_a_skills_lock_comes_into_review_and_its_copies_can_be_replaced(mine, upstream):
    entry = {"source": "acme/skills.git", "sourceType": "github", "computedHash": "0" * 64}
    (mine.project / "skills-lock.json").write_text("\ufeff" + json.dumps({"version": 1, "skills": {"notes": entry}}))
    shutil.copytree(upstream.folder / "skills/notes", mine.project / ".agents/skills/notes")
    mine.copy("notes").parent.mkdir(parents=True)
    mine.copy("notes").symlink_to("../../.agents/skills/notes")
    shutil.rmtree(mine.user / ".codex")
    assert "--review skills-lock.json" in mine.run("inventory")
    advice = mine.run("inventory", "--review", "skills-lock.json").partition("Next: skillward ")[2]
    assert mine.records("approve") == []
    mine.run(*advice.split(), "--yes")
    assert states(mine) == [("notes", "managed")] * 2


def test_a_file_that_is_no_skills_lock_is_refused(mine):
    (mine.project / "skills-lock.json").write_text("[]")
    assert "is not a skills-lock.json" in mine.run("inventory", "--review", "skills-lock.json", code=2)
