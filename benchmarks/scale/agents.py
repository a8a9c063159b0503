"""Each adapter in its framework's real loop, before a scripted model that answers at once."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.bench import BenchError
from benchmarks.scale.column import Column, Plain
from skillward import Host
from skillward.skill.origin import origins
from tests.agents.frameworks import FRAMEWORKS, Seen


async def measure(column: Column, home: Path, skill: Plain) -> None:
    async def timed(title: str, work: Callable[[], Awaitable[Seen]], rounds: int, *, loads: bool) -> None:
        times = []
        for _ in range(rounds):
            start, seen = perf_counter(), await work()
            times.append((perf_counter() - start) * 1000)
            given = [origin.skill for result in seen.results for origin in origins(result)]
            if "load_skill" not in seen.tools[0] or (loads and given != [skill.id]):
                raise BenchError(f"{title}: the model was not given {skill.id}")
        column.add(title, median(times), flat=rounds > 1)

    load, request = [("load_skill", {"id": skill.id})], f"Use {skill.name}. {skill.description}"
    async with Host(home) as host:
        await timed("Agents: a new `Host` and its first run", FRAMEWORKS[0](host).play, 1, loads=False)
        first = partial(FRAMEWORKS[0](host, preload=True).play, saying=request)
        await timed("Agents: its first preloading, which builds the index", first, 1, loads=False)
        for framework in FRAMEWORKS:
            name, rounds = framework.__name__, 2 * column.rounds + 1
            await timed(
                f"{name}: building an agent, and its first turn",
                lambda f=framework: f(host).play(),
                rounds,
                loads=False,
            )
            await timed(f"{name}: a run that loads a skill", partial(framework(host).play, load), rounds, loads=True)
            preloading = partial(framework(host, preload=True).play, saying=request)
            await timed(f"{name}: a run with preloading", preloading, rounds, loads=False)
