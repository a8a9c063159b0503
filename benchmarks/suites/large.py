"""Serving, the gateway and search at 100,000 skills, against the same at 10,000."""

import asyncio
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

from benchmarks import peers
from benchmarks.bench import OURS, Bench
from benchmarks.calls import Call, Load, latency_ms, list_all, tool
from benchmarks.corpus import Sample, write_corpus
from benchmarks.growth import Growth, cost
from benchmarks.homes import LABEL, SKILLWARD, environment_of, gateway
from benchmarks.processes import OTHER_CORES, listening, peak_megabytes
from skillward import Host

Add = Callable[..., None]


def run(bench: Bench) -> None:
    sizes = (20, 40) if bench.quick else (10_000, 100_000)
    growth = Growth(bench, sizes)
    bench.remarks.append(
        "Each server has one core. A skill has one file, and matches every search. Load is spread over 100 skills."
    )
    for size in sizes:
        folder, home, add = (
            bench.scratch / f"skills-{size}",
            bench.scratch / f"{size}",
            partial(growth.add, f"{size:,}"),
        )
        files = write_corpus(folder, size, ["SKILL.md"])  # Writing and deleting more files takes minutes.
        hot = random.Random(0).sample([file for file in files if file.path == "SKILL.md"], min(size, 100))
        start = perf_counter()
        with listening(partial(peers.command, OURS, folder)) as (port, process):
            add(
                "`serve`, start to a complete listing", list_all(partial(Call.over_http, port=port), files) - start, "s"
            )
            add("`serve`, peak memory by then", peak_megabytes(process), "MB")
            _reads(bench, add, "serve", port, [file.read() for file in hot])
            _searches(add, "serve", port, hot)
            add("`serve`, peak memory with search", peak_megabytes(process), "MB")
            os.sched_setaffinity(process.pid, map(int, OTHER_CORES.split(",")))  # It now only feeds the gateway.
            asyncio.run(_approve(add, home, f"http://127.0.0.1:{port}/mcp"))
            _gateway(bench, add, home, hot)
    growth.record()


async def _approve(add: Add, home: Path, url: str) -> None:
    async with Host(home) as host:
        await host.add(LABEL, url)
        start, skills, listed = perf_counter(), await host.list(), perf_counter()
        await host.approve(*skills)
        add("`Host.list`, first", listed - start, "s")
        add("`Host.approve`, all", perf_counter() - listed, "s")


def _gateway(bench: Bench, add: Add, home: Path, hot: list[Sample]) -> None:
    reads, start = [file.read(f"{LABEL}/") for file in hot[1:]], perf_counter()
    with gateway(environment_of(home)) as (port, process), ThreadPoolExecutor(1) as pool:
        reads[0].over_http(port)
        add("`gateway`, start to the first read", perf_counter() - start, "s")
        _searches(add, "gateway", port, hot)
        latency_ms(port, reads)  # So that every file is held.
        _reads(bench, add, "gateway", port, reads)
        denial = pool.submit(cost, [*SKILLWARD, "deny", f"{LABEL}:{hot[0].skill}"], "Denied", environment_of(home))
        waits, end = [], None
        while not end or perf_counter() < end:
            waits.append(latency_ms(port, reads[:1]))
            end = end or (denial.done() and perf_counter() + 2)
            sleep(0.005)
        add("`deny`", denial.result())
        add("`gateway`, slowest read around a denial", max(waits))
        add("`gateway`, peak memory", peak_megabytes(process), "MB")


def _reads(bench: Bench, add: Add, name: str, port: int, reads: list[Call]) -> None:
    load = Load(reads, bench.scratch)
    for _ in range(1 if bench.quick else 3):
        add(f"`{name}`, one 8 KB read under load", 1e6 / load.rate(port, 1), "µs", flat=True)


def _searches(add: Add, name: str, port: int, hot: list[Sample]) -> None:
    queries = [tool("find_skills", {"query": f"check an order, {file.skill}"}, file.skill) for file in hot]
    add(f"`{name}`, first search", latency_ms(port, queries[:1]) / 1000, "s")
    add(f"`{name}`, search", latency_ms(port, queries))
