"""Find skills for a task: `find` over a catalog's view, and `Index` over any documents.

Importing this is cheap. The ranking code, and numpy with it, loads when the first index is built.
"""

import os
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread

from skillward.catalog.catalog import Catalog
from skillward.catalog.search.document import Document
from skillward.catalog.view import Offer, View
from skillward.errors import UsageError
from skillward.limits import LIMITS

__all__ = ["Document", "Found", "Index", "Ranked", "asked_for", "configured_model", "find"]


class Ranked(NamedTuple):
    positions: list[int]
    """Into the indexed documents, best first."""
    total: int
    """How many documents match, whatever the limit."""


class Found(NamedTuple):
    offers: list[Offer]
    total: int


def configured_model() -> str | None:
    """The embedding model that the environment asks for: None for none, and "" for the default one.

    This is quick, so a server can call it as it starts, and refuse a wrong setting before a client meets it.
    """
    mode = os.environ.get("SKILLWARD_SEARCH", "").strip().lower() or "keywords"
    if mode == "keywords":
        return None
    if mode != "semantic":
        raise UsageError(f"SKILLWARD_SEARCH must be 'keywords' or 'semantic', not {mode!r:.40}.")
    if missing := [name for name in ("huggingface_hub", "onnxruntime", "tokenizers") if not find_spec(name)]:
        raise UsageError(
            f"SKILLWARD_SEARCH=semantic needs {' and '.join(missing)}. "
            "Install Skillward with its 'semantic' extra, or unset SKILLWARD_SEARCH."
        )
    return os.environ.get("SKILLWARD_SEARCH_MODEL", "").strip()


class Index:
    """Ranks `documents`: an exact name first, then by score, then in the order given. Building blocks.

    Whatever `previous` and its own predecessors have read or embedded is used again.
    """

    def __init__(self, documents: Sequence[Document], *, previous: "Index | None" = None) -> None:
        from skillward.catalog.search.ranking import Ranking, Reader

        self._size = len(documents)
        self._reader: Reader = previous._reader if previous else Reader(configured_model())
        self._ranking = Ranking(self._reader.read(documents), self._reader.embedder)
        self.semantic = self._reader.embedder is not None

    def search(self, query: str, limit: int = 10) -> Ranked:
        """An empty query gives the first documents."""
        _check(query, limit)
        if not query.strip():
            return Ranked(list(range(min(limit, self._size))), self._size)
        return Ranked(*self._ranking.best(query, limit))

    def confident(self, message: str) -> list[int]:
        """The documents that `message` plainly asks for. In a long one, too many words would match by chance."""
        return self._ranking.confident(message) if len(message) <= LIMITS.query_chars else []


class _Searchable:
    """What search keeps on a view."""

    def __init__(self, view: View) -> None:
        self.offers = view.for_models
        self.index: Index | None = None
        self.building = anyio.Lock()


# An empty index for each catalog, from which those of its views descend. It keeps the readings and no postings.
_ancestors: WeakKeyDictionary[Catalog, Index] = WeakKeyDictionary()


async def find(catalog: Catalog, view: View, query: str, limit: int) -> Found:
    """The offers for models that best fit `query`. Skills outside the view have no effect on the ranking."""
    _check(query, limit)
    searchable = view.derived(_Searchable)
    offers = searchable.offers
    if not query.strip():
        return Found(offers[:limit], len(offers))
    index = await _index(catalog, searchable)
    # Ranking by words takes less time than a hop to a thread and back. Running a model does not.
    ranked = (
        await anyio.to_thread.run_sync(index.search, query, limit) if index.semantic else index.search(query, limit)
    )
    return Found([offers[position] for position in ranked.positions], ranked.total)


async def asked_for(catalog: Catalog, view: View, message: str) -> list[Offer]:
    """Those of the offers that `find` searches which a person's message plainly asks for. Often there are none."""
    searchable = view.derived(_Searchable)
    return [searchable.offers[position] for position in (await _index(catalog, searchable)).confident(message)]


async def _index(catalog: Catalog, searchable: _Searchable) -> Index:
    if searchable.index is None:
        async with searchable.building:
            if searchable.index is None:
                searchable.index = await anyio.to_thread.run_sync(_build, catalog, searchable.offers)
    return searchable.index


def _build(catalog: Catalog, offers: list[Offer]) -> Index:
    ancestor = _ancestors.get(catalog) or _ancestors.setdefault(catalog, Index([]))
    documents = [
        Document(
            each.entry.name, each.entry.description, partial(catalog.search_text, each), each.fingerprint, each.names
        )
        for each in offers
    ]
    return Index(documents, previous=ancestor)


def _check(query: str, limit: int) -> None:
    if type(limit) is not int or not 1 <= limit <= LIMITS.search_results:
        raise UsageError(f"The limit must be a whole number from 1 to {LIMITS.search_results}, not {limit!r:.40}.")
    if len(query) > LIMITS.query_chars:
        raise UsageError(
            f"The query has {len(query):,} characters; the limit is {LIMITS.query_chars:,}. Use a few keywords."
        )
