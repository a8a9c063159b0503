"""Skills as a model first hears of them, in as much detail as a budget allows. Each line names its own origin."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple

from skillward.catalog.view import Offer, View
from skillward.model_tools.naming import short_name
from skillward.skill.origin import tagged
from skillward.skill.rules import DESCRIPTION_CHARS

_MOST_INLINE = 2_000  # More names than this fit no budget, so a large catalog is not even formatted.
_SHORTEST_CHARS = 60  # A shorter piece of a description says little that the name does not.
_HALVED_CHARS = 120  # With less room, two halves would each say nothing.
_TRIGGER = re.compile(r"(?<=[.!?;] )(?:when|use|trigger\w*|invoke) ", re.IGNORECASE)
_WORDY_WHEN = re.compile(
    r"\b(?:(?:\w+ should |always )?use (?:this skill |this |it )?|this skill should be used )"
    r"(?:when(?:ever)?|any time)\b",
    re.IGNORECASE,
)


class Overview(NamedTuple):
    skills: int
    heading: str = ""
    listing: str = ""
    """Empty if not even the names fit."""
    whole: bool = False
    """Whether it has every description in full, so that a search could add nothing."""

    def text(self, find: str) -> str:
        """`find` is the name of the tool that searches."""
        if self.listing:
            return f"{self.heading.format(find=find)}\n{self.listing}"
        return f"There are {self.skills:,} skills, which {find} searches." if self.skills else ""


def listing(offers: Iterable[Offer], *, origin: str = "", chars: int = DESCRIPTION_CHARS) -> str:
    """An id and a description a line. `origin` is the server of offers whose ids have no label."""
    return _tagged((f"{offer.id}: {_shortened(offer.entry.description, chars)}" for offer in offers), origin)


def overview(view: View, fits: Callable[[Overview], bool], *, origin: str = "") -> Overview:
    """Whole descriptions, else the longest ones shortened as little as need be, else every name, else their number."""
    offers = view.for_models
    if not 0 < len(offers) <= _MOST_INLINE:
        return Overview(len(offers))
    origin = "" if offers[0].server else origin

    def shortened(chars: int) -> Overview:
        heading = "Skills, by id. {find} gives whole descriptions:"
        return Overview(len(offers), heading, listing(offers, origin=origin, chars=chars))

    if fits(whole := Overview(len(offers), "Skills, by id:", listing(offers, origin=origin), whole=True)):
        return whole
    lengths = range(_SHORTEST_CHARS, DESCRIPTION_CHARS)
    if fits(shortened(_SHORTEST_CHARS)):
        return shortened(lengths[bisect_left(lengths, True, lo=1, key=lambda n: not fits(shortened(n))) - 1])
    lines = (
        (f"From {server}: " if server else "") + ", ".join(short_name(view, offer) for offer in group)
        for server, group in groupby(offers, lambda offer: offer.server)
    )
    names = Overview(len(offers), "Skills, by name. {find} gives their descriptions:", _tagged(lines, origin))
    return names if fits(names) else Overview(len(offers))


def _tagged(lines: Iterable[str], origin: str) -> str:
    return tagged("\n".join(lines), server=origin, skill="*" if origin else "")


def _shortened(description: str, chars: int) -> str:
    """On one line. Authors say when to use a skill last, so that sentence gets half of the room."""
    text = " ".join(description.split())
    if len(text) <= chars:
        return text
    text = _WORDY_WHEN.sub("When", text)
    if _HALVED_CHARS <= chars < len(text) and (trigger := _TRIGGER.search(text, chars // 2)):
        when = _cut(text[trigger.start() :], chars // 2)
        return f"{_cut(text[: trigger.start() - 1], chars - len(when) - 1)} {when}"
    return _cut(text, chars)


def _cut(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    space = text.rfind(" ", chars * 3 // 4 - 3, chars - 2)
    return text[: space if space > 0 else chars - 3].rstrip(".,") + "..."
