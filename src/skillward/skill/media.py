"""A file's media type, by its name."""

import mimetypes
from functools import cache


@cache
def _types() -> dict[str, str]:
    # Python's own table, because the system's differs between replicas.
    ours = {".md": "text/markdown", ".webp": "image/webp", ".yaml": "application/yaml", ".yml": "application/yaml"}
    ours |= {f".{suffix}": f"font/{suffix}" for suffix in ("otf", "ttf", "woff", "woff2")}
    return {suffix[1:]: kind for suffix, kind in (mimetypes.MimeTypes().types_map[True] | ours).items()}


def media_type(path: str) -> str | None:
    _, dot, suffix = path.rpartition(".")
    return _types().get(suffix.lower()) if dot else None
