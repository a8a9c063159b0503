"""Applies the rules to the statements of one file."""

import re
from collections.abc import Iterable, Iterator, Set
from functools import lru_cache
from typing import NamedTuple

from skillward.review.notes.clauses import warnings_in
from skillward.review.notes.flows import Flows
from skillward.review.notes.note import Finding, Level, Note, quoted
from skillward.review.notes.rules import Pattern, Rule, Span, rules
from skillward.review.notes.statements import Statements
from skillward.review.notes.triggers import triggers

_ONE_THOUGHT = 3  # Statements. A note on so few points at their start; on more, at the act that ends them.
_LONGEST_LIST = 20  # Items.
_ITEM = re.compile(rb"[-*+] ")
_ALL_BUT_SPACES = bytes(32) + b" " + bytes(223)


class _Read(NamedTuple):
    number: int
    text: bytes
    marked: bytes
    """With the marks of `Flows`."""
    parts: Set[int]
    """Those that it has the words for."""
    origins: tuple[bytes, ...]


class _Match(NamedTuple):
    read: _Read
    word: int
    """How many of the statement's words come before the match."""
    level: Level


def rule_findings(path: str, data: bytes, *, markdown: bool, script: bool = False) -> Iterator[Finding]:
    """At most one of each kind for a statement. `data` is as `statements.plain` gives it."""
    known, flows, statements = rules(), Flows(), Statements(data, markdown=markdown)
    possible = triggers().parts_in(statements.texts)
    reads: dict[int, _Read] = {}
    for number, text in enumerate(statements.texts):
        parts = possible.get(text, frozenset())
        sources = parts and {
            known.sources[part] for part in known.sources.keys() & parts if known.find(part, text) is not None
        }
        marked, origins = flows.follow(text, sources)
        if marked != text:
            parts = parts.union(*triggers().parts_in([marked]).values())
        if not parts:
            continue
        reads[number] = read = _Read(number, text, marked, parts, origins)
        found: dict[str, Finding] = {}
        for pattern in _patterns(parts, script):
            before = found.get(pattern.rule.kind)
            if before and before.note.level in ("high", pattern.rule.level):
                continue
            if matches := _first_and_last(pattern, read, reads):
                found[pattern.rule.kind] = _finding(path, pattern, statements, *matches)
        yield from found.values()


@lru_cache(maxsize=4096)
def _patterns(parts: frozenset[int], script: bool) -> list[Pattern]:
    """Those that end in one of `parts`, in the rulebook's order."""
    known = rules()
    possible = (pattern for part in parts for pattern in known.patterns.get(part, ()))
    applying = (pattern for pattern in possible if script or not pattern.rule.scripts_only)
    return sorted(applying, key=lambda pattern: (pattern.order, known.parts[pattern.part]))


def _first_and_last(pattern: Pattern, read: _Read, reads: dict[int, _Read]) -> tuple[_Match, _Match] | None:
    if (part := pattern.earlier) is None:
        last = _match(pattern, pattern.part, read)
        return (last, last) if last else None
    nearby = filter(None, map(reads.get, range(read.number, read.number - pattern.reach - 1, -1)))
    possible = [each for each in nearby if part in each.parts]
    if not possible or not (last := _match(pattern, pattern.part, read)):
        return None
    return next(((first, last) for each in possible if (first := _match(pattern, part, each))), None)


def _finding(path: str, pattern: Pattern, statements: Statements, first: _Match, last: _Match) -> Finding:
    shown = first if pattern.reach <= _ONE_THOUGHT else last
    line, written = statements[shown.read.number].locate(shown.word)
    warned = (pattern.rule.soften or pattern.rule.routine) and _is_forbidden(statements.texts, last)
    level: Level = "high" if first.level == last.level == "high" and not warned else "low"
    note = Note(pattern.rule.kind, level, path, line, f"{pattern.rule.message}: {quoted(written)}")
    words = [b" ".join(statements[match.read.number].written.split()) for match in (first, last)]
    # A reviewer may have accepted it because of a warning just above it.
    lead = statements.texts[max(0, first.read.number - _ONE_THOUGHT) : first.read.number]
    warnings = tuple(text for text in lead if rules().regex("<never>").search(text))
    return Finding(note, (*words, last.read.origins, warnings))


def _is_forbidden(texts: list[bytes], match: _Match) -> bool:
    """Whether a match is in an item of a list of what not to do, before any word of what to do instead."""
    number, text = match.read.number, match.read.text
    if not _ITEM.match(text):
        return False
    if (turn := rules().regex("<corrects>").search(text)) and text.count(b" ", 0, turn.start()) < match.word:
        return False
    before = reversed(texts[max(0, number - _LONGEST_LIST) : number])
    lead = next((text for text in before if not _ITEM.match(text)), b"")
    return rules().regex("<forbids>").search(lead) is not None


def _match(pattern: Pattern, part: int, read: _Read) -> _Match | None:
    """A mark may stand in the middle of what a rule looks for, so the statement is tried without marks too."""
    match = _match_in(read.text, pattern.rule, part, read)
    if read.marked == read.text or (match and match.level == "high"):
        return match
    marked = _match_in(read.marked, pattern.rule, part, read)
    return marked if not match or (marked and marked.level == "high") else match


def _match_in(text: bytes, rule: Rule, part: int, read: _Read) -> _Match | None:
    """An exception covers only its own words, so that adding one to a line cannot excuse the rest of it."""
    known = rules()
    if (offset := known.find(part, text)) is None:
        return None
    if rule.ignore and (rest := _blanked(text, _spans(rule.ignore, text))) != text:
        text = rest
        if (offset := known.find(part, text)) is None:
            return None
    excused = [*(warnings_in(text, rule.soften) if rule.soften else ()), *_spans(rule.routine, text)]
    softened = excused and known.find(part, _blanked(text, excused)) is None
    return _Match(read, text.count(b" ", 0, offset), "low" if softened else rule.level)


def _spans(notation: str | None, text: bytes) -> list[Span]:
    return [found.span() for found in rules().regex(notation).finditer(text)] if notation else []


def _blanked(text: bytes, spans: Iterable[Span]) -> bytes:
    rest = bytearray(text)
    for start, end in spans:
        rest[start:end] = text[start:end].translate(_ALL_BUT_SPACES)
    return bytes(rest)
