"""A file, or a change to one, as rows to show. Rows are of bounded size, so any file can be shown in pages."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from markupsafe import Markup

from skillward.console.text import marked
from skillward.review import diff
from skillward.review.notes import Note

ROWS_A_PAGE = 1000  # With `_ROW_CHARS`, what a browser lays out at once.
_ROW_CHARS = 2000
_COMPARED_WORDS = 300  # Comparing the words of two lines takes up to the square of this.
_WORDS = re.compile(r"\w+|\s+|.")


class Row(NamedTuple):
    number: int | None
    """None where a long line goes on."""
    text: str
    notes: Sequence[Note] = ()


class Pair(NamedTuple):
    """One row of a side-by-side diff. With neither side, it stands for the lines between two hunks."""

    old: Row | None
    new: Row | None
    same: bool = False

    def sides(self) -> tuple[Markup, Markup]:
        """Both texts, with the words that differ picked out."""
        texts = [row.text if row else "" for row in (self.old, self.new)]
        old, new = map(_WORDS.findall, texts)
        if not self.same and old and new and max(len(old), len(new)) <= _COMPARED_WORDS:
            matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
            if matcher.ratio() > 0.6:
                steps = matcher.get_opcodes()
                return (
                    _picked("del", (("".join(old[i:j]), tag) for tag, i, j, _, _ in steps)),
                    _picked("ins", (("".join(new[i:j]), tag) for tag, _, _, i, j in steps)),
                )
        return marked(texts[0]), marked(texts[1])


def source_rows(text: str, notes: Iterable[Note]) -> list[Row]:
    at = _by_line(notes)
    return [row for number, line in enumerate(diff.lines(text), 1) for row in _rows(number, line, at)]


def diff_rows(hunks: Iterable[diff.Hunk], notes: Iterable[Note] = ()) -> list[Pair]:
    at, pairs = _by_line(notes), list[Pair]()
    for hunk in hunks:
        pairs += [Pair(None, None)] if pairs else []
        for same, group in groupby(hunk, lambda line: line.mark == " "):
            run = list(group)
            old = [row for line in run if line.old for row in _rows(line.old, line.text, {})]
            new = [row for line in run if line.new for row in _rows(line.new, line.text, at)]
            pairs += [Pair(left, right, same) for left, right in zip_longest(old, new)]
    return pairs


def _by_line(notes: Iterable[Note]) -> dict[int | None, list[Note]]:
    at = defaultdict(list)
    for note in notes:
        at[note.line].append(note)
    return at


def _rows(number: int, line: str, notes: dict[int | None, list[Note]]) -> Iterator[Row]:
    yield Row(number, line[:_ROW_CHARS], notes.get(number, ()))
    yield from (Row(None, line[start : start + _ROW_CHARS]) for start in range(_ROW_CHARS, len(line), _ROW_CHARS))


def _picked(element: str, pieces: Iterable[tuple[str, str]]) -> Markup:
    picked = Markup(f"<{element}>{{}}</{element}>")
    return Markup().join(
        marked(text) if tag == "equal" else picked.format(marked(text)) for text, tag in pieces if text
    )
