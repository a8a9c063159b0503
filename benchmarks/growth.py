"""One measure at several sizes of catalog, held to how it may grow, and commands timed with their peak memory.

A linear measure's time and memory for each skill grow by at most `_SLACK` between the two largest sizes. A flat one
takes at most `_SLACK` times as long at the largest size as at the smallest. A command's result also has its memory.
"""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.bench import Bench, BenchError, Row, Samples, note
from tests.support.terminal import typing

_SLACK = 1.5  # For noise, and for a larger catalog fitting the processor's caches less well.
_NOISE = {"ms": 5, "s": 0.005, "µs": 0, "MB": 0, "skills": 0}
# A child's peak memory starts at its parent's, so a small process stands between us and the command.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, sum(usage[:2]), usage.ru_maxrss, os.waitstatus_to_exitcode(status),
      file=sys.stderr)
"""


class Cost(NamedTuple):
    ms: float
    megabytes: float
    processor_ms: float


def cost(
    words: Sequence[str],
    proof: str,
    environment: dict[str, str],
    *,
    exits: Sequence[int] = (0,),
    under: Sequence[str] = (),
    cwd: Path | None = None,
    typed: str | None = None,
) -> Cost:
    """Run a command, whose output must hold `proof`. `under` is a launcher, whose own cost is left out.

    With `typed`, its input is a terminal on which that line has been typed.
    """
    command = [*under, sys.executable, "-S", "-c", _STOPWATCH, *words]
    with nullcontext(subprocess.DEVNULL) if typed is None else typing([typed]) as given:
        done = subprocess.run(
            command, env=environment, cwd=cwd, stdin=given, capture_output=True, text=True, timeout=600
        )
    *_, seconds, processor, kibibytes, code = done.stderr.split()
    if int(code) not in exits or proof not in done.stdout + done.stderr:
        raise BenchError(f"{' '.join(words)} exited with {code}, wanting {proof!r}: {done.stderr[-500:]}")
    return Cost(float(seconds) * 1000, int(kibibytes) * 1024 / 1e6, float(processor) * 1000)


class Growth:
    """Figures by measure and column. The columns of `sizes` are held to targets; any other is only shown."""

    def __init__(self, bench: Bench, sizes: Sequence[int]) -> None:
        self._bench, self._sizes = bench, (sizes := [*sizes] * (2 if len(sizes) == 1 else 1))
        self._figures: dict[tuple[str, str, bool], Samples] = {}
        self._peaks: dict[str, Samples] = {}
        bench.remarks.append("Columns are numbers of skills.")

    def add(self, column: str, title: str, figure: float | Cost, unit: str = "ms", *, flat: bool = False) -> None:
        """`flat` is for work on one skill, or on none."""
        if column not in self._bench.columns:
            self._bench.columns.append(column)
        processor = ""
        if isinstance(figure, Cost):
            processor = f", {figure.processor_ms:,.0f} on a processor"
            self._peaks.setdefault(title, {}).setdefault(column, []).append(figure.megabytes)
            figure = figure.ms
        self._figures.setdefault((title, unit, flat), {}).setdefault(column, []).append(figure)
        note(f"{column}: {title}: {figure:,.1f} {unit}{processor}")

    def record(self) -> None:
        columns = [f"{size:,}" for size in self._sizes]
        allowed = _SLACK * self._sizes[-1] / self._sizes[-2]
        for (title, unit, flat), samples in self._figures.items():
            figures = [median(samples[column]) for column in columns]
            base = figures[0] if flat else figures[-2]
            met = figures[-1] <= base * (_SLACK if flat else allowed) + _NOISE[unit]
            result = f"{figures[-1] / base:.1f}x"
            if title in self._peaks:
                *_, before, peak = (max(self._peaks[title][column]) for column in columns)
                met, result = met and peak <= before * allowed, f"{result}, {peak:,.0f} MB"
            self._bench.rows.append(Row(title, unit, samples, result, "flat" if flat else "linear", met))
