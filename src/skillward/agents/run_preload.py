"""Which skills to load before the model's first turn. Their text goes in the instructions, which no history keeps.

So each run searches the user's earlier messages again, and a conversation keeps what was preloaded for it.
"""

from collections.abc import Iterable, Sequence

from skillward.agents.run_summary import catalog_of
from skillward.catalog.catalog import ANYONE
from skillward.catalog.search.finding import asked_for
from skillward.host.host import BaseHost
from skillward.limits import LIMITS


async def to_preload(host: BaseHost, messages: Sequence[str], earlier: Iterable[str]) -> list[str]:
    """Ids, those for the latest message first. `earlier` were preloaded for messages that may be out of sight."""
    catalog = catalog_of(host)
    view = await catalog.view(ANYONE)
    latest = reversed(messages[-LIMITS.preload_messages :])
    offers = [offer for message in latest for offer in await asked_for(catalog, view, message)]
    offers += [offer for skill_id in earlier if (offer := view.by_id.get(skill_id)) and not offer.manual]
    return [*dict.fromkeys(offer.id for offer in offers)][: LIMITS.preloaded_skills]
