"""A tool's arguments and result against its definition. The host refuses what `check` reports: these same faults."""

import re
from typing import Any

from skillward.errors import ToolRefused
from skillward.skill.json_pointer import Mismatch
from skillward.skill.json_schema import SchemaError, mismatches
from skillward.trust.records import Tool

_MOST_TOLD = 10  # Enough for a model to correct its call.
_TEXT = {"type": "string"}
_BASE64 = re.compile(
    r"[\w+/\s-]*+[=\s]*+", re.ASCII
)  # In either alphabet, wrapped or not, as lenient decoders take it.
_BLOCKS = {
    "text": {"text": _TEXT},
    "image": {"data": _TEXT, "mimeType": _TEXT},
    "audio": {"data": _TEXT, "mimeType": _TEXT},
    "resource_link": {"uri": _TEXT, "name": _TEXT},
    "resource": {"resource": {"type": "object"}},
}
_BLOCK = {
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"enum": list(_BLOCKS)}},
    "allOf": [
        {
            "if": {"type": "object", "required": ["type"], "properties": {"type": {"const": kind}}},
            "then": {"required": list(fields), "properties": fields},
        }
        for kind, fields in _BLOCKS.items()
    ],
}
_RESULT = {
    "type": "object",
    "required": ["content"],
    "properties": {"content": {"type": "array", "items": _BLOCK}, "isError": {"type": ["boolean", "null"]}},
}


def argument_faults(tool: Tool, arguments: Any) -> list[Mismatch]:
    """Raises `ToolRefused` if one of the tool's schemas is unusable."""
    _against(tool, "outputSchema", None)  # A result that could never be checked is no reason to act.
    return _against(tool, "inputSchema", arguments) or mismatches({"type": "object"}, arguments)


def form_faults(result: Any) -> list[Mismatch]:
    """What makes a result malformed, whichever tool it is from."""
    found = mismatches(_RESULT, result)
    blocks = result.get("content") if isinstance(result, dict) else None
    for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
        match block:
            case {"type": "image" | "audio", "data": str() as data} if not _BASE64.fullmatch(data):
                found.append(Mismatch(f"/content/{index}/data", "the data is not base64"))
            case {"type": "resource", "resource": {"blob": str() as data}} if not _BASE64.fullmatch(data):
                found.append(Mismatch(f"/content/{index}/resource/blob", "the blob is not base64"))
    return found


def output_faults(tool: Tool, result: dict[str, Any]) -> list[Mismatch]:
    """Where a result breaks the tool's output schema. Raises `ToolRefused` if that is unusable."""
    if tool.get("outputSchema") is None or result.get("isError"):
        return []
    if "structuredContent" not in result:
        return [Mismatch("", "there is an outputSchema, but no structuredContent")]
    found = _against(tool, "outputSchema", result["structuredContent"])
    return [Mismatch(f"/structuredContent{at}", message) for at, message in found]


def check_arguments(tool: Tool, arguments: dict[str, Any]) -> None:
    if found := argument_faults(tool, arguments):
        told = [f"{at.removeprefix('/') or 'arguments'}: {message}" for at, message in found[:_MOST_TOLD]]
        if untold := len(found) - len(told):
            told.append(f"and {untold:,} more")
        message = f"{tool['name']} was not called. Correct its arguments and call again. {'; '.join(told)}"
        raise ToolRefused(message, rule="arguments-invalid")


def check_result(tool: Tool, result: dict[str, Any]) -> None:
    if form_faults(result):
        raise ToolRefused(f"{tool['name']} ran, but its result is malformed and was withheld.", rule="result-invalid")
    if output_faults(tool, result):
        message = f"{tool['name']} ran, but its result does not match its outputSchema and was withheld."
        raise ToolRefused(message, rule="result-invalid")


def _against(tool: Tool, key: str, value: Any) -> list[Mismatch]:
    if tool.get(key) is None:
        return []
    try:
        return mismatches(tool[key], value)
    except SchemaError as error:
        message = f"{tool['name']} cannot be used: its {key} is invalid or refers to another document."
        raise ToolRefused(message, rule="schema-invalid", detail=str(error)) from None
