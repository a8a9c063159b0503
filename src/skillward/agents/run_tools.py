"""A run's tools as a model sees them: names that every provider accepts, lean schemas, and results.

The wording is short because it is paid for in each request to the model.
"""

import base64
import hashlib
import re
from collections.abc import Container
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec

from skillward.limits import LIMITS, Limits
from skillward.trust.records import Tool

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class RunTool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class Image(NamedTuple):
    data: bytes
    media_type: str


@dataclass(frozen=True)
class Reply:
    """What to tell the model."""

    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


Reference = Annotated[str, msgspec.Meta(max_length=LIMITS.uri_chars)]


class Find(msgspec.Struct, forbid_unknown_fields=True):
    query: str


class Load(msgspec.Struct, forbid_unknown_fields=True):
    id: Reference


class Read(msgspec.Struct, forbid_unknown_fields=True):
    id: Reference
    path: Reference
    part: Annotated[int, msgspec.Meta(ge=1)] = 1


LOADING: dict[str, tuple[type[Find | Load | Read], str]] = {
    "find_skills": (Find, "Search the skills by a few words about the task."),
    "load_skill": (Load, "Get a skill's instructions and tools."),
    "read_skill_file": (Read, "Read a file of a loaded skill."),
}


def loading_tool(kind: str, name: str) -> RunTool:
    arguments, description = LOADING[kind]
    fields = msgspec.structs.fields(arguments)
    properties = {field.name: {"type": "string" if field.required else "integer"} for field in fields}
    required = [field.name for field in fields if field.required]
    return RunTool(name, description, {"type": "object", "properties": properties, "required": required})


def bound_tool(definition: Tool, name: str) -> RunTool:
    """The approved definition, without the titles that schema generators make from the names beside them."""
    schema = deepcopy(definition["inputSchema"])  # Frameworks edit schemas in place.
    schema.pop("title", None)
    for group in (schema.setdefault("properties", {}), schema.get("$defs")):
        for key, value in group.items() if isinstance(group, dict) else ():
            if isinstance(value, dict) and _letters(value.get("title")) == _letters(key):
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


def reply_of(result: dict[str, Any], limits: Limits = LIMITS) -> Reply:
    """An MCP tool result. Its text usually repeats its structured content, so the model gets that once."""
    structured, texts, images = result.get("structuredContent"), [], []
    content = result.get("content")
    for block in content if isinstance(content, list) else ():
        match block:
            case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
                texts.append(text)
            case {"type": "image", "data": str(), "mimeType": kind} if image := _image(block["data"], kind, limits):
                images.append(image)
            case {"type": "resource_link", "uri": str(uri)}:
                texts.append(uri)
            case _:
                texts.append("[Content that is neither text nor a small picture was left out.]")
    if structured is not None:
        texts = [*([] if _repeat(texts, structured) else texts), msgspec.json.encode(structured).decode()]
    return Reply("\n".join(texts) or "No text.", bool(result.get("isError")), tuple(images))


def _repeat(texts: list[str], structured: object) -> bool:
    """The SDK wraps a value that is no object in `result`, and sends each item of a list as a text."""
    inner = structured.get("result") if isinstance(structured, dict) else None
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return texts in (inner, [inner]) or [*map(msgspec.json.decode, texts)] in ([structured], inner, [inner])
    return False


def _image(data: str, media_type: object, limits: Limits) -> Image | None:
    with suppress(ValueError):
        if media_type in IMAGE_TYPES and len(data) <= limits.image_bytes // 3 * 4:
            return Image(base64.b64decode(data), str(media_type))
    return None


def _letters(value: object) -> str:
    return re.sub(r"[ _-]", "", str(value)).lower()
