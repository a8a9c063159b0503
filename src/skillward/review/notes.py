"""Places that deserve a reviewer's eye. Notes advise; none approves or refuses anything."""

import re
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from skillward.review import diff
from skillward.skill import inert
from skillward.trust.grants import is_code

_MOST_OF_A_KIND = 20  # In one file. More would bury the other notes.
_PATTERNS = {
    "url": (re.compile(r"\b(?:https?|ftp|wss?)://[^\s<>\"'`)\]]{1,200}", re.IGNORECASE), "links to {}"),
    "html-comment": (re.compile(r"<!--"), "an HTML comment, which rendered Markdown hides"),
    "shell-expansion": (re.compile(r"!`[^`]{1,200}`?|^\s*```!"), "{} is run as a command by some clients"),
}
_ANY_NOTE = re.compile(f"{inert.HIDDEN.pattern}|://|!")  # A line without these needs no closer look.


class Note(NamedTuple):
    kind: str
    path: str
    line: int | None
    message: str


def notes(path: str, data: bytes, approved: bytes | None = None) -> list[Note]:
    """Notes on a file. Given its `approved` bytes, only on lines that are new."""
    if approved is not None and diff.line_endings_only(approved, data):
        return [Note("line-endings", path, None, "line endings only")]
    found = []
    if is_code(path, data):
        found.append(Note("script", path, None, "new script" if approved is None else "changed script"))
    if inert.suspicious(path):
        found.append(Note("hidden-character", path, None, "the file's name has hidden characters"))
    text = inert.legible(data)
    if inert.as_text(data) is None:
        found.append(Note("binary", path, None, "not UTF-8 text"))
    if text is None:
        return found
    known = set(diff.lines(inert.legible(approved or b"") or ""))
    counts: dict[str, int] = {}
    lines = diff.lines(text)
    for number, line in compress(enumerate(lines, 1), map(_ANY_NOTE.search, lines)):
        for kind, message in () if line in known else _line_notes(line, first=number == 1):
            counts[kind] = counts.get(kind, 0) + 1
            if counts[kind] <= _MOST_OF_A_KIND:
                found.append(Note(kind, path, number, message))
    more = {kind: count - _MOST_OF_A_KIND for kind, count in counts.items() if count > _MOST_OF_A_KIND}
    return found + [Note(kind, path, None, f"{count:,} more of the kind {kind}") for kind, count in more.items()]


def _line_notes(line: str, *, first: bool) -> Iterator[tuple[str, str]]:
    # A BOM is everyday only where the file starts.
    if hidden := inert.suspicious_kinds(line if first else " " + line):
        points = " ".join(map(inert.code_point, hidden[:8]))
        if any(map(inert.BIDIRECTIONAL.match, hidden)):
            yield "bidirectional", f"bidirectional characters, which reorder what you see: {points}"
        else:
            yield "hidden-character", f"hidden characters: {points}"
    for kind, (pattern, message) in _PATTERNS.items():
        for found in dict.fromkeys(pattern.findall(line)):
            yield kind, message.format(found)
