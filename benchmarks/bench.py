"""What a suite measures with: interleaved rounds, targets, and the report.

A machine's speed drifts, so contenders take turns and each figure is the median of its rounds. Compare figures only
within one run.
"""

import json
import os
import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

T = TypeVar("T")

CACHE = Path(__file__).parent.parent / ".cache"
OURS = "skillward"

Samples = dict[str, list[float]]


class BenchError(Exception):
    """A contender gave a wrong answer, or something that the run needs is missing."""


@dataclass
class Row:
    title: str
    unit: str
    samples: Samples
    result: str
    target: str
    met: bool

    def cells(self, columns: list[str]) -> list[str]:
        """Its title, and then a figure for each of `columns` or, without any, ours and the others'."""
        figures = {name: _figure(median(values)) for name, values in self.samples.items()}
        others = ", ".join(f"{name} {figure}" for name, figure in figures.items() if name != OURS)
        measured = [figures.get(column, "") for column in columns] or [figures[OURS], others]
        return [f"{self.title} ({self.unit})", *measured]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Bench:
    def __init__(self, suite: str, scratch: Path, *, quick: bool) -> None:
        self.suite, self.scratch, self.quick = suite, scratch, quick
        self.rows: list[Row] = []
        self.remarks: list[str] = []
        self.columns: list[str] = []
        """If set, each row has a figure for each of these instead of for each contender."""

    def interleave(self, contenders: Mapping[str, Callable[[], T]], rounds: int = 3) -> dict[str, list[T]]:
        """Each contender's results, with the order of turns reversed from round to round."""
        results: dict[str, list[T]] = {name: [] for name in contenders}
        for number in range(1 if self.quick else rounds):
            for name in list(contenders)[:: -1 if number % 2 else 1]:
                results[name].append(contenders[name]())
        return results

    def at_least(self, times: float, title: str, unit: str, samples: Samples, *, lower_is_better: bool = False) -> None:
        """Hold Skillward to `times` the best of the other contenders."""
        ours, others = _medians(samples)
        ratio = min(others) / ours if lower_is_better else ours / max(others)
        self.record(Row(title, unit, samples, f"{ratio:.1f}x", f"{times:g}x", ratio >= times))

    def within(self, margin: float, title: str, unit: str, samples: Samples) -> None:
        """Hold Skillward to at most `margin` above the lowest of the other contenders."""
        ours, others = _medians(samples)
        excess = ours - min(others)
        self.record(Row(title, unit, samples, f"{excess:+.2f} {unit}", f"+{margin:g} {unit}", excess <= margin))

    def record(self, row: Row) -> None:
        self.rows.append(row)
        note(f"{row.title}: {row.result} (target {row.target or 'none'})")

    def save(self, folder: Path) -> str:
        """Write the results as JSON and as Markdown, and return the Markdown."""
        machine = f"{_processor()}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
        lines = [f"## {self.suite}{' (quick: no target is held)' if self.quick else ''}", ""]
        lines += [" ".join([f"{machine}.", *self.remarks]), ""]
        heads = self.columns or ["Skillward", "Others"]
        lines.append(f"| Measure | {' | '.join(heads)} | Result | Target |")
        lines.append(f"|---|{'--:|' * len(heads) if self.columns else '--:|---|'}--:|---|")
        for row in self.rows:
            verdict = "" if self.quick or not row.target else ": met" if row.met else ": MISSED"
            lines.append(f"| {' | '.join(row.cells(self.columns))} | {row.result} | {row.target}{verdict} |")
        report = {"machine": machine, "quick": self.quick, "remarks": self.remarks, "columns": self.columns}
        report["rows"] = [*map(asdict, self.rows)]
        markdown = "\n".join(lines) + "\n"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.suite}.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
        (folder / f"{self.suite}.md").write_text(markdown, encoding="utf-8")
        return markdown


def _medians(samples: Samples) -> tuple[float, list[float]]:
    return median(samples[OURS]), [median(values) for name, values in samples.items() if name != OURS]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
