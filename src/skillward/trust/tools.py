"""Which of a server's tools a skill makes callable: only those chosen for it, as they were when it was approved."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from skillward.skill.entry import Entry, digest_json
from skillward.trust.records import Tool, ToolChoice, Toolset

DECLARATION_KEY = "skillward-tools"
# A Skillward upstream offers these. Bound, they would hand a model that server's skills past our approvals.
_NEVER_BOUND = frozenset({"find_skills", "load_skill", "read_skill_file", "call_skill_tool"})
_WORD = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_./-]*[A-Za-z0-9_])?")
_TOOL_NAME = re.compile(r"[!-~]{1,128}")


class Binding(NamedTuple):
    bound: Toolset
    withheld: list[str]
    """Tools that would be bound, but are new or have changed."""


def toolset_of(tools: Iterable[Any]) -> Toolset:
    """A server's well-formed tools. A name with two definitions has none, since a call could mean either."""
    toolset: Toolset = {}
    ambiguous = set()
    for tool in filter(_is_well_formed, tools):
        if not same_tool(toolset.setdefault(tool["name"], tool), tool):
            ambiguous.add(tool["name"])
    return {name: toolset[name] for name in sorted(toolset.keys() - ambiguous - _NEVER_BOUND)}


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


def _is_well_formed(tool: Any) -> bool:
    if not isinstance(tool, dict) or not isinstance(tool.get("inputSchema"), dict):
        return False
    try:
        digest_json(tool)
    except UnicodeError:  # It has a lone surrogate, and so could be neither pinned nor stored.
        return False
    return isinstance(tool.get("name"), str) and _TOOL_NAME.fullmatch(tool["name"]) is not None
