"""Loads the rulebook. The opening comment of `rulebook/terms.toml` gives the notation.

Every pattern is cut into pieces that have no gaps, and a piece is compiled when a statement first calls for it. RE2
never backtracks, so no rule can take more than linear time.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import re2

from skillward.review.notes.note import Level

Span = tuple[int, int]

_GAP = 80  # Characters that a bare `~` may skip.
_REACH = 3  # Statements that a bare `~~` looks back.
_EARLIER = re.compile(r" ~~(\d*) ")
_TERM = re.compile(r"<([a-z_]+)>")
# An escape, a class and a count keep their braces. Any other brace is the edge of a word.
_BRACE = re.compile(r"\\.|\[(?:\\.|[^]\\])*\]|\{[\d,]+\}|[{}]")
_EDGES = {"{": r"(?:\b(?:", "}": r")\b)"}


class Chain(NamedTuple):
    """Pieces in order, each within its gap of the one before."""

    pieces: tuple[str, ...]
    gaps: tuple[int, ...]


class Rule(NamedTuple):
    name: str
    kind: str
    level: Level
    message: str
    ignore: str | None
    soften: str | None
    routine: str | None
    scripts_only: bool


class Pattern(NamedTuple):
    order: int
    """Of its rule in the rulebook. Of two rules of a kind that match a statement, the first gives the note."""
    rule: Rule
    earlier: int | None
    """The part that this statement, or one of the `reach` before it, must have too."""
    reach: int
    part: int


def rule_data() -> dict[str, Any]:
    """The rulebook's files as one. A rule's kind is the name of its file."""
    data: dict[str, Any] = {"sources": {}, "terms": {}, "rules": {}}
    for file in sorted((Path(__file__).parent / "rulebook").glob("*.toml")):
        for table, entries in tomllib.loads(file.read_text(encoding="utf-8")).items():
            if table == "rules":
                entries = {name: {**rule, "kind": file.stem} for name, rule in entries.items()}
            data[table] |= entries
    return data


class Rules:
    """A part is what one statement must have: chains, in any order. Parts are known by their place in `parts`."""

    def __init__(self, data: dict[str, Any]) -> None:
        # A name that holds a value from a source is replaced by that source's mark, a byte that no statement has.
        marks = {name: number for number, name in enumerate(data["sources"], 1)}
        self._terms: dict[str, str] = data["terms"] | {name: rf"\x{mark:02x}" for name, mark in marks.items()}
        self._options = re2.Options()
        self._options.encoding, self._options.never_capture = re2.Options.Encoding.LATIN1, True
        self._compiled: dict[str, Any] = {}
        self._numbers: dict[str, int] = {}
        self.sources = {self._part(text): marks[name] for name, text in data["sources"].items()}
        self.patterns: dict[int, list[Pattern]] = {}
        """By the last part of each."""
        for order, (name, each) in enumerate(data["rules"].items()):
            rule = Rule(
                name,
                each["kind"],
                each["level"],
                each["message"],
                each.get("ignore"),
                each.get("soften"),
                each.get("routine"),
                each.get("scripts_only", False),
            )
            for line in each["patterns"].strip().splitlines():
                *before, last = _EARLIER.split(line.strip())
                earlier, reach = (self._part(before[0]), int(before[1] or _REACH)) if before else (None, 0)
                pattern = Pattern(order, rule, earlier, reach, self._part(last))
                self.patterns.setdefault(pattern.part, []).append(pattern)
        self.parts = list(self._numbers)

    def regex(self, notation: str) -> Any:
        if notation not in self._compiled:
            self._compiled[notation] = re2.compile(self.expanded(notation).encode(), self._options)
        return self._compiled[notation]

    def find(self, part: int, text: bytes) -> int | None:
        """Where `part` starts in `text`, if it is there."""
        starts: list[int] = []
        for chain in chains(self.parts[part]):
            reached = [match.span() for match in self.regex(chain.pieces[0]).finditer(text)]
            for piece, gap in zip(chain.pieces[1:], chain.gaps, strict=True):
                reached = list(self._extended(reached, piece, gap, text))
            if not reached:
                return None
            starts.append(reached[0][0])
        return min(starts)

    def _extended(self, reached: list[Span], piece: str, gap: int, text: bytes) -> Iterator[Span]:
        following = (-1, -1)
        for start, end in reached:
            if following[0] < end:
                if not (match := self.regex(piece).search(text, end)):
                    return
                following = match.span()
            if following[0] - end <= gap:
                yield start, following[1]

    def _part(self, notation: str) -> int:
        return self._numbers.setdefault(notation, len(self._numbers))

    def expanded(self, notation: str) -> str:
        choices = "|".join(line.strip() for line in notation.strip().splitlines())
        choices = _BRACE.sub(lambda found: _EDGES.get(found[0], found[0]), choices)
        return _TERM.sub(lambda term: f"(?:{self.expanded(self._terms[term[1]])})", choices)


@cache
def chains(part: str) -> list[Chain]:
    cuts = (re.split(r" ~(\d*) ", chain) for chain in part.split(" & "))
    return [Chain(tuple(cut[::2]), tuple(int(gap or _GAP) for gap in cut[1::2])) for cut in cuts]


@cache
def rules() -> Rules:
    return Rules(rule_data())
