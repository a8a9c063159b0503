"""The result of a bound tool, as a model is to get it."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from skillward.limits import LIMITS, Limits
from skillward.model_tools.files import IMAGE_TYPES, Image

MAY_BE_ATTACHED = "It is attached, unless your client drops pictures from tool results."


@dataclass(frozen=True)
class Reply:
    """What to tell the model."""

    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


def unreached(tool: str, cause: Exception, *, may_have_run: bool) -> str:
    """Of a call whose server did not answer. A skill's own tool may have had its effect all the same."""
    doubt = " If the call was sent, it may have run, so check before you repeat it." * may_have_run
    return f"{tool:.128} could not reach its server. Tell the user, or try later.{doubt} Cause: {cause}"


def for_client(result: dict[str, Any]) -> dict[str, Any]:
    """Without the upstream's envelope, such as its own `serverInfo`.

    Some clients pass on nothing but `structuredContent` where there is any. So beside a picture it goes as text.
    """
    kept: dict[str, Any] = {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}
    blocks = [block for block in _blocks(result) if isinstance(block, dict)]
    if "structuredContent" in kept and any(block.get("type") == "image" for block in blocks):
        structured = kept.pop("structuredContent")
        if not _repeat([text for block in blocks if isinstance(text := block.get("text"), str)], structured):
            kept["content"] = [*blocks, {"type": "text", "text": msgspec.json.encode(structured).decode()}]
    return kept


def _blocks(result: dict[str, Any]) -> list[Any]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def reply_of(result: dict[str, Any], limits: Limits = LIMITS) -> Reply:
    """An MCP tool result. Its text usually repeats its structured content, so the model gets that once."""
    structured, texts, images = result.get("structuredContent"), [], []
    for block in _blocks(result):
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
    empty = f"The result is a picture. {MAY_BE_ATTACHED}" if images else "No text."
    return Reply("\n".join(texts) or empty, bool(result.get("isError")), tuple(images))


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
