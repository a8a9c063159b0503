"""`skillward serve` against the other servers of skills: requests a second, start-up and memory."""

import random
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import peers
from benchmarks.bench import OURS, Bench
from benchmarks.calls import CONNECTIONS, Call, Load, list_all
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
        size, largest = f"{count:,} skills", bench.quick or count == 10_000
        with ExitStack() as stack:
            ports, seconds, megabytes = {}, {}, {}
            for name in peers.SERVERS:
                command, start = partial(peers.command, name, folder), perf_counter()
                ports[name], process = stack.enter_context(listening(command))
                end = list_all(partial(Call.over_http, port=ports[name]), files)
                seconds[name], megabytes[name] = [end - start], [peak_megabytes(process)]
            _rates(bench, size, ports, files, spread=largest)
        if largest:
            bench.at_least(2, f"Peak memory to a complete listing, {size}", "MB", megabytes, lower_is_better=True)
            bench.at_least(2, f"Start to a complete listing on HTTP, {size}", "s", seconds, lower_is_better=True)
            # The slowest peer takes over a minute to start, so only the two quickest run again.
            rivals = sorted(seconds.keys() - {OURS}, key=seconds.__getitem__)[:2]
            runs = bench.interleave({name: partial(_start, name, folder, files) for name in (OURS, *rivals)})
            bench.at_least(2, f"Start to a complete listing on stdio, {size}", "s", runs, lower_is_better=True)
            runs = bench.interleave({name: partial(_discover, name, folder) for name in (OURS, "empty")}, rounds=5)
            bench.within(0.3, f"Start to server/discover, {size}", "s", runs)


def _rates(bench: Bench, size: str, ports: dict[str, int], files: list[Sample], *, spread: bool) -> None:
    mains = [file for file in files if file.path == "SKILL.md"]
    hot = mains[:: max(1, len(mains) // HOT_SKILLS)]
    scenarios = [(5, "skills/get", [f.get() for f in hot]), (5, "8 KB resources/read", [f.read() for f in hot])]
    if spread:
        assert bench.quick or len(mains) * sum(SIZES.values()) > 4 * LIMITS.body_cache_bytes
        shuffled = random.Random(0).sample(files, len(files))
        scenarios.append((3, "Reads spread over all files", [file.read() for file in shuffled]))
    for times, title, calls in scenarios:
        load = Load(calls, bench.scratch)
        if not bench.quick:
            load.rate(ports["typescript"], 4)  # Node compiles as it goes.
        turns = {name: partial(load.rate, port, 1 if bench.quick else 2) for name, port in ports.items()}
        bench.at_least(times, f"{title}, {size}", "requests/s", bench.interleave(turns))


def _start(server: str, folder: Path, files: list[Sample]) -> float:
    command, start = peers.command(server, folder), perf_counter()
    with started(command) as process:
        return list_all(partial(Call.over_stdio, process=process), files) - start


def _discover(server: str, folder: Path) -> float:
    start = perf_counter()
    with started(peers.command(server, folder)) as process:
        Call("server/discover", {}, "supportedVersions").over_stdio(process)
        return perf_counter() - start
