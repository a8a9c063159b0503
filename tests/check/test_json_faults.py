"""Checking JSON never gives a false all-clear: the host's rules, exact places, and every finding."""

import json

import pytest
from hypothesis import given

from skillward.check.documents import check_document
from skillward.check.samples import check_sample, select_tool
from skillward.cli.check import check_command
from skillward.errors import ToolRefused, UsageError
from skillward.skill.index import SCHEMA
from skillward.trust.tool_calls import check_arguments, check_result
from skillward.trust.tools import toolset_of
from skillward.trust.versions import judge_entry
from tests.check.json_cases import NUMBERED, OPEN, TYPED, at, data, errors, read_result, reply, variants
from tests.check.test_documents import JSON, encoded, entry, index, listing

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
