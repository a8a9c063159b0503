"""Bounds that the parsers of TOML and JSON lack. Within a limit on bytes, a document could still take all memory."""

import re
from typing import Any

from skillward.limits import LIMITS, MIB

_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}){{{LIMITS.toml_key_parts}}}"


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`. The library's time and memory grow with the square of a dotted key's length."""
    import tomllib

    if deep := re.search(_DEEP_KEY, text):
        line = text.count("\n", 0, deep.start()) + 1
        raise ValueError(f"A key has over {LIMITS.toml_key_parts} parts (at line {line}, column 1)")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("Its arrays or tables nest too deeply") from None


def check_json_size(data: bytes) -> bytes:
    """Raises `ValueError`, with a clause about "it". A value of two bytes takes up to a hundred once it is parsed."""
    if len(data) > LIMITS.document_bytes:
        raise ValueError(f"it is over {LIMITS.document_bytes // MIB} MiB")
    if len(data) > (most := LIMITS.document_values) and sum(map(data.count, b",[{")) > most:
        raise ValueError(f"it has over {most:,} values, counted by its commas and opening brackets")
    return data
