"""`skillward serve` against the other servers of skills: requests a second, start-up and memory."""

import random
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError
from benchmarks.calls import CONNECTIONS, Call, Load
from benchmarks.corpus import SIZES, Sample, write_corpus
from benchmarks.processes import listening, peak_megabytes, started
from skillward.limits import LIMITS

HOT_SKILLS = 100


def run(bench: Bench) -> None:
    method = f"Servers share one core. HTTP load is wrk with {CONNECTIONS} connections, and every reply is checked."
    bench.remarks += [method, peers.versions()]
    for count in (20,) if bench.quick else (100, 10_000):
        folder = bench.scratch / f"skills-{count}"
        files = write_corpus(folder, count)
        largest = bench.quick or count == 10_000
        _rates(bench, folder, files, spread=largest)
        if largest:
            _starts(bench, folder, files)


def _rates(bench: Bench, folder: Path, files: list[Sample], *, spread: bool) -> None:
    mains = [file for file in files if file.path == "SKILL.md"]
    hot = mains[:: max(1, len(mains) // HOT_SKILLS)]
    scenarios = [(5, "skills/get", [f.get() for f in hot]), (5, "8 KB resources/read", [f.read() for f in hot])]
    if spread:
        assert bench.quick or len(mains) * sum(SIZES.values()) > 4 * LIMITS.body_cache_bytes
        shuffled = random.Random(0).sample(files, len(files))
        scenarios.append((3, "Reads spread over all files", [file.read() for file in shuffled]))
    with ExitStack() as stack:
        ports = {name: stack.enter_context(listening(partial(peers.command, name, folder))) for name in peers.SERVERS}
        for port in ports.values():
            hot[0].get().over_http(port)  # Ours listens before its first scan is done.
        for times, title, calls in scenarios:
            load = Load(calls, bench.scratch)
            if not bench.quick:
                for name, port in ports.items():
                    load.rate(port, 4 if name == "typescript" else 1)  # Node compiles as it goes.
            turns = {name: partial(load.rate, port, 1 if bench.quick else 2) for name, port in ports.items()}
            bench.at_least(times, f"{title}, {len(mains):,} skills", "requests/s", bench.interleave(turns))


def _starts(bench: Bench, folder: Path, files: list[Sample]) -> None:
    size = f"{len(files) // len(SIZES):,} skills"
    runs = bench.interleave({name: partial(_list_all, name, folder, files) for name in peers.SERVERS}, rounds=2)
    for column, (title, unit) in enumerate([("Start to a complete listing on stdio", "s"), ("Peak memory", "MB")]):
        samples = {name: [figures[column] for figures in results] for name, results in runs.items()}
        bench.at_least(2, f"{title}, {size}", unit, samples, lower_is_better=True)
    turns = {name: partial(_discover, name, folder) for name in (OURS, "empty")}
    bench.within(0.3, f"Start to server/discover, {size}", "s", bench.interleave(turns, rounds=5))


def _list_all(server: str, folder: Path, files: list[Sample]) -> tuple[float, float]:
    command, listed = peers.command(server, folder), []
    start = perf_counter()
    with started(command) as process:
        page = Call("skills/list", {}).over_stdio(process)
        listed += page["skills"]
        while cursor := page.get("nextCursor"):
            page = Call("skills/list", {"cursor": cursor}).over_stdio(process)
            listed += page["skills"]
        figures = perf_counter() - start, peak_megabytes(process)
    if sorted(file["digest"] for skill in listed for file in skill["resources"]) != sorted(f.digest for f in files):
        raise BenchError(f"the listing of {server} does not match the files on disk")
    return figures


def _discover(server: str, folder: Path) -> float:
    start = perf_counter()
    with started(peers.command(server, folder)) as process:
        Call("server/discover", {}, "supportedVersions").over_stdio(process)
        return perf_counter() - start
