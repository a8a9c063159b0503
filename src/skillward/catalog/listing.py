"""Skills as a model first hears of them: an id and a description a line, under each server's origin tag."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from skillward.catalog.view import Offer
from skillward.skill.origin import tagged

_MOST_INLINE = 200  # More ids than this fit no budget, so a large catalog is not even formatted.
_SHORT_DESCRIPTION_CHARS = 120


def listing(offers: Iterable[Offer], *, origin: str = "", chars: int | None = None) -> str:
    """`origin` stands for the server of offers that name none."""

    def line(offer: Offer) -> str:
        description = " ".join(offer.entry.description.split())
        return f"{offer.id}: {description[:chars]}{'...' if chars and len(description) > chars else ''}"

    groups = groupby(offers, lambda offer: offer.server or origin)
    return "\n".join(tagged("\n".join(map(line, group)), server=server, skill="*") for server, group in groups)


def fitting_listing(offers: Sequence[Offer], fits: Callable[[str], bool], *, origin: str = "") -> str:
    """With whole descriptions if those fit, else with shortened ones, else empty."""
    lengths = (None, _SHORT_DESCRIPTION_CHARS) if len(offers) <= _MOST_INLINE else ()
    return next(filter(fits, (listing(offers, origin=origin, chars=chars) for chars in lengths)), "")
