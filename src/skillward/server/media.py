"""A file's form on the wire."""

import base64

from skillward.skill.inert import as_text
from skillward.skill.media import media_type


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def contents(uri: str, path: str, data: bytes) -> dict[str, str]:
    """The file as resource contents: text if it is UTF-8, and a blob otherwise. Either gives back the same bytes."""
    text = as_text(data)
    if text is None:
        return {"uri": uri, "mimeType": media_type(path) or "application/octet-stream", "blob": as_base64(data)}
    return {"uri": uri, "mimeType": media_type(path) or "text/plain", "text": text}
