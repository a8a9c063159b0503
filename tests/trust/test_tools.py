import pytest

from skillward.trust import tools
from tests.trust.values import tool, version

NAMES = ["a_b", "get.item", "c"]
TEXT = "Call `a_b`, then get.item. Do not mind abc."


@pytest.mark.parametrize(
    "bad",
    [
        *[7, {"name": "x"}, tool("x", inputSchema=[]), {"inputSchema": {}}, tool(7), tool("x", description="\ud800")],
        *[tool("x", **{key: 5}) for key in ("title", "description", "outputSchema", "annotations", "icons", "_meta")],
        *[tool("x", description=False), tool("x", inputSchema={"type": "array"}), tool(["x"])],
        *[tool("x", annotations={key: 1}) for key in ("title", "readOnlyHint", "destructiveHint")],
        *[tool("x", annotations={key: "true"}) for key in ("idempotentHint", "openWorldHint")],
        *map(tool, ["", "a b", "x\n", "é", "x" * 129]),
        *map(tool, ["find_skills", "load_skill", "read_skill_file", "call_skill_tool"]),
    ],
)
def test_a_malformed_tool_or_one_that_delivers_skills_is_left_out(bad):
    assert tools.toolset_of([bad, tool("good")]) == {"good": tool("good")}


def test_optional_fields_may_be_null_and_a_definition_is_kept_as_it_came():
    full = tool("a", title="A", description="D.", outputSchema={}, annotations={"readOnlyHint": True}, icons=[], x=1)
    empty = tool("b", inputSchema={"type": "object"}, description=None, outputSchema=None, annotations=None)
    assert tools.toolset_of([full, empty]) == {"a": full, "b": empty}


def test_a_malformed_namesake_makes_a_name_unclear():
    assert tools.toolset_of([tool("a"), tool("a", description=5)]) == {}


def test_each_fault_of_a_tool_has_its_pointer():
    assert [fault.pointer for fault in tools.tool_faults({"title": 5})] == ["/name", "/inputSchema", "/title"]
    assert [fault.pointer for fault in tools.tool_faults(7)] == [""]


@pytest.mark.parametrize(("one", "other"), [("a", "b"), (1, True)])
def test_a_name_with_two_definitions_has_none(one, other):
    listed = [tool("a", x=one), tool("a", x=other), tool("a", x=one), tool("b"), tool("b")]
    assert tools.toolset_of(listed) == {"b": tool("b")}


@pytest.mark.parametrize(
    ("metadata", "choice", "text", "selected"),
    [
        ({}, "default", TEXT, ["a_b", "get.item"]),
        ({}, "default", None, NAMES),
        ({}, "default", "", []),
        ("skillward-tools", "default", TEXT, ["a_b", "get.item"]),
        ({"skillward-tools": "c unknown"}, "default", TEXT, ["c"]),
        ({"skillward-tools": ""}, "default", None, []),
        ({"skillward-tools": ["c"]}, "default", TEXT, []),
        ({"skillward-tools": "c"}, "all", TEXT, NAMES),
        ({}, "all", TEXT, NAMES),
        ({}, ("c",), TEXT, ["c"]),
        ({}, (), None, []),
    ],
)
def test_what_a_choice_selects(metadata, choice, text, selected):
    assert tools.wanted(version(metadata=metadata).entry, choice, text, NAMES) == selected


def test_only_a_tool_that_is_as_it_was_pinned_is_bound():
    pinned = {"same": tool("same"), "typed": tool("typed", title=1), "unwanted": tool("unwanted")}
    current = pinned | {"same": tool("same"), "typed": tool("typed", title=True), "new": tool("new")}
    binding = tools.bind(["same", "typed", "new"], pinned=pinned, current=current)
    assert binding == ({"same": tool("same")}, ["typed", "new"])
