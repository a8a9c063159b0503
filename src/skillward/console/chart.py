"""Loads and refusals over time, as the geometry of a bar chart."""

import math
from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

_MOST_BARS = 72


class Bar(NamedTuple):
    label: str
    loads: int
    refusals: int
    others: int


class Chart(NamedTuple):
    bars: list[Bar]
    unit: str
    top: int
    """A round, even number that no bar passes."""


def chart(hours: Iterable[tuple[str, int, int, int]], since: date, until: date) -> Chart:
    days = max((until - since).days + 1, 1)
    if days * 24 <= _MOST_BARS:
        step, unit = 1, "hour"
        labels = [f"{since + timedelta(days=hour // 24)} {hour % 24:02}:00" for hour in range(days * 24)]
    else:
        width = math.ceil(days / _MOST_BARS)
        step, unit = width * 24, "day" if width == 1 else f"{width:,} days"
        labels = [str(since + timedelta(days=day)) for day in range(0, days, width)]
    bars = [Bar(label, 0, 0, 0) for label in labels]
    for hour, loads, refusals, others in hours:
        try:
            index = ((date.fromisoformat(hour[:10]) - since).days * 24 + int(hour[11:])) // step
            bar = bars[index]
            bars[index] = Bar(bar.label, bar.loads + loads, bar.refusals + refusals, bar.others + others)
        except (ValueError, IndexError):  # An edited record, which verifying the chain reports.
            continue
    highest = max(2, *(bar.loads + bar.refusals + bar.others for bar in bars))
    scale = 10 ** int(math.log10(highest))
    return Chart(bars, unit, next(n * scale for n in range(1, 11) if n * scale >= highest and n * scale % 2 == 0))
