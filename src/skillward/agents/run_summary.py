"""What a run tells a model before any load: approved skills only, under origin tags, within one size."""

from collections.abc import Callable
from functools import cache
from typing import cast
from weakref import WeakKeyDictionary, proxy

from skillward.catalog.catalog import ANYONE
from skillward.catalog.search.finding import find
from skillward.catalog.view import View
from skillward.host.gateway import ApprovedCatalog
from skillward.host.host import BaseHost
from skillward.model_tools.arguments import CAUTION, NO_MATCH
from skillward.model_tools.listing import Overview, listing, overview
from skillward.model_tools.naming import meant, suggestion

_LONGEST_NAME = "x" * 64
_ADVICE = f"First call {{load}} for each skill that the task needs, in one turn. {CAUTION}"

# One for each host, so that its runs share a search index.
_catalogs: WeakKeyDictionary[BaseHost, ApprovedCatalog] = WeakKeyDictionary()


def text(skills: Overview, *, load: str, find: str) -> str:
    """With the run's names for the two tools."""
    return f"{_ADVICE.format(load=load)} {skills.text(find)}" if skills.skills else ""


async def summary(host: BaseHost) -> Overview:
    return (await _catalog(host).view(ANYONE)).derived(_summarizer(host.limits.instructions_chars))


async def id_meant(host: BaseHost, reference: str) -> str:
    """The id of the approved skill that a model means, or else `reference`. Raises if several have that name."""
    catalog = _catalog(host)
    offer = meant(catalog, await catalog.view(ANYONE), reference)
    return offer.id if offer else reference


async def is_manual(host: BaseHost, skill_id: str) -> bool:
    offer = (await _catalog(host).view(ANYONE)).by_id.get(skill_id)
    return offer is not None and offer.manual


async def suggested(host: BaseHost, reference: str) -> str:
    return suggestion(await _catalog(host).view(ANYONE), reference)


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
def _summarizer(chars: int) -> Callable[[View], Overview]:
    """One function for each size, since a view remembers a result by the function that gave it."""

    def fits(skills: Overview) -> bool:
        return len(text(skills, load=_LONGEST_NAME, find=_LONGEST_NAME)) <= chars

    return lambda view: overview(view, fits)
