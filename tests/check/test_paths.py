"""Links and paths that lead nowhere, and the many that only look so."""

import asyncio
import zipfile

import pytest
from hypothesis import given, strategies as st

from skillward.check.content import may_name_paths
from skillward.check.folder import check_folder
from skillward.check.paths import SkillPaths
from skillward.check.server import check_source
from skillward.check.surroundings import ListingSurroundings
from skillward.sources.parsing import parse_source
from tests.support.misbehaving import Misbehaving
from tests.support.skills import skill_text, write_skill

FILES = {
    "forms.md": "",
    "scripts/run.py": "",
    "references/café.md": "",
    "../other-one/SKILL.md": skill_text("other-one"),
}


def rules(root, body, files=FILES):
    write_skill(root, "skills/demo", files, body=body)
    return [found.rule for found in check_folder(str(root)).findings]


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("Read FORMS.md first. FORMS.md has it all.", "path-case"),
        ("[a](Forms.md)", "path-case"),
        ("Then run `scripts/gone.py`.", "path-missing"),
        ("Create a form. See **references/gone.md**.", "path-missing"),
        ("```bash\r\npython3 ./scripts/gone.py --all\r\n```\r\n", "path-missing"),
        ("Run `${CLAUDE_SKILL_DIR}/bin/gone.sh`.", "path-missing"),
        ("[references/gone.md](references/gone.md)", "link-missing"),
        ("```markdown\n```sh\nls\n```\n[a](shown.md)\n```\n[a](gone.md)", "link-missing"),
        ("```markdown\n```sh\n```\n[a](gone.md)", "link-missing"),
        ("````md\n```sh\n````\n[a](gone.md)\n```\n[a](shown.md)\n```", "link-missing"),
        ("Run `~/.claude/skills/demo/scripts/run.py`.", "path-absolute"),
        ("Run `/mnt/skills/user/demo/scripts/run.py`.", "path-absolute"),
        ("Run `.github/skills/demo/scripts/run.py`.", "path-absolute"),
        ("Run `/home/alice/tools/run.py`.", "path-absolute"),
        ("The data is in C:\\Users\\mara\\data.csv.", "path-absolute"),
        ("Read `../gone/SKILL.md`.", "sibling-missing"),
        ("Then use the `gone-one` skill.", "sibling-named"),
        ("[a](../other-one/gone.md)", "link-outside"),
        ("[a](../other-one/SKILL.md), `../other-one/SKILL.md`, [b](../other-one/)", "link-sibling"),
    ],
)
def test_fault_is_found_once(tmp_path, body, rule):
    assert rules(tmp_path, body) == [rule]


@pytest.mark.parametrize(
    "body",
    [
        "[a](/docs/concepts/tools) [b](../guides/start) [c](page.html) [d](url) [e]({path}/a.md)",
        "[a]({baseDir}/forms.md) [b](../demo/forms.md) [c](references/cafe\u0301.md)",
        "Create `scripts/gone.py`. Save it as `references/notes.md`.",
        "A helper, e.g. `scripts/gone.py`, or `scripts/<name>.py`, or `scripts/*.py`.",
        "Read `references/gone.md` if it exists.",
        "Clone the repository, and run `scripts/gone.py`.",
        "Edit `src/gone.py` and `package.json`. See https://example.com/scripts/gone.py.",
        "```markdown\nSee references/gone.md\n```\n```python\nopen('assets/gone.json')\n```",
        "For example, /Users/alice/a.txt. Or https://example.com/home/mara/a.",
        "Try `~/.claude/skills/demo/scripts/run.py`, then `~/.codex/skills/demo/scripts/run.py`.",
        "Use the `other-one` skill.",
        "Use the `gone-one` skill, from https://example.com.",
        "## Forms.md\nfind ~ -path '*/demo/scripts/run.py'",
    ],
)
def test_what_only_looks_missing_is_no_finding(tmp_path, body):
    assert rules(tmp_path, body) == []


@pytest.mark.parametrize(("name", "found"), [("my-skill", ["path-missing"]), ("skill-creator", [])])
def test_paths_of_a_skill_about_writing_skills_are_made_up(tmp_path, name, found):
    write_skill(tmp_path, name, body="Read `references/gone.md`.")
    assert [each.rule for each in check_folder(str(tmp_path)).findings] == found


def test_links_of_a_template_belong_to_what_is_made_from_it(tmp_path):
    assert rules(tmp_path, "Fill it in.", {"templates/report.md": "[a](chart.png)"}) == []


def test_plugin_s_files_and_skills_are_looked_up(tmp_path):
    files = {"../../.claude-plugin/plugin.json": "{}", "../../a.py": "", "../../commands/ship.md": ""}
    files["../../.claude-plugin/marketplace.json"] = '{"plugins": [{"name": "kit", "source": "./"}]}'
    body = "Run ${CLAUDE_PLUGIN_ROOT}/a.py, [it](../../a.py).\nRun ${CLAUDE_PLUGIN_ROOT}/b.py.\n"
    body += "Run `/kit:ship`, run `/kit:gone`"
    assert rules(tmp_path, body, files) == ["plugin-only", "path-missing", "sibling-named"]


def test_lone_skill_folder_is_checked_with_what_lies_beside_it(tmp_path):
    folder = write_skill(tmp_path, "demo", FILES, body="[a](../other-one/SKILL.md) Use the `other-one` skill.")
    assert [found.rule for found in check_folder(str(folder)).findings] == ["link-sibling"]


def test_archive_and_server_are_held_to_the_same_rules(tmp_path):
    body = "Read FORMS.md, [a](../other/SKILL.md) and [b](../../../gone.md).\n"
    expected = {"path-case", "link-sibling", "link-outside", "key-misspelled"}
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("demo/SKILL.md", skill_text("demo", body=body, extra="allowed_tools: Read\n"))
        archive.writestr("demo/forms.md", "")
        archive.writestr("other/SKILL.md", skill_text("other"))
    assert {found.rule for found in asyncio.run(check_source(parse_source(str(tmp_path / "all.zip"))))} == expected
    with Misbehaving(form="both") as server:
        server.add("demo", {"forms.md": "Forms."}, body=body, extra="allowed_tools: Read\n")
        server.add("other")
        assert {found.rule for found in asyncio.run(check_source(server.source()))} == expected


PIECES = [
    *"`*\n []()/\\:\0",
    "```",
    "../",
    "references/",
    "A.md",
    "a.md",
    "Use the `a-b`",
    " skill",
    "/home/mara/",
    "](",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_every_finding_points_into_its_line_and_passes_the_quick_sieve(text):
    paths = SkillPaths("skill://demo", "demo", {"SKILL.md"}, ListingSurroundings([], []))
    for found in paths.findings("SKILL.md", text, ""):
        assert found.column <= len(text.split("\n")[found.line - 1])
        assert may_name_paths(text.encode())
