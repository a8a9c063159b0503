"""A note, and the evidence by which it is known again in another version."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from skillward.skill.inert import one_line

Level = Literal["high", "low"]
LINKS = "links"
_QUOTED_CHARS = 160


class Note(NamedTuple):
    kind: str
    level: Level
    path: str
    """Empty if the note sums up the whole skill."""
    line: int | None
    message: str
    accepted: bool = False
    """Whether the approved version had this note too."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path or "the skill"


class Finding(NamedTuple):
    note: Note
    evidence: Hashable
    """All the text that the note rests on, without line numbers. If any of it changes, the note is a new one."""


def quoted(text: str) -> str:
    """The start of `text`, fit for a message."""
    text = " ".join(text[: 50 * _QUOTED_CHARS].split())
    return one_line(text[:_QUOTED_CHARS]) + ("…" if len(text) > _QUOTED_CHARS else "")
