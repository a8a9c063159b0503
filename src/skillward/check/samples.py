"""Saved arguments and results against a tool or a bare JSON Schema, with a sentence that says what was checked."""

import json
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any, Literal

from skillward.check import contracts, exact, jsontext, keywords
from skillward.check.kinds import CACHE_HINTS, NAMES, RESULT_KEYS, has_blocks, recognise
from skillward.check.rules import finding
from skillward.errors import UsageError
from skillward.phrases import counted
from skillward.skill.findings import Finding
from skillward.skill.json_schema import schema_faults
from skillward.trust.records import Tool
from skillward.trust.tools import tool_faults, well_defined

Role = Literal["arguments", "result"]
Say = Callable[[str], None]
"""Takes each sentence about what was checked, and what was not."""
_Reading = Literal["arguments", "result", "content", "value", "error"]
_MOST_NAMED = 8


class ToolNeeded(UsageError):
    """There are several tools, and none of them was named."""


def quietly(sentence: str) -> None:
    """A `Say` for a caller that wants only the findings."""


def tool_names(data: bytes) -> list[str]:
    """The usable tools of a saved `tools/list` result."""
    kind, value, _ = recognise(_parse_schema(data).value)
    return list(well_defined(value["tools"])) if kind == "tools" and isinstance(value["tools"], list) else []


def select_tool(data: bytes, name: str | None = None, say: Say = quietly) -> Tool:
    """The tool in a saved tool or `tools/list` result. A bare schema is both schemas of a nameless tool."""
    parsed = _parse_schema(data)
    for lost in jsontext.located(parsed, "", []):
        if lost.rule != "json-number-rounded":
            say(f"In the schema, at line {lost.line}, column {lost.column}: {lost.message}.")
    kind, value, _ = recognise(exact.unrounded(parsed))
    if kind in ("tool", "tools"):
        return pick_tool([value] if kind == "tool" else value["tools"], name)
    expected = "Expected a tool, a tools/list result or a JSON Schema to check against"
    is_object = isinstance(value, dict)
    if kind == "unknown" and is_object and all(map(keywords.is_keyword, value)) and not schema_faults(value):
        kind = "schema"
    if kind != "schema" and not isinstance(value, bool):
        raise UsageError(f"{expected}, but found {NAMES[kind]}.")
    if value is True or (is_object and not value.keys() & keywords.ASSERTING):
        raise UsageError(f"{expected}, but found a schema that any value fits.")
    if name:
        raise UsageError(f"There is no tool {name!r}, only a JSON Schema.")
    return {"name": "", "inputSchema": value, "outputSchema": value}


def pick_tool(tools: Any, name: str | None) -> Tool:
    tools = tools if isinstance(tools, list) else []
    usable = well_defined(tools)
    if name in usable or (name is None and usable and len(tools) == 1):
        return usable[name or next(iter(usable))]
    meant = [tool for tool in tools if isinstance(tool, dict) and tool.get("name") == name] if name else tools
    if (name and meant) or len(meant) == 1:
        fault = next((fault.message for tool in meant for fault in tool_faults(tool)), "it has two definitions")
        raise UsageError(f"Nothing can be checked against this tool, which a host would leave out: {fault}.")
    some = get_close_matches(name or "", usable, _MOST_NAMED, 0)
    found = ", ".join(some) + f" and {len(usable) - len(some):,} more" * (len(usable) > len(some))
    problem = f"There is no tool {name!r}" if name else "Name one tool with --tool" if usable else "There is no tool"
    raise (ToolNeeded if usable else UsageError)(f"{problem}. Found: {found or 'none that is well-formed'}.")


def arguments_in(value: Any) -> tuple[Any, str]:
    """The arguments in a saved `tools/call` request, with their pointer. Any other value is arguments itself."""
    match value:
        case {"method": "tools/call", "params": dict() as params}:
            return params.get("arguments", {}), "/params/arguments"
    return value, ""


def check_sample(
    data: bytes, tool: Tool, *, name: str = "", role: Role | None = None, say: Say = quietly
) -> list[Finding]:
    """Arguments or a result against `tool`. Without a `role`, the document's shape tells which it is."""
    try:
        parsed = jsontext.parse(data)
    except jsontext.NotJson as error:
        return [error.finding(name)]
    reading = _reading(tool, parsed.value, role)
    for sentence in _description(reading, tool, parsed.value, name or "The document"):
        say(sentence)
    found = list(_findings(reading, tool, exact.unrounded(parsed), name))
    rounded = json.loads(exact.write(tool))
    if parsed.lossy or exact.identity(rounded) != exact.identity(tool):
        # The host has rounded the numbers by the time it checks them, which can carry one over a bound.
        known = {(fault.rule, fault.pointer) for fault in found}
        found += [f for f in _findings(reading, rounded, parsed.value, name) if (f.rule, f.pointer) not in known]
    return jsontext.located(parsed, name, found)


def check_answer(result: dict[str, Any], tool: Tool, say: Say) -> list[Finding]:
    """What a server has just answered to a call of `tool`."""
    for sentence in _description("result", tool, result, "The answer"):
        say(sentence)
    return list(contracts.call_findings(tool, result, "tools/call"))


def _parse_schema(data: bytes) -> jsontext.Parsed:
    try:
        return jsontext.parse(data)
    except jsontext.NotJson as error:
        raise UsageError(error.about("The schema")) from None


def _reading(tool: Tool, whole: Any, role: Role | None) -> _Reading:
    kind, value, at = recognise(whole)
    bare, keys = not tool["name"], set(value) if isinstance(value, dict) else set()
    if role == "arguments" or (role is None and arguments_in(whole)[1]):
        return "value" if bare else "arguments"
    if kind == "error":
        return "error"
    inputs, outputs = (keywords.property_names(tool.get(key)) for key in ("inputSchema", "outputSchema"))
    # A tool may have an argument or an output called `content`, so a key counts only if no schema accounts for it.
    signs = (keys & RESULT_KEYS) - outputs - (set() if role else inputs)
    if bare and signs == {"content"} and not has_blocks(value):
        signs = set()
    if signs or (at and (not bare or keys & RESULT_KEYS)) or (keys & CACHE_HINTS and "content" in keys):
        return "result"
    if bare:
        return "content" if role or at else "value"
    if role == "result":
        return "result" if tool.get("outputSchema") is None else "content"
    return "content" if len(keys & outputs) > len(keys & inputs) else "arguments"


def _other_tool(tool: Tool, whole: Any) -> Any:
    """What a `tools/call` request names, if that is not `tool`."""
    match whole:
        case {"method": "tools/call", "params": {"name": meant}} if tool["name"] and meant != tool["name"]:
            return meant
    return None


def _findings(reading: _Reading, tool: Tool, whole: Any, name: str) -> Iterator[Finding]:
    _, value, at = recognise(whole)
    yield from contracts.envelope_findings(whole, name) if at or arguments_in(whole)[1] else ()
    if (meant := _other_tool(tool, whole)) is not None:
        message = f"it is a request for {meant!r:.130}, and the tool is {tool['name']!r:.130}"
        fix = "correct the name, or check it against the tool that it calls"
        yield finding("arguments-invalid", message, name, pointer="/params/name", fix=fix)
    elif reading == "error":
        yield contracts.error_finding(value, name, at)
    elif reading == "result":
        yield from contracts.call_findings(tool, value, name, at)
    elif reading == "content":
        yield from contracts.content_findings(tool["outputSchema"], value, name, at)
    else:
        value, at = arguments_in(whole)
        if reading == "arguments":
            yield from contracts.arguments_findings(tool, value, name, at)
        else:
            yield from contracts.value_findings("arguments-invalid", tool["inputSchema"], value, name, at)


def _description(reading: _Reading, tool: Tool, whole: Any, name: str) -> Iterator[str]:
    called, key = tool["name"], "inputSchema" if reading in ("arguments", "value") else "outputSchema"
    schema, against = tool.get(key), f"the {key} of {called}" if called else "the schema"
    value = recognise(whole).value
    if reading == "error":
        yield f"{name} is a JSON-RPC error, so nothing was checked against the schema."
        return
    if _other_tool(tool, whole) is not None:
        yield f"{name} is a request for another tool, so nothing was checked against the schema."
        return
    if reading == "result" and (schema is None or (isinstance(value, dict) and value.get("isError"))):
        why = f"{called} has no outputSchema" if schema is None else "it reports an error"
        yield f"{name} was checked only for the form of a result, since {why}."
        return
    what = {"arguments": " as arguments", "result": " as a result", "content": " as structured content", "value": ""}
    yield f"{name} was checked{what[reading]} against {against}."
    if idle := keywords.without_effect(schema):
        rest = f" and {counted(len(idle) - _MOST_NAMED, 'other')}" * (len(idle) > _MOST_NAMED)
        yield f"These keys of the schema check nothing: {', '.join(idle[:_MOST_NAMED])}{rest}."
