"""JSON tools that never give a false all-clear: exact values, exact places, and nothing passed over in silence."""

import json
import re
from fractions import Fraction

import pytest
from click.testing import CliRunner
from hypothesis import given, strategies as st

from skillward.check import exact, jsontext
from skillward.check.compare import compare, compare_documents
from skillward.check.documents import check_document, format_document
from skillward.check.samples import check_sample, select_tool
from skillward.check.sides import Offering
from skillward.cli.check import check_command
from skillward.cli.diff import diff_command
from skillward.errors import ToolRefused, UsageError
from skillward.skill.index import SCHEMA
from skillward.trust.tool_calls import check_arguments, check_result
from skillward.trust.tools import toolset_of
from skillward.trust.versions import judge_entry
from tests.check.test_documents import HINTS, JSON, encoded, entry, index, listing

NUMBERED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OPEN = {"name": "t", "inputSchema": {"type": "object"}}
TYPED = OPEN | {"outputSchema": NUMBERED}


def data(value):
    return value.encode() if isinstance(value, str) else encoded(value)


def differences(a, b):
    return [(each.place, each.change) for each in compare_documents(data(a), data(b)).differences]


def at(document, found):
    """The text from a finding's place to the end of its line."""
    return document.decode().split("\n")[found.line - 1][found.column - 1 :]


def errors(findings):
    return [(found.rule, found.pointer) for found in findings if found.severity == "error"]


def read_result(text, **more):
    return {"contents": [{"uri": "skill://index.json", "text": text, **more}]}


def reply(**fields):
    return {"jsonrpc": "2.0", "id": 1, **fields}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, words, **files):
        for name, value in files.items():
            (tmp_path / name).write_bytes(data(value))
        return CliRunner().invoke(command, words.split(), catch_exceptions=False)

    return run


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


def variants(value):
    """`value` with one change: a part replaced, dropped, repeated or moved."""
    yield from (other for other in (True, "skill://c/SKILL.md") if other is not value)
    if isinstance(value, dict):
        yield value | {"new": 1}
        for key, inner in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in variants(inner))
    elif isinstance(value, list):
        yield from (other for other in (value[::-1], value[1:], value + value[-1:]) if other != value)
        for number, inner in enumerate(value):
            yield from ([*value[:number], changed, *value[number + 1 :]] for changed in variants(inner))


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


# One rule for the host and for check


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except ToolRefused:
        return True
    return False


def test_a_result_that_the_host_withholds_is_an_error_at_its_fault():
    document = encoded({"content": [{"type": "text", "text": {"ok": True}}, {"type": "image", "data": 5}]})
    assert [(found.rule, found.pointer) for found in check_document(document)] == [
        ("result-invalid", pointer) for pointer in ("/content/0/text", "/content/1", "/content/1/data")
    ]


def test_each_mistyped_field_of_a_tool_is_an_error_at_that_field():
    tool = OPEN | {"description": 5, "annotations": {"readOnlyHint": "yes"}, "outputSchema": "{}"}
    assert errors(check_document(encoded(tool))) == [
        ("tool-malformed", pointer) for pointer in ("/description", "/annotations/readOnlyHint", "/outputSchema")
    ]


def test_the_host_and_check_agree_about_tools():
    tool = {**OPEN, "title": "T", "description": "D.", "annotations": {"title": "T", "readOnlyHint": True}, "icons": []}
    for other in [tool, *variants(tool), tool | {"inputSchema": {"type": "array"}}]:
        for tools in ([other], [tool, other]):
            rules = {rule for rule, _ in errors(check_document(encoded({"tools": tools})))}
            usable = toolset_of(tools)
            assert bool(rules - {"schema-invalid"}) == any(each not in usable.values() for each in tools)


@pytest.mark.parametrize("tool", [OPEN, TYPED, OPEN | {"outputSchema": {"type": 7}}], ids=["open", "typed", "broken"])
def test_the_host_and_check_agree_about_results(tool):
    blocks = [{"type": "text", "text": "a"}, {"type": "resource", "resource": {}}]
    whole = {"content": blocks, "structuredContent": {"n": 1}, "isError": False}
    for result in [whole, *variants(whole)]:
        found = check_sample(encoded(reply(result=result)), tool, role="result")
        assert bool(errors(found)) == is_refused(check_result, tool, result)


@given(JSON, JSON, JSON)
def test_the_host_and_check_agree_about_arguments(inputs, outputs, arguments):
    for tool in (OPEN | {"inputSchema": inputs}, OPEN | {"inputSchema": NUMBERED, "outputSchema": outputs}):
        request = {"method": "tools/call", "params": {"arguments": arguments}}
        assert bool(errors(check_sample(encoded(request), tool))) == is_refused(check_arguments, tool, arguments)


def test_the_host_and_check_agree_about_entries():
    for raw in [entry("a", x="1"), *variants(entry("a", x="1"))]:
        assert bool(errors(check_document(listing(raw)))) == bool(judge_entry(raw, {}).rule)


# Saying what was checked


def against(value, schema):
    said = []
    return errors(check_document(data(value), name="A", schema=data(schema), say=said.append)), " ".join(said)


@pytest.mark.parametrize(
    "result",
    [
        {"content": "oops"},
        {"content": [{"text": "a"}]},
        {"content": [{"type": "text", "text": 5}], "extra": 1},
        {"isError": True},
        {"structuredContent": {"n": 1}},
        reply(result={"n": 1}),
    ],
)
@pytest.mark.parametrize("tool", [OPEN, TYPED])
def test_a_broken_result_is_not_taken_for_arguments(result, tool):
    found, said = against(result, tool)
    assert {rule for rule, _ in found} == {"result-invalid"}
    assert "a result" in said


@pytest.mark.parametrize(
    ("value", "schema", "said"),
    [
        ({}, OPEN, "A was checked as arguments against the inputSchema of t."),
        ({"n": 1}, TYPED, "A was checked as structured content against the outputSchema of t."),
        ({"content": []}, OPEN, "A was checked only for the form of a result, since t has no outputSchema."),
        ({"n": 1}, NUMBERED, "A was checked against the schema."),
        ({"content": "a"}, {"maxProperties": 1}, "A was checked against the schema."),
        (
            {"content": "a"},
            OPEN | {"inputSchema": {"$ref": "#/$defs/a", "$defs": {"a": {"required": ["content"]}}}},
            "A was checked as arguments against the inputSchema of t.",
        ),
        (
            {"a": "b"},
            {"type": "object", "requried": ["c"], "properties": {"a": {"format": "email"}}},
            "A was checked against the schema. "
            "These keys of the schema check nothing: /requried, /properties/a/format.",
        ),
        (
            "1",
            '{"type": "null", "type": "integer"}',
            "In the schema, at line 1, column 18: this key appears before. A was checked against the schema.",
        ),
    ],
)
def test_it_says_what_it_checked(value, schema, said):
    assert against(value, schema) == ([], said)


def test_a_given_role_holds_whatever_the_shape():
    assert errors(check_sample(b'{"n": "1"}', select_tool(encoded(NUMBERED)), role="result")) == [
        ("result-invalid", "/n")
    ]
    found = check_sample(encoded(reply(result={"n": 1})), OPEN | {"inputSchema": NUMBERED}, role="arguments")
    assert errors(found) == [("arguments-invalid", "")]


@pytest.mark.parametrize(("key", "rule"), [("extra", "result-invalid"), ("role", "document-unknown")])
def test_content_blocks_make_a_result_unless_they_are_a_chat_message(key, rule):
    assert [found.rule for found in check_document(encoded({"content": [{"type": "text"}], key: "a"}))] == [rule]


def test_bare_content_is_no_result_of_a_tool_without_an_output_schema():
    assert errors(check_sample(b'{"n": 1}', OPEN, role="result")) == [("result-invalid", "")]


@pytest.mark.parametrize(
    "schema",
    [{}, True, [], 5, {"amount": 5}, {"title": "A"}, {"type": "refund"}, {"items": [1]}, {"$defs": {}}, {"skills": []}],
)
def test_what_is_no_schema_is_refused(schema):
    with pytest.raises(UsageError, match="Expected a tool"):
        select_tool(encoded(schema))


@pytest.mark.parametrize(
    ("tools", "name", "said"),
    [
        ([OPEN | {"description": 5}], None, "description must be text"),
        ([OPEN, TYPED], "t", "two definitions"),
        ([OPEN, OPEN | {"name": "u", "title": 5}], None, "Name one tool"),
        ([OPEN | {"name": f"t{number}"} for number in range(11)], "u", "and 3 more"),
    ],
)
def test_a_tool_that_cannot_be_chosen_is_explained(tools, name, said):
    with pytest.raises(UsageError, match=said):
        select_tool(encoded({"tools": tools}), name)


@pytest.mark.parametrize(
    ("value", "schema", "fits"),
    [
        ("12345678901234567.89", '{"maximum": 12345678901234567.01}', False),
        ("1.00000000000000000001", '{"type": "integer"}', False),
        ("0.99999999999999999999", '{"exclusiveMaximum": 1}', False),  # The host would see 1.
        ("12345678901234567.01", '{"maximum": 12345678901234567.89}', True),
        ("19.99", '{"multipleOf": 0.01}', True),
    ],
)
def test_numbers_are_checked_with_every_digit(value, schema, fits):
    assert (against(value, schema)[0] == []) == fits


def test_check_says_what_it_checked_and_shows_a_whole_pointer(run):
    shown = run(check_command, "a --schema b", a={"C#": 1}, b={"properties": {"C#": {"type": "string"}}})
    assert (shown.exit_code, shown.stdout.partition(" ")[0]) == (1, "a:2:8#/C#:")
    assert shown.stderr.startswith("a was checked against the schema.\n")


# Places, and all findings


@pytest.mark.parametrize(("field", "value"), [("digest", "sha256:x"), ("digest", 5), ("size", -1), ("uri", "a:b")])
def test_a_fault_in_a_file_is_at_its_own_line_and_column(field, value):
    raw = entry("a", x="1", y="2")
    raw["resources"][2][field] = value
    [found] = check_document(document := listing(raw))
    assert (found.pointer, at(document, found).rstrip(",")) == (f"/skills/0/resources/2/{field}", json.dumps(value))


def test_every_fault_of_an_entry_is_found():
    raw = entry("a", "", x="1", y="2", z="3") | {"uri": "skill://a/SKILL.md"}
    raw["frontmatter"]["name"] = "b"
    raw["resources"][1] |= {"digest": "x", "size": "1"}
    raw["resources"][2]["digest"] = "y"
    del raw["resources"][3]["size"]
    assert [pointer.removeprefix("/skills/0") for _, pointer in errors(check_document(listing(raw)))] == [
        *["/uri", "/frontmatter/description", "/resources/1/digest", "/resources/1/size"],
        *["/resources/2/digest", "/resources/3/size"],
    ]


def test_every_fault_of_an_index_item_is_found():
    item = {"name": "A", "type": 5, "description": None, "url": "skill://a"}
    found = errors(check_document(encoded({"$schema": SCHEMA, "skills": [item]})))
    assert [pointer for _, pointer in found] == [f"/skills/0/{key}" for key in item]


def test_every_fault_of_a_sites_index_item_is_found():
    item = {"name": "a", "description": "A.", "type": "zip", "url": "", "digest": "x"}
    found = errors(check_document(encoded({"$schema": SCHEMA, "skills": [item]})))
    assert [pointer for _, pointer in found] == ["/skills/0/type", "/skills/0/url", "/skills/0/digest"]


def test_metadata_values_after_the_first_are_counted():
    raw = entry("a")
    raw["frontmatter"]["metadata"] = {"a": 1, "b": 2, "c": 3}
    [found] = check_document(listing(raw))
    assert found.message.endswith("metadata 'a' is not text, and neither are 2 more")


def test_every_wrong_item_and_unknown_property_is_found():
    found, _ = against(["a"] * 25, {"items": {"type": "integer"}})
    assert [pointer for _, pointer in found] == [f"/{number}" for number in range(25)]
    found, _ = against({"a": 1, "b": 2}, {"additionalProperties": False})
    assert [pointer for _, pointer in found] == ["/a", "/b"]


def test_every_fault_of_a_schema_is_found():
    schema = {"type": "object", "properties": {"a": {"type": "text"}, "b": {"minimum": "1"}}}
    assert errors(check_document(encoded(schema))) == [
        ("schema-invalid", "/properties/a/type"),
        ("schema-invalid", "/properties/b/minimum"),
    ]


def test_a_long_value_does_not_crowd_out_the_reason():
    [found] = check_document(encoded(list(range(500))), schema=b'{"type": "object"}')
    assert found.message.endswith('is not of type "object"')


def test_each_use_of_a_repeated_key_has_its_place_and_only_the_last_is_checked():
    text = b'{"inputSchema": {"type": "null"},\n "inputSchema": 1,\n "inputSchema": {}, "name": "t"}'
    assert [(found.rule, found.line, found.column) for found in check_document(text)] == [
        ("json-duplicate-key", 2, 2),
        ("json-duplicate-key", 3, 2),
        ("schema-untyped", 3, 17),
    ]


@pytest.mark.parametrize(
    ("text", "rest"),
    [(index("a", description="😀").decode().replace('"a"', '"A"'), r"\"A\""), ('{"😀":\n [,]}', ",]}"), ("", '"')],
)
def test_a_fault_in_a_served_index_is_placed_inside_its_string(text, rest):
    [found] = check_document(document := encoded(read_result(text)))
    assert at(document, found).startswith(rest)


def test_a_number_that_is_too_large_is_told_from_a_long_one():
    [found] = check_document(b"[" + b"9" * 400 + b",\n1e-99999]")
    assert (found.rule, found.line) == ("json-syntax", 2)
