"""Which of a source's changes get an audit record, so that one that never rests cannot fill the database.

Every change takes effect whether or not it is recorded, and every decision and delivery names its own version.
"""

import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from skillward.limits import LIMITS
from skillward.store.audit.chain import Record, now


class News(NamedTuple):
    record: Record
    topics: tuple[Hashable, ...]
    """It is recorded if any of these has some of its allowance left, and counts against each."""
    needs: Hashable = None
    """A topic that must have some left too."""


class Allowance:
    """How often this process has recorded each topic today. All that one look at a source finds counts once."""

    def __init__(self) -> None:
        self._day, self._used = "", Counter[Hashable]()
        self._lock = threading.Lock()

    def choose(self, found: Iterable[News]) -> list[News]:
        """Those to record. The last that a topic gets says so."""
        chosen = []
        with self._lock:
            if (day := now()[:10]) != self._day:
                self._day, self._used = day, Counter()
            for news in found:
                left = LIMITS.recorded_changes - min(self._used[topic] for topic in news.topics)
                if left > 0 and self._used[news.needs] < LIMITS.recorded_changes:
                    detail = news.record.detail | {"last_today": True} if left == 1 else news.record.detail
                    chosen.append(news._replace(record=replace(news.record, detail=detail)))
        return chosen

    def spend(self, recorded: Iterable[News]) -> None:
        """Once they are committed, so that a failing database uses nothing up."""
        with self._lock:
            self._used.update({topic for news in recorded for topic in news.topics})
