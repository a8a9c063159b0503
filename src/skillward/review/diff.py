"""What differs between two versions of a file or of a server's tools."""

import difflib
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from skillward.limits import LIMITS
from skillward.trust.records import Tool

Change = Literal["added", "removed", "changed", "same"]


class Line(NamedTuple):
    mark: Literal[" ", "-", "+"]
    old: int | None
    new: int | None
    text: str


class Hunk:
    """Neighbouring changes with their context. A `Line` is made as it is asked for, since a hunk may have millions."""

    def __init__(self, before: list[str], after: list[str], opcodes: Sequence[tuple[str, int, int, int, int]]) -> None:
        self._before, self._after, self._opcodes = before, after, opcodes

    def __iter__(self) -> Iterator[Line]:
        before, after = self._before, self._after
        for tag, old_start, old_end, new_start, new_end in self._opcodes:
            if tag == "equal":
                shift = new_start - old_start
                yield from (Line(" ", i + 1, i + shift + 1, before[i]) for i in range(old_start, old_end))
            else:
                yield from (Line("-", i + 1, None, before[i]) for i in range(old_start, old_end))
                yield from (Line("+", None, i + 1, after[i]) for i in range(new_start, new_end))


def change_of(old: object, new: object) -> Change:
    """None stands for absent."""
    return "same" if old == new else "added" if old is None else "removed" if new is None else "changed"


def lines(text: str) -> list[str]:
    """Only a newline ends a line. Other separators stay in the text, where a reviewer is shown them."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def line_endings_only(old: bytes, new: bytes) -> bool:
    return old != new and old.replace(b"\r\n", b"\n") == new.replace(b"\r\n", b"\n")


def hunks(old: str, new: str) -> list[Hunk]:
    """The changed lines, with three of context. Changes that span more than the limit are shown as one replacement."""
    before, after = lines(old), lines(new)
    groups = _Matcher(before, after).get_grouped_opcodes() if before != after else []
    return [Hunk(before, after, group) for group in groups]


def tool_text(tool: Tool | None) -> str:
    return "" if tool is None else json.dumps(tool, indent=2, sort_keys=True, ensure_ascii=False)


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib's grouping without its matching, which takes minutes where every other line has changed."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[difflib.Match]:
        before, after = self._before, self._after
        head = _leading_equal(before, after)
        tail = min(_leading_equal(reversed(before), reversed(after)), min(len(before), len(after)) - head)
        old, new = before[head : len(before) - tail], after[head : len(after) - tail]
        blocks = [difflib.Match(0, 0, head)]
        for i, j in _common(old, new) if len(old) + len(new) <= LIMITS.diff_lines else ():
            a, b, size = blocks[-1]
            if (a + size, b + size) == (head + i, head + j):
                blocks[-1] = difflib.Match(a, b, size + 1)
            else:
                blocks.append(difflib.Match(head + i, head + j, 1))
        return [*blocks, difflib.Match(len(before) - tail, len(after) - tail, tail)]


def _leading_equal(left: Iterable[str], right: Iterable[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, left, right)))


def _common(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The places of a longest common subsequence. Each row of the usual table is one integer (Hyyrö, 2004)."""
    places: dict[str, int] = {}
    for i, line in enumerate(old):
        places[line] = places.get(line, 0) | 1 << i
    rows = [(1 << len(old)) - 1]  # Bit i of row j is set where `old[i]` adds nothing to the match with `new[:j]`.
    for line in new:
        matched = rows[-1] & places.get(line, 0)
        rows.append((rows[-1] + matched | rows[-1] - matched) & rows[0])
    pairs, i, j = [], len(old), len(new)
    while i and j:
        if old[i - 1] == new[j - 1]:
            pairs.append((i := i - 1, j := j - 1))
        elif rows[j] >> i - 1 & 1:
            i -= 1
        else:
            j -= 1
    return pairs[::-1]
