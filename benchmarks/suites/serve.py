"""`skillward serve` against the other servers of skills: requests a second, start-up and memory.

SKILLWARD_BENCH_REAL may name a folder of real skill repositories, which gets rows of its own.
"""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Samples
from benchmarks.calls import CONNECTIONS, Call, Load, list_all
from benchmarks.corpus import SIZES, Sample, by_language, copy_real, write_corpus
from benchmarks.processes import LIFETIME_SECONDS, Process, TooSlow, listening, peak_megabytes, started
from benchmarks.prose import LANGUAGES
from skillward.limits import LIMITS

TIMES = 7
HOT_SKILLS = 100
# A peer has this long to start, or so many times our own start if that is longer.
_START_SECONDS, _START_TIMES = 30, 10
_FAR_BEHIND = 4


def run(bench: Bench) -> None:
    bench.remarks += [
        f"Servers share one core. HTTP load is wrk with {CONNECTIONS} connections, and every reply is checked.",
        "After one round only Skillward and the best peer go on. A peer with under a quarter of that one's rate",
        "sits out the later rows of its catalog. A catalog has the four languages in equal shares.",
        peers.versions(),
    ]
    earlier: dict[str, Samples] = {}
    for count in (20,) if bench.quick else (100, 10_000):
        files = write_corpus(folder := bench.scratch / f"skills-{count}", count, languages=LANGUAGES)
        size, largest = f"{count:,} skills", bench.quick or count == 10_000
        with _serving(bench, size, folder, files) as race:
            race.earlier = earlier
            for language, mains in by_language(files).items():
                hot = mains[:: max(1, len(mains) // HOT_SKILLS)]
                race.run(f"skills/get, {language.title}", [file.get() for file in hot])
                race.run(f"8 KB resources/read, {language.title}", [file.read() for file in hot])
            if largest:
                assert bench.quick or count * sum(SIZES.values()) > 4 * LIMITS.body_cache_bytes
                shuffled = random.Random(0).sample(files, len(files))
                race.run("Reads spread over all files", [file.read() for file in shuffled])
        if largest:
            _starts(bench, race, folder, files)
        if count <= HOT_SKILLS:
            _stdio_reads(bench, folder, [file.read() for file in files if file.path == "SKILL.md"])
    if real := os.environ.get("SKILLWARD_BENCH_REAL"):
        files = copy_real(Path(real), folder := bench.scratch / "real", 20 if bench.quick else None)
        with _serving(bench, f"{len(files):,} real skills", folder, files) as race:
            race.run("skills/get", [file.get() for file in files])
            race.run("resources/read of each SKILL.md", [file.read() for file in files])


class _Race:
    """Every server over one catalog."""

    def __init__(self, bench: Bench, size: str) -> None:
        self._bench, self.size = bench, size
        self.ports: dict[str, int] = {}
        self.seconds: Samples = {}
        self.megabytes: Samples = {}
        self._warm = bench.quick
        self.earlier: dict[str, Samples] = {}
        """By title, the rates on a smaller catalog. They stand in for a peer that has not started on this one."""

    def run(self, title: str, calls: list[Call]) -> None:
        bench, load = self._bench, Load(calls, self._bench.scratch)
        if not self._warm and "typescript" in self.ports:
            self._warm = bool(load.rate(self.ports["typescript"], 4))  # Node compiles as it goes.
        turns = {name: partial(load.rate, port, 1) for name, port in self.ports.items()}
        samples = bench.interleave(turns, 1)
        best = max(samples.keys() - {OURS}, key=samples.__getitem__)
        self.ports = {name: port for name, port in self.ports.items() if _is_near(samples, name, best)}
        for name, rates in ({} if bench.quick else bench.interleave({n: turns[n] for n in (best, OURS)}, 2)).items():
            samples[name] += rates
        before, self.earlier[title] = self.earlier.get(title, {}), samples.copy()
        samples |= {f"{name} (on the smaller catalog)": before[name] for name in before.keys() - self.seconds.keys()}
        bench.at_least(TIMES, f"{title}, {self.size}", "requests/s", samples)


def _is_near(samples: Samples, name: str, best: str) -> bool:
    return name == OURS or samples[name][0] * _FAR_BEHIND >= samples[best][0]


@contextmanager
def _serving(bench: Bench, size: str, folder: Path, files: list[Sample]) -> Iterator[_Race]:
    race = _Race(bench, size)
    with ExitStack() as stack:
        for name in peers.SERVERS:
            command, start = partial(peers.command, name, folder), perf_counter()
            within = max(_START_SECONDS, _START_TIMES * race.seconds[OURS][0]) if race.seconds else LIFETIME_SECONDS
            try:
                port, process = stack.enter_context(listening(command, within=within))
            except TooSlow:
                bench.remarks.append(f"With {size}, {name} had not started after {within:.0f} s, and is left out.")
                continue
            end = list_all(partial(Call.over_http, port=port), files)
            race.ports[name], race.seconds[name], race.megabytes[name] = port, [end - start], [peak_megabytes(process)]
        if len(race.ports) < 2:
            raise BenchError(f"with {size}, no peer started in time")
        yield race


def _starts(bench: Bench, race: _Race, folder: Path, files: list[Sample]) -> None:
    size, seconds = race.size, race.seconds
    bench.at_least(2, f"Peak memory to a complete listing, {size}", "MB", race.megabytes, lower_is_better=True)
    bench.at_least(2, f"Start to a complete listing on HTTP, {size}", "s", seconds, lower_is_better=True)
    rival = min(seconds.keys() - {OURS}, key=seconds.__getitem__)
    runs = bench.interleave({name: partial(_start, name, folder, files) for name in (OURS, rival)}, rounds=2)
    bench.at_least(2, f"Start to a complete listing on stdio, {size}", "s", runs, lower_is_better=True)
    runs = bench.interleave({name: partial(_discover, name, folder) for name in (OURS, "empty")}, rounds=5)
    bench.within(0.3, f"Start to server/discover, {size}", "s", runs)


def _start(server: str, folder: Path, files: list[Sample]) -> float:
    command, start = peers.command(server, folder), perf_counter()
    with started(command) as process:
        return list_all(partial(Call.over_stdio, process=process), files) - start


def _discover(server: str, folder: Path) -> float:
    start = perf_counter()
    with started(peers.command(server, folder)) as process:
        Call("server/discover", {}, "supportedVersions").over_stdio(process)
        return perf_counter() - start


def _stdio_reads(bench: Bench, folder: Path, calls: list[Call]) -> None:
    """One after another, as an editor asks."""

    def turn(process: Process) -> float:
        return median(timed(call, process) for call in calls * 3)

    def timed(call: Call, process: Process) -> float:
        start = perf_counter()
        call.over_stdio(process)
        return (perf_counter() - start) * 1000

    with ExitStack() as stack:
        names = (OURS, "mcp", "typescript")
        servers = {name: stack.enter_context(started(peers.command(name, folder))) for name in names}
        for process in servers.values():
            turn(process)
        samples = bench.interleave({name: partial(turn, process) for name, process in servers.items()}, 5)
    bench.at_least(1, "8 KB resources/read on stdio, all languages", "ms", samples, lower_is_better=True)
