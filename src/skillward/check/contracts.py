"""Tool definitions, their schemas, and arguments and results against those. No I/O, and no `$ref` is fetched."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from skillward.check.jsontext import step
from skillward.check.rules import finding
from skillward.skill.findings import Finding
from skillward.skill.json_schema import SchemaError, mismatches, pointer
from skillward.trust.records import Tool, Toolset

_TOOL_NAME = re.compile(r"[!-~]{1,128}")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties")
_BRANCHES = ("allOf", "anyOf", "oneOf")
_BOUNDS = {"minimum": ("minimum", "exclusiveMinimum"), "maximum": ("maximum", "exclusiveMaximum")}
_TRACE = re.compile(
    r'Traceback \(most recent call last\)|File "[^"\n]{1,300}", line \d+, in '  # Python
    r"|^[ \t]{1,16}at [^\n]{1,300}(?::\d+:\d+\)?|\.(?:java|kt|scala):\d+\)|:line \d+)\r?$"  # JavaScript, JVM, .NET
    r"|^goroutine \d+ \[|^thread '[^'\n]{1,80}' [^\n]{0,20}panicked at "  # Go, Rust
    r"|\.rb:\d+:in [`']|^#\d+ /[^\n]{1,300}\.php\(\d+\)",  # Ruby, PHP
    re.MULTILINE,
)


def tools_by_name(tools: list[Any]) -> Toolset:
    """The well-formed tools, with those that the host would never bind, such as another gateway's own."""
    named = (tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str))
    return {t["name"]: t for t in named if _TOOL_NAME.fullmatch(t["name"]) and isinstance(t.get("inputSchema"), dict)}


def toolset_findings(tools: list[Any], file: str, at: str = "") -> Iterator[Finding]:
    names = set()
    for index, tool in enumerate(tools):
        yield from tool_findings(tool, file, place := f"{at}/tools/{index}")
        if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
            if name in names:
                yield finding("tool-repeated", f"{name!r:.80} is defined before", file, pointer=f"{place}/name")
            names.add(name)


def tool_findings(tool: Any, file: str, at: str = "") -> Iterator[Finding]:
    if not tools_by_name([tool]):
        message = "a tool needs an inputSchema object, and a name of 1-128 ASCII characters without spaces"
        yield finding("tool-malformed", message, file, pointer=at)
        return
    name = tool["name"]
    if tool["inputSchema"].get("type") != "object":
        message = f"{name}: the type of inputSchema must be 'object'"
        yield finding("tool-malformed", message, file, pointer=f"{at}/inputSchema/type")
    yield from schema_findings(tool["inputSchema"], file, f"{at}/inputSchema", f"{name}: ")
    if tool.get("outputSchema") is not None:  # Only arguments come from a model, so only they need to be narrow.
        yield from _invalid(tool["outputSchema"], file, f"{at}/outputSchema", f"{name}: ")


def schema_findings(schema: Any, file: str, at: str = "", about: str = "") -> Iterator[Finding]:
    """Whether `schema` is valid and, if so, where it lets a model's mistake through."""
    if invalid := list(_invalid(schema, file, at, about)):
        yield from invalid
        return
    for place, label, inner, whole in _subschemas(schema, at, "the top level", whole=True):
        for rule, message in _loose(inner, top=place == at) if whole else ():
            yield finding(rule, f"{about}{label} {message}", file, pointer=place)


def arguments_findings(tool: Tool, arguments: Any, file: str, at: str = "") -> Iterator[Finding]:
    return value_findings("arguments-invalid", tool["inputSchema"], arguments, file, at)


def call_findings(tool: Tool, result: Any, file: str, at: str = "") -> Iterator[Finding]:
    """`result` is a whole result of `tools/call`, or only its structured content."""
    yield from _trace_findings(result, file, at)
    schema = tool.get("outputSchema")
    if not is_call_result(result):
        yield from value_findings("result-invalid", schema, result, file, at)
    elif result.get("isError"):
        said = next((text for _, text in _texts(result.get("content"), "") if text != "text"), "")
        yield finding("result-error", f"the tool failed: {said!r:.200}", file, pointer=f"{at}/isError")
    elif "structuredContent" in result:
        yield from value_findings(
            "result-invalid", schema, result["structuredContent"], file, f"{at}/structuredContent"
        )
    elif schema is not None:
        yield finding("result-invalid", "there is an outputSchema, but no structuredContent", file, pointer=at)


def is_call_result(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    content = value.get("content")
    blocks = isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content)
    return "structuredContent" in value or (blocks and value.keys() <= {"content", "isError", "resultType", "_meta"})


def value_findings(rule: str, schema: Any, value: Any, file: str, at: str) -> Iterator[Finding]:
    try:
        for place, message in () if schema is None else mismatches(schema, value):
            yield finding(rule, message, file, pointer=at + place)
    except SchemaError as error:
        yield finding("schema-invalid", f"nothing can be checked against its schema: {error!s:.300}", file, pointer=at)


def _invalid(schema: Any, file: str, at: str, about: str) -> Iterator[Finding]:
    try:
        mismatches(schema, None)
    except SchemaError as error:
        cause = error.__context__
        inside = pointer(cause.instance_path) if isinstance(cause, jsonschema_rs.ValidationError) else ""
        yield finding("schema-invalid", f"{about}{error!s:.300}", file, pointer=at + inside)


def _subschemas(schema: Any, at: str, label: str, *, whole: bool) -> Iterator[tuple[str, str, dict[str, Any], bool]]:
    """Each schema in `schema`, and whether it alone describes its value rather than adding to another."""
    if not isinstance(schema, dict):
        return
    yield at, label, schema, whole and not any(key in schema for key in ("$ref", *_BRANCHES))
    for key in _BY_NAME:
        for name, inner in schema[key].items() if isinstance(schema.get(key), dict) else ():
            yield from _subschemas(inner, at + step(key) + step(name), f"{name!r:.80}", whole=True)
    for key in (*_INNER, *_BRANCHES):
        alone = key in _INNER or (key != "allOf" and "type" not in schema and "properties" not in schema)
        if isinstance(value := schema.get(key), list):
            for index, inner in enumerate(value):
                yield from _subschemas(inner, f"{at}/{key}/{index}", label, whole=alone)
        else:
            yield from _subschemas(value, f"{at}/{key}", label, whole=alone)


def _loose(schema: dict[str, Any], *, top: bool) -> Iterator[tuple[str, str]]:
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    properties = schema.get("properties", {})
    if "enum" in schema or "const" in schema:
        return
    # A default shows that a property is optional on purpose.
    if "required" not in schema and not all(isinstance(p, dict) and "default" in p for p in properties.values()):
        yield "schema-required", "does not say which properties are required"
    if properties and "patternProperties" not in schema:
        for name in schema.get("required", ()):
            if name not in properties:
                yield "schema-required-unknown", f"requires {name!r:.80}, which is not among its properties"
    is_record = properties or (top and "object" in types)
    if is_record and schema.get("additionalProperties", schema.get("unevaluatedProperties", True)) in (True, {}):
        yield "schema-open", "accepts properties that it does not define"
    missing = [bound for bound, keys in _BOUNDS.items() if not any(key in schema for key in keys)]
    if missing and ("integer" in types or "number" in types):
        yield "schema-unbounded", f"has no {' and no '.join(missing)}"


def _trace_findings(result: Any, file: str, at: str) -> Iterator[Finding]:
    for place, text in _texts(result, at):
        if trace := _TRACE.search(text.replace("\\n", "\n")):  # A text block may hold JSON.
            yield finding("result-stack-trace", f"it shows {json.dumps(trace[0].strip()):.120}", file, pointer=place)


def _texts(value: Any, at: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield at, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(inner, at + step(key))
