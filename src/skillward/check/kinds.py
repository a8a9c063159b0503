"""Which kind of document a JSON value is, and where in its envelope the content lies."""

from typing import Any, Literal, NamedTuple

from skillward.skill.uri import INDEX_URI

Kind = Literal["index", "read", "listing", "get", "entry", "tools", "tool", "schema", "call", "error", "unknown"]
CACHE_HINTS = frozenset({"resultType", "ttlMs", "cacheScope"})
RESULT_KEYS = frozenset({"content", "structuredContent", "isError"})
INDEX_TEXT = "/contents/0/text"
"""Where a `read` has its index, as a string of JSON."""
NAMES: dict[Kind, str] = {
    "index": "an index",
    "read": "a resources/read result with an index",
    "listing": "a skills/list result",
    "get": "a skills/get result",
    "entry": "a skill's entry",
    "tools": "a tools/list result",
    "tool": "a tool",
    "schema": "a JSON Schema",
    "call": "a tools/call result",
    "error": "a JSON-RPC error",
    "unknown": "JSON of no known kind",
}
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


class Document(NamedTuple):
    kind: Kind
    value: Any
    """Without any envelope."""
    at: str
    """The pointer of `value`."""


def recognise(value: Any, name: str = "") -> Document:
    at = ""
    if isinstance(value, dict) and "jsonrpc" in value:
        if "error" in value:
            return Document("error", value["error"], "/error")
        if "result" in value:
            value, at = value["result"], "/result"
    return Document(_kind(value, name, enveloped=bool(at)) if isinstance(value, dict) else "unknown", value, at)


def has_blocks(value: dict[str, Any]) -> bool:
    """Whether `content` is a list of content blocks, or of what are meant to be."""
    content = value.get("content")
    return isinstance(content, list) and any(isinstance(block, dict) and "type" in block for block in content)


def _kind(value: dict[str, Any], name: str, *, enveloped: bool) -> Kind:
    match value:
        case {"contents": [{"uri": uri, "text": str()}]} if uri == INDEX_URI:
            return "read"
    dialect = str(value.get("$schema", ""))
    if "agentskills.io" in dialect:
        return "index"

    def is_result_of(key: str) -> bool:
        """Other JSON uses these words too, so a malformed result needs some further sign of being one."""
        return key in value and (enveloped or bool(value.keys() & CACHE_HINTS) or value.keys() <= {key, "_meta"})

    if "skills" in value:
        items = value["skills"] if isinstance(value["skills"], list) else []
        keys = {key for item in items[:100] if isinstance(item, dict) for key in item}
        if keys & {"frontmatter", "resources"} or value.keys() & {"resultType", "ttlMs", "nextCursor"}:
            return "listing"
        return "index" if dialect or "url" in keys or name.endswith("index.json") else "listing"
    if isinstance(value.get("skill"), dict) or is_result_of("skill"):
        return "get"
    if "frontmatter" in value:
        return "entry"
    if "tools" in value:
        return "tools"
    if "inputSchema" in value or "outputSchema" in value:
        return "tool"
    if has_blocks(value) and not value.keys() & {"role", "type"}:  # Chat messages and rich text have blocks too.
        return "call"
    if "structuredContent" in value or "isError" in value or is_result_of("content"):
        return "call"
    is_schema = "json-schema.org" in dialect or value.get("type") in _SCHEMA_TYPES
    return (
        "schema"
        if is_schema or value.keys() & {"properties", "$ref", "$defs", "allOf", "anyOf", "oneOf"}
        else "unknown"
    )
