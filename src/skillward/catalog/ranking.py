"""Rank documents for a query. The same documents in the same order rank the same in every process."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skillward.catalog.bm25 import Bag, Field, TermCounter, query_terms
from skillward.catalog.embedding import Embedder, configured_embedder
from skillward.catalog.words import name_key, spaced

if TYPE_CHECKING:
    from skillward.catalog.search import Document

_BODY_WEIGHT = 0.25  # A description says what a skill is for. A body also mentions much that it is not for.
_BODY_CHARS = 64 * 1024  # LIMIT: three times the longest body that the format recommends.
_MEANING_WEIGHT = 0.8
_RELATED = 0.2


class Reading(NamedTuple):
    """All that is costly to work out about one document."""

    name: str
    head: Bag
    body: Bag
    vector: NDArray[np.float32] | None


class Reader:
    """Reads each version of a document once, however many rankings it joins."""

    def __init__(self) -> None:
        self.embedder = configured_embedder()
        self._known: OrderedDict[tuple[str, str, str], Reading] = OrderedDict()
        self._capacity = 0
        self._lock = threading.Lock()

    def read(self, documents: Sequence["Document"]) -> list[Reading]:
        with self._lock:
            counter = TermCounter()
            readings = [self._recall(document, counter) for document in documents]
            # Room for the largest catalog and as much again, since callers with different views take turns.
            self._capacity = max(self._capacity, 2 * len(readings))
            while len(self._known) > self._capacity:
                self._known.popitem(last=False)
            return readings

    def _recall(self, document: "Document", counter: TermCounter) -> Reading:
        name, description, body, version = document
        key = name, description, version
        if version and key in self._known:
            self._known.move_to_end(key)
            return self._known[key]
        reading = self._known[key] = Reading(
            name_key(name),
            counter.bag(f"{name} {description}"),
            counter.bag((body if isinstance(body, str) else body())[:_BODY_CHARS]),
            self.embedder.embed(f"{spaced(name)}: {description}") if self.embedder else None,
        )
        return reading


class Ranking:
    def __init__(self, readings: Sequence[Reading], embedder: Embedder | None) -> None:
        self.embedder = embedder
        self._heads = Field([reading.head for reading in readings])
        self._bodies = Field([reading.body for reading in readings])
        self._vectors = np.array([reading.vector for reading in readings]) if embedder else None
        self._named: dict[str, list[int]] = {}
        for position, reading in enumerate(readings):
            self._named.setdefault(reading.name, []).append(position)
        self._named.pop("", None)

    def best(self, query: str, limit: int) -> tuple[list[int], int]:
        """The positions of the best matches, and the number of all matches."""
        wanted = query_terms(query)
        scores = self._heads.scores(wanted) + _BODY_WEIGHT * self._bodies.scores(wanted)
        if self.embedder and self._vectors is not None and len(scores):
            # Unlike a BLAS product, einsum sums every row in the same order, so equal documents tie exactly.
            closeness = np.einsum("ij,j->i", self._vectors, self.embedder.embed(query))
            blend = _MEANING_WEIGHT * closeness.clip(0) + (1 - _MEANING_WEIGHT) * scores / (scores.max() or 1)
            scores = np.where((scores > 0) | (closeness >= _RELATED), blend, 0)
        if named := self._named.get(name_key(query)):
            scores[named] += scores.max() + 1
        matches = np.flatnonzero(scores)
        total = len(matches)
        if total > limit:
            matches = matches[scores[matches] >= np.partition(scores[matches], -limit)[-limit]]
        return matches[np.argsort(-scores[matches], kind="stable")[:limit]].tolist(), total
