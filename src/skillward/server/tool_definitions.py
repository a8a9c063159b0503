"""The four tools as a model sees them, and the types that check their arguments. Nothing here imports the SDK.

The wording is short because every client pays for it in each request to its model.
"""

from typing import Annotated, Any

import msgspec

from skillward.limits import LIMITS

_MOST_PARTS = 2 * LIMITS.skill_bytes // LIMITS.part_chars  # The largest file, even in base64.
Reference = Annotated[str, msgspec.Meta(max_length=2 * LIMITS.uri_chars)]


class FindSkills(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str, msgspec.Meta(max_length=LIMITS.query_chars)] = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=LIMITS.search_results)] = 10


class LoadSkill(msgspec.Struct, forbid_unknown_fields=True):
    id: Reference


class ReadSkillFile(msgspec.Struct, forbid_unknown_fields=True):
    handle: Reference
    path: Reference
    part: Annotated[int, msgspec.Meta(ge=1, le=_MOST_PARTS)] = 1
    version: Reference = ""


class CallSkillTool(msgspec.Struct, forbid_unknown_fields=True):
    handle: Reference
    tool: Reference
    arguments: dict[str, Any] = {}


Arguments = FindSkills | LoadSkill | ReadSkillFile | CallSkillTool

ARGUMENTS: dict[str, type[Arguments]] = {
    "find_skills": FindSkills,
    "load_skill": LoadSkill,
    "read_skill_file": ReadSkillFile,
    "call_skill_tool": CallSkillTool,
}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _tool(name: str, description: str, **properties: dict[str, Any]) -> dict[str, Any]:
    required = [field.name for field in msgspec.structs.fields(ARGUMENTS[name]) if field.required]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    hints = {} if name == "call_skill_tool" else {"annotations": {"readOnlyHint": True}}
    return {"name": name, "description": description, "inputSchema": schema, **hints}


_HANDLE = _text("From load_skill.")

READING_TOOLS = (
    _tool(
        "find_skills",
        "Search for skills: written instructions for particular tasks. Use it before starting a task.",
        query=_text("The task, in a few words."),
        limit={"type": "integer", "minimum": 1, "maximum": LIMITS.search_results},
    ),
    _tool(
        "load_skill",
        "Get a skill's instructions, the names of its files, its tools, and a handle to reach them.",
        id=_text("From find_skills."),
    ),
    _tool(
        "read_skill_file",
        "Read a file of a loaded skill. A long file comes in parts.",
        handle=_HANDLE,
        path=_text("Relative to the skill's folder."),
        part={"type": "integer", "minimum": 1, "maximum": _MOST_PARTS},
        version=_text("Only if the previous part asks for it."),
    ),
)
CALLING_TOOL = _tool(
    "call_skill_tool",
    "Call a tool that load_skill returned.",
    handle=_HANDLE,
    tool=_text("The tool's name."),
    arguments={"type": "object", "description": "As the tool's inputSchema says.", "additionalProperties": True},
)
