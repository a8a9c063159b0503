"""The files that a skill's Markdown points to."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})(.*)")
_CODE = re.compile(r"(?<!`)(`{1,3})(?!`)([^`]{1,2000})\1(?!`)")
_TARGET = r"[ \t]{0,8}(?:<([^<>]{1,2000})>|((?:[^\s()<>]|\([^\s()]{0,200}\)){1,2000}+))"
_LINK = re.compile(rf"\]\({_TARGET}(?=\)|[ \t]+[\"')])|^ {{0,3}}\[[^\]^]{{1,200}}\]:{_TARGET}(?=\s*$|[ \t]+[\"'(])")
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//|#")
_MENTION = re.compile(r"(?<![\w/.:~-])(?:\./)?((?:references?|scripts|assets|templates|examples)/[\w./-]{0,200}\.\w+)")


class Link(NamedTuple):
    path: str
    """Decoded and normalised. It starts with `..` or `/` if it leaves the folder."""
    line: int
    column: int


def links(text: str) -> Iterator[Link]:
    """Markdown links and images with a relative target, outside code."""
    fence = ""
    for number, line in enumerate(text.split("\n"), 1):
        marker = _FENCE.match(line) if "```" in line or "~~~" in line else None
        if fence:
            fence = "" if marker and marker[1].startswith(fence) and not marker[2].strip() else fence
        elif marker and "`" not in marker[2]:
            fence = marker[1]
        elif "](" in line or "]:" in line:
            prose = _CODE.sub(lambda code: " " * len(code[0]), line) if "`" in line else line
            for found in _LINK.finditer(prose):
                target = found[group := found.lastindex or 0]
                if not _ELSEWHERE.match(target) and (path := unquote(target.partition("#")[0].partition("?")[0])):
                    yield Link(posixpath.normpath(path), number, found.start(group) + 1)


def mentions(text: str) -> Iterator[str]:
    """Paths in the format's usual folders that the text names, with or without linking to them."""
    return (posixpath.normpath(found[1]) for found in _MENTION.finditer(text))
