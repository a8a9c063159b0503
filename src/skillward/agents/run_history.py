"""Which skills a conversation has loaded, so that a later run has their tools and sends nothing twice.

Anyone can quote a load's text, so text proves nothing here. Only two things count: a result that the conversation
holds as the load tool's own, and what the program saved. Even then the host admits the skill anew.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skillward.agents.run_policy import opening_mark
from skillward.skill.origin import Origin

UPDATED = "It has been updated since you last had it, so read again any of its files or parts that you need."
_PRELOADED = re.compile(r"Preloaded (\S*) (.+)", re.DOTALL)
_SAVED = re.compile(r"Loaded ([0-9a-f]{32}) ([0-9a-f]{32}) (\S*) (.+)", re.DOTALL)


class _Load(NamedTuple):
    """Two digests and a version."""

    instructions: str
    reply: str
    """It also tells of the working folder, the tools' names and what is withheld, which can change by themselves."""
    version: str
    """A fingerprint or its start. Empty if the instructions were all that the skill had."""


class History:
    def __init__(self) -> None:
        self._loads: dict[str, _Load] = {}
        self._results: list[tuple[str, str]] = []
        self._earlier: list[str] = []
        self.preloaded: dict[str, str] = {}
        """By id, the fingerprint of each skill that was preloaded for this conversation. The latest comes first."""

    def recall(self, results: Iterable[tuple[str, str]]) -> None:
        self._results += results

    def resume(self, saved: Sequence[str]) -> None:
        self.preloaded |= {each[2]: each[1] for each in filter(None, map(_PRELOADED.fullmatch, saved))}
        found = filter(None, map(_SAVED.fullmatch, saved))
        self._add_earlier({each[4]: _Load(each[1], each[2], each[3]) for each in found})

    def saved_loads(self) -> list[str]:
        return [f"Loaded {' '.join(load)} {skill_id}" for skill_id, load in self._loads.items()]

    def saved_preloads(self) -> list[str]:
        return [f"Preloaded {fingerprint} {skill_id}" for skill_id, fingerprint in self.preloaded.items()]

    def take_earlier(self, load_tool: str) -> list[str]:
        """The ids that earlier runs loaded, each given once."""
        # A refusal may quote the model's argument, so the mark has to open the result.
        marks = ((opening_mark(text), text) for name, text in self._results if name == load_tool)
        self._add_earlier({mark.skill: _recalled(mark, text) for mark, text in marks if mark})
        earlier, self._earlier, self._results = self._earlier, [], []
        return earlier

    def has_instructions(self, skill_id: str, tag: str) -> bool:
        """Whether the skill's latest load was of the text that has this opening tag."""
        return skill_id in self._loads and self._loads[skill_id].instructions == _digest(tag)

    def is_updated(self, skill_id: str, fingerprint: str) -> bool:
        """Whether the conversation last had another version of the skill."""
        load = self._loads.get(skill_id)
        return not fingerprint.startswith(self.preloaded.get(skill_id, load.version if load else ""))

    def is_repeat(self, skill_id: str, tag: str, reply: str, version: str) -> bool:
        """Note a load, and tell whether the one before it said the very same."""
        before = self._loads.get(skill_id)
        self._loads[skill_id] = now = _Load(_digest(tag), _digest(reply), version)
        self.preloaded.pop(skill_id, None)
        return before is not None and before.reply == now.reply

    def _add_earlier(self, loads: dict[str, _Load]) -> None:
        self._earlier += [skill_id for skill_id in loads if skill_id not in self._loads]
        self._loads = loads | self._loads


def _recalled(mark: Origin, reply: str) -> _Load:
    tag = mark._replace(version="").tag
    return _Load(_digest(tag), _digest(reply.removesuffix(f"\n{UPDATED}")), mark.version)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
