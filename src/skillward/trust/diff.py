"""What differs between two versions of a file or of a server's tools."""

import difflib
import json
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from skillward.limits import LIMITS
from skillward.trust.tools import Tool

Change = Literal["added", "removed", "changed", "same"]


class Line(NamedTuple):
    mark: Literal[" ", "-", "+"]
    old: int | None
    new: int | None
    text: str


Hunk = list[Line]


def change_of(old: object, new: object) -> Change:
    """None stands for absent."""
    return "same" if old == new else "added" if old is None else "removed" if new is None else "changed"


def lines(text: str) -> list[str]:
    """Only a newline ends a line. Other separators stay in the text, where a reviewer is shown them."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def line_endings_only(old: bytes, new: bytes) -> bool:
    return old != new and old.replace(b"\r\n", b"\n") == new.replace(b"\r\n", b"\n")


def hunks(old: str, new: str) -> list[Hunk]:
    """The changed lines, with three of context. Past the size limit, all the old lines and then all the new."""
    before, after = lines(old), lines(new)
    if before != after and len(before) + len(after) > LIMITS.diff_lines:
        return [list(_lines(before, after, [("replace", 0, len(before), 0, len(after))]))]
    groups = difflib.SequenceMatcher(None, before, after).get_grouped_opcodes() if before != after else []
    return [list(_lines(before, after, group)) for group in groups]


def tool_text(tool: Tool | None) -> str:
    return "" if tool is None else json.dumps(tool, indent=2, sort_keys=True, ensure_ascii=False)


def _lines(before: list[str], after: list[str], opcodes: Iterable[tuple[str, int, int, int, int]]) -> Iterator[Line]:
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            yield from (Line(" ", i + 1, i - old_start + new_start + 1, before[i]) for i in range(old_start, old_end))
        else:
            yield from (Line("-", i + 1, None, before[i]) for i in range(old_start, old_end))
            yield from (Line("+", None, i + 1, after[i]) for i in range(new_start, new_end))
