"""What lets a team keep `check` on: a short report, settings, a baseline, and SARIF that a code host takes."""

import json
import subprocess

import pytest

from skillward.check.documents import check_document
from skillward.check.report import as_text
from skillward.check.rules import RULES, finding
from skillward.limits import LIMITS
from skillward.skill.index import SCHEMA
from tests.support.processes import require, skillward
from tests.support.skills import write_skill

ITEM = {"name": "demo", "type": "archive", "description": "Demo.", "url": "demo.zip", "digest": "sha256:" + "0" * 64}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write_skill(tmp_path, "skills/demo", body="[a](gone.md)\n")
    write_skill(tmp_path, "vendor/theirs", description="Use when: asked")
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def found(*words, code=0, **options):
    done = skillward("check", *words, "--format", "json", code=code, **options)
    return [(each["rule"], each["severity"]) for each in json.loads(done.stdout)]


def test_text_leads_with_errors_caps_repeats_and_ends_with_counts():
    findings = [finding("link-missing", "m", f"a{n}") for n in range(50)] + [finding("name-illegal", "m", "z")]
    lines = as_text(findings, whole=False).splitlines()
    assert lines[0] == "z: error: m [name-illegal]"
    assert lines[22:] == [
        "and 40 more of link-missing",
        "",
        "      1  error    name-illegal",
        "     50  warning  link-missing",
        "40 findings not shown; --all shows every one.",
    ]
    assert as_text(findings).count("[link-missing]") == 50


@pytest.mark.parametrize("rules", [5, 40, len(RULES)])
def test_text_stays_short_whatever_is_found(rules):
    findings = [finding(rule, "m", "a") for rule in list(RULES)[:rules] for _ in range(100)]
    assert as_text(findings, whole=False).count("\n") < LIMITS.report_lines


def test_settings_hold_from_any_folder_of_the_project_and_options_outrank_them(tmp_path):
    settings = '\ufeff[check]\r\nexclude = ["/vendor/"]\r\n[check.rules]\r\nlink-missing = "error"\r\n'
    (tmp_path / "skillward.toml").write_bytes(settings.encode())
    assert found("..", code=1, cwd="skills") == [("link-missing", "error")]
    assert "skillward.toml leaves out 1." in skillward("check", tmp_path, "--level", "link-missing=note").stderr
    assert found(".", "--no-config", "--exclude", "demo", code=1) == [("yaml-unquoted", "error")]


def test_settings_in_a_stranger_s_folder_count_for_nothing(tmp_path):
    (tmp_path / "vendor/skillward.toml").write_text('[check]\nexclude = ["*"]\n')
    assert found("vendor", code=1) == [("yaml-unquoted", "error")]


@pytest.mark.parametrize("option", ["--exclude=vendor", "--ignore=yaml-unquoted"])
def test_fix_leaves_what_is_left_out(tmp_path, option):
    skillward("check", ".", "--fix", option)
    assert "description: Use when: asked" in (tmp_path / "vendor/theirs/SKILL.md").read_text()


def test_warnings_fail_on_request_and_a_rule_that_is_off_can_be_turned_on(tmp_path):
    write_skill(tmp_path, "other/demo", extra="model: small\n")
    (tmp_path / "skillward.toml").write_text('[check]\nfail-on = "warning"\n')
    assert found("skills", code=1) == found("skills", "--fail-on", "error")
    assert found("other") == []
    assert found("other", "--level", "key-unknown=warning", code=1) == [("key-unknown", "warning")]


@pytest.mark.parametrize("text", ["[check", "[check]\nexclude = 1", "[chek]", "[check.rules]\nnope = 'off'", "\udcff"])
def test_broken_settings_are_wrong_usage(tmp_path, text):
    (tmp_path / "skillward.toml").write_bytes(text.encode(errors="surrogateescape"))
    assert "skillward.toml" in skillward("check", ".", code=2).stderr


def test_baseline_outlasts_edits_and_spellings_and_lets_new_findings_through(tmp_path):
    (tmp_path / "skillward.toml").write_text('[check]\nbaseline = "known.json"\nfail-on = "warning"\n')
    write_skill(tmp_path, "skills/long", description="x" * 1100)
    assert "The baseline has 3 more." in skillward("check", ".", "--write-baseline").stderr
    write_skill(tmp_path, "skills/long", description="x" * 1200)
    write_skill(tmp_path, "skills/demo", body="A new line.\n[a](gone.md)\n")
    assert found(tmp_path, cwd="skills") == []
    write_skill(tmp_path, "skills/demo", body="[a](gone.md) [b](lost.md)\n")
    assert found(".", code=1) == [("link-missing", "warning")]


def test_a_baseline_hides_a_finding_of_a_lower_severity_and_none_of_a_higher():
    known = "skills", "--baseline", "known.json"
    skillward("check", *known, "--write-baseline")
    assert found(*known, "--level", "link-missing=note") == []
    assert found(*known, "--level", "link-missing=error", code=1) == [("link-missing", "error")]


def test_every_finding_has_the_same_keys_in_json(tmp_path):
    write_skill(tmp_path, "skills/demo", body="Be\u200b [kind](gone.md).\n")
    first, second = json.loads(skillward("check", "skills", "--format", "json").stdout)
    assert first.keys() == second.keys()


def test_a_baseline_accepts_no_more_hidden_characters_on_a_line_than_it_had(tmp_path):
    (tmp_path / "skillward.toml").write_text('[check]\nbaseline = "known.json"\nfail-on = "warning"\n')
    write_skill(tmp_path, "skills/demo", body="Be\u200b kind.\n")
    skillward("check", ".", "--write-baseline")
    write_skill(tmp_path, "skills/demo", body="A new line.\nBe\u200b very kind.\n")
    assert found(".") == []
    for added in ("\u200b", "\U000e0041"):
        write_skill(tmp_path, "skills/demo", body=f"Be\u200b kind.{added}\n")
        assert [rule for rule, _ in found(".", code=1)] == ["hidden-character"]


@pytest.mark.parametrize("part", ["", "#subdirectory=skills"])
def test_sarif_for_a_repository_has_paths_within_it(tmp_path, part):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "skills"], [*identity, "commit", "-m", "Add"]):
        subprocess.run([require("git"), *words], check=True, capture_output=True)
    [run] = json.loads(skillward("check", f"git+{tmp_path.as_uri()}{part}", "--format", "sarif").stdout)["runs"]
    places = [result["locations"][0]["physicalLocation"]["artifactLocation"] for result in run["results"]]
    assert places == [{"uri": "skills/demo/SKILL.md"}]


@pytest.mark.parametrize(
    ("items", "rules"),
    [
        ([ITEM, ITEM | {"name": "b", "type": "skill-md", "url": "https://example.com/b/SKILL.md"}], []),
        ([ITEM | {"digest": "sha256:12"}, ITEM], ["entry-malformed", "uri-repeated"]),
        ([ITEM | {"name": "A b"}, 5], ["name-illegal", "entry-malformed"]),
    ],
)
def test_saved_index_of_a_site_is_held_to_the_rules_for_sites(items, rules):
    data = json.dumps({"$schema": SCHEMA, "skills": items}).encode()
    assert [each.rule for each in check_document(data, name="index.json")] == rules


def test_older_index_of_a_site_is_valid_too():
    data = b'{"skills": [{"name": "demo", "description": "Demo.", "files": ["SKILL.md"]}]}'
    assert check_document(data, name="index.json") == []


def test_web_address_in_a_server_s_index_stays_an_error():
    index = {"$schema": SCHEMA, "skills": [ITEM | {"type": "skill-md", "url": "https://example.com/demo/SKILL.md"}]}
    read = {"contents": [{"uri": "skill://index.json", "text": json.dumps(index)}]}
    assert [each.rule for each in check_document(json.dumps(read).encode())] == ["index-url"]


@pytest.mark.parametrize(
    ("file", "command", "code"),
    [
        ("skillward.toml", ["check", "."], 2),
        ("rules.toml", ["access", "--access", "rules.toml", "ann"], 2),
        ("skillward.lock", ["sync", "--yes"], 1),
    ],
)
def test_a_file_in_another_encoding_gets_its_line_and_advice(tmp_path, file, command, code):
    (tmp_path / file).write_bytes("\n# café au lait\n".encode("cp1252"))
    assert "line 2 is not UTF-8; save the file as UTF-8." in skillward(*command, code=code).stderr


def test_a_finding_gives_its_fix_once(tmp_path):
    (tmp_path / "skills/demo/SKILL.md").write_bytes("---\nname: demo\ndescription: café\n---\n".encode("cp1252"))
    assert skillward("check", "skills", code=1).stdout.count("save it as UTF-8") == 1
