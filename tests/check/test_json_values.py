"""Comparing and formatting JSON: exact values, and nothing passed over in silence."""

import json
import re
from fractions import Fraction

import pytest
from hypothesis import given, strategies as st

from skillward.check import exact, jsontext
from skillward.check.compare import compare
from skillward.check.documents import format_document
from skillward.check.sides import Offering
from skillward.cli.diff import diff_command
from skillward.errors import UsageError
from skillward.skill.index import SCHEMA
from tests.check.json_cases import OPEN, TYPED, at, data, differences, read_result, reply, variants
from tests.check.test_documents import HINTS, compare_documents, entry, index

# Comparing


@pytest.mark.parametrize(
    ("a", "b", "place"),
    [
        ({"skill": "refunds", "amount": 5}, {"skill": "refunds", "amount": 5000}, "/amount"),
        ({"skill": entry("a"), "amount": 5}, {"skill": entry("a"), "amount": 6}, "/amount"),
        ({"skills": [], "x": 1}, {"skills": [], "x": 2}, "/x"),
        ({"tools": [OPEN], "nextCursor": "a"}, {"tools": [OPEN], "nextCursor": "b"}, "/nextCursor"),
        ({"skills": [], "tools": [1]}, {"skills": [], "tools": [2]}, "/tools/0"),
        ({"$schema": SCHEMA, "skills": []}, {"$schema": SCHEMA + "2", "skills": []}, "/$schema"),
        (reply(result={"n": 1}, x=1), reply(result={"n": 1}, x=2), "/x"),
        (reply(result={"n": 1}), reply(result={"n": 2}), "/result/n"),
        (read_result("{"), read_result("["), "/contents/0/text"),
        (read_result('{"skills": []}', x=1), read_result('{"skills": []}', x=2), "/contents/0/x"),
        ("12345678901234567.89", "12345678901234567.01", ""),
        ("1e-400", "0", ""),
        ("1e23", "99999999999999991611392", ""),
        ("[true]", "[1]", "/0"),
        (r'"\ud83d"', r'"\ud83e"', ""),
        (r'"\ud83d"', r'"\ufffd"', ""),
        ('{"a": 1, "a": 3}', '{"a": 2, "a": 3}', "/a"),
        ({"C#": 1}, {"C#": 2}, "/C#"),
        ({"a/b~": {"": 1}}, {"a/b~": {"": 2}}, "/a~1b~0/"),
        (OPEN | {"C#": 1}, OPEN | {"C#": 2}, "tool:t#/C#"),
        ({"type": "object", "const": {"enum": [1, 1]}}, {"type": "object", "const": {"enum": [1, 2]}}, "/const/enum/1"),
        ({"type": "object", "required": ["a", "a"]}, {"type": "object", "required": ["a"]}, "/required"),
        (
            {"skill": entry("a")},
            {"skill": entry("a") | {"resources": [entry("a")["resources"][0] | {"size": True}]}},
            "skill://a/SKILL.md",
        ),
    ],
)
def test_a_changed_value_is_a_difference(a, b, place):
    assert differences(a, b) == [(place, "changed")]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ('{"a": 1, "a": 2}', '{"a": 2}'),
        ('{"skills": [1], "skills": []}', '{"skills": []}'),
        (r'{"\ud83d": 1}', r'{"\ud83e": 1}'),
        ({"skills": ["go", "c"]}, {"skills": ["c", "go"]}),
        ({"type": "object", "default": {"type": [1, 2]}}, {"type": "object", "default": {"type": [2, 1]}}),
        (reply(result={"code": 1}), reply(error={"code": 1})),
        ({"tools": [OPEN, OPEN, OPEN | {"name": "t (2)"}]}, {"tools": [OPEN, OPEN | {"name": "t (2)"}]}),
        (entry("a"), entry("a") | {"resources": [entry("a")["resources"][0] | {"uri": "SKILL.md"}]}),
    ],
)
def test_no_value_hides_behind_another(a, b):
    assert differences(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("9007199254740993", "9007199254740993.0"),
        ("1e23", "100000000000000000000000"),
        ("[0.10, -0.0]", "[1e-1, 0]"),
        (r'"\uD83D\ude00 \uD83D"', '"😀 \\ud83d"'),
        ('{"a": 1, "b": 0, "a": 2}', '{"b": 0, "a": 1, "a": 2}'),
    ],
)
def test_another_spelling_is_the_same(a, b):
    assert compare_documents(data(a), data(b)) == ([], [])


@pytest.mark.parametrize(
    ("a", "b", "said"),
    [
        ({"tools": [OPEN | {"_meta": {"a": 1}}]}, {"tools": [OPEN]}, "_meta (tool:t#/_meta)"),
        ({"skills": [], "ttlMs": 1}, {"skills": [], "ttlMs": 2}, "cache hints (/ttlMs)"),
        (reply(result={"a": 1}), {"a": 1}, "the JSON-RPC envelope (/id; /jsonrpc)"),
        ({"skills": [entry("a"), entry("b")]}, {"skills": [entry("b"), entry("a")]}, "the order of skills"),
        ({"skill": entry("a")}, entry("a"), "that A is a skills/get result and B a skill's entry"),
        (json.loads(index("a")), {"skills": [entry("a")]}, "what only an index has (/$schema)"),
    ],
)
def test_what_is_ignored_is_said(a, b, said):
    found, ignored = compare_documents(data(a), data(b))
    assert (found, said in ignored) == ([], True)


def test_a_document_beside_a_source_is_read_as_the_source_was():
    saved = jsontext.parse(b'{"tools": [{"name": "t", "x": 12345678901234567.89}], "more": 1}')
    source = Offering([entry("a")], tools=[{"name": "t", "x": 12345678901234567.89}], notes=("b: no name",))
    found, ignored = compare(saved, source)
    assert found == []
    for words, remark in zip(["extra digits of A", "(/more)", "(b: no name)", "skills of B"], ignored, strict=True):
        assert words in remark


def test_diff_shows_values_as_they_are_and_says_what_it_ignored(run):
    a = r'{"jsonrpc": "2.0", "id": 1, "result": {"C#": 12345678901234567.89, "k": 1, "k": 2, "s": "\ud83d"}}'
    b = r'{"jsonrpc": "2.0", "id": 2, "result": {"C#": 12345678901234567.01, "k": 2, "s": "\ud83e\u202e"}}'
    shown = run(diff_command, "a b", a=a, b=b)
    assert (shown.exit_code, shown.stderr) == (1, "Ignored: the JSON-RPC envelope (/id).\n3 differences.\n")
    assert shown.stdout.splitlines() == [
        *["~ /result/C#", "    was 12345678901234567.89", "    now 12345678901234567.01"],
        "- /result/k (under an earlier use of a repeated key)",
        *["~ /result/s", r'    was "\ud83d"', r'    now "\ud83e\u202e"'],
    ]
    rows = json.loads(run(diff_command, "a b --format json").stdout, parse_float=str)
    assert [(row["before"], row["repeated_key"]) for row in rows] == [
        ("12345678901234567.89", False),
        (1, True),
        ("\ud83d", False),
    ]


# Properties, on JSON that is made as text so that it can hold what Python's values cannot

NUMBERS = ["0", "-0.0", "1", "1.0", "1e0", "0.1", "0.10000000000000001", "9007199254740993", "9007199254740993.0"]
NUMBERS += ["9007199254740992", "1E23", "100000000000000000000000", "99999999999999991611392", "1e-400", "2e-400"]
PIECES = ["a", "#", "/", "~", " ", "[", ",", "é", "😀", r"\"", r"\\", r"\n", r"\u0061", r"\ud83d", r"\uDE00", "ud83d"]
KEYS = ["skills", "skill", "tools", "name", "uri", "inputSchema", "type", "enum", "_meta", "jsonrpc", "result", "error"]
STRINGS = st.lists(st.sampled_from(PIECES), max_size=3).map(lambda pieces: f'"{"".join(pieces)}"')
SCALARS = st.sampled_from([*NUMBERS, "true", "false", "null"]) | STRINGS
TEXTS = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{' , '.join(items)}]")
        | st.lists(st.tuples(STRINGS | st.sampled_from(KEYS).map(json.dumps), inner).map(":".join), max_size=4).map(
            lambda pairs: "{\r\n" + ",\n".join(pairs) + "}"
        )
    ),
    max_leaves=12,
)
SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|[-\w.]+')
RICH_TOOL = TYPED | {"_meta": {"a": 1}, "inputSchema": {"enum": [1, 2], "default": {"type": ["a", "b"]}}}
RICH_ENTRY = entry("a", x="1") | {"_meta": {"a": 1}, "more": 1}
CATALOGS = [
    reply(result={"skills": [RICH_ENTRY, entry("b"), 7], **HINTS, "nextCursor": "a", "_meta": {"a": 1}}),
    reply(result={"tools": [RICH_TOOL, OPEN, OPEN | {"name": "u"}, {"a": 1}], "more": 1}, more=1),
    reply(result=read_result(index("a").decode(), mimeType="a") | {"more": 1}),
    reply(error={"code": 1}, result=1),
    json.loads(index("a", "b")),
    {"skill": RICH_ENTRY, **HINTS},
    RICH_ENTRY,
    RICH_TOOL,
]


def meaning(text):
    """An oracle that shares no code with the comparison."""

    def number(spelled):
        return "number", Fraction(spelled)

    def pairs(items):
        return "object", sorted(items, key=lambda pair: pair[0])

    return json.loads(text, parse_int=number, parse_float=number, object_pairs_hook=pairs)


def is_silent(a, b):
    try:
        return compare_documents(a.encode(), b.encode()) == ([], [])
    except UsageError:
        return False


@given(TEXTS)
def test_formatting_changes_only_the_space_between_tokens(text):
    formatted = format_document(text.encode())
    assert SCALAR.findall(formatted) == SCALAR.findall(text)
    assert meaning(formatted) == meaning(text)
    assert format_document(formatted.encode()) == formatted
    assert is_silent(text, formatted)


@given(TEXTS)
def test_a_value_is_shown_as_it_is(text):
    assert meaning(exact.write(exact.as_written(jsontext.parse(text.encode())))) == meaning(text)


@given(TEXTS, SCALARS)
def test_documents_are_the_same_exactly_when_their_values_are_equal(text, scalar):
    for token in SCALAR.finditer(text):
        if scalar[0] == '"' or text[token.end() : token.end() + 1] != ":":
            other = text[: token.start()] + scalar + text[token.end() :]
            assert is_silent(text, other) == (meaning(text) == meaning(other))


@pytest.mark.parametrize("catalog", CATALOGS, ids=range(len(CATALOGS)))
def test_no_change_to_a_catalog_passes_in_silence(catalog):
    text = json.dumps(catalog)
    assert is_silent(text, json.dumps(catalog, sort_keys=True))
    assert [other for other in map(json.dumps, variants(catalog)) if is_silent(text, other)] == []


@given(TEXTS)
def test_each_loss_in_reading_is_reported_at_its_token(text):
    parsed = jsontext.parse(text.encode())
    losses = jsontext.located(parsed, "", [])
    assert bool(losses) == (meaning(json.dumps(parsed.value)) != meaning(text))
    for lost in losses:
        assert (at(text.encode(), lost)[0] == '"') == (lost.rule != "json-number-rounded")


def test_formatting_keeps_half_a_surrogate_pair():
    assert format_document(rb'{"s":"cut \ud83d"}') == '{\n  "s": "cut \\ud83d"\n}\n'
