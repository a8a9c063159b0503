"""A tool's arguments and result against its approved definition."""

from typing import Any

from skillward.errors import ToolRefused
from skillward.skill.json_schema import Mismatch, SchemaError, mismatches
from skillward.trust.records import Tool

_BLOCKS = {
    "text": ["text"],
    "image": ["data", "mimeType"],
    "audio": ["data", "mimeType"],
    "resource_link": ["uri", "name"],
}
_BLOCK = [
    *(
        {"properties": {"type": {"const": kind}, **{key: {"type": "string"} for key in keys}}, "required": keys}
        for kind, keys in _BLOCKS.items()
    ),
    {"properties": {"type": {"const": "resource"}, "resource": {"type": "object"}}, "required": ["resource"]},
]
_RESULT = {
    "required": ["content"],
    "properties": {
        "content": {"type": "array", "items": {"type": "object", "required": ["type"], "anyOf": _BLOCK}},
        "isError": {"type": ["boolean", "null"]},
    },
}


def check_arguments(tool: Tool, arguments: dict[str, Any]) -> None:
    if "outputSchema" in tool:
        _against(tool, "outputSchema", None)  # A result that could never be checked is no reason to act.
    if found := _against(tool, "inputSchema", arguments):
        faults = "; ".join(f"{at.removeprefix('/') or 'arguments'}: {message}" for at, message in found)
        message = f"{tool['name']} was not called. Correct its arguments and call again. {faults}"
        raise ToolRefused(message, rule="arguments-invalid")


def check_result(tool: Tool, result: dict[str, Any]) -> None:
    if _mismatches(_RESULT, result):
        raise ToolRefused(f"{tool['name']} ran, but its result is malformed and was withheld.", rule="result-invalid")
    if tool.get("outputSchema") is None or result.get("isError"):
        return
    if "structuredContent" not in result or _against(tool, "outputSchema", result["structuredContent"]):
        message = f"{tool['name']} ran, but its result does not match its outputSchema and was withheld."
        raise ToolRefused(message, rule="result-invalid")


def _against(tool: Tool, key: str, value: Any) -> list[Mismatch]:
    try:
        return _mismatches({} if tool[key] is None else tool[key], value)
    except SchemaError as error:
        message = f"{tool['name']} cannot be used: its {key} is invalid or refers to another document."
        raise ToolRefused(message, rule="schema-invalid", detail=str(error)) from None


def _mismatches(schema: Any, value: Any) -> list[Mismatch]:
    try:
        return mismatches(schema, value)
    except SchemaError:
        raise
    except ValueError:
        return [Mismatch("", "is not JSON")]
