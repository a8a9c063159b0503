import os
import stat

import pytest
from hypothesis import given, strategies as st

from skillward.check import content
from skillward.check.fix import apply_repairs, plan_repairs, preview
from skillward.check.folder import check_folder
from skillward.sources.files.placement import place
from skillward.sources.files.scan import scan_folder
from tests.support.skills import skill_text, write_skill

BROKEN = "\ufeff---\r\n# Keep me.\r\ndescription: Use when: asked\r\nname: Demo\r\n---\r\nBody  \r\n"


def findings(root):
    return check_folder(str(root)).findings


def fix(root):
    plan = plan_repairs(scan_folder(root))
    return [*apply_repairs(plan), *plan.remarks]


def served(root, *, strict):
    placed = place([scan_folder(root, strict=strict)], (), (), {}).served
    return {skill.offer.entry.uri: skill.offer.fingerprint for skill in placed.values()}


def misnamed(root, path, name):
    return write_skill(root, path, {"SKILL.md": skill_text(name), "notes.md": path.replace("/", " ")})


def test_places_are_those_of_the_source_and_not_of_the_repaired_copy(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": "---\ndescription: Demo.\n---\nSee [a](gone.md)\u200b\n"})
    places = [(found.rule, found.line, found.column) for found in findings(tmp_path)]
    assert places == [("name-missing", 1, 1), ("link-missing", 4, 9), ("hidden-character", 4, 17)]


def test_skill_beyond_repair_shows_all_its_faults(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": "---\nname: Demo\nallowed-tools: [a]\n---\n"})
    assert {found.rule for found in findings(tmp_path)} == {"name-illegal", "description-missing", "allowed-tools-type"}


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("\n", "\r", "bare CR"), (": ", ":\xa0", "no-break"), ("---\nn", "\n---\nn", "blank")]
)
def test_fault_that_an_editor_hides_is_named(tmp_path, old, new, cause):
    write_skill(tmp_path, "demo", {"SKILL.md": skill_text("demo").replace(old, new)})
    [found] = findings(tmp_path)
    assert cause in found.fix


def test_file_of_a_nested_skill_is_reported_once(tmp_path):
    write_skill(tmp_path, "outer")
    write_skill(tmp_path, "outer/inner", {"a.md": "[a](gone.md)"})
    assert [found.file for found in findings(tmp_path)] == [f"{tmp_path}/outer/inner/a.md"]


@pytest.mark.parametrize(("link", "target"), [(".agents/skills", "../skills"), (".agents/other", "../skills/demo")])
def test_skill_behind_a_symlink_too_is_counted_and_reported_once(tmp_path, link, target):
    write_skill(tmp_path, "skills/demo", {".env": "A=1"}, description="Use when: asked", body="[a](gone.md)")
    alone = check_folder(str(tmp_path))
    (tmp_path / ".agents").mkdir()
    (tmp_path / link).symlink_to(target)
    assert check_folder(str(tmp_path)) == alone
    assert (alone.skills, len(alone.findings)) == (1, 3)
    assert fix(tmp_path) == [f"repaired {tmp_path}/skills/demo/SKILL.md"]


def test_name_of_a_checkout_is_no_fault(tmp_path):
    folder = misnamed(tmp_path, "checkout", "demo")
    assert [(found.rule, found.severity) for found in findings(folder)] == [("name-folder-mismatch", "error")]
    assert "--fix" not in findings(folder)[0].fix  # Which never renames its target.
    (folder / ".git").mkdir()
    assert findings(folder) == []


@given(st.from_regex(content._AMBIGUOUS, fullmatch=True), st.sampled_from(["a: {}", "a: [{}]", "{}: b", "a:\n- {}"]))
def test_quick_sieve_lets_no_ambiguous_value_by(value, layout):
    assert content.sift(skill_text("demo", extra=layout.format(value) + "\n").encode()).yaml


def test_fix_keeps_comments_order_line_ends_and_mode(tmp_path):
    file = write_skill(tmp_path, "demo", {"SKILL.md": BROKEN}) / "SKILL.md"
    file.chmod(0o754)
    fix(tmp_path)
    assert file.read_bytes().decode() == BROKEN.replace("Use when: asked", '"Use when: asked"').replace("Demo", "demo")
    assert stat.S_IMODE(file.stat().st_mode) == 0o754
    assert os.listdir(file.parent) == ["SKILL.md"]


def test_after_fix_strict_serves_what_was_served_and_a_second_run_does_nothing(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": BROKEN})
    misnamed(tmp_path, "copy", "demo")
    misnamed(tmp_path, "old", "new")
    (tmp_path / "old/SKILL.md").rename(tmp_path / "old/skill.md")
    before = served(tmp_path, strict=False)
    assert (len(before), served(tmp_path, strict=True)) == (3, {})
    fix(tmp_path)
    assert served(tmp_path, strict=True) == before
    assert fix(tmp_path) == []
    assert (tmp_path / "copy/demo/notes.md").read_text() == "copy"


def test_fix_does_not_write_through_a_symlink_to_outside(tmp_path):
    outside = write_skill(tmp_path, "outside/demo", {"SKILL.md": BROKEN})
    (tmp_path / "target/file").mkdir(parents=True)
    (tmp_path / "target/file/SKILL.md").symlink_to(outside / "SKILL.md")
    (tmp_path / "target/folder").symlink_to(outside)
    assert fix(tmp_path / "target") == []
    assert (outside / "SKILL.md").read_bytes().decode() == BROKEN


def test_fix_keeps_a_symlink_inside_the_target(tmp_path):
    (tmp_path / "demo").mkdir()
    (tmp_path / "real.md").write_bytes(BROKEN.encode())
    (tmp_path / "demo/SKILL.md").symlink_to("../real.md")
    fix(tmp_path)
    assert (tmp_path / "demo/SKILL.md").is_symlink()
    assert findings(tmp_path) == []


def test_folder_seen_through_a_symlink_too_is_renamed_once(tmp_path):
    misnamed(tmp_path, "skills/old", "new")
    (tmp_path / "alias").symlink_to("skills")
    assert len(fix(tmp_path)) == 1
    assert os.listdir(tmp_path / "alias") == ["new"]


@pytest.mark.parametrize(
    "depend",
    [lambda root: (root / "new2").symlink_to("old"), lambda root: (root / ".gitignore").write_text("/old/private\n")],
)
def test_rename_that_something_depends_on_is_not_made(tmp_path, depend):
    folder = misnamed(tmp_path, "old", "new")
    depend(tmp_path)
    assert any("old was not renamed" in line for line in fix(tmp_path))
    assert (folder / "SKILL.md").exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[a](old/SKILL.md) [b](./old/notes.md#top 'T')\r\n", "[a](new/SKILL.md) [b](./new/notes.md#top 'T')\r\n"),
        ("[old/](old/) ![é](<old/notes.md>) [c](old)", "[old/](new/) ![é](<new/notes.md>) [c](new)"),
        ("[a]: old/a%20b.md", "[a]: new/a%20b.md"),
        ("[a](old/gone.md) [b](https://x.example/old/SKILL.md), old/new",) * 2,
    ],
)
def test_links_follow_a_renamed_skill_and_nothing_else_changes(tmp_path, before, after):
    file = write_skill(tmp_path, "outer", body=before) / "SKILL.md"
    (misnamed(tmp_path, "outer/old", "new") / "a b.md").touch()
    text, uris = file.read_bytes(), served(tmp_path, strict=False).keys()
    assert ("+" + after.strip() in preview(plan_repairs(scan_folder(tmp_path)))) == (before != after)
    fix(tmp_path)
    assert file.read_bytes() == text.replace(before.encode(), after.encode())
    assert served(tmp_path, strict=True).keys() == uris
    assert fix(tmp_path) == []


def test_links_hold_between_skills_that_are_all_repaired_and_moved(tmp_path):
    write_skill(tmp_path, "taken", body="[a](../copy/old/notes.md)")
    write_skill(
        tmp_path,
        "copy",
        {"SKILL.md": skill_text("taken", "Use when: asked") + "[a](old/notes.md) [b](../taken/SKILL.md)"},
    )
    misnamed(tmp_path, "copy/old", "new")
    fix(tmp_path)
    assert "[a](../copy/taken/new/notes.md)" in (tmp_path / "taken/SKILL.md").read_text()
    assert "[a](new/notes.md) [b](../../taken/SKILL.md)" in (tmp_path / "copy/taken/SKILL.md").read_text()


@pytest.mark.parametrize(
    "files", [{"a.md": "Read `old/SKILL.md`."}, {"bin/a.sh": "cat ../old/notes.md"}, {"a.md": "cat outer/old/notes.md"}]
)
def test_rename_that_would_break_a_path_in_code_or_prose_is_not_made(tmp_path, files):
    write_skill(tmp_path, "outer", files)
    folder = misnamed(tmp_path, "outer/old", "new")
    [remark] = fix(tmp_path)
    assert f"old was not renamed: {tmp_path}/outer/{min(files)}:1 names " in remark
    assert folder.exists()


def test_links_stay_when_their_rename_fails(tmp_path):
    file = write_skill(tmp_path, "outer", body="[a](old/notes.md)") / "SKILL.md"
    misnamed(tmp_path, "outer/old", "new")
    plan = plan_repairs(scan_folder(tmp_path))
    (tmp_path / "outer/new").mkdir()
    assert len(list(apply_repairs(plan))) == 1
    assert "[a](old/notes.md)" in file.read_text()


def test_what_appears_or_changes_after_the_plan_is_kept(tmp_path):
    file = write_skill(tmp_path, "demo", {"SKILL.md": BROKEN}) / "SKILL.md"
    misnamed(tmp_path, "old", "new")
    plan = plan_repairs(scan_folder(tmp_path))
    file.write_text("An edit.")
    (tmp_path / "new").mkdir()
    assert [line.rpartition(": ")[2] for line in apply_repairs(plan)] == [
        "it changed meanwhile",
        "its new name is taken",
    ]
    assert (file.read_text(), os.listdir(file.parent)) == ("An edit.", ["SKILL.md"])
    assert (tmp_path / "old/SKILL.md").exists()


def test_preview_is_inert(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": BROKEN.replace("Body", "\x1b[2J\u202e")})
    shown = list(preview(plan_repairs(scan_folder(tmp_path))))
    assert "+name: demo" in shown
    assert " <U+001B>[2J<U+202E>  " in shown
