"""A form that is sent twice, as by a double click, is carried out once."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from skillward.console.request_checks import Fields
from skillward.skill.entry import digest_json

_REMEMBERED = 16  # A second click comes at once, but other tabs may send forms between the two.


@dataclass
class Submission:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    outcome: str = ""
    """What the person was told, once it was carried out."""
    left: object = None
    """The state that it left. The outcome is true only as long as that lasts."""


class Submissions:
    """One session's latest forms."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, Submission] = OrderedDict()

    def of(self, form: Fields) -> Submission:
        submission = self._latest.setdefault(key := digest_json(form.multi_items()), Submission())
        self._latest.move_to_end(key)
        if len(self._latest) > _REMEMBERED:
            self._latest.popitem(last=False)
        return submission
