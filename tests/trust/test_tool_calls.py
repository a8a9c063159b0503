import pytest

from skillward.errors import ToolRefused
from skillward.trust.tool_calls import check_arguments, check_result, form_faults
from tests.trust.values import tool

NUMBERED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TYPED = tool("t", inputSchema=NUMBERED, outputSchema=NUMBERED)


def refusal(check, *arguments):
    try:
        return check(*arguments)
    except ToolRefused as error:
        return error.rule


@pytest.mark.parametrize(
    ("definition", "arguments", "rule"),
    [
        (TYPED, {"n": 1}, None),
        (tool("t"), {"any": 1}, None),
        (tool("t", outputSchema=None), {}, None),
        (tool("t"), [], "arguments-invalid"),
        (TYPED, {"n": "1"}, "arguments-invalid"),
        (TYPED, {"n": object()}, "arguments-invalid"),
        (tool("t", inputSchema={"type": 7}), {}, "schema-invalid"),
        (tool("t", inputSchema={"$ref": "other.json"}), {}, "schema-invalid"),
        (tool("t", outputSchema={"type": 7}), {}, "schema-invalid"),
    ],
)
def test_arguments(definition, arguments, rule):
    assert refusal(check_arguments, definition, arguments) == rule


@pytest.mark.parametrize(("arguments", "place"), [({}, "arguments: "), ({"n": "1"}, r"\. n: ")])
def test_a_model_is_told_where_its_arguments_are_wrong(arguments, place):
    with pytest.raises(ToolRefused, match=place):
        check_arguments(TYPED, arguments)


@pytest.mark.parametrize(("count", "end"), [(10, "is not allowed$"), (25, "is not allowed; and 15 more$")])
def test_a_model_is_told_ten_faults_and_how_many_more_there_are(count, end):
    with pytest.raises(ToolRefused, match=end) as caught:
        check_arguments(tool("t", inputSchema={"additionalProperties": False}), {f"k{n}": 1 for n in range(count)})
    assert str(caught.value).count("not allowed") == 10


@pytest.mark.parametrize(
    ("block", "valid"),
    [
        ({"type": "text", "text": "a"}, True),
        ({"type": "image", "data": "", "mimeType": "image/png"}, True),
        ({"type": "audio", "data": "", "mimeType": "audio/wav"}, True),
        ({"type": "resource_link", "uri": "a:b", "name": "b"}, True),
        ({"type": "resource", "resource": {}}, True),
        ({"type": "text", "text": 7}, False),
        ({"type": "image", "data": ""}, False),
        ({"type": "other"}, False),
        ({"type": "\ud800"}, False),
        ({"text": "a"}, False),
        ("a", False),
    ],
)
def test_each_block_of_a_result_has_a_known_form(block, valid):
    assert refusal(check_result, tool("t"), {"content": [block]}) == (None if valid else "result-invalid")


@pytest.mark.parametrize(
    ("schema", "more", "rule"),
    [
        (NUMBERED, {"structuredContent": {"n": 1}}, None),
        (NUMBERED, {"isError": True}, None),
        (None, {}, None),
        (NUMBERED, {}, "result-invalid"),
        (NUMBERED, {"isError": "yes"}, "result-invalid"),
        (NUMBERED, {"structuredContent": {"n": "1"}}, "result-invalid"),
        (False, {"structuredContent": {}}, "result-invalid"),
        ({"type": 7}, {"structuredContent": {}}, "schema-invalid"),
    ],
)
def test_a_result_against_its_schema(schema, more, rule):
    assert refusal(check_result, tool("t", outputSchema=schema), {"content": [], **more}) == rule


@pytest.mark.parametrize(("data", "faults"), [("aGk=", 0), ("not base64!", 2)])
def test_binary_content_must_be_base64(data, faults):
    image = {"type": "image", "mimeType": "image/png", "data": data}
    resource = {"type": "resource", "resource": {"uri": "file:///a", "blob": data}}
    assert len(form_faults({"content": [image, resource]})) == faults


@pytest.mark.parametrize("result", [[], {"content": 5}])
def test_a_result_without_a_list_of_blocks_is_malformed(result):
    assert len(form_faults(result)) == 1
