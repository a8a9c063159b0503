"""Bounds on a server's JSON, at the speed of byte searches rather than of a walk in Python."""

import re
from typing import Any

import msgspec

from skillward.errors import ServerFault
from skillward.limits import Limits

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# Escaped backslashes and whole pairs are matched first, so that only a half on its own is left for the group.
_ESCAPES = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)
_STRING = re.compile(rb'"[^"]*"')
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')


def too_large(limits: Limits) -> ServerFault:
    return ServerFault(f"the server sent a reply of over {limits.reply_bytes:,} bytes", rule="reply-too-large")


def without_lone_surrogates(text: bytes) -> bytes:
    """JSON `text` with U+FFFD for each half of a surrogate pair.

    JavaScript sends one when it cuts a description inside an emoji, and our parsers would refuse the whole page.
    """
    if not _SURROGATE.search(text):
        return text
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)


def measure(value: Any, depth: int) -> tuple[int, bool]:
    """The size of `value` as JSON, and whether it has at most `depth` levels of arrays and objects."""
    text = msgspec.json.encode(value)
    size = len(text)
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping two adjacent quotes leaves every bracket on its side of a string, and leaves the pattern little to do.
    text = _STRING.sub(b"", text.translate(_BRACKETS, _NOT_STRUCTURE).replace(b'""', b""))
    for _ in range(depth):
        if not text:
            break
        text = text.replace(b"[]", b"")
    return size, not text


def shallow(items: list[Any], depth: int) -> tuple[list[Any], int]:
    """`items` with those of over `depth` levels cut down to what names them, and the size that they came in."""
    size, fits = measure(items, depth + 1)
    return (items if fits else [item if measure(item, depth)[1] else _name_only(item) for item in items]), size


def _name_only(item: Any) -> dict[str, str]:
    fields = item if isinstance(item, dict) else {}
    return {key: fields[key] for key in ("uri", "url") if isinstance(fields.get(key), str)}
