from contextlib import suppress

import pytest
from hypothesis import example, given, settings, strategies as st
from mcp.extensions.skills.client import SkillVerificationError, verify_file
from mcp.extensions.skills.types import Skill

from skillward.limits import LIMITS
from skillward.skill.frontmatter import FrontmatterError, parse, parse_yaml, render, split

HEAD = "name: a\ndescription: b\n"


def sdk_reads(data, fields):
    """Whether the official SDK parses `data` to `fields`; None if it cannot parse it."""
    skill = Skill.model_construct(uri="skill://a/SKILL.md", frontmatter=fields, resources="dynamic")
    try:
        verify_file(skill, "SKILL.md", data, allow_dynamic=True)
    except SkillVerificationError as error:
        return None if "is invalid" in str(error) else False
    return True


def assert_agreement(text):
    data, fields = text.encode(), None
    with suppress(FrontmatterError):
        fields = parse(data)
    assert sdk_reads(data, fields or {}) is (None if fields is None else True)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("no", "no"),
        ("2026-01-02", "2026-01-02"),
        ("1_000", "1_000"),
        ("010", 10),
        ("0o17", 15),
        ("0x1F", 31),
        ("1e3", 1000.0),
        ("True", True),
        ("~", None),
        ("'1'", "1"),
        ("١٢", "١٢"),
        (">\n  folded\n  text", "folded text\n"),
        ("{1: [x]}", {"1": ["x"]}),
    ],
)
def test_values_follow_the_core_schema(written, value):
    data = f"---\nv: {written}\n---\n".encode()
    assert parse(data) == {"v": value}
    assert type(parse(data)["v"]) is type(value)
    assert sdk_reads(data, {"v": value})


@pytest.mark.parametrize(
    ("data", "rule", "line"),
    [
        (b"# Title\n", "frontmatter-missing", 1),
        (b"---\na: b\n", "frontmatter-unclosed", 1),
        (b"---\na: b\n---\ncaf\xe9", "not-utf8", 4),
        (b"---\n- a\n---\n", "frontmatter-not-mapping", 2),
        (b"---\n---\n", "frontmatter-not-mapping", 2),
        (b"---\na: 1\na: 2\n---\n", "yaml-duplicate-key", 3),
        (b"---\na: &x 1\nb: *x\n---\n", "yaml-alias-or-tag", 3),
        (b"---\na: !!str 1\n---\n", "yaml-alias-or-tag", 2),
        (b"---\na: .inf\n---\n", "yaml-number", 2),
        (b"---\n[a]: b\n---\n", "yaml-key", 2),
        (b"---\na: !%ED%A0%80 x\n---\n", "yaml-syntax", 1),
        (b"---\na: b\nc: d: e\n---\n", "yaml-syntax", 3),
        (b"---\na: b\nc: \x01\n---\n", "yaml-syntax", 3),
        ("---\na: b\u2028c: d\n---\n".encode(), "yaml-disputed-character", 2),
        (b"---\na: " + b"[" * 40 + b"]" * 40 + b"\n---\n", "frontmatter-depth", 2),
    ],
)
def test_frontmatter_without_one_meaning_is_refused_with_its_line(data, rule, line):
    with pytest.raises(FrontmatterError) as caught:
        parse(data)
    assert (caught.value.rule, caught.value.line) == (rule, line)
    assert sdk_reads(data, {}) is None


def test_the_official_sdk_notices_a_wrong_value():
    assert sdk_reads(b"---\na: 1\n---\n", {"a": "1"}) is False


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("over", [-1, 0, 1])
def test_the_size_limit_is_the_sdks(bom, over):
    assert_agreement(f"{bom}---\na: {'x' * (LIMITS.frontmatter_chars - 8 + over)}\n---\n")


@pytest.mark.parametrize("depth", [30, 31, 32, 33])
def test_the_depth_limit_is_the_sdks(depth):
    assert_agreement(f"---\na: {'[' * depth}{']' * depth}\n---\n")


PIECES = [
    *"\n\n\n \t\r:#-?,[]{}\"'|>&*!%@\\é😀",
    *("a: ", "b: ", "  c: ", "- ", "\r\n", "---", "--- ", "...", "%YAML 1.2", ">-", "|+", "\\ud800", "\\U00110000"),
    *("1", "1.10", "0x1f", "1e999", ".nan", "null", "no", "true", "text", "<<: ", "\ufeff"),
]


@settings(max_examples=1500)
@given(
    st.sampled_from(["---\n", "\ufeff---\r\n", "---  \n"]),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.sampled_from(["", HEAD, "\n" + HEAD]),
    st.sampled_from(["\n---\n", "---", "\r\n--- \r\nbody"]),
)
@example("---\n", "--- # comment\n", HEAD, "---")
@example("---\n", "%YAML 1.2\n--- #\n", HEAD, "---")
@example("---\n", "...\n", HEAD, "---")
@example("---\n", 'a: "\\ud800"\n', HEAD, "---")
def test_any_frontmatter_is_read_as_the_official_sdk_reads_it(opening, middle, fields, closing):
    assert_agreement(opening + middle + fields + closing)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=20), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.text(max_size=20), VALUES, min_size=1, max_size=4))
def test_rendered_fields_read_back_the_same(fields):
    data = render(fields).encode()
    assert parse(data) == fields
    assert sdk_reads(data, fields)


@given(st.sampled_from(["\n", "\r\n"]), st.text())
def test_the_parts_join_to_the_file(newline, body):
    text = f"\ufeff--- \n{HEAD}---\t\n".replace("\n", newline) + body
    assert "".join(split(text)) == text
    assert split(text).body == body


WORDS = st.sampled_from(["true", "Null", "no", "a b", "a "]) | st.text(
    [chr(code) for code in range(32, 127)], max_size=6
)


@given(st.lists(st.tuples(st.sampled_from(["name", "a-b", "null"]), st.sampled_from(["", "A"]), WORDS), min_size=1))
def test_plain_lines_read_without_the_parser_as_they_do_with_it(pairs):
    def outcome(source):
        try:
            return list(parse_yaml(source).items())
        except FrontmatterError as error:
            return error.rule

    source = "".join(f"{key}: {start}{text}\n" for key, start, text in pairs)
    assert outcome(source) == outcome(source + "# Only the parser reads a comment.\n")
