"""A file's media type and its form on the wire."""

import base64
import mimetypes
from functools import cache

from skillward.skill.inert import as_text


@cache
def _types() -> dict[str, str]:
    # Python's own table, because the system's differs between replicas.
    ours = {".md": "text/markdown", ".webp": "image/webp", ".yaml": "application/yaml", ".yml": "application/yaml"}
    return {suffix[1:]: kind for suffix, kind in (mimetypes.MimeTypes().types_map[True] | ours).items()}


def media_type(path: str) -> str | None:
    _, dot, suffix = path.rpartition(".")
    return _types().get(suffix.lower()) if dot else None


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def contents(uri: str, path: str, data: bytes) -> dict[str, str]:
    """The file as resource contents: text if it is UTF-8, and a blob otherwise. Either gives back the same bytes."""
    text = as_text(data)
    if text is None:
        return {"uri": uri, "mimeType": media_type(path) or "application/octet-stream", "blob": as_base64(data)}
    return {"uri": uri, "mimeType": media_type(path) or "text/plain", "text": text}
