"""Tool definitions, their schemas, and arguments and results against those. No I/O, and no `$ref` is fetched.

Every error here is a fault that `trust/` names, so `check` calls an error what the host leaves out or withholds.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from skillward.check.keywords import BRANCHES
from skillward.check.rules import finding
from skillward.errors import ToolRefused
from skillward.skill.findings import Finding
from skillward.skill.json_pointer import Mismatch, step
from skillward.skill.json_schema import SchemaError, mismatches, schema_faults
from skillward.trust import tool_calls
from skillward.trust.records import Tool
from skillward.trust.tools import same_tool, tool_faults

_DEFINING = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties")
_BOUNDS = {"minimum": ("minimum", "exclusiveMinimum"), "maximum": ("maximum", "exclusiveMaximum")}
_TRACE = re.compile(
    r'Traceback \(most recent call last\)|File "[^"\n]{1,300}", line \d+, in '  # Python
    r"|^[ \t]{1,16}at [^\n]{1,300}(?::\d+:\d+\)?|\.(?:java|kt|scala):\d+\)|:line \d+)\r?$"  # JavaScript, JVM, .NET
    r"|^goroutine \d+ \[|^thread '[^'\n]{1,80}' [^\n]{0,20}panicked at "  # Go, Rust
    r"|\.rb:\d+:in [`']|^#\d+ /[^\n]{1,300}\.php\(\d+\)",  # Ruby, PHP
    re.MULTILINE,
)


def toolset_findings(tools: list[Any], file: str, at: str = "") -> Iterator[Finding]:
    first: dict[str, Tool] = {}
    for index, tool in enumerate(tools):
        yield from tool_findings(tool, file, place := f"{at}/tools/{index}")
        if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
            if name in first:
                rule = "tool-listed-twice" if same_tool(first[name], tool) else "tool-repeated"
                yield finding(rule, f"{name!r:.80} is defined before", file, pointer=f"{place}/name")
            first.setdefault(name, tool)


def tool_findings(tool: Any, file: str, at: str = "") -> Iterator[Finding]:
    fields = tool if isinstance(tool, dict) else {}
    about = f"{fields['name']:.128}: " if isinstance(fields.get("name"), str) else ""
    yield from _reported("tool-malformed", faults := list(tool_faults(tool)), file, at, about)
    if isinstance(schema := fields.get("inputSchema"), dict):
        if schema.get("type") != "object" and all(fault.pointer != "/inputSchema/type" for fault in faults):
            message = f"{about}the type of inputSchema is not 'object'"
            yield finding("schema-untyped", message, file, pointer=f"{at}/inputSchema/type")
        yield from schema_findings(schema, file, f"{at}/inputSchema", about)
    if isinstance(schema := fields.get("outputSchema"), dict):  # No model writes a result, so it need not be narrow.
        yield from _reported("schema-invalid", schema_faults(schema), file, f"{at}/outputSchema", about)


def schema_findings(schema: Any, file: str, at: str = "", about: str = "") -> Iterator[Finding]:
    """Whether `schema` is valid and, if so, where it lets a model's mistake through."""
    if faults := schema_faults(schema):
        yield from _reported("schema-invalid", faults, file, at, about)
        return
    for place, label, inner, whole in _subschemas(schema, at, "the top level", whole=True):
        for rule, message in _loose(inner, top=place == at) if whole else ():
            yield finding(rule, f"{about}{label} {message}", file, pointer=place)


def arguments_findings(tool: Tool, arguments: Any, file: str, at: str = "") -> Iterator[Finding]:
    try:
        yield from _reported("arguments-invalid", tool_calls.argument_faults(tool, arguments), file, at)
    except ToolRefused as error:
        yield finding("schema-invalid", f"{error.for_people():.500}", file, pointer=at)


def call_findings(tool: Tool, result: Any, file: str, at: str = "") -> Iterator[Finding]:
    """`result` is a whole result of `tools/call`."""
    yield from _trace_findings(result, file, at)
    yield from _reported("result-invalid", tool_calls.form_faults(result), file, at)
    if not isinstance(result, dict):
        return
    if result.get("isError") is True:
        said = next((text for _, text in _texts(result.get("content"), "") if text != "text"), "")
        yield finding("result-error", f"the tool failed: {said!r:.200}", file, pointer=f"{at}/isError")
    try:
        yield from _reported("result-invalid", tool_calls.output_faults(tool, result), file, at)
    except ToolRefused as error:
        yield _unusable_schema(error.detail, file, at)


def content_findings(schema: Any, content: Any, file: str, at: str) -> Iterator[Finding]:
    """`content` is only the structured content of a result."""
    yield from _trace_findings(content, file, at)
    yield from value_findings("result-invalid", schema, content, file, at)


def envelope_findings(message: dict[str, Any], file: str) -> Iterator[Finding]:
    if (version := message.get("jsonrpc", "2.0")) != "2.0":
        yield finding(
            "result-malformed", f"jsonrpc is {version!r:.40}", file, pointer="/jsonrpc", fix="set it to '2.0'"
        )


def error_finding(error: Any, file: str, at: str) -> Finding:
    return finding("result-malformed", f"the reply is an error: {error!r:.200}", file, pointer=at)


def value_findings(rule: str, schema: Any, value: Any, file: str, at: str) -> Iterator[Finding]:
    try:
        yield from _reported(rule, mismatches(schema, value), file, at)
    except SchemaError as error:
        yield _unusable_schema(error, file, at)


def _unusable_schema(cause: object, file: str, at: str) -> Finding:
    return finding("schema-invalid", f"nothing can be checked against its schema: {cause!s:.300}", file, pointer=at)


def _reported(rule: str, faults: Iterable[Mismatch], file: str, at: str, about: str = "") -> Iterator[Finding]:
    return (finding(rule, about + fault.message, file, pointer=at + fault.pointer) for fault in faults)


def _subschemas(schema: Any, at: str, label: str, *, whole: bool) -> Iterator[tuple[str, str, dict[str, Any], bool]]:
    """Each schema in `schema`, and whether it alone describes its value rather than adding to another."""
    if not isinstance(schema, dict):
        return
    yield at, label, schema, whole and not any(key in schema for key in ("$ref", *BRANCHES))
    for key in _DEFINING:
        for name, inner in schema[key].items() if isinstance(schema.get(key), dict) else ():
            yield from _subschemas(inner, at + step(key) + step(name), f"{name!r:.80}", whole=True)
    for key in (*_INNER, *BRANCHES):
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
