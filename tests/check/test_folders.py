import pytest
from hypothesis import given, strategies as st

from skillward.check import content
from skillward.check.folder import check_folder
from tests.support.skills import skill_text, write_skill


def findings(root):
    return check_folder(str(root)).findings


def misnamed(root, path, name):
    return write_skill(root, path, {"SKILL.md": skill_text(name), "notes.md": path.replace("/", " ")})


def test_places_are_those_of_the_source_and_not_of_the_repaired_copy(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": "---\ndescription: Demo.\n---\nSee [a](gone.md)\u200b\n"})
    places = [(found.rule, found.line, found.column) for found in findings(tmp_path)]
    assert places == [("name-missing", 1, 1), ("link-missing", 4, 9), ("hidden-character", 4, 17)]


def test_skill_beyond_repair_shows_all_its_faults(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": "---\nname: Demo\nallowed-tools: [a]\n---\nBody.\n"})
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


def test_name_of_a_checkout_is_no_fault(tmp_path):
    folder = misnamed(tmp_path, "checkout", "demo")
    assert [(found.rule, found.severity) for found in findings(folder)] == [("name-folder-mismatch", "error")]
    (folder / ".git").mkdir()
    assert findings(folder) == []


@given(st.from_regex(content._AMBIGUOUS, fullmatch=True), st.sampled_from(["a: {}", "a: [{}]", "{}: b", "a:\n- {}"]))
def test_quick_sieve_lets_no_ambiguous_value_by(value, layout):
    assert content._may_be_disputed(skill_text("demo", extra=layout.format(value) + "\n").encode())


@pytest.mark.parametrize("name", ["請求書", "Two Words"])
def test_name_that_the_publisher_makes_up_is_in_no_finding(tmp_path, name):
    misnamed(tmp_path, "Some_Folder", name)
    write_skill(tmp_path, "two-words")
    assert [found.rule for found in findings(tmp_path)] == ["name-illegal"]


@pytest.mark.parametrize(
    ("extra", "rule", "client"),
    [
        ("argument-hint: [topic]", "argument-hint-type", "Copilot CLI"),
        ("argument-hint: [a] [b]", "yaml-unquoted", "Copilot CLI"),
        ("user-invocable: 'false'", "field-type", "Copilot CLI"),
        ("disable-model-invocation: yes", "field-type", "Copilot CLI"),
        ("metadata:\n  short-description: [a]", "field-type", "Codex"),
        ("metadata:\n  internal: 'true'", "field-type", "npx skills"),
        ("when_to_use: " + "x" * 1536, "description-budget", "Claude Code"),
    ],
)
def test_finding_names_the_client_and_the_field_s_line(tmp_path, extra, rule, client):
    write_skill(tmp_path, "demo", extra=extra + "\n")
    assert [(client in found.message, found.line) for found in findings(tmp_path) if found.rule == rule] == [(True, 4)]


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        *(("allowed_tools", "allowed-tools"), ("allowedTools", "allowed-tools"), ("allowed-tool", "allowed-tools")),
        *(("when-to-use", "when_to_use"), ("compatability", "compatibility"), ("metdaata", "metadata")),
        *(("licence", "license"), ("user-invokable", "user-invocable")),
        *((key, None) for key in ("version", "tools", "model", "names", "disallowed-tools", "description_zh")),
    ],
)
def test_misspelled_key_is_told_from_one_of_the_author_s_own(tmp_path, key, meant):
    write_skill(tmp_path, "demo", extra=f"{key}: a\n")
    fixes = [found.fix for found in findings(tmp_path) if found.rule == "key-misspelled"]
    assert fixes == ([f"write {meant}"] if meant else [])


def test_flag_and_anchor_of_an_emoji_hide_nothing_but_other_tags_do(tmp_path):
    def flag(region):
        return "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")

    write_skill(tmp_path, "demo", body=f"{flag('gbwls')} [a](#\ufe0f-setup)\n{flag('rm -r')}\n")
    assert [(found.rule, found.line) for found in findings(tmp_path)] == [("hidden-character", 6)]


def test_one_selector_after_a_symbol_hides_nothing_but_a_second_does(tmp_path):
    lines = ["\u2702\ufe0e \u26a0\ufe0e \u2229\ufe00 *\ufe0f 0\ufe00", "\u2229\ufe00\ufe00", "a\ufe0e", "\u3164\ufe00"]
    write_skill(tmp_path, "demo", body="\n".join(lines))
    assert [(found.rule, found.line) for found in findings(tmp_path)] == [("hidden-character", n) for n in (6, 7, 8)]


def test_skill_without_a_description_shows_the_misspelled_key(tmp_path):
    write_skill(tmp_path, "demo", {"SKILL.md": "---\nname: demo\ndescripton: Does.\n---\nBody.\n"})
    assert [found.rule for found in findings(tmp_path)] == ["description-missing", "key-misspelled", "key-unknown"]


@pytest.mark.parametrize(
    ("description", "is_placeholder"),
    [
        *((text, True) for text in ("TODO", "[TODO: explain]", "A brief description", "...", "demo", "{{about}}")),
        *((text, False) for text in ("Todo lists, kept in order.", "Description logic for OWL.", "請求書を作る")),
    ],
)
def test_placeholder_is_told_from_a_short_description(tmp_path, description, is_placeholder):
    write_skill(tmp_path, "demo", description=f'"{description}"')
    assert [found.rule for found in findings(tmp_path)] == ["description-placeholder"] * is_placeholder
