"""Every command, tool, adapter and main page at 10, 1,000 and 10,000 skills, from each kind of source.

SKILLWARD_BENCH_REAL may name a folder of real skill repositories, which gets a column of its own.
SKILLWARD_BENCH_SIZES may give other numbers of skills, such as `10,2000`.
"""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import OURS, Bench, Row
from benchmarks.corpus import write_corpus
from benchmarks.growth import Growth, cost
from benchmarks.homes import SKILLWARD
from benchmarks.scale import agents, moving, pages, repository, server, team
from benchmarks.scale.column import Column


def run(bench: Bench) -> None:
    sizes = [*map(int, os.environ.get("SKILLWARD_BENCH_SIZES", "10" if bench.quick else "10,1000,10000").split(","))]
    growth = Growth(bench, sizes)
    bench.remarks.append(
        "Rows up to `pilot` have `skillward serve` on loopback as their source, and the later ones a git repository on "
        "this disk, unless they name another."
    )
    _help(bench)
    folders = {f"{size:,}": bench.scratch / f"skills-{size}" for size in sizes}
    for size, folder in zip(sizes, folders.values(), strict=True):
        write_corpus(folder, size)
    if real := os.environ.get("SKILLWARD_BENCH_REAL"):
        folders["Real"] = Path(real).absolute()
    for name, folder in folders.items():
        (scratch := bench.scratch / name).mkdir()
        column = Column(partial(growth.add, name), folder, scratch, rounds=1 if bench.quick else 3)
        server.measure(column)
        reviewer, skill, other = repository.measure(column)
        team.measure(column, reviewer, other)
        asyncio.run(agents.measure(column, reviewer.home, other))
        pages.measure(column, reviewer, skill)
    growth.record()
    moving.measure(bench, "git", 5 if bench.quick else 150)
    moving.measure(bench, "folder", 5 if bench.quick else 1000)


def _help(bench: Bench) -> None:
    words = {OURS: [*SKILLWARD, "--help"], "python": [sys.executable, "-c", "print('Usage')"]}
    runs = bench.interleave({name: partial(cost, line, "Usage", {**os.environ}) for name, line in words.items()}, 15)
    ours, bare = (median(run.ms for run in runs[name]) for name in words)
    result, limit = f"{ours:.0f} ms; Python {bare:.0f} ms", 3 * bare + 100
    bench.record(Row("`--help`", "ms", {}, result, f"{limit:.0f} ms", ours <= limit))
