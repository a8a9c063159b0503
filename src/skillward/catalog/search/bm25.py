"""BM25 over one field, kept as a single sorted array, so that rebuilding from counted texts is one sort.

A posting is 64 bits: the term's hash, the document's position, and the count. There is no vocabulary to keep in step,
so a text is counted once, whichever indexes it later joins.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

Bag = NDArray[np.uint64]
"""The postings of one text, without a position."""

_K1, _B = 1.2, 0.75  # The textbook values.
_COUNT_BITS = 5  # BM25 hardly tells 31 occurrences from more.
_POSITION_BITS = 22  # Four million documents, forty times the largest catalog measured.
_LOW_BITS = _COUNT_BITS + _POSITION_BITS  # In the other 37, a word meets one of a million others once in 137,000 times.
_MAX_COUNT, _MAX_POSITION, _LOW = ((1 << bits) - 1 for bits in (_COUNT_BITS, _POSITION_BITS, _LOW_BITS))
_REMEMBERED = 1 << 18  # About 40 MB of words, which covers nearly all running text.
_REMEMBERED_CHARS = 80  # A longer run without a space seldom comes twice,
_REMEMBERED_HASH_BYTES = 12 * 8  # nor does one of more than twelve terms, such as a line of Chinese.


@lru_cache(maxsize=1 << 16)
def _hash(term: str) -> bytes:
    digest = blake2b(term.encode(), digest_size=8).digest()
    return (int.from_bytes(digest) & ~_LOW).to_bytes(8, "little")


class TermCounter(dict[str, bytes]):
    """Counts the terms of texts. It remembers each run between spaces, so a familiar word costs one look-up."""

    def __init__(self, terms: Callable[[str], Iterable[str]]) -> None:
        self._terms = terms

    def __missing__(self, run: str) -> bytes:
        hashes = b"".join(map(_hash, self._terms(run)))
        if len(run) <= _REMEMBERED_CHARS and len(hashes) <= _REMEMBERED_HASH_BYTES:
            if len(self) >= _REMEMBERED:
                self.clear()
            self[run] = hashes
        return hashes

    def bag(self, text: str) -> Bag:
        hashes = np.frombuffer(b"".join(map(self.__getitem__, text.split())), "<u8")
        if not len(hashes):
            return hashes
        found, counts = np.unique(hashes, return_counts=True)
        found |= np.minimum(counts, _MAX_COUNT).astype(np.uint64)
        return found


class Field:
    def __init__(self, bags: Sequence[Bag]) -> None:
        self._size = len(bags)
        sizes = np.fromiter(map(len, bags), np.intp, self._size)
        self._postings = np.concatenate([np.empty(0, np.uint64), *bags])
        self._postings |= np.repeat(np.arange(self._size, dtype=np.uint32) << _COUNT_BITS, sizes)
        self._postings.sort()
        # A text's length is its number of distinct terms, which needs no second pass over the postings.
        self._damping = _K1 * (1 - _B + _B * sizes * self._size / max(len(self._postings), 1))

    def scores(self, query: Bag) -> NDArray[np.float64]:
        """Each document's score, which is zero if it has none of the terms."""
        scores = np.zeros(self._size)
        starts, ends = self._postings.searchsorted(query & ~np.uint64(_LOW)), self._postings.searchsorted(query | _LOW)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            if holders := end - start:
                postings = self._postings[start:end].view(np.int64)
                positions, counts = postings >> _COUNT_BITS & _MAX_POSITION, postings & _MAX_COUNT
                scores[positions] += self.rarity(holders) * counts / (counts + self._damping[positions])
        return scores

    def rarity(self, holders: int) -> float:
        """The weight of a term that so many documents have."""
        return math.log(1 + (self._size - holders + 0.5) / (holders + 0.5))


def shared_terms(query: Bag, text: Bag) -> NDArray[np.bool_]:
    """For each of the query's terms, whether the text has it."""
    return np.isin(query | _LOW, text | _LOW)
