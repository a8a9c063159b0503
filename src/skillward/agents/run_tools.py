"""A run's tools as a model sees them: names that every provider accepts, and lean schemas."""

import hashlib
import re
from collections.abc import Container, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from skillward.model_tools.arguments import DESCRIPTIONS, Find, Load, Read, Reference
from skillward.trust.records import Tool

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_RUNS_CODE = re.compile(r"code_interpreter|code_execution|shell|local_shell|bash|computer")  # A date may follow.


@dataclass(frozen=True)
class RunTool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class ReadById(Read, kw_only=True):
    id: Reference


LOADING: dict[str, type[Find | Load | ReadById]] = {
    "find_skills": Find,
    "load_skill": Load,
    "read_skill_file": ReadById,
}
_REQUIRED = {"find_skills": ("query",), "load_skill": ("id",), "read_skill_file": ("id", "path")}


def loading_tool(kind: str, name: str) -> RunTool:
    properties = {field: {"type": "string"} for field in _REQUIRED[kind]}
    properties |= {"part": {"type": "integer"}} if kind == "read_skill_file" else {}
    return RunTool(
        name, DESCRIPTIONS[kind], {"type": "object", "properties": properties, "required": [*_REQUIRED[kind]]}
    )


def bound_tool(definition: Tool, name: str) -> RunTool:
    """The approved definition, without the titles that schema generators make from the names beside them."""
    schema = deepcopy(definition["inputSchema"])  # Frameworks edit schemas in place.
    schema.pop("title", None)
    for group in (schema.setdefault("properties", {}), schema.get("$defs")):
        for key, value in group.items() if isinstance(group, dict) else ():
            if isinstance(value, dict) and letters(value.get("title")) == letters(key):
                value.pop("title", None)
    description = definition.get("description")
    return RunTool(name, description if isinstance(description, str) else "", {"type": "object"} | schema)


def free_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or its portable part with a hash of the whole."""
    name, digest = wanted, wanted
    while name in taken or not _PORTABLE.fullmatch(name):
        digest = hashlib.sha256(digest.encode()).hexdigest()
        stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9])", "_", wanted)
        name = f"{stem if len(stem) <= 55 else stem[:20] + stem[-35:]}_{digest[:8]}"
    return name


def letters(value: object) -> str:
    """Without case or separators."""
    return re.sub(r"[ _-]", "", str(value)).lower()


def names_of(tools: Iterable[Any]) -> list[str]:
    """Of an agent's own tools. One that the provider hosts is a dict, and may have no name."""
    names = (
        tool.get("function", tool).get("name") if isinstance(tool, dict) else getattr(tool, "name", None)
        for tool in tools
    )
    return [name for name in names if isinstance(name, str)]


def hosted_code_type(tool: object) -> str | None:
    """The type of a provider's own tool, given as a dict or an object of its client, if that tool runs code."""
    fields = tool if isinstance(tool, dict) else getattr(tool, "__dict__", {})
    kind = (
        "code_execution" if fields.get("code_execution") is not None else fields.get("type")
    )  # The first is Google's.
    return kind if isinstance(kind, str) and _RUNS_CODE.match(kind) else None
