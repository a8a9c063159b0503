"""Which skills a conversation has loaded, so that a later run has their tools and sends nothing twice.

Anyone can quote a load's text, so text proves nothing here. Only two things count: a result that the conversation
holds as the load tool's own, and what the program saved. Even then the host admits the skill anew.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skillward.agents.run_policy import opening_mark

_PRELOADED = "Preloaded "
_SAVED = re.compile(r"Loaded ([0-9a-f]{32}) ([0-9a-f]{32}) (.+)", re.DOTALL)


class _Load(NamedTuple):
    """Two digests."""

    instructions: str
    reply: str
    """It also tells of the working folder, the tools' names and what is withheld, which can change by themselves."""


class History:
    def __init__(self) -> None:
        self._loads: dict[str, _Load] = {}
        self._results: list[tuple[str, str]] = []
        self._earlier: list[str] = []
        self.preloaded: list[str] = []
        """The ids whose text the latest run had in its instructions."""

    def recall(self, results: Iterable[tuple[str, str]]) -> None:
        self._results += results

    def resume(self, saved: Sequence[str]) -> None:
        self.preloaded += [line.removeprefix(_PRELOADED) for line in saved if line.startswith(_PRELOADED)]
        found = filter(None, map(_SAVED.fullmatch, saved))
        self._add_earlier({each[3]: _Load(each[1], each[2]) for each in found})

    def saved(self) -> list[str]:
        loads = (f"Loaded {load.instructions} {load.reply} {skill_id}" for skill_id, load in self._loads.items())
        return [*loads, *(_PRELOADED + skill_id for skill_id in self.preloaded)]

    def take_earlier(self, load_tool: str) -> list[str]:
        """The ids that earlier runs loaded, each given once."""
        # A refusal may quote the model's argument, so the mark has to open the result.
        marks = ((opening_mark(text), text) for name, text in self._results if name == load_tool)
        self._add_earlier({mark.skill: _Load(_digest(mark.tag), _digest(text)) for mark, text in marks if mark})
        earlier, self._earlier, self._results = self._earlier, [], []
        return earlier

    def has_instructions(self, skill_id: str, tag: str) -> bool:
        """Whether the skill's latest load was of the text that has this opening tag."""
        return skill_id in self._loads and self._loads[skill_id].instructions == _digest(tag)

    def is_repeat(self, skill_id: str, tag: str, reply: str) -> bool:
        """Note a load, and tell whether the one before it said the very same."""
        before, self._loads[skill_id] = self._loads.get(skill_id), _Load(_digest(tag), _digest(reply))
        return before == self._loads[skill_id]

    def _add_earlier(self, loads: dict[str, _Load]) -> None:
        self._earlier += [skill_id for skill_id in loads if skill_id not in self._loads]
        self._loads = loads | self._loads


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
