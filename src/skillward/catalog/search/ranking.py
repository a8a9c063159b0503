"""Rank documents for a query. The same documents in the same order rank the same in every process."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skillward.catalog.search.bm25 import Bag, Field, TermCounter
from skillward.catalog.search.confidence import leaders, needed_lead
from skillward.catalog.search.document import Document
from skillward.catalog.search.words import fragments, name_key, spaced, terms
from skillward.limits import LIMITS

if TYPE_CHECKING:
    from skillward.catalog.search.embedding import Embedder

Scores = NDArray[np.float64]

_NO_TERMS: Bag = np.empty(0, np.uint64)
_BODY_WEIGHT = 0.25  # A description says what a skill is for. A body also mentions much that it is not for.
_MEANING_WEIGHT = 0.8  # Meaning leads, and words decide between skills that are about as close.
_RELATED = 0.1  # The cosine of most unrelated pairs is below this.


class Gist(NamedTuple):
    """What semantic search adds for a name and description."""

    vector: NDArray[np.float32]
    fragments: Bag


class Reading(NamedTuple):
    """All that is costly to work out about one document."""

    names: tuple[str, ...]
    head: Bag
    body: Bag
    gist: Gist | None


class Reader:
    """Reads each version of a document once, however many rankings it joins."""

    def __init__(self, model: str | None) -> None:
        self.embedder: Embedder | None = None
        if model is not None:
            from skillward.catalog.search.embedding import DEFAULT_MODEL, load_embedder

            self.embedder = load_embedder(model or DEFAULT_MODEL)
        self._known: OrderedDict[tuple[str, ...], Reading] = OrderedDict()
        self._capacity = 0
        self._lock = threading.Lock()

    def read(self, documents: Sequence["Document"]) -> list[Reading]:
        with self._lock:
            words, pieces = TermCounter(terms), TermCounter(fragments)
            readings = [self._recall(document, words, pieces) for document in documents]
            # Room for the largest catalog and as much again, since callers with different views take turns.
            self._capacity = max(self._capacity, 2 * len(readings))
            while len(self._known) > self._capacity:
                self._known.popitem(last=False)
            return readings

    def _recall(self, document: "Document", words: TermCounter, pieces: TermCounter) -> Reading:
        name, description, body, version, others = document
        key = name, description, version, *others
        if not (version and (reading := self._known.get(key))):
            head, embedder = (
                " ".join([name, *(other for other in others if ":" not in other), description]),
                self.embedder,
            )
            gist = Gist(embedder.embed(f"{spaced(name)}: {description}"), pieces.bag(head)) if embedder else None
            reading = Reading(tuple({*map(name_key, (name, *others))}), words.bag(head), _NO_TERMS, gist)
        # An empty body is asked for again: a catalog also gives one for a file that it could not read just then.
        if not len(reading.body) and (text := body if isinstance(body, str) else body()):
            reading = reading._replace(body=words.bag(text[: LIMITS.searched_body_chars]))
        self._known[key] = reading
        self._known.move_to_end(key)
        return reading


class Meaning:
    """Scores by closeness of meaning, blended with the scores of words and their fragments."""

    def __init__(self, gists: Sequence[Gist], embedder: "Embedder") -> None:
        self._embedder = embedder
        self._vectors = np.array([gist.vector for gist in gists])
        self._fragments = Field([gist.fragments for gist in gists])

    def blend(self, query: str, words: Scores) -> Scores:
        # Unlike a BLAS product, einsum sums every row in the same order, so equal documents tie exactly.
        closeness = np.einsum("ij,j->i", self._vectors, self._embedder.embed(query)).astype(np.float64)
        pieces = self._fragments.scores(TermCounter(fragments).bag(query))
        spelling = words / (words.max() or 1) + pieces / (pieces.max() or 1)
        # The spelling leads for a lone keyword, which may be a name that the model never met, and in other scripts,
        # where all text looks much alike to a model of English.
        weight = _MEANING_WEIGHT if len(set(terms(query))) > 1 and _mostly_ascii(query) else 1 - _MEANING_WEIGHT
        # Cosines and BM25 have no common unit, so each is measured by its own spread over the documents.
        blend = weight * closeness / (closeness.std() or 1) + (1 - weight) * spelling / (spelling.std() or 1)
        return np.where((words > 0) | (closeness >= _RELATED), blend - blend.min() + 1, 0)


class Ranking:
    def __init__(self, readings: Sequence[Reading], embedder: "Embedder | None") -> None:
        self._head_bags = [reading.head for reading in readings]
        self._heads = Field(self._head_bags)
        self._bodies = Field([reading.body for reading in readings])
        gists = [reading.gist for reading in readings if reading.gist]
        self._meaning = Meaning(gists, embedder) if embedder and gists else None
        self._named: dict[str, list[int]] = {}
        for position, reading in enumerate(readings):
            for name in reading.names:
                self._named.setdefault(name, []).append(position)
        self._named.pop("", None)

    def best(self, query: str, limit: int) -> tuple[list[int], int]:
        """The positions of the best matches, and the number of all matches."""
        wanted = TermCounter(terms).bag(query)
        scores = self._heads.scores(wanted) + _BODY_WEIGHT * self._bodies.scores(wanted)
        if self._meaning:
            scores = self._meaning.blend(query, scores)
        if named := self._named.get(name_key(query)):
            scores[named] += scores.max() + 1
        matches = np.flatnonzero(scores)
        total = len(matches)
        if total > limit:
            matches = matches[scores[matches] >= np.partition(scores[matches], -limit)[-limit]]
        return matches[np.argsort(-scores[matches], kind="stable")[:limit]].tolist(), total

    def confident(self, message: str) -> list[int]:
        """The positions of the skills that `message` plainly asks for, best first."""
        found = islice(leaders(self._heads, self._head_bags, message), LIMITS.preloaded_skills)
        needed = needed_lead(len(self._head_bags))
        return [position for position, _ in takewhile(lambda each: each[1] >= needed, found)]


def _mostly_ascii(text: str) -> bool:
    letters = [character.isascii() for character in text if character.isalpha()]
    return 2 * sum(letters) > len(letters)
