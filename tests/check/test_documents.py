import json
import sys

import pytest
from hypothesis import given, strategies as st

from skillward.check.compare import Difference, compare
from skillward.check.documents import check_document, format_document
from skillward.check.sides import read_side
from skillward.errors import SkillwardError, UsageError
from skillward.limits import Limits
from skillward.skill.index import SCHEMA

HINTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
WORDS = st.sampled_from(
    [
        "skills",
        "skill",
        "tools",
        "name",
        "uri",
        "url",
        "type",
        "frontmatter",
        "resources",
        "description",
        "inputSchema",
        "outputSchema",
        "properties",
        "required",
        "jsonrpc",
        "result",
        "error",
        "content",
        "structuredContent",
        "object",
        "integer",
        "$schema",
        "$ref",
        "anyOf",
        "items",
        "skill-md",
        "skill://a/SKILL.md",
        "dynamic",
        "a",
        "a/b~",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=20,
)


def compare_documents(a, b):
    return compare(read_side(a, "The first document"), read_side(b, "The second document"))


def encoded(value):
    return json.dumps(value, indent=1).encode()


def differences(a, b):
    return compare_documents(a, b).differences


def entry(path, description="Demo.", **digests):
    files = [
        {"uri": f"skill://{path}/{name}.md", "digest": "sha256:" + digit * 64, "size": 1}
        for name, digit in {"SKILL": "0", **digests}.items()
    ]
    fields = {"name": path.rpartition("/")[2], "description": description}
    return {"uri": files[0]["uri"], "frontmatter": fields, "resources": files}


def listing(*entries):
    return encoded({"skills": entries, **HINTS})


def index(*paths, description="Demo."):
    items = [
        {"name": path.replace("/", "-"), "type": "skill-md", "description": description, "url": entry(path)["uri"]}
        for path in paths
    ]
    return encoded({"$schema": SCHEMA, "skills": items})


@pytest.mark.parametrize(
    ("data", "line", "column", "cause"),
    [
        (b"", 1, 1, "empty"),
        (b'{\n "a": 1,\n}', *((2, 8) if sys.version_info >= (3, 13) else (3, 1)), "comma"),
        (b"{\n // note\n}", 2, 2, "comments"),
        (b"```json\n{}\n```", 1, 1, "Markdown fence"),
        (b"{'a': 1}", 1, 2, "double quotes"),
        (b'["NaN",\n NaN]', 2, 2, "number"),
        (b"[1e999]", 1, 2, "number"),
        (b"[" + b"9" * 5000 + b"]", 1, 2, "number"),
        (b'{}\n{"a": 1}', 2, 1, "more follows"),
        (b'[\n"caf\xe9"]', 2, 5, "UTF-8"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_syntax_error_has_its_place_and_cause(data, line, column, cause):
    [found] = check_document(data)
    assert (found.rule, found.line, found.column) == ("json-syntax", line, column)
    assert cause in found.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_document_saved_on_windows_reads_the_same(encoding):
    data = index("a", description="")
    assert check_document(data.decode().replace("\n", "\r\n").encode(encoding)) == check_document(data) != []


def test_finding_in_an_envelope_has_its_pointer_and_line():
    data = encoded({"jsonrpc": "2.0", "id": 1, "result": {"skill": entry("a", ""), **HINTS}})
    [found] = check_document(data, name="get.json")
    assert (found.file, found.pointer) == ("get.json", "/result/skill/frontmatter/description")
    assert data.decode().splitlines()[found.line - 1][found.column - 1 :] == '""'


def test_invalid_schema_is_reported_where_it_is_wrong():
    [found] = check_document(encoded({"type": "object", "properties": {"a/b": {"type": "text"}}}))
    assert found.pointer == "/properties/a~1b/type"


def test_reference_to_another_document_is_invalid():
    assert [found.rule for found in check_document(b'{"$ref": "other.json"}')] == ["schema-invalid"]


def test_index_may_qualify_names_that_collide():
    assert check_document(index("a/demo", "b/demo")) == []
    assert differences(index("a/demo", "b/demo"), listing(entry("a/demo"), entry("b/demo"))) == []


def test_bare_content_is_held_to_the_schema_whose_keys_it_has():
    schemas = {"inputSchema": {"properties": {"a": False}}, "outputSchema": {"properties": {"b": False}}}
    tool = encoded({"name": "t", **schemas})
    assert [found.rule for found in check_document(b'{"a": 1}', schema=tool)] == ["arguments-invalid"]
    assert [found.rule for found in check_document(b'{"b": 1}', schema=tool)] == ["result-invalid"]


@pytest.mark.parametrize("depth", [65, 1_000_000])
@pytest.mark.parametrize("use", [check_document, format_document, lambda data: compare_documents(data, b"1")])
def test_over_nested_document_is_refused(use, depth):
    with pytest.raises(SkillwardError, match="nests over 64"):
        use(b"[" * depth + b"]" * depth)


def test_oversized_document_is_refused(monkeypatch):
    monkeypatch.setattr("skillward.skill.documents.LIMITS", Limits(document_bytes=3))
    with pytest.raises(SkillwardError, match="is over"):
        check_document(b"1234")


def test_formatting_keeps_spelling_order_and_repeats():
    assert format_document('{"b":1.10,"a":"é","b":[]}'.encode()) == '{\n  "b": 1.10,\n  "a": "é",\n  "b": []\n}\n'


def test_half_a_surrogate_pair_is_no_error():
    data = index("a", description="cut \ud83d")
    assert [(found.rule, found.severity) for found in check_document(data)] == [("json-lone-surrogate", "warning")]
    assert "cut" in format_document(data)


@given(JSON, JSON)
def test_any_json_gives_findings_or_a_clear_error(value, other):
    for document in (value, {"skills": [value]}, {"$schema": SCHEMA, "skills": [value]}, {"tools": [value]}):
        assert all(found.line for found in check_document(encoded(document)))
        assert differences(encoded(document), json.dumps(document, sort_keys=True).encode()) == []
    assert all(found.line for found in check_document(encoded({"name": "t", "inputSchema": value})))
    for use in (lambda a, b: check_document(a, schema=b), compare_documents):
        try:
            use(encoded(value), encoded(other))
        except UsageError:
            continue


def test_order_hints_and_meta_are_no_difference():
    moved = entry("a", x="1") | {"_meta": {"k": 1}}
    moved["resources"].reverse()
    other = encoded({"jsonrpc": "2.0", "id": 7, "result": {"skills": [entry("b"), moved]}})
    assert differences(listing(entry("a", x="1"), entry("b")), other) == []


def test_listings_differ_by_skill_field_and_file():
    before, after = listing(entry("a", x="1", y="1"), entry("b")), listing(entry("a", "New.", x="2", z="1"), entry("c"))
    assert [difference[:2] for difference in differences(before, after)] == [
        ("skill://a/SKILL.md#/frontmatter/description", "changed"),
        ("skill://a/x.md", "changed"),
        ("skill://a/y.md", "removed"),
        ("skill://a/z.md", "added"),
        ("skill://b/SKILL.md", "removed"),
        ("skill://c/SKILL.md", "added"),
    ]


def test_index_against_listing_compares_what_both_tell():
    assert differences(index("a"), listing(entry("a", "New.", x="1"))) == [
        Difference("skill://a/SKILL.md#/description", "changed", "Demo.", "New.")
    ]


def test_skill_under_another_prefix_differs_only_in_its_uri():
    assert differences(listing(entry("a", x="1")), listing(entry("docs/a", x="1"))) == [
        Difference("skill://a/SKILL.md#/uri", "changed", "skill://a/SKILL.md", "skill://docs/a/SKILL.md")
    ]


def test_tools_are_matched_by_name_and_required_is_a_set():
    a, b = {"name": "a", "inputSchema": {"required": ["x", "y"]}}, {"name": "b", "inputSchema": {"default": 1}}
    after = [b | {"inputSchema": {"default": True}}, a | {"inputSchema": {"required": ["y", "x"]}}]
    assert differences(encoded({"tools": [a, b]}), encoded({"tools": after})) == [
        Difference("tool:b#/inputSchema/default", "changed", 1, True)
    ]


def test_skills_against_tools_is_refused():
    with pytest.raises(UsageError, match="nothing to compare"):
        compare_documents(index("a"), b'{"tools": []}')
