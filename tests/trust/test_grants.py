import re

import pytest
from hypothesis import given, strategies as st

from skillward.limits import LIMITS, MIB
from skillward.skill import frontmatter
from skillward.trust import grants
from skillward.trust.grants import GRANTS, asked, instructions, is_code
from tests.trust import values
from tests.trust.values import BROKEN, V1, read, skill_file, version

CODEX = "agents/openai.yaml"
LEFT_OUT = "[A command was left out: it needs the exec grant]"


@pytest.mark.parametrize(
    ("keys", "needed"),
    [
        ("allowed-tools allowedTools Allowed_Tools tools permissionMode auto-approve sandbox", ["allowed-tools"]),
        ("hooks pre-hook script shell commands exec run install mcpServers MCP_server", ["exec"]),
        ("<<", ["allowed-tools", "exec"]),
        ("license metadata disallowed-tools disable-model-invocation runtime", []),
    ],
)
def test_the_fields_that_ask_for_a_grant(keys, needed):
    for key in keys.split():
        assert asked(version(**{key: {"hooks": "x"}})) == {grant: [key] for grant in needed}


def test_a_merge_key_needs_both_grants():
    entry = version(**{"<<": {}}).entry
    assert [grants.ungranted_fields(entry, [grant]) for grant in GRANTS] == [{"<<": "exec"}, {"<<": "allowed-tools"}]
    assert grants.ungranted_fields(entry, GRANTS) == {}


@pytest.mark.parametrize(
    "path",
    [
        *["a.py", "x/A.SH", "a.py. ", "a.\u017fh", "Makefile", "x/makefile.", "package.json", ".mcp.json", ".lsp.json"],
        *["scripts/run", "x/bin/a.json", "hooks/a", "monitors/monitors.json", ".claude-plugin/plugin.json"],
    ],
)
def test_code_by_its_name(path):
    assert is_code(path)
    assert not grants.may_hide_code(path)


@pytest.mark.parametrize(
    "path",
    [
        *[f"scripts/a.{ending}" for ending in ("md", "txt", "png", "jpg", "jpeg", "gif", "csv", "xsd")],
        *["SKILL.md", "a.py.md", "transcripts/a", "scripts", "plugin.json", "my-package.json", CODEX],
    ],
)
def test_not_code_by_its_name(path):
    assert not is_code(path)


@pytest.mark.parametrize(
    "start", [b"#!", b"\xef\xbb\xbf#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\x00"]
)
def test_a_program_is_code_under_any_name(start):
    assert is_code("notes.md", start + b"rest")
    assert not is_code("notes.md", b"See " + start)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"dependencies:\n  tools:\n  - {type: mcp, command: npx}\n", True),
        (b'"\\x63ommand": npx', True),
        ("command: npx".encode("utf-16"), True),
        (b"a: [", True),
        (b"a: !%ED%A0%80 b", True),
        (b"#" * (LIMITS.frontmatter_chars + 1), True),
        (b"#" * LIMITS.frontmatter_chars, False),
        (b"interface:\n  short_description: Run a command\n", False),
    ],
    ids=range(8),
)
def test_codex_settings_are_code_if_they_may_name_a_command(data, code):
    assert is_code(CODEX, data) == is_code("x/Agents/openai.yml", data) == code
    assert not is_code("openai.yaml", data)


def test_the_files_that_are_worth_reading_ahead():
    assert all(map(grants.may_hide_code, ["SKILL.md", "b/skill.md", "tool", CODEX]))
    assert not any(map(grants.may_hide_code, ["notes.md", "A.PNG"]))


def test_files_ask_for_exec_by_their_names_and_once_read_by_their_bytes():
    made = version("!`id`", files={"a.py": b"", "tool": b"#!", "b.md": b""}, hooks="x")
    assert asked(made) == {"exec": ["hooks", "a.py"]}
    assert asked(read(made)) == {"exec": ["hooks", "SKILL.md", "a.py", "tool"]}
    assert asked(V1) == asked(BROKEN) == {}


def shown(body, given=(), **fields):
    return instructions(version(body, **fields).entry, skill_file(body, **fields).decode(), given)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("!`id`", "{}"),
        ("- Diff: !`git diff` and\t!`a\nb`.", "- Diff: {0} and\t{0}."),
        ("a\xa0!`id` \ufeff!`id`", "a\xa0{0} \ufeff{0}"),
        ("```!\nid\n```\nAfter.", "{}\nAfter."),
        ("Text```!id", "Text{}"),
        ("```sh\n!`id`\n```", "```sh\n{}\n```"),
        ("$ARGUMENTS!`id`", "{}"),
        ("!$0$name`id`", "{}"),
        ("``$ARGUMENTS[1]`!id```", "{}"),
    ],
)
def test_a_command_needs_exec_and_is_left_out_without_it(body, left):
    assert is_code("SKILL.md", skill_file(body))
    assert shown(body) == shown(body, ["allowed-tools"]) == skill_file(left.format(LEFT_OUT)).decode()
    assert shown(body, ["exec"]) == skill_file(body).decode()


@pytest.mark.parametrize(
    "body",
    [
        "`#REF!`: see `x`; `#DIV/0!`, `'My Sheet'!$A$1` and `y`",
        "`Hello, ${name}!`; `tokio::select!` and `!` or `x`",
        "KEY=!`id`",
        "Unclosed !`id",
        "Done! `ls` lists files. ![a](b.png)",
    ],
)
def test_punctuation_is_no_command(body):
    assert not is_code("SKILL.md", skill_file(body))
    assert shown(body) == skill_file(body).decode()


@pytest.mark.parametrize(("value", "disarmed"), [("a --- !`id`", "a --- ! `id`"), ("---!`id`", "---! `id`")])
def test_a_command_in_the_frontmatter_counts_and_is_disarmed(value, disarmed):
    assert is_code("SKILL.md", skill_file(license=value))
    assert frontmatter.parse(shown("One.", license=value).encode())["license"] == disarmed


def test_leaving_out_a_field_does_not_spell_out_an_escaped_command():
    text = '---\nname: a\ndescription: "a \\x21`id`"\nhooks: x\n---\n'
    entry = version(description="a !`id`", hooks="x").entry
    assert instructions(entry, text, ()) == skill_file("", description="a ! `id`").decode()


def test_commands_count_in_any_skill_file_and_in_no_other():
    assert is_code("b/skill.MD", b"\xff !`id`")
    assert not is_code("notes.md", b"!`id`")


def test_only_ungranted_fields_are_left_out():
    fields = {"hooks": "x", "allowed-tools": "Read", "license": "MIT"}
    assert shown("One.", (), **fields) == skill_file(license="MIT").decode()
    assert shown("One.", ["exec"], **fields) == skill_file(hooks="x", license="MIT").decode()


def test_a_skill_that_asks_for_nothing_keeps_its_spelling():
    text = "\ufeff--- \r\nname: a # A comment.\r\ndescription: D.\r\n---\r\nOne."
    assert instructions(V1.entry, text, ()) == text


PIECES = st.lists(st.sampled_from(["!", "`", "```", "!`", " ", "\n", "a", "$1", "---"]), max_size=14).map("".join)
AS_DOCUMENTED = re.compile(r"```!|(?:^|\s)!`[^`]+`")


@given(PIECES, PIECES)
def test_no_command_is_missed_and_none_is_left_without_exec(field, body):
    original, left = skill_file(body, license=field), shown(body, license=field)
    for argument in ("", "x"):
        assert not AS_DOCUMENTED.search(left.replace("$1", argument))
        assert is_code("SKILL.md", original) or not AS_DOCUMENTED.search(original.decode().replace("$1", argument))
    assert frontmatter.parse(left.encode())["name"] == "a"


@pytest.mark.timeout(20)
@pytest.mark.parametrize("piece", ["!`", " !", "`$a", " $a", "$a", "```!", "!$a[1"])
def test_a_large_hostile_body_takes_linear_time(piece):
    text = skill_file("!`id` " + piece * (MIB // 4 // len(piece))).decode()
    assert "`id`" not in instructions(V1.entry, text, ())


def test_an_update_is_offered_a_grant_only_while_what_asks_for_it_is_unchanged():
    files, fields = {"run.sh": b"one", "notes.md": b"A"}, {"allowed-tools": "Read"}
    earlier = values.approval(values.version(files=files, **fields), grants=grants.GRANTS)

    def offered(files, **fields):
        return grants.carried_over(earlier, values.version("Other.", files=files, **fields))

    assert offered(files | {"notes.md": b"B"}, **fields) == offered({}) == grants.GRANTS
    for changed in files | {"run.sh": b"two"}, files | {"new.py": b""}, {"moved.sh": b"one"}:
        assert offered(changed, **fields) == ("allowed-tools",)
    assert offered(files, **{"allowed-tools": "Bash"}) == ("exec",)
    assert grants.carried_over(earlier, values.BROKEN) == grants.GRANTS
    assert grants.carried_over(values.approval(earlier.version), earlier.version) == ()
    assert grants.carried_over(values.approval(values.V1, grants=("exec",)), earlier.version) == ()


def test_earlier_grants_are_kept_only_when_asked_and_never_past_a_denial():
    def updated():
        return values.Ledger().approve(grants=["exec"]).offer(values.V2)

    assert updated().approve().now.grants == ()
    assert updated().approve(keep_grants=True).now.grants == ("exec",)
    assert updated().deny().approve(keep_grants=True).now.grants == ()
    assert updated().now.earlier_approval is values.Ledger().now.earlier_approval is None
