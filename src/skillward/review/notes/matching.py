"""Applies the rules to the statements of one file."""

from collections import deque
from collections.abc import Iterator, Set
from itertools import islice
from typing import Any, NamedTuple

from skillward.review.notes.flows import Flows
from skillward.review.notes.note import Finding, Level, Note, quoted
from skillward.review.notes.rules import Part, Pattern, Rule, rules
from skillward.review.notes.statements import Statement, statements

_ONE_THOUGHT = 3  # Statements. A note on so few points at their start; on more, at the act that ends them.
_ALL_BUT_SPACES = bytes(32) + b" " + bytes(223)


class _Read(NamedTuple):
    statement: Statement
    text: bytes
    """With the marks of `Flows`."""
    pieces: Set[int]
    origins: tuple[bytes, ...]


class _Match(NamedTuple):
    read: _Read
    word: int
    """How many of the statement's words come before the match."""
    level: Level


def rule_findings(path: str, data: bytes, *, markdown: bool, script: bool = False) -> Iterator[Finding]:
    """At most one of each kind for a statement. `data` is as `statements.plain` gives it."""
    known, flows = rules(), Flows()
    nearby: deque[_Read] = deque(maxlen=known.reach + 1)
    for statement in statements(data, markdown=markdown):
        pieces = known.pieces_in(statement.text)
        sources = {known.sources[piece] for piece in known.sources.keys() & pieces}
        text, origins = flows.follow(statement.text, sources)
        if text != statement.text:
            pieces = pieces | known.pieces_in(text)
        nearby.appendleft(_Read(statement, text, pieces, origins))
        found: dict[str, Finding] = {}
        possible = [each for piece in pieces for each in known.patterns.get(piece, ()) if each.part.pieces <= pieces]
        for pattern in sorted(possible, key=lambda each: (each.order, each.part.chains)):
            before = found.get(pattern.rule.kind)
            if pattern.rule.scripts_only and not script:
                continue
            if before and before.note.level in ("high", pattern.rule.level):
                continue
            if finding := _finding(path, pattern, nearby):
                found[pattern.rule.kind] = finding
        yield from found.values()


def _finding(path: str, pattern: Pattern, nearby: deque[_Read]) -> Finding | None:
    first = None
    if part := pattern.earlier:
        matches = (
            _match(pattern, part, read) for read in islice(nearby, pattern.reach + 1) if part.pieces <= read.pieces
        )
        if not (first := next(filter(None, matches), None)):
            return None
    if not (last := _match(pattern, pattern.part, nearby[0])):
        return None
    first = first or last
    shown = first if pattern.reach <= _ONE_THOUGHT else last
    line, written = shown.read.statement.locate(shown.word)
    level: Level = "high" if first.level == last.level == "high" else "low"
    note = Note(pattern.rule.kind, level, path, line, f"{pattern.rule.message}: {quoted(written)}")
    words = [b" ".join(match.read.statement.written.split()) for match in (first, last)]
    return Finding(note, (*words, last.read.origins))


def _match(pattern: Pattern, part: Part, read: _Read) -> _Match | None:
    """A mark may stand in the middle of what a rule looks for, so the statement is tried without marks too."""
    texts = dict.fromkeys([read.statement.text, read.text])
    matches = filter(None, (_match_in(text, pattern.rule, part, read) for text in texts))
    return min(matches, key=lambda match: match.level != "high", default=None)


def _match_in(text: bytes, rule: Rule, part: Part, read: _Read) -> _Match | None:
    """An exception covers only its own words, so that adding one to a line cannot excuse the rest of it."""
    known = rules()
    if (offset := known.find(part, text)) is None:
        return None
    if rule.ignore and (rest := known.regex(rule.ignore).sub(_blank, text)) != text:
        text = rest
        if (offset := known.find(part, text)) is None:
            return None
    softened = rule.soften and known.find(part, known.regex(rule.soften).sub(_blank, text)) is None
    return _Match(read, text.count(b" ", 0, offset), "low" if softened else rule.level)


def _blank(match: Any) -> bytes:
    return bytes(match[0].translate(_ALL_BUT_SPACES))
