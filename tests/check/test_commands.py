import json
import os
import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.imports import imported_by
from tests.support.misbehaving import Misbehaving
from tests.support.processes import free_port, skillward
from tests.support.skills import write_skill


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    write_skill(tmp_path, "skills/demo", body="[a](gone.md)\n")
    monkeypatch.chdir(tmp_path)


def test_warnings_alone_exit_0_and_errors_exit_1(tmp_path):
    done = skillward("check", "skills/demo/SKILL.md")
    assert done.stdout.startswith("skills/demo/SKILL.md:5:5: warning: the skill has no 'gone.md' [link-missing]\n")
    assert done.stderr == "Checked 1 skill and 1 file: 1 warning.\n"
    write_skill(tmp_path, "skills/bad", description="''")
    done = skillward("check", "skills", "--format", "json", "--ignore", "link-missing", code=1)
    assert [(found["rule"], found["line"]) for found in json.loads(done.stdout)] == [("description-missing", 3)]


def test_folder_check_imports_nothing_heavy(tmp_path):
    write_skill(tmp_path, "demo")
    imported, _ = imported_by("check", tmp_path)
    assert "skillward.check.folder" in imported
    assert not imported & {"mcp", "sqlalchemy", "rich", "asyncio", "jsonschema_rs", "yaml", "hashlib"}


def test_sarif_names_rule_and_relative_place(tmp_path):
    write_skill(tmp_path, "skills/demo", {"a b.md": "[a](<{0}[x].md>)", "{0}[X].md": ""})
    [run] = json.loads(skillward("check", tmp_path, "--format", "sarif").stdout)["runs"]
    [result] = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "path-case"
    assert r"'{{0}}\[x\].md'" in result["message"]["text"]
    place = {"artifactLocation": {"uri": "skills/demo/a%20b.md"}, "region": {"startLine": 1, "startColumn": 6}}
    assert result["locations"] == [{"physicalLocation": place}]


@pytest.mark.parametrize("form", ["text", "json", "sarif"])
def test_output_is_inert_in_an_ascii_locale(tmp_path, form):
    write_skill(tmp_path, "skills/demo", {"\x1b[2J\n\u202e.md": "", "справка.md": "[a](нет.md)"})
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    said = skillward("check", "skills", "--format", form, env=env, text=False).stdout.decode()
    assert "file-name" in said
    assert "link-missing" in said
    assert not {"\x1b", "\u202e"} & set(said)


def test_diff_previews_and_fix_repairs(tmp_path):
    file = write_skill(tmp_path, "skills/demo", description="Use when: asked") / "SKILL.md"
    before = file.read_bytes()
    assert '+description: "Use when: asked"' in skillward("check", "skills", "--diff", code=1).stdout
    assert file.read_bytes() == before
    assert "repaired skills/demo/SKILL.md" in skillward("check", "skills", "--fix").stderr
    assert skillward("check", "skills", "--diff").stdout == ""


def test_samples_are_checked_against_a_saved_tool(tmp_path):
    (tmp_path / "tools.json").write_text('{"tools": [{"name": "t", "inputSchema": {"required": ["a"]}}]}')
    for words in (["-", "--schema", "tools.json"], ["tools.json", "--tool", "t", "--arguments", "-"]):
        assert "[arguments-invalid]" in skillward("check", *words, input="{}", code=1).stdout


@pytest.mark.parametrize(
    "words",
    [
        "check . --rename",
        "check . --write-baseline",
        "check . --level link-missing=loud",
        "check . --baseline gone",
        "check",
        "check gone",
        "check - --fix",
        "check . --ignore x",
        "check . --call",
        "check . --env A",
        "diff .",
    ],
)
def test_wrong_usage_exits_2(words):
    assert skillward(*words.split(), code=2).stderr.startswith("error: ")


def test_server_gets_its_token_and_is_compared_with_a_folder():
    with Misbehaving(token="sesame") as server:
        server.add("demo", description="Other.", body="[a](gone.md)\n")
        options, env = ["--token-env", "DEMO_TOKEN"], os.environ | {"DEMO_TOKEN": "sesame"}
        assert "[one-form]" in skillward("check", server.url, *options, env=env).stdout
        shown = skillward("diff", "skills", server.url, *options, env=env, code=1).stdout.splitlines()
    assert shown[:4] == [
        "~ skill://demo/SKILL.md#/frontmatter/description",
        '    was "Does one thing well."',
        '    now "Other."',
        "~ skill://demo/SKILL.md",
    ]


def test_folder_and_stdio_server_with_the_same_skills_do_not_differ():
    with Misbehaving() as server:
        server.add("demo", body="[a](gone.md)\n")
        assert skillward("diff", "skills", "--format", "json", "--", *server.command).stdout == "[]\n"


def test_diff_takes_a_skill_file_for_its_folder_as_check_does():
    assert skillward("diff", "skills", "skills/demo/SKILL.md").stderr == "0 differences.\n"


def test_unreachable_server_exits_5():
    assert skillward("check", f"http://127.0.0.1:{free_port()}/mcp", code=5).stdout == ""


def test_pre_commit_hook_runs_as_defined():
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    assert hook["verbose"]  # Or pre-commit would hide the warnings of a run that passes.
    assert "[link-missing]" in skillward(*shlex.split(hook["entry"])[1:], *hook["args"]).stdout
