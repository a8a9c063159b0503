"""Which skill a model means. A name counts only where one skill has it, and an id is never read as a name."""

from collections.abc import Sequence
from unicodedata import normalize

from skillward.catalog.catalog import Catalog
from skillward.catalog.view import Offer, View
from skillward.errors import UnknownSkill, UsageError

_SUGGESTIONS = 10


def meant(catalog: Catalog, view: View, reference: str) -> Offer | None:
    """By its id, its plain name, `PLUGIN:NAME`, or the name that its author gave it. Raises if several have it."""
    if offer := view.named(reference):
        return offer
    if (exact := catalog.id_under_label(reference)) is not None:
        return view.by_id.get(exact)
    offers = _named(view, reference)
    if len(offers) > 1:
        raise UsageError(f"{len(offers)} skills have that name. Give an id: {_ids(offers)}.", rule="ambiguous")
    return offers[0] if offers else None


def manual_only() -> UnknownSkill:
    return UnknownSkill("Only a person can start that skill. Tell the user, and go on without it.", rule="manual-only")


def suggestion(view: View, reference: str) -> str:
    """For a reference that led nowhere: the skills that have the name in which it ends."""
    offers = [offer for offer in _named(view, reference.replace("/", ":").rpartition(":")[2]) if not offer.manual]
    return f" Did you mean {_ids(offers)}?" if offers else ""


def short_name(view: View, offer: Offer) -> str:
    """The shortest reference that `meant` takes for `offer`."""
    name = offer.entry.name
    return name if _named(view, name) == [offer] and view.named(name) in (None, offer) else offer.id


def _named(view: View, name: str) -> list[Offer]:
    return view.derived(_by_name).get(_folded(name), [])


def _by_name(view: View) -> dict[str, list[Offer]]:
    """A skill's own name goes before another's second name, and a skill for models before one for people."""
    found: dict[str, list[Offer]] = {}
    for offers in ([offer for offer in view.offers if offer.listed and offer.manual], view.for_models):
        own: dict[str, list[Offer]] = {}
        other: dict[str, list[Offer]] = {}
        for offer in offers:
            own.setdefault(offer.entry.name, []).append(offer)
            for name in {*map(_folded, offer.names)}:
                other.setdefault(name, []).append(offer)
        found |= other | own
    return found


def _folded(name: str) -> str:
    return normalize("NFC", name.strip().casefold())


def _ids(offers: Sequence[Offer]) -> str:
    return " or ".join(offer.id for offer in offers[:_SUGGESTIONS])
