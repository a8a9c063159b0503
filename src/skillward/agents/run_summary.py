"""What a run tells a model before any load: approved skills only, under origin tags, within one size."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary, proxy

from skillward.catalog.catalog import ANYONE
from skillward.catalog.listing import fitting_listing, listing
from skillward.catalog.search.finding import find
from skillward.catalog.view import View
from skillward.host.gateway import ApprovedCatalog
from skillward.host.host import BaseHost
from skillward.model_tools.arguments import CAUTION, NO_MATCH

_LONGEST_NAME = "x" * 64
_ADVICE = f"First call {{load}} for each skill that the task needs, in one turn. {CAUTION}"

# One for each host, so that its runs share a search index.
_catalogs: WeakKeyDictionary[BaseHost, ApprovedCatalog] = WeakKeyDictionary()


class Summary(NamedTuple):
    skills: int
    listing: str
    """Empty if they do not all fit."""

    def text(self, *, load: str, find: str) -> str:
        """With the run's names for the two tools."""
        if self.listing:
            return f"{_ADVICE.format(load=load)} Skills, by id:\n{self.listing}"
        searching = f"There are {self.skills:,} skills, which {find} searches. {_ADVICE.format(load=load)}"
        return searching if self.skills else ""


async def summary(host: BaseHost) -> Summary:
    return (await _catalog(host).view(ANYONE)).derived(_summarizer(host.limits.instructions_chars))


async def search(host: BaseHost, query: str, limit: int) -> str:
    catalog = _catalog(host)
    found = await find(catalog, await catalog.view(ANYONE), query, limit)
    if not found.offers:
        return NO_MATCH
    return f"{len(found.offers)} of {found.total}, by id:\n{listing(found.offers)}"


def _catalog(host: BaseHost) -> ApprovedCatalog:
    if host not in _catalogs:
        _catalogs[host] = ApprovedCatalog(cast(BaseHost, proxy(host)))
    return _catalogs[host]


@cache
def _summarizer(chars: int) -> Callable[[View], Summary]:
    """One function for each size, since a view remembers a result by the function that gave it."""

    def fits(text: str) -> bool:
        return len(Summary(0, text).text(load=_LONGEST_NAME, find=_LONGEST_NAME)) <= chars

    return lambda view: Summary(len(view.offers), fitting_listing(view.offers, fits))
