"""Works out from the rules' patterns which words a statement must have to match each, for `triggers.py`.

That takes too long for every start, so `python -m skillward.review.notes.indexing` writes it to `rulebook/index.json`.
Every need follows from its pattern. The guesses at how common a word is only choose among needs, so they change the
speed and never a note.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from skillward.review.notes.rules import Rules, chains, rules
from skillward.review.notes.triggers import INDEX, WORD_BYTES

Need = frozenset[str]
"""Words, fragments of words and signs, one of which must be there. A space stands for the edge of a word."""

_NEEDS_OF_A_CHOICE = 4
_NEEDS_OF_A_WAY = 4
_RARE = 100  # In the measure of `_frequency`.
_MOST_SIGNS = 8  # In a class. Nearly every statement has one of a larger class.
_WORD = frozenset(WORD_BYTES.decode())
_TOKEN = re.compile(r"\(\?:|\\x..|\\.|\[(?:\\.|[^]\\])*\]|\{[\d,]+\}|.")
_COMMON = re.compile(
    " ?(the|an?|to|of|and|or|in|is|are|for|with|on|as|at|by|from|it|this|that|be|if|not|no|do|you|your|use|when|all"
    "|any|each|run|file|user|data|get|set|add|code|new|name|type|skill|https?|read|output|path|self|true|com|\\d) ?"
)


class _Node(NamedTuple):
    """One of `characters`, one of `choices`, or with neither an edge: of a word, or of the statement."""

    characters: frozenset[str] = frozenset()
    choices: Sequence[Sequence["_Node"]] = ()
    optional: bool = False
    repeats: bool = False


def _parsed(tokens: Iterator[str]) -> _Node:
    choices: list[list[_Node]] = [[]]
    for token in tokens:
        nodes = choices[-1]
        if token == ")":
            break
        if token == "|":
            choices.append([])
        elif token in ("(", "(?:"):
            nodes.append(_parsed(tokens))
        elif token[0] in "?*+{":
            optional = token.startswith(("?", "*", "{0"))
            nodes[-1] = nodes[-1]._replace(optional=optional, repeats=nodes[-1].repeats or token != "?")
        else:
            nodes.append(_Node() if token in (r"\b", "^", "$") else _Node(_characters(token)))
    return _Node(choices=choices)


@cache
def _characters(token: str) -> frozenset[str]:
    return frozenset(re.findall(token, "".join(map(chr, range(256))), re.ASCII))


def _edge_after(nodes: Sequence[_Node], edge: bool, step: int) -> bool:
    """Whether no word can go on past `nodes`, given the same of the place before them. A `step` of -1 reads back."""
    for node in nodes[::-step]:
        if not node.choices:
            ends = not node.characters & _WORD
        elif (ends := all(_edge_after(choice, True, step) for choice in node.choices)) and not all(
            _edge_after(choice, False, step) for choice in node.choices
        ):
            continue  # It may be empty, and then what stands before it decides.
        if not (ends and node.optional):
            return ends
    return edge


def _letter(node: _Node) -> str:
    is_letter = len(node.characters) == 1 and node.characters <= _WORD and not (node.optional or node.repeats)
    return min(node.characters) if is_letter else ""


def _needs(nodes: Sequence[_Node], left: bool, right: bool) -> Iterator[Need]:
    """`left` and `right` say whether a word is sure to end on that side of `nodes`."""
    end = 0
    while (start := end) < len(nodes):
        node, end = nodes[start], start + 1
        if node.optional:
            continue
        while _letter(node) and end < len(nodes) and _letter(nodes[end]):
            end += 1
        if node.choices or _letter(node):
            before = _edge_after(nodes[:start], left, 1)
            after = not node.repeats and _edge_after(nodes[end:], right, -1)
            if node.choices:
                yield from _of_any([_rarest(_needs(choice, before, after)) for choice in node.choices])
            elif len(word := " " * before + "".join(map(_letter, nodes[start:end])) + " " * after) > 1:
                yield frozenset([word])
        elif 0 < len(node.characters) <= _MOST_SIGNS and not node.characters & {*_WORD, " "}:
            yield node.characters


def _of_any(choices: list[list[Need]]) -> Iterable[Need]:
    """Whichever choice matches, it meets the union of one need from each."""
    if len(choices) == 1:
        return choices[0]
    ranks = range(_NEEDS_OF_A_CHOICE if all(choices) else 0)
    return (frozenset().union(*(needs[rank % len(needs)] for needs in choices)) for rank in ranks)


def _rarest(needs: Iterable[Need]) -> list[Need]:
    distinct = set(needs)
    telling = (need for need in distinct if not any(other < need for other in distinct))
    return sorted(telling, key=lambda need: (sum(map(_frequency, need)), sorted(need)))


@cache
def _frequency(key: str) -> int:
    """A guess at how many of 10,000 statements have it."""
    if len(key) == 1:
        return 0 if key < " " else 3000 if key in ".,-:\"'()/<>=" else 500
    return 1000 if _COMMON.fullmatch(key) else 60_000 // len(key) ** 4


def _ways(nodes: Sequence[_Node]) -> Iterator[list[Need]]:
    """The needs of each choice, where `nodes` are nothing but choices."""
    if len(nodes) == 1 and nodes[0].choices and not (nodes[0].optional or nodes[0].repeats):
        for choice in nodes[0].choices:
            yield from _ways(choice)
    else:
        yield _rarest(_needs(nodes, False, False))


@cache
def _ways_of(expression: str) -> list[list[Need]]:
    """Choices with a rare need make one way together. The others would spoil it, so each is a way of its own."""
    ways = list(_ways([_parsed(iter(_TOKEN.findall(expression.encode().decode("latin-1"))))]))
    rare = [needs for needs in ways if needs and sum(map(_frequency, needs[0])) < _RARE]
    return [needs for needs in ways if needs not in rare] + ([list(_of_any(rare))] if rare else [])


def _ways_to_match(pieces: Iterable[str]) -> Iterator[list[Need]]:
    """Only the piece with the most ways keeps them apart, or there would be one for every combination."""
    *others, most = sorted(map(_ways_of, pieces), key=len)
    shared = [need for ways in others for need in _of_any(list(map(_rarest, ways)))]
    return (_rarest([*shared, *needs])[:_NEEDS_OF_A_WAY] for needs in most)


def index(known: Rules) -> str:
    meets: dict[str, list[str]] = {}
    spare_bits, parts, bit = [], [], 0
    for number, part in enumerate(known.parts):
        for needs in _ways_to_match(known.expanded(piece) for chain in chains(part) for piece in chain.pieces):
            for need in needs:
                for key in need:
                    meets.setdefault(key, []).append(str(bit))
                bit += 1
            spare_bits.append(bit)
            parts.append(number)
            bit += 1
    content = {
        "spare_bits": " ".join(map(str, spare_bits)),
        "parts": " ".join(map(str, parts)),
        "meets": {key: " ".join(meets[key]) for key in sorted(meets)},
    }
    return json.dumps(content, indent=0) + "\n"


if __name__ == "__main__":
    INDEX.write_text(index(rules()), encoding="utf-8", newline="\n")
