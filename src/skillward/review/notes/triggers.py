"""Tells from a statement's words which parts of the rules it could match, so that most statements meet no expression.

Each way to match a part has a few needs, and a need is met by any one of some words or signs. Every need is a bit, and
a way's bits lie side by side below a spare one. Adding 1 at the lowest of them carries into the spare bit only if all
are set, so one addition checks every part.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any, TypeVar

import re2

INDEX = Path(__file__).parent / "rulebook" / "index.json"
WORD_BYTES = b"".join(re.findall(rb"\w", bytes(range(256))))
_WORDS_ONLY = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256))
_NOT_SIGNS = WORD_BYTES + b" "
_REMEMBERED = 50_000  # Entries in each table, which bounds the memory of a process that runs for long.
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class _Table(dict[_Key, _Value]):
    """Works out what it lacks. A hit costs less than with `lru_cache`, and there is one for every word of a file."""

    def __init__(self, work_out: Callable[[_Key], _Value]) -> None:
        self._work_out = work_out

    def __missing__(self, key: _Key) -> _Value:
        if len(self) >= _REMEMBERED:
            self.clear()
        self[key] = value = self._work_out(key)
        return value


class Triggers:
    def __init__(self, index: dict[str, Any]) -> None:
        self._meets: dict[str, str] = index["meets"]
        spare_bits = list(map(int, index["spare_bits"].split()))
        self._part_at = dict(zip(spare_bits, map(int, index["parts"].split()), strict=True))
        self._spare = sum(1 << bit for bit in spare_bits)
        self._lowest = self._spare << 1 | 1
        # A space stands for the edge of a word. A whole word is looked up, and a fragment is searched for.
        self._fragments = [key for key in self._meets if len(key) > 1 and not key[0] == key[-1] == " "]
        self._search = re2.Set.SearchSet()
        for fragment in self._fragments:
            self._search.Add(fragment)
        self._search.Compile()
        self._bits = _Table[str, int](lambda key: sum(1 << int(bit) for bit in self._meets[key].split()))
        self._words = _Table(self._of_word)
        self._signs = _Table(self._of_signs)
        self._parts = _Table(self._parts_at)

    def parts_in(self, texts: Iterable[bytes]) -> dict[bytes, frozenset[int]]:
        """For each statement that has the words and signs for any."""
        found = {}
        of_word, of_signs, lowest, spare = self._words.__getitem__, self._signs, self._lowest, self._spare
        for text in set(texts):
            words = filter(None, map(of_word, text.translate(_WORDS_ONLY).split()))
            met = reduce(or_, words, of_signs[text.translate(None, _NOT_SIGNS)])
            if carried := (met + lowest) & spare:
                found[text] = self._parts[carried]
        return found

    def _of_word(self, word: bytes) -> int:
        spaced = b" %b " % word
        met = self._bits[key] if (key := spaced.decode()) in self._meets else 0
        for fragment in self._search.Match(spaced) or ():
            met |= self._bits[self._fragments[fragment]]
        return met

    def _of_signs(self, signs: bytes) -> int:
        return reduce(or_, map(self._bits.__getitem__, self._meets.keys() & signs.decode("latin-1")), 0)

    def _parts_at(self, carried: int) -> frozenset[int]:
        parts = []
        while carried:
            parts.append(self._part_at[bit := carried.bit_length() - 1])
            carried ^= 1 << bit
        return frozenset(parts)


@cache
def triggers() -> Triggers:
    return Triggers(json.loads(INDEX.read_bytes()))
