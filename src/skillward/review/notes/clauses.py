"""Finds where a warning, or talk about a risk, ends within a statement, so that it cannot excuse what comes next.

It ends with its clause, unless the words show that it goes on into a list, an example or a quotation.
"""

from collections.abc import Iterator

from skillward.review.notes.rules import Span, rules


def warnings_in(text: bytes, notation: str) -> Iterator[Span]:
    """Each match of a rule's `soften`, as far as it holds."""
    at = 0
    while found := rules().regex(notation).search(text, at):
        end = _end(text, *found.span())
        yield found.start(), end
        at = max(end, found.start() + 1)


def _end(text: bytes, start: int, end: int) -> int:
    quotations = [found.span() for found in rules().regex("<quotation>").finditer(text, start)]
    # "For untrusted input" says when to act, and warns of nothing but the examples that it gives.
    is_condition = _has("<condition>$", text[:start]) and not _has("^<never>", text[start:])
    breaks = "<clause_break>|<bare_order>" if is_condition else "<clause_break>"
    for found in rules().regex(breaks).finditer(text, start + 1):
        if (at := int(found.start())) >= end:
            break
        if any(first < at < last for first, last in quotations):
            continue
        if not _goes_on(text[start:at], text[at:], is_condition=is_condition):
            return at
    return end


def _goes_on(before: bytes, rest: bytes, *, is_condition: bool) -> bool:
    """`rest` starts with the break."""
    if _has("^<continuation>", rest) or _has("<unfinished>$", before + rest[:3]):
        return True
    is_order = _has("^<next_order>", rest)
    if rest.startswith(b",") and not is_order and _has("<for_example>", before):
        return True
    if rest.startswith((b': "', b": '")) and not _has("^<never>", before):
        return True
    if is_condition:
        return _has("^<bare_order>", rest) and _has("<reported>$", before)
    if rest.startswith((b" run ", b" execute ")):
        return _has("(<reported>|<others_act>)$", before)
    if rest.startswith(b":"):
        return _has("^<bad_label>$", before + b":") or (not is_order and _has("<announces>$", before))
    if rest.startswith(b","):
        if is_order:
            return _has("<denial>|<could>", before) and _has("^<more_acts>", rest)
        return _has("^<more_things>", rest)
    if rest.startswith(b" && "):
        return _has("^<never> <run>", before) and not before.endswith((b'"', b"'"))
    return rest.startswith((b" and ", b" then ")) and _has("<could>", before)


def _has(notation: str, text: bytes) -> bool:
    return rules().regex(notation).search(text) is not None
