"""Notes that a run leaves on each of the model's answers, where the framework keeps them and sends them to no model.

A preloaded skill is in the instructions, which no history keeps. So the notes are how a later run learns of it, and of
which messages have been searched.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_KEY = "skillward"


class Answer(NamedTuple):
    """One of the model's earlier answers."""

    metadata: object
    """What the framework keeps beside it."""

    @property
    def notes(self) -> list[str] | None:
        notes = self.metadata.get(_KEY) if isinstance(self.metadata, Mapping) else None
        return [line for line in notes if isinstance(line, str)] if isinstance(notes, list) else None


class Earlier(NamedTuple):
    notes: list[str] | None
    """The latest."""
    lines: set[str]
    """Of all the notes."""
    unsearched: list[str]
    has_answers: bool


def noted(metadata: Mapping[str, Any] | None, notes: list[str]) -> dict[str, Any]:
    return {**(metadata or {}), _KEY: notes}


def earlier(messages: Iterable[str | Answer], kept: list[str] | None) -> Earlier:
    """`messages` are the user's texts and the answers, oldest first. `kept` are notes on all of those answers."""
    latest, has_answers = kept, False
    lines, unsearched = set(kept or ()), list[str]()
    for message in messages:
        if isinstance(message, str):
            unsearched.append(message)
            continue
        has_answers, notes = True, message.notes
        lines.update(notes or ())
        if kept is not None or notes is not None:
            latest, unsearched = notes if kept is None else kept, []
    return Earlier(latest, lines, unsearched, has_answers)
