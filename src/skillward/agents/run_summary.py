"""What a run tells a model before any load: approved skills only, under origin tags, within one size."""

from collections.abc import Callable, Mapping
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
    return (await catalog_of(host).view(ANYONE)).derived(_summarizer(host.limits.instructions_chars))


async def with_preloaded(host: BaseHost, preloaded: Mapping[str, str], *, load: str, find: str) -> str:
    """The summary, and then these skills' texts, which are by id. A whole list need not describe them as well."""
    skills = await summary(host)
    if preloaded and skills.whole:
        others = [offer for offer in (await catalog_of(host).view(ANYONE)).for_models if offer.id not in preloaded]
        skills = skills._replace(skills=len(others), listing=listing(others))
    if not preloaded:
        return text(skills, load=load, find=find)
    texts = (preloaded[skill_id] for skill_id in sorted(preloaded))
    return "\n".join([text(skills, load=load, find=find) or CAUTION, "Already loaded:", *texts])


async def id_meant(host: BaseHost, reference: str) -> str:
    """The id of the approved skill that a model means, or else `reference`. Raises if several have that name."""
    catalog = catalog_of(host)
    offer = meant(catalog, await catalog.view(ANYONE), reference)
    return offer.id if offer else reference


async def is_manual(host: BaseHost, skill_id: str) -> bool:
    offer = (await catalog_of(host).view(ANYONE)).by_id.get(skill_id)
    return offer is not None and offer.manual


async def suggested(host: BaseHost, reference: str) -> str:
    return suggestion(await catalog_of(host).view(ANYONE), reference)


async def search(host: BaseHost, query: str, limit: int) -> str:
    catalog = catalog_of(host)
    found = await find(catalog, await catalog.view(ANYONE), query, limit)
    if not found.offers:
        return NO_MATCH
    return f"{len(found.offers)} of {found.total}, by id:\n{listing(found.offers)}"


def catalog_of(host: BaseHost) -> ApprovedCatalog:
    if host not in _catalogs:
        _catalogs[host] = ApprovedCatalog(cast(BaseHost, proxy(host)))
    return _catalogs[host]


@cache
def _summarizer(chars: int) -> Callable[[View], Overview]:
    """One function for each size, since a view remembers a result by the function that gave it."""

    def fits(skills: Overview) -> bool:
        return len(text(skills, load=_LONGEST_NAME, find=_LONGEST_NAME)) <= chars

    return lambda view: overview(view, fits)
