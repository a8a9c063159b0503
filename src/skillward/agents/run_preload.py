"""Which skills the user's messages plainly ask for, to be loaded before the model's first turn."""

from collections.abc import Sequence

from skillward.agents.run_summary import catalog_of
from skillward.catalog.catalog import ANYONE
from skillward.catalog.search.finding import asked_for
from skillward.host.host import BaseHost
from skillward.limits import LIMITS


async def to_preload(host: BaseHost, messages: Sequence[str]) -> list[str]:
    """Ids, those for the latest message first."""
    catalog = catalog_of(host)
    view = await catalog.view(ANYONE)
    latest = reversed(messages[-LIMITS.preload_messages :])
    return [offer.id for message in latest for offer in await asked_for(catalog, view, message)]
