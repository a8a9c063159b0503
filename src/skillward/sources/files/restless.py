"""Pass on each change at once, except where something keeps changing, as a log does. No I/O, and no clock.

After a few changes in a row, the pause before the next one is passed on doubles each time. None is lost: the last is
passed on once the location has been still for a while, and that also ends its pauses.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from skillward.limits import LIMITS
from skillward.skill.uri import SKILL_FILE

_NAMES_IN_A_FOLDER = 32  # Further ones count as their folder, or ever new names would escape.


@dataclass(slots=True)
class _Streak:
    changed: float
    passed: int = 0
    paused_until: float = 0
    crowded: bool = False
    """Of a folder: whether it stands for every new name in it."""


class Restless:
    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}
        self._names: Counter[str] = Counter()
        self._held: set[str] = set()
        self._tidied = 0.0

    def note(self, locations: Iterable[str], now: float) -> bool:
        """Returns whether any of them is due."""
        if now > self._tidied + LIMITS.still_seconds:
            recent = now - LIMITS.still_seconds
            self._streaks = {at: s for at, s in self._streaks.items() if s.changed > recent or at in self._held}
            self._names, self._tidied = Counter(at.rpartition("/")[0] for at in self._streaks), now
        is_due = False
        for location in locations:
            folder, _, name = location.rpartition("/")
            if crowded := location not in self._streaks and name != SKILL_FILE and self._is_crowded(folder):
                location = folder
            streak = self._streaks.get(location)
            if not streak:
                self._names[location.rpartition("/")[0]] += 1
            if not streak or now >= streak.changed + LIMITS.still_seconds:
                streak = self._streaks[location] = _Streak(now)
            streak.changed, streak.crowded = now, streak.crowded or crowded
            self._held.add(location)
            is_due |= now >= streak.paused_until
        return is_due

    def next_due(self) -> float | None:
        return min(map(self._due, self._held), default=None)

    def take(self, now: float, *, everything: bool = False) -> set[str]:
        """What is due, or `everything` that is held."""
        due = {location for location in self._held if self._due(location) <= now}
        for streak in map(self._streaks.__getitem__, due):
            streak.passed += 1
            if (excess := streak.passed - LIMITS.prompt_changes) >= 0:
                streak.paused_until = now + min(2 ** min(excess, 32), LIMITS.restless_seconds)
        taken = self._held if everything else due
        self._held = self._held - taken
        return taken

    def _is_crowded(self, folder: str) -> bool:
        return self._names[folder] >= _NAMES_IN_A_FOLDER or (folder in self._streaks and self._streaks[folder].crowded)

    def _due(self, location: str) -> float:
        streak = self._streaks[location]
        return min(streak.paused_until, streak.changed + LIMITS.still_seconds)
