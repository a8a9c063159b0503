"""Counters for Prometheus. They hold no name of a caller, server or skill, and every label is from a fixed list.

Each worker adds to a row of its own in memory that all share, without a lock, and a scrape sums the rows. A worker
that is restarted carries on in the same row, so no counter falls.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from skillward import errors
from skillward.server.faults import NotServed

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_METHODS = (
    *("other", "server/discover", "skills/list", "skills/get", "resources/list", "resources/read"),
    *("resources/directory/read", "subscriptions/listen", "tools/list", "tools/call"),
)
_STATUSES = (400, 401, 403, 404, 405, 413, 421, 429, 503)
_KINDS: dict[str, type[Exception] | tuple[type[Exception], ...]] = {
    "unknown": (NotServed, errors.UnknownSkill),
    "refused": (errors.UsageError, errors.ToolRefused, errors.ApprovalNeeded),
    "verification": errors.VerificationFailed,
    "upstream": (errors.ServerUnreachable, errors.ServerFault),
    "database": errors.StoreError,
    "other": Exception,
}
_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)
_SLOT_OF = {method.encode(): slot for slot, method in enumerate(_METHODS)}
_REFUSALS, _ERRORS, _BUCKETS, _SECONDS = accumulate((len(_METHODS), len(_STATUSES), len(_KINDS), len(_BOUNDS) + 1))
_ROW = 64  # Whole cache lines.


class Metrics:
    """Make it before the workers are forked; each then calls `work_as`."""

    def __init__(self, workers: int = 1) -> None:
        self._all = memoryview(mmap.mmap(-1, workers * _ROW * 8)).cast("d")
        self.work_as(0)

    def work_as(self, worker: int) -> None:
        self._row = self._all[worker * _ROW : (worker + 1) * _ROW]

    def answered(self, method: bytes, seconds: float) -> None:
        row = self._row
        row[_SLOT_OF.get(method, 0)] += 1.0
        row[_BUCKETS + bisect_left(_BOUNDS, seconds)] += 1.0
        row[_SECONDS] += seconds

    def opened(self, method: bytes) -> None:
        """A stream, which lasts as long as its client likes and so is not timed."""
        self._row[_SLOT_OF.get(method, 0)] += 1.0

    def refused(self, status: int) -> None:
        self._row[_REFUSALS + _STATUSES.index(status)] += 1.0

    def failed(self, error: Exception) -> None:
        self._row[_ERRORS + next(n for n, kind in enumerate(_KINDS.values()) if isinstance(error, kind))] += 1.0

    def page(self, *, ready: bool, waiting: int | None = None) -> bytes:
        from prometheus_client import generate_latest  # Only a scrape needs it.

        self._ready, self._waiting = ready, waiting
        return generate_latest(self)

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        totals = [sum(self._all[slot::_ROW]) for slot in range(_ROW)]
        for name, about, label, values, start in (
            ("requests", "MCP requests that were let in.", "method", _METHODS, 0),
            ("refusals", "Requests that were turned away, by HTTP status.", "status", _STATUSES, _REFUSALS),
            ("errors", "MCP requests and tool calls that failed.", "kind", _KINDS, _ERRORS),
        ):
            counter = CounterMetricFamily(f"skillward_{name}", about, labels=[label])
            for slot, value in enumerate(values, start):
                counter.add_metric([str(value)], totals[slot])
            yield counter
        buckets = list(zip([*map(str, _BOUNDS), "+Inf"], accumulate(totals[_BUCKETS:_SECONDS]), strict=True))
        yield HistogramMetricFamily("skillward_request_seconds", "Time to answer.", buckets, totals[_SECONDS])
        yield GaugeMetricFamily("skillward_ready", "Whether /readyz answers 200.", float(self._ready))
        if self._waiting is not None:
            yield GaugeMetricFamily("skillward_waiting", "Skills that wait for a reviewer.", self._waiting)
