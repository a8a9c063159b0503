"""The files that a skill's Markdown points to."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})(.*)")
_BACKTICKS, _EITHER_FENCE = re.compile("```"), re.compile("```|~~~")  # The first is ten times as quick.
_LINK_SIGN = re.compile(r"\](?::|\((?!https?:|#))")  # Most links lead to the web or stay on the page.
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


class Fence(NamedTuple):
    """A block of code, with the numbers of its two marker lines."""

    first: int
    last: int
    language: str


class _Marker(NamedTuple):
    line: int
    fence: str
    info: str


def fences(text: str) -> Iterator[Fence]:
    """Authors nest code in an example of Markdown without a longer fence. If the fences pair up, it is one block."""
    lines = _lines_with(_EITHER_FENCE if "~" in text and "~~~" in text else _BACKTICKS, text)
    markers = [_Marker(number, found[1], found[2].strip()) for number, line in lines if (found := _FENCE.match(line))]
    at, may_nest = 0, True
    while at < len(markers):
        if "`" not in (opening := markers[at]).info:
            language = opening.info.partition(" ")[0].lower()
            end = _closing(markers, at, nested=True) if may_nest and language in ("markdown", "md") else None
            may_nest &= end is not None or language not in ("markdown", "md")  # Each failure reads to the end.
            at = end or _closing(markers, at, nested=False) or len(markers)
            yield Fence(opening.line, markers[at].line if at < len(markers) else text.count("\n") + 1, language)
        at += 1


def _closing(markers: list[_Marker], opening: int, *, nested: bool) -> int | None:
    is_inside = False
    for at in range(opening + 1, len(markers)):
        if (marker := markers[at]).fence.startswith(markers[opening].fence):
            if not marker.info and not is_inside:
                return at
            is_inside = nested and bool(marker.info)
    return None


def links(text: str) -> Iterator[Link]:
    """Markdown links and images with a relative target, outside code."""
    blocks = fences(text)
    block: Fence | None = Fence(0, 0, "")
    for number, line in _lines_with(_LINK_SIGN, text):
        while block and block.last < number:
            block = next(blocks, None)
        if block and block.first <= number:
            continue
        prose = _CODE.sub(lambda code: " " * len(code[0]), line) if "`" in line else line
        for found in _LINK.finditer(prose):
            target = found[group := found.lastindex or 0]
            if not _ELSEWHERE.match(target) and (path := unquote(target.partition("#")[0].partition("?")[0])):
                yield Link(posixpath.normpath(path), number, found.start(group) + 1)


def _lines_with(sign: re.Pattern[str], text: str) -> Iterator[tuple[int, str]]:
    """With their numbers. Searching for them is far quicker than looking at every line."""
    number, end = 1, 0
    while found := sign.search(text, end):
        number += text.count("\n", end, found.start())
        start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.start()) % (len(text) + 1)
        yield number, text[start:end]


def mentions(text: str) -> Iterator[str]:
    """Paths in the format's usual folders that the text names, with or without linking to them."""
    return (posixpath.normpath(found[1]) for found in _MENTION.finditer(text))
