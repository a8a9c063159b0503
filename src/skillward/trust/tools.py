"""Which of a server's tools a skill makes callable: only those chosen for it, as they were when it was approved."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from skillward.skill.entry import Entry, digest_json
from skillward.skill.json_pointer import Mismatch
from skillward.skill.rules import DECLARATION_KEY
from skillward.trust.records import Tool, ToolChoice, Toolset

# A Skillward upstream offers these. Bound, they would hand a model that server's skills past our approvals.
_NEVER_BOUND = frozenset({"find_skills", "load_skill", "read_skill_file", "call_skill_tool"})
_WORD = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_./-]*[A-Za-z0-9_])?")
_TOOL_NAME = re.compile(r"[!-~]{1,128}")
# The type of each field that a tool may leave out or set to null.
_OPTIONAL = {"title": str, "description": str, "outputSchema": dict, "annotations": dict, "icons": list, "_meta": dict}
_ANNOTATIONS = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}
_TYPE_NAMES = {str: "text", dict: "an object", list: "a list", bool: "true or false"}


class Binding(NamedTuple):
    bound: Toolset
    withheld: list[str]
    """Tools that would be bound, but are new or have changed."""


def toolset_of(tools: Iterable[Any]) -> Toolset:
    """The tools of a server that can be bound."""
    usable = well_defined(tools)
    return {name: usable[name] for name in sorted(usable.keys() - _NEVER_BOUND)}


def well_defined(tools: Iterable[Any]) -> Toolset:
    """The well-formed tools. A name with two definitions has none, since a call could mean either."""
    toolset: Toolset = {}
    spoiled = set()
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and (any(tool_faults(tool)) or not same_tool(toolset.setdefault(name, tool), tool)):
            spoiled.add(name)
    return {name: tool for name, tool in toolset.items() if name not in spoiled}


def tool_faults(tool: Any) -> Iterator[Mismatch]:
    """All that makes a definition malformed. The host leaves such a tool out, and `check` reports each fault."""
    if not isinstance(tool, dict):
        yield Mismatch("", "a tool must be an object")
        return
    if not isinstance(tool.get("name"), str) or not _TOOL_NAME.fullmatch(tool["name"]):
        yield Mismatch("/name", "the name must be 1-128 ASCII characters without spaces")
    if not isinstance(tool.get("inputSchema"), dict):
        yield Mismatch("/inputSchema", "inputSchema must be an object")
    elif tool["inputSchema"].get("type") in ("array", "string", "number", "integer", "boolean", "null"):
        yield Mismatch("/inputSchema/type", "the type of inputSchema must be 'object'")
    yield from _mistyped(tool, _OPTIONAL, "")
    if isinstance(tool.get("annotations"), dict):
        yield from _mistyped(tool["annotations"], _ANNOTATIONS, "/annotations")
    try:
        digest_json(tool)
    except UnicodeError:  # It could be neither pinned nor stored.
        yield Mismatch("", "it has half of a surrogate pair")


def declared(entry: Entry) -> list[str] | None:
    metadata = entry.frontmatter.get("metadata")
    if not isinstance(metadata, dict) or DECLARATION_KEY not in metadata:
        return None
    names = metadata[DECLARATION_KEY]
    return names.split() if isinstance(names, str) else []


def depends_on_text(entry: Entry, choice: ToolChoice) -> bool:
    """Whether only `SKILL.md` can tell which tools `choice` selects."""
    return choice == "default" and declared(entry) is None


def wanted(entry: Entry, choice: ToolChoice, text: str | None, names: Iterable[str]) -> list[str]:
    """Those of `names` that `choice` selects. If that depends on `SKILL.md` and `text` is None, any may be."""
    chosen = declared(entry) if choice == "default" else None if choice == "all" else choice
    if text is not None and depends_on_text(entry, choice):
        chosen = _WORD.findall(text)
    selected = None if chosen is None else set(chosen)
    return [name for name in names if selected is None or name in selected]


def bind(names: Iterable[str], *, pinned: Toolset, current: Toolset) -> Binding:
    binding = Binding({}, [])
    for name in names:
        if same_tool(pinned.get(name), current[name]):
            binding.bound[name] = pinned[name]
        else:
            binding.withheld.append(name)
    return binding


def same_tool(left: Tool | None, right: Tool | None) -> bool:
    return left is right or digest_json(left) == digest_json(right)  # `==` would take `true` for 1.


def _mistyped(fields: dict[str, Any], types: Mapping[str, type], at: str) -> Iterator[Mismatch]:
    for key, kind in types.items():
        if fields.get(key) is not None and not isinstance(fields[key], kind):
            yield Mismatch(f"{at}/{key}", f"{key} must be {_TYPE_NAMES[kind]}")
