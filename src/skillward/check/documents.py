"""A saved JSON document: its syntax, then the contract of whichever kind it is."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

import msgspec

from skillward.check import contracts, discovery, jsontext
from skillward.check.rules import finding
from skillward.errors import UsageError
from skillward.skill.findings import Finding
from skillward.skill.uri import INDEX_URI
from skillward.sources.mcp.wire import without_lone_surrogates
from skillward.trust.records import Tool

Kind = Literal["index", "listing", "get", "entry", "tools", "tool", "schema", "call", "error", "unknown"]
Role = Literal["arguments", "result"]
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


class Document(NamedTuple):
    kind: Kind
    value: Any
    """Without any envelope."""
    at: str
    """The pointer of `value`."""


def check_document(data: bytes, *, name: str = "", schema: bytes | None = None) -> list[Finding]:
    """The findings in a document, reported at the file `name`.

    With `schema`, which is a tool or a bare JSON Schema, the document is that tool's arguments or one of its results.
    """
    if schema is not None:
        return check_sample(data, select_tool(schema), name=name)
    try:
        parsed = jsontext.parse(data)
    except jsontext.NotJson as error:
        return [_syntax(error, name)]
    return _placed(parsed, name, _contract_findings(recognise(parsed.value, name), name))


def check_sample(data: bytes, tool: Tool, *, name: str = "", role: Role | None = None) -> list[Finding]:
    """Arguments or a result against `tool`. Without a `role`, the document's shape tells which it is."""
    try:
        parsed = jsontext.parse(data)
    except jsontext.NotJson as error:
        return [_syntax(error, name)]
    kind, value, at = recognise(parsed.value)
    if kind == "error":
        return _placed(parsed, name, _contract_findings(Document(kind, value, at), name))
    if role == "result" or (role is None and (at or kind == "call" or _only_fits_output(tool, value))):
        return _placed(parsed, name, contracts.call_findings(tool, value, name, at))
    value, at = arguments_in(parsed.value)
    return _placed(parsed, name, contracts.arguments_findings(tool, value, name, at))


def format_document(data: bytes) -> str:
    """The document indented, with its keys, their order and the spelling of each value as they were."""
    text = without_lone_surrogates(jsontext.parse(data).text.encode())
    return msgspec.json.format(text, indent=2).decode() + "\n"


def select_tool(data: bytes, name: str | None = None) -> Tool:
    """The tool in a saved tool or `tools/list` result. A bare schema stands for both of a tool's schemas."""
    try:
        kind, value, _ = recognise(jsontext.parse(data).value)
    except jsontext.NotJson as error:
        raise UsageError(
            f"The schema is not JSON: {error.cause}, at line {error.line}, column {error.column}."
        ) from None
    if kind in ("tool", "tools"):
        return pick_tool([value] if kind == "tool" else value["tools"], name)
    if kind not in ("schema", "unknown") or not isinstance(value, dict | bool):
        raise UsageError("Expected a tool, a tools/list result or a JSON Schema to check against.")
    return {"name": "", "inputSchema": value, "outputSchema": value}


def pick_tool(tools: Any, name: str | None) -> Tool:
    usable = contracts.tools_by_name(tools if isinstance(tools, list) else [])
    if name is None and len(usable) == 1:
        return next(iter(usable.values()))
    if name not in usable:
        some = ", ".join(get_close_matches(name or "", usable, 8, 0)) or "none that is well-formed"
        raise UsageError(f"{f'There is no tool {name!r}' if name else 'Name one tool with --tool'}. Found: {some}.")
    return usable[name]


def arguments_in(value: Any) -> tuple[Any, str]:
    """The arguments in a saved `tools/call` request, with their pointer. Any other value is arguments itself."""
    match value:
        case {"method": "tools/call", "params": dict() as params}:
            return params.get("arguments", {}), "/params/arguments"
    return value, ""


def recognise(value: Any, name: str = "") -> Document:
    at = ""
    if isinstance(value, dict) and "jsonrpc" in value:
        if "error" in value:
            return Document("error", value["error"], "/error")
        if "result" in value:
            value, at = value["result"], "/result"
    match value:
        case {"contents": [{"uri": uri, "text": str() as text}]} if uri == INDEX_URI:
            try:
                return Document("index", jsontext.parse(text.encode()).value, f"{at}/contents/0/text")
            except jsontext.NotJson:
                return Document("index", None, f"{at}/contents/0/text")
    return Document(_kind(value, name) if isinstance(value, dict) else "unknown", value, at)


def _kind(value: dict[str, Any], name: str) -> Kind:
    dialect = str(value.get("$schema", ""))
    if "agentskills.io" in dialect:
        return "index"
    if "skills" in value:
        items = value["skills"] if isinstance(value["skills"], list) else []
        keys = {key for item in items[:100] if isinstance(item, dict) for key in item}
        if keys & {"frontmatter", "resources"} or value.keys() & {"resultType", "ttlMs", "nextCursor"}:
            return "listing"
        return "index" if dialect or "url" in keys or name.endswith("index.json") else "listing"
    if "skill" in value:
        return "get"
    if "frontmatter" in value:
        return "entry"
    if "tools" in value:
        return "tools"
    if "inputSchema" in value or "outputSchema" in value:
        return "tool"
    if contracts.is_call_result(value):
        return "call"
    is_schema = "json-schema.org" in dialect or value.get("type") in _SCHEMA_TYPES
    return (
        "schema"
        if is_schema or value.keys() & {"properties", "$ref", "$defs", "allOf", "anyOf", "oneOf"}
        else "unknown"
    )


def _contract_findings(document: Document, name: str) -> Iterator[Finding]:
    kind, value, at = document
    if key := {"listing": "skills", "get": "skill", "tools": "tools"}.get(kind):
        # A saved tools/list may be of any revision, so only one that shows a hint is held to all three.
        hints = kind != "tools" or bool(value.keys() & {"resultType", "ttlMs", "cacheScope"})
        yield from discovery.result_findings(value, key, name, at, hints=hints)
    match kind, value:
        case "index", _ if not at and discovery.is_site_index(value, name):
            yield from discovery.check_site_index(value, name)
        case "index", _:
            yield from discovery.check_index(value, name, at)[1]
        case "listing", {"skills": list() as items}:
            yield from discovery.check_listing(items, name, at)[1]
        case "get", {"skill": dict() as entry}:
            yield from discovery.check_raw_entry(entry, name, f"{at}/skill")[1]
        case "entry", _:
            yield from discovery.check_raw_entry(value, name, at)[1]
        case "tools", {"tools": list() as tools}:
            yield from contracts.toolset_findings(tools, name, at)
        case "tool", _:
            yield from contracts.tool_findings(value, name, at)
        case "schema", _:
            yield from contracts.schema_findings(value, name, at)
        case "call", _:
            yield from contracts.call_findings({}, value, name, at)
        case "error", _:
            yield finding("result-malformed", f"the reply is an error: {value!r:.200}", name, pointer=at)
        case "unknown", _:
            yield finding("document-unknown", "it is JSON, but of no kind that has a contract here", name, pointer=at)


def _only_fits_output(tool: Tool, value: Any) -> bool:
    """Whether bare content is a result: it has more keys of the output schema than of the input schema."""

    def shared(key: str) -> int:
        properties = schema.get("properties") if isinstance(schema := tool.get(key), dict) else None
        return len(value.keys() & properties.keys()) if isinstance(properties, dict) else 0

    return isinstance(value, dict) and shared("outputSchema") > shared("inputSchema")


def _placed(parsed: jsontext.Parsed, name: str, found: Iterator[Finding]) -> list[Finding]:
    repeated = jsontext.repeated_keys(parsed.text) if parsed.repeats_keys else ()
    repeats = [finding("json-duplicate-key", "this key appears twice", name, pointer=at) for at in repeated]
    return jsontext.located(parsed.text, [*repeats, *found])


def _syntax(error: jsontext.NotJson, name: str) -> Finding:
    return finding("json-syntax", error.cause, name, line=error.line, column=error.column)
