"""`--fix`: what it edits, what it leaves, and that it does all or nothing."""

import base64
import json
import os
import signal
import stat
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from skillward.check.fix import Plan
from skillward.check.folder import check_folder
from skillward.check.respell import RESPELLED, respell
from skillward.check.transaction import commit, undo
from skillward.errors import SkillwardError
from skillward.skill import frontmatter
from skillward.skill.entry import digest_of
from tests.support.processes import SKILLWARD, skillward
from tests.support.skills import scan_folder, skill_text, write_skill

BROKEN = "\ufeff---\r\n# Keep me.\r\ndescription: Use when: asked\r\nname: demo\r\n---\r\nBody  \r\n"
# Runs the command, which sends itself a signal just before its Nth rename.
SIGNALLED = """
import os, sys
from skillward.cli.main import main
left, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))
def hook(event, _):
    global left
    if event == "os.rename" and (left := left - 1) == 0:
        os.kill(os.getpid(), number)
sys.addaudithook(hook)
main()
"""


def fix(root, **options):
    plan = Plan(scan_folder(root), **options)
    commit([plan.changes])
    return "\n".join([*plan.remarks, *plan.summary()]).replace(f"{root}/", "")


def contents(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def misnamed(root, path, name):
    return write_skill(root, path, {"SKILL.md": skill_text(name), "notes.md": "Notes."})


def save(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())


def test_comments_order_line_ends_and_mode_stay(tmp_path):
    file = write_skill(tmp_path, "demo", {"SKILL.md": BROKEN}) / "SKILL.md"
    file.chmod(0o754)
    assert fix(tmp_path) == "repaired demo/SKILL.md"
    assert contents(tmp_path) == {
        "demo": False,
        "demo/SKILL.md": BROKEN.replace("Use when: asked", '"Use when: asked"').encode(),
    }
    assert stat.S_IMODE(file.stat().st_mode) == 0o754
    assert fix(tmp_path) == ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("name: demo\nargument-hint: [topic]  # Why\n", 'name: demo\nargument-hint: "[topic]"  # Why\n'),
        ("name: demo\nargument-hint: [a] [b]\n", 'name: demo\nargument-hint: "[a] [b]"\n'),
        ("name: demo\nallowed-tools:\n- Read\n- Bash(git:*)\n", 'name: demo\nallowed-tools: "Read Bash(git:*)"\n'),
        ("license: MIT\n", "name: demo\nlicense: MIT\n"),
    ],
)
def test_finding_offers_the_fix_that_settles_it(tmp_path, before, after):
    rest = "description: Does it.\n---\nBody.\n"
    file = write_skill(tmp_path, "demo", {"SKILL.md": f"---\n{before}{rest}"}) / "SKILL.md"
    assert sum("or use --fix" in found.fix for found in check_folder(str(tmp_path)).findings) == 1
    fix(tmp_path)
    assert file.read_text() == f"---\n{after}{rest}"
    assert {found.rule for found in check_folder(str(tmp_path)).findings} <= {"key-unknown"}


@pytest.mark.parametrize(
    "files",
    [
        {"a/SKILL.md": skill_text("a", extra="metadata:\n  internal: true\n  version: 1.10\n  needs: {bins: [jq]}\n")},
        {"a/SKILL.md": skill_text("a", "A sentence. " * 100, extra="compatibility: [a, b]\n")},
        {"a/SKILL.md": skill_text("a", "Fixes issue #12", extra="allowed-tools: [Bash(git add:*)]\n")},
        {"a/SKILL.md": skill_text("a", "Does it.\n  disable-model-invocation: true")},
        {"請求/SKILL.md": skill_text("請求書"), "b/SKILL.md": skill_text("Two Words"), "c/SKILL.md": skill_text("d")},
        {"public/skill.md": skill_text("shop", "Use when: asked"), "public/index.html": ""},
        {".git/HEAD": "", "SKILL.md": "---\ndescription: The checkout's name is anyone's choice.\n---\nBody.\n"},
        {"a/SKILL.md": BROKEN, "a/skill.oms.sig": "{}"},
        {"a/SKILL.md": skill_text("a"), "a/skill.oms.sig": "{}", "a/demo/SKILL.md": BROKEN},
        {"demo/SKILL.md": BROKEN, "index.json": json.dumps({"skills": [{"digest": digest_of(BROKEN.encode())}]})},
        {".claude/skills/demo/SKILL.md": BROKEN, "skills-lock.json": '{"skills": {"demo": {}}}'},
    ],
)
def test_what_needs_judgement_stays_a_finding(tmp_path, files):
    save(tmp_path, files)
    before = contents(tmp_path)
    assert "repaired" not in fix(tmp_path)
    assert contents(tmp_path) == before
    findings = check_folder(str(tmp_path)).findings
    assert findings
    assert not any("use --fix" in found.fix for found in findings)


def test_part_of_a_signed_skill_stays_even_as_the_target(tmp_path):
    save(tmp_path, {"a/skill.oms.sig": "{}", "a/demo/SKILL.md": BROKEN})
    assert fix(tmp_path / "a/demo") == "SKILL.md was left alone: it is signed"


VALUES = [
    "a",
    "1.10",
    "true",
    "[a, b]",
    "[a b]",
    "{a: [b]}",
    "'a: b'",
    "a # b",
    "",
    "\n  - a\n  - b",
    "\n  a: 1",
    "x" * 1100,
]
KEYS = ["name", "description", "metadata", "compatibility", "allowed-tools", "argument-hint", "hooks"]


@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), min_size=1), st.sampled_from(["\n", "\r\n"]))
def test_every_other_value_reads_as_before(fields, newline):
    text = "---\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "---\nBody: [a]\n"
    data = text.replace("\n", newline).encode()
    edited, met = respell(data, "demo", RESPELLED)
    before, after = frontmatter.parse(data), frontmatter.parse(edited)
    changed = {key for key in after if key not in before or after[key] != before[key]}
    assert changed == {rule.removesuffix("-type").removesuffix("-missing") for rule in met}
    assert "name" not in changed or before.get("name") is None
    assert edited.endswith(f"---{newline}Body: [a]{newline}".encode())
    assert respell(edited, "demo", RESPELLED).data == edited


def test_nothing_is_written_through_a_symlink_to_outside(tmp_path):
    outside = write_skill(tmp_path, "outside/demo", {"SKILL.md": BROKEN})
    (tmp_path / "target/file").mkdir(parents=True)
    (tmp_path / "target/file/SKILL.md").symlink_to(outside / "SKILL.md")
    (tmp_path / "target/folder").symlink_to(outside)
    assert fix(tmp_path / "target", rename=True) == ""
    assert (outside / "SKILL.md").read_bytes().decode() == BROKEN


def test_symlink_inside_the_target_stays_one(tmp_path):
    save(tmp_path, {"real.md": BROKEN, "demo/notes.md": ""})
    (tmp_path / "demo/SKILL.md").symlink_to("../real.md")
    (tmp_path / "alias").symlink_to("demo")
    assert fix(tmp_path) == "repaired real.md"
    assert (tmp_path / "demo/SKILL.md").is_symlink()


def test_preview_is_inert(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": BROKEN.replace("Body", "\x1b[2J\u202e")})
    assert " <U+001B>[2J<U+202E>  " in Plan(scan_folder(tmp_path)).preview()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[a](old/SKILL.md) [b](./old/notes.md#top 'T')\r\n", "[a](new/SKILL.md) [b](./new/notes.md#top 'T')\r\n"),
        ("[old/](old/) ![é](<old/notes.md>) [c](old)", "[old/](new/) ![é](<new/notes.md>) [c](new)"),
        ("[a]: old/../old/a%20b.md", "[a]: new/../new/a%20b.md"),
        ("The old way.",) * 2,
    ],
)
def test_links_follow_a_rename_and_nothing_else_changes(tmp_path, before, after):
    save(tmp_path, {"README.md": before, "old/a b.md": ""})
    misnamed(tmp_path, "old", "new")
    said = fix(tmp_path, rename=True)
    assert ("  README.md:1" in said) == (before != after)
    assert (tmp_path / "README.md").read_bytes() == after.encode()
    assert sorted(os.listdir(tmp_path)) == ["README.md", "new"]
    assert fix(tmp_path, rename=True) == ""


def test_links_hold_between_skills_that_are_all_repaired_and_renamed(tmp_path):
    save(
        tmp_path, {"Top_One/SKILL.md": skill_text("Top One", "Use when: asked", "[a](old/notes.md) [b](../b/skill.md)")}
    )
    save(tmp_path, {"b/skill.md": skill_text("b", body="[a](../Top_One/old/notes.md)")})
    misnamed(tmp_path, "Top_One/old", "new")
    write_skill(tmp_path, "c", {"SKILL.md": skill_text("Sea")})
    fix(tmp_path, rename=True)
    assert "[a](../top-one/new/notes.md)" in (tmp_path / "b/SKILL.md").read_text()
    assert {found.rule for found in check_folder(str(tmp_path)).findings} == {"link-sibling"}


@pytest.mark.parametrize(
    "files",
    [
        {".claude-plugin/marketplace.json": '{"plugins": [{"name": "p", "source": "./skills/old"}]}'},
        {".github/workflows/ci.yml": "matrix: [old]"},
        {"build.js": "join('skills', 'old')"},
        {".gitignore": "/skills/old/private"},
        {"README.md": "[A link outside the target](skills/old/SKILL.md)"},
        {"skills/README.md": "Run `python old/a.py`."},
        {"skills/a/b.md": "[b](../old/notes.md)", "skills/a/SKILL.md": skill_text("a"), "skills/a/skill.oms.sig": ""},
    ],
)
def test_rename_is_held_back_by_whatever_else_names_the_path(tmp_path, files):
    save(tmp_path, files | {".git/HEAD": ""})
    misnamed(tmp_path, "skills/old", "new")
    before, said = contents(tmp_path), fix(tmp_path / "skills", rename=True)
    assert said.startswith("old was not renamed. To call it new, change by hand what names it, in 1 place:")
    assert said.endswith(f"{next(iter(files)).removeprefix('skills/')}:1")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("file", ["notes.md", "build.sh"])
@pytest.mark.parametrize(
    ("text", "is_renamed"),
    [
        (r'grep "\.then\s*(" src/', True),
        (r"/^\s*\w*\s*/ and a\\s*b\\s*", True),
        (r"skills/s*", False),
        (r"skills\s*", False),
        (r"skills\\s*", False),
        (r"%ROOT%\se*", False),
    ],
)
def test_an_escape_in_a_regular_expression_is_no_glob(tmp_path, file, text, is_renamed):
    save(tmp_path, {file: text})
    misnamed(tmp_path, "skills/setup", "install")
    fix(tmp_path, rename=True)
    assert (tmp_path / "skills/install").exists() == is_renamed


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"public/skill.md": skill_text("shop")}, "may be a page"),
        ({"請求/SKILL.md": skill_text("請求書 2")}, "choose a name"),
        ({"old/SKILL.md": skill_text("new"), "new/a": ""}, "new is taken"),
        ({"old/SKILL.md": skill_text("new"), "old/skill.oms.sig": ""}, "it is signed"),
    ],
)
def test_rename_that_would_guess_or_destroy_is_not_made(tmp_path, files, cause):
    save(tmp_path, files)
    before = contents(tmp_path)
    assert cause in fix(tmp_path, rename=True)
    assert contents(tmp_path) == before


def test_rename_that_is_not_made_takes_no_name(tmp_path):
    misnamed(tmp_path, "a_b", "A B")
    misnamed(tmp_path, "a-b", "A B")
    assert fix(tmp_path, rename=True).endswith("repaired a-b/SKILL.md")


def test_symlink_holds_a_rename_back(tmp_path):
    misnamed(tmp_path, "old", "new")
    (tmp_path / "alias").symlink_to("old")
    assert fix(tmp_path, rename=True).endswith("  alias, a symlink")


@pytest.fixture
def repository(tmp_path):
    """Takes three rewrites and a move."""
    save(tmp_path, {f"{name}/SKILL.md": BROKEN.replace("demo", name) for name in "ab"} | {"README.md": "[a](old)"})
    misnamed(tmp_path, "old", "new")
    return tmp_path


@pytest.mark.parametrize("files", [{"README.md": "An edit."}, {"new/a": ""}])
def test_change_after_the_plan_stops_all_of_it(repository, files):
    plan = Plan(scan_folder(repository), rename=True)
    save(repository, files)
    before = contents(repository)
    with pytest.raises(SkillwardError, match=r"Nothing was changed: .* changed meanwhile"):
        commit([plan.changes])
    assert contents(repository) == before


def signalled(root, step, number, under=()):
    words = [*under, sys.executable, "-c", SIGNALLED, step, int(number), "check", root, "--fix", "--rename"]
    return subprocess.run(list(map(str, words)), capture_output=True, text=True)


def is_finished(root):
    return {found.rule for found in check_folder(str(root)).findings} == {"file-start"} and "(new)" in (
        root / "README.md"
    ).read_text()


def test_a_signal_that_is_ignored_interrupts_nothing(repository):
    done = signalled(repository, 3, signal.SIGHUP, under=["nohup"])
    assert (done.returncode, "interrupted" in done.stderr) == (0, False)
    assert is_finished(repository)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_waits_for_the_last_change(repository, number):
    done = signalled(repository, 3, number)
    assert done.returncode != 0
    assert "renamed" in done.stderr
    assert "every change was made" in done.stderr
    assert is_finished(repository)


@pytest.mark.parametrize("step", range(1, 6))
def test_killed_run_is_reported_and_undone(repository, step):
    before = contents(repository)
    assert signalled(repository, step, signal.SIGKILL).returncode == -signal.SIGKILL
    assert "fix-unfinished" in {found.rule for found in check_folder(str(repository)).findings}
    assert undo(str(repository))
    assert contents(repository) == before


def test_next_run_finishes_what_a_killed_one_began_and_keeps_an_edit(repository):
    signalled(repository, 4, signal.SIGKILL)
    save(repository, {"a/SKILL.md": (edited := skill_text("a", "Edited since."))})
    assert "undid an unfinished --fix" in skillward("check", repository, "--fix", "--rename").stderr
    assert is_finished(repository)
    assert (repository / "a/SKILL.md").read_text() == edited


@pytest.mark.parametrize(("options", "is_changed"), [([], True), (["--rename"], False)])
def test_closed_pipe_leaves_all_or_nothing(repository, options, is_changed):
    before = contents(repository)
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*SKILLWARD, "check", repository, "--fix", *options], stdout=writer, stderr=writer)
    os.close(writer)
    changed = {path for path, data in contents(repository).items() if before.get(path) != data}
    assert changed == ({"a/SKILL.md", "b/SKILL.md"} if is_changed else set())


@pytest.mark.parametrize("path", ["../outside.md", ".git/notes.md", "build.sh", "link/outside.md"])
def test_journal_that_came_with_a_checkout_reaches_no_other_file(tmp_path, path):
    root = tmp_path / "target"
    journal = {"rewrites": [[base64.b64encode(path.encode()).decode(), digest_of(b"Mine.")]], "moves": []}
    save(root, {".skillward-fix/journal": json.dumps(journal), ".skillward-fix/0.old": "Theirs."})
    (root / "link").symlink_to(tmp_path)
    save(root, {path: "Mine."})
    with pytest.raises(SkillwardError, match="could not be undone"):
        undo(str(root))
    assert (root / path).read_text() == "Mine."
