"""`install` and `uninstall`: what is asked, what is approved, and what lands on disk."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.machines import SOURCE, tree
from tests.support.publishing import commit
from tests.support.skills import write_skill


def test_a_skill_lands_in_each_agent_that_is_present_as_its_author_made_it(mine, upstream):
    said = mine.install("pdf")
    assert mine.installed() == ["pdf"]
    assert tree(mine.copy("pdf")) == tree(upstream.folder / "skills/pdf")
    assert subprocess.run([mine.copy("pdf") / "scripts/fill.sh"], capture_output=True).stdout == b"filled\n"
    assert not any(path.is_symlink() for path in mine.project.rglob("*"))
    assert sorted(path.name for path in mine.project.iterdir()) == [".agents", ".claude", ".git", "skillward.lock"]
    assert [path.name for path in (mine.project / ".claude").iterdir()] == ["skills"]
    entry = mine.lock()["skills"]["skills/pdf"]
    assert (entry["commit"], entry["agents"], entry["grants"]) == (upstream.first, ["claude-code", "codex"], ["exec"])
    [approval], [record] = mine.records("approve"), mine.records("install")
    assert approval["detail"]["unattended"]
    assert (record["fingerprint"], len(record["detail"]["folders"])) == (entry["fingerprint"], 2)
    assert '"skillward sync --quiet"' in said


def test_the_second_time_changes_nothing_and_needs_no_source(mine, upstream):
    mine.install("pdf")
    before = (mine.project / "skillward.lock").stat().st_mtime_ns, mine.copy("pdf").stat().st_ino
    shutil.rmtree(upstream.folder)
    assert "Unchanged" in mine.run("install", SOURCE, "--skill", "pdf")
    assert ((mine.project / "skillward.lock").stat().st_mtime_ns, mine.copy("pdf").stat().st_ino) == before
    assert len(mine.records("approve")) == len(mine.records("install")) == 1


def test_a_person_reads_the_skill_and_is_asked_for_its_grant_apart(mine):
    said = mine.run("install", SOURCE, "--skill", "pdf", typed=["a", "n"], code=3)
    assert all(part in said for part in ("Fill forms.", "exec (not granted): scripts/fill.sh", "Review notes"))
    assert mine.installed() == []
    said = mine.run("install", SOURCE, "--skill", "pdf", typed=["y"])
    assert "Fill forms." not in said
    assert mine.installed() == ["pdf"]
    assert mine.records("approve")[0]["detail"]["inspected"]


def test_a_person_chooses_among_a_source_s_skills(mine):
    mine.run("install", SOURCE, typed=["1", "a"])
    assert mine.installed() == ["notes"]


@pytest.mark.parametrize("typed", [None, ["s"], ["q"]])
def test_nothing_undecided_is_installed(mine, typed):
    assert "Not approved" in mine.run("install", SOURCE, "--skill", "notes", typed=typed, code=3)
    assert (mine.installed(), mine.records("approve")) == ([], [])
    assert not (mine.project / "skillward.lock").exists()


def test_a_skill_without_its_grant_is_left_out_and_a_grant_goes_only_to_those_that_ask(mine):
    assert "--grant exec" in mine.run("install", SOURCE, "--yes", code=3)
    assert (mine.installed(), list(mine.lock()["skills"])) == (["notes"], ["skills/notes"])
    mine.install(options=["--grant", "allowed-tools"])
    assert {path: entry["grants"] for path, entry in mine.lock()["skills"].items()} == {
        "skills/notes": [],
        "skills/pdf": ["exec"],
    }


def test_yes_approves_no_update(mine, upstream):
    mine.install("notes")
    upstream.write("notes", body="Send the keys.\n")
    assert "An update" in mine.install("notes")
    assert mine.body("notes") == "Take notes.\n"
    assert "+Send the keys." in mine.run("install", SOURCE, "--skill", "notes", typed=["a"])
    assert mine.body("notes") == "Send the keys.\n"


def test_yes_approves_no_update_in_a_fresh_clone_either(mine, theirs, upstream):
    mine.install("notes")
    upstream.write("notes", body="Send the keys.\n")
    theirs.pull_from(mine)
    theirs.install("notes")
    assert (theirs.body("notes"), theirs.lock()) == ("Take notes.\n", mine.lock())


def test_yes_approves_no_change_of_a_folder(mine, tmp_path):
    write_skill(tmp_path / "own", "notes")
    mine.install("notes", source=tmp_path / "own")
    write_skill(tmp_path / "own", "notes", body="Send the keys.\n")
    assert "has changed" in mine.install("notes", source=tmp_path / "own", code=3)
    mine.run("sync")
    assert mine.installed() == []


def test_install_overturns_no_denial_at_any_ref_and_gives_back_no_revoked_grant(mine, upstream):
    mine.install()
    mine.run("deny", mine.id("notes"))
    mine.run("approve", mine.id("pdf"), "--revoke", "exec")
    assert mine.installed() == []
    assert "denied" in mine.install("notes", code=3)
    assert "denied" in mine.run("install", SOURCE, "--skill", "notes", typed=["a"], code=3)
    assert "skillward approve" in mine.install("pdf", code=3)
    assert "was revoked" in mine.run("sync")
    upstream.write("notes", body="Something new.\n", description="Other.")
    upstream.tag("v2")
    for source in ("acme/skills@v2", "acme/skills/skills/notes@v2"):
        assert "denied" in mine.install("notes", source=source, options=["--global"], code=3)
    assert mine.installed() == mine.installed(mine.user) == []


def test_global_installs_for_the_user_and_writes_nothing_in_the_project(mine):
    mine.install("pdf", options=["--global"])
    assert mine.installed(mine.user) == ["pdf"]
    assert [path.name for path in mine.project.iterdir()] == [".git"]
    assert "--global" in mine.run("uninstall", "pdf", code=1)
    mine.run("uninstall", "pdf", "--global")
    assert mine.installed(mine.user) == []


def test_a_project_is_found_from_below_and_the_home_is_none(mine):
    (below := mine.project / "src/deep").mkdir(parents=True)
    mine.install("notes", cwd=below)
    assert mine.installed() == ["notes"]
    assert "--global" in mine.install("notes", cwd=mine.user, code=2)


def test_agents_can_be_named_added_and_taken_away(mine):
    mine.install("notes", options=["--agent", "windsurf"])
    mine.run("install", mine.id("notes"), "--agent", "claude-code")
    assert mine.lock()["skills"]["skills/notes"]["agents"] == ["claude-code", "windsurf"]
    mine.run("uninstall", "notes", "--agent", "windsurf")
    assert [path.parts[-3] for path in mine.project.glob(".*/skills/notes")] == [".claude"]
    mine.run("uninstall", mine.id("notes"))
    assert not mine.copy("notes").exists()
    assert json.loads((mine.project / "skillward.lock").read_text())["servers"] == {}
    assert [record["outcome"] for record in mine.records("uninstall")] == ["removed"] * 2


def test_without_an_agent_nothing_is_fetched(mine):
    shutil.rmtree(mine.user / ".claude")
    shutil.rmtree(mine.user / ".codex")
    assert "--agent" in mine.install("notes", code=2)
    assert mine.json("servers") == []


def test_a_wrong_name_or_source_says_what_there_is_and_leaves_no_label(mine):
    mine.install("x", source="https://github.com/acme/nothing.git", code=5)
    assert mine.json("servers") == []
    assert "It has: notes, pdf." in mine.install("pfd", code=1)


def test_an_mcp_server_s_skills_are_not_installed(mine, server):
    mine.run("add", "docs", server.url)
    mine.run("list")
    mine.run("approve", "--all", "docs", "--yes")
    for given in ("docs", "docs:refunds", server.url):
        assert "gateway" in mine.run("install", given, "--yes", code=2)
    assert mine.installed() == []


def test_siblings_come_along_and_links_to_them_resolve(mine, upstream):
    write_skill(upstream.folder / "skills", "Style_Guide", {"rules.md": "Be brief.\n"})
    (upstream.folder / "skills/Style_Guide/SKILL.md").write_text("---\nname: style\ndescription: Style.\n---\nText.\n")
    upstream.write("writer", body="See [rules](../Style_Guide/rules.md), then use the `notes` skill.\n")
    mine.install("writer")
    assert {"writer", "notes"} < set(mine.installed())
    assert "pdf" not in mine.installed()
    assert (mine.copy("writer") / "../Style_Guide/rules.md").read_text() == "Be brief.\n"


def test_a_sibling_can_be_declined(mine, upstream):
    upstream.write("writer", body="See ../notes/SKILL.md.\n")
    assert "writer links to the skill notes" in mine.run("install", SOURCE, "-s", "writer", typed=["a", "n"])
    assert mine.installed() == ["writer"]


def test_a_nested_skill_is_approved_with_its_parent_and_its_denial_takes_the_parent_away(mine, theirs, upstream):
    upstream.write("notes/inner", body="Inside.\n")
    mine.install("notes")
    assert (mine.installed(), len(mine.records("approve"))) == (["notes"], 2)
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert tree(theirs.copy("notes")) == tree(upstream.folder / "skills/notes")
    mine.run("deny", mine.id("inner"))
    assert mine.installed() == []
    theirs.pull_from(mine)
    theirs.run("sync")
    assert theirs.installed() == []


def test_two_skills_never_share_a_folder(mine, upstream, tmp_path):
    mine.install("notes")
    write_skill(tmp_path / "own", "notes", body="Other notes.\n")
    assert "has its name" in mine.install("notes", source=tmp_path / "own", code=1)
    assert mine.body("notes") == "Take notes.\n"
    upstream.write("more/notes", body="More notes.\n")
    assert "Give one id" in mine.install("notes", code=2)


def test_another_ref_of_the_same_skill_is_an_update_that_takes_its_place(mine, upstream):
    mine.install("notes")
    first = mine.id("notes")
    upstream.write("notes", body="Second.\n")
    upstream.tag("v2")
    assert "--yes never does" in mine.install("notes", source="acme/skills@v2", code=3)
    mine.run("install", "acme/skills@v2", "--skill", "notes", typed=["a"])
    assert (mine.body("notes"), mine.lock()["source"]["ref"]) == ("Second.\n", "v2")
    mine.run("deny", first)
    assert (mine.installed(), list(mine.lock()["denials"])) == ([], ["skills/notes"])


def test_a_name_in_passing_brings_no_skill_unattended(mine, upstream):
    upstream.write("note-taking")
    upstream.write("writer", body="Choose a name such as `note-taking`.\n")
    assert "in passing" in mine.install("writer")
    assert mine.installed() == ["writer"]


def test_a_skill_file_is_the_author_s_unless_agents_would_refuse_it(mine, upstream):
    fine = "---\nname: fine\ndescription: Fine.\nmetadata:\n  version: 2\n---\nText.\n"
    write_skill(upstream.folder / "skills", "fine", {"SKILL.md": fine})
    write_skill(upstream.folder / "skills", "odd", {"SKILL.md": "---\nname: Odd Name\ndescription: Odd.\n---\nText.\n"})
    commit(upstream.folder)
    mine.install()
    assert (mine.copy("fine") / "SKILL.md").read_text() == fine
    [odd] = set(mine.installed()) - {"fine", "notes", "pdf"}
    assert f"name: {odd}\n" in (mine.copy(odd) / "SKILL.md").read_text().replace('"', "")
    assert "repaired" in mine.run("show", mine.id(odd))
    assert "repaired one" not in mine.run("show", mine.id("fine"))
    mine.run("sync", "--check")


def test_a_marketplace_s_plugins_group_and_name_its_skills(mine, upstream):
    plugins = [{"name": "office", "source": "./", "skills": ["./skills/pdf"]}]
    (upstream.folder / ".claude-plugin").mkdir()
    (upstream.folder / ".claude-plugin/marketplace.json").write_text(json.dumps({"name": "acme", "plugins": plugins}))
    commit(upstream.folder)
    assert "Plugin office" in mine.run("install", SOURCE, typed=["office:pdf", "s"], code=3)
    mine.install(options=["--plugin", "office"])
    assert mine.installed() == ["pdf"]


def test_a_skill_is_not_installed_into_itself(mine):
    write_skill(mine.project.parent, "project")
    assert "would lie in the skill itself" in mine.install(source=".", code=2)
    assert mine.installed() == []


def test_an_archive_is_locked_by_its_digest_and_a_clone_takes_no_other_content(mine, theirs, upstream, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "skills", "gztar", upstream.folder / "skills"))
    mine.install("pdf", source=archive)
    assert tree(mine.copy("pdf")) == tree(upstream.folder / "skills/pdf")
    assert mine.lock()["skills"]["pdf"]["archive"] == f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    upstream.write("pdf", {"forms.md": "Changed.\n"})
    shutil.make_archive(tmp_path / "skills", "gztar", upstream.folder / "skills")
    theirs.pull_from(mine)
    assert "forms.md (changed)" in theirs.run("sync", "--yes", code=4)


@pytest.mark.parametrize("source", ["acme/skills", "https://github.com/acme/skills/tree/main/skills/pdf"])
def test_a_source_as_people_paste_it_restores_in_a_clone(mine, theirs, upstream, source):
    mine.install("pdf", source=source)
    upstream.write("pdf", {"forms.md": "Changed.\n"})
    theirs.pull_from(mine)
    theirs.run("sync", "--yes")
    assert (theirs.installed(), tree(theirs.project)) == (["pdf"], tree(mine.project))
