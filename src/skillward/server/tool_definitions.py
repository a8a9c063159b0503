"""The four tools as a model sees them, and the types that check their arguments. Nothing here imports the SDK.

The wording is short because every client pays for it in each request to its model.
"""

from typing import Any

import msgspec

from skillward.limits import LIMITS
from skillward.model_tools.arguments import DESCRIPTIONS, Find, Load, Read, Reference


class ReadByHandle(Read, kw_only=True):
    handle: Reference
    version: Reference = ""


class CallSkillTool(msgspec.Struct, forbid_unknown_fields=True):
    handle: Reference
    tool: Reference
    arguments: dict[str, Any] = {}


Arguments = Find | Load | ReadByHandle | CallSkillTool

ARGUMENTS: dict[str, type[Arguments]] = {
    "find_skills": Find,
    "load_skill": Load,
    "read_skill_file": ReadByHandle,
    "call_skill_tool": CallSkillTool,
}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _tool(name: str, **properties: dict[str, Any]) -> dict[str, Any]:
    required = [field.name for field in msgspec.structs.fields(ARGUMENTS[name]) if field.required]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    hints = {} if name == "call_skill_tool" else {"annotations": {"readOnlyHint": True}}
    return {"name": name, "description": DESCRIPTIONS[name], "inputSchema": schema, **hints}


_HANDLE = _text("From load_skill.")

READING_TOOLS = (
    _tool(
        "find_skills",
        query=_text("The task, in a few words."),
        limit={"type": "integer", "minimum": 1, "maximum": LIMITS.search_results},
    ),
    _tool(
        "load_skill",
        id=_text("The skill's id or name."),
    ),
    _tool(
        "read_skill_file",
        handle=_HANDLE,
        path=_text("Relative to the skill's folder."),
        part={"type": "integer", "minimum": 1},
        version=_text("Only if the previous part asks for it."),
    ),
)
CALLING_TOOL = _tool(
    "call_skill_tool",
    handle=_HANDLE,
    tool=_text("The tool's name."),
    arguments={"type": "object", "description": "As the tool's inputSchema says.", "additionalProperties": True},
)
