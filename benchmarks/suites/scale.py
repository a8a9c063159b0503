"""Every command, tool and main `Host` call at 10, 1,000 and 10,000 skills.

SKILLWARD_BENCH_REAL may name a folder of real skill repositories, which gets a column of its own.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.calls import latency_ms, tool
from benchmarks.corpus import write_corpus
from benchmarks.growth import Growth, cost
from benchmarks.homes import LABEL, SKILLWARD, environment_of, gateway
from benchmarks.processes import listening, peak_megabytes
from skillward import Host


def run(bench: Bench) -> None:
    sizes = (3, 10) if bench.quick else (10, 1000, 10_000)
    growth = Growth(bench, sizes)
    bench.remarks.append(
        "The source is `skillward serve` on loopback, unless it is called a folder. The MB are a command's peak at "
        "the largest size."
    )
    _help(bench)
    folders = {f"{size:,}": bench.scratch / f"skills-{size}" for size in sizes}
    for size, folder in zip(sizes, folders.values(), strict=True):
        write_corpus(folder, size)
    if real := os.environ.get("SKILLWARD_BENCH_REAL"):
        folders["Real"] = Path(real).absolute()
    for column, folder in folders.items():
        (scratch := bench.scratch / column).mkdir()
        with listening(partial(peers.command, OURS, folder)) as (port, _):
            url, add = f"http://127.0.0.1:{port}/mcp", partial(growth.add, column)
            name, path, count = asyncio.run(_calls(add, scratch / "program", url))
            _tools(add, scratch / "program", name, path)
            _commands(add, scratch, url, str(folder), name, rounds=1 if bench.quick else 3)
        if column == "Real":
            bench.remarks.append(f"Real is {count:,} skills of real repositories.")
    growth.record()


def _help(bench: Bench) -> None:
    words = {OURS: [*SKILLWARD, "--help"], "python": [sys.executable, "-c", "print('Usage')"]}
    runs = bench.interleave({name: partial(cost, line, "Usage", {**os.environ}) for name, line in words.items()}, 15)
    ours, bare = (median(run.ms for run in runs[name]) for name in words)
    result, limit = f"{ours:.0f} ms; Python {bare:.0f} ms", 3 * bare + 100
    bench.record(Row("`--help`", "ms", {}, result, f"{limit:.0f} ms", ours <= limit))


async def _calls(add: Callable[..., None], home: Path, url: str) -> tuple[str, str, int]:
    """Leaves every usable skill approved. Returns the path of a plain one, one of its files, and how many there are."""

    async def timed(title: str, work: Callable[[], Awaitable[Any]], *, rounds: int = 1, flat: bool = False) -> Any:
        times = []
        for _ in range(rounds):
            start, result = perf_counter(), await work()
            times.append((perf_counter() - start) * 1000)
        add(f"`Host.{title}", median(times), flat=flat)
        return result

    async with Host(home) as host:
        await host.add(LABEL, url)
        for failure in (await host.refresh()).values():
            raise BenchError(failure.for_people())
        skills = await timed("list`, refreshing", host.list, rounds=3)
        approved = await timed("approve`, all", partial(host.approve, *(s for s in skills if not s.rule)))
        plain = [skill for skill in approved if not skill.ungranted and len(skill.entry.files) > 1]
        skill = plain[len(plain) // 2]
        async with host.watching():  # As a long-running program does.
            await host.watched_registry()
            await timed("inspect`", partial(host.inspect, skill.id), rounds=5, flat=True)
            loaded = await timed("load`", partial(host.load, skill.id), rounds=51, flat=True)
            await timed("read`", partial(host.read, loaded, loaded.files[0]), rounds=51, flat=True)
            if skill.name not in loaded.text:
                raise BenchError(f"{skill.id} was loaded without its name")

        async def decide() -> None:
            await host.approve(*await host.deny(skill.id))

        await timed("deny`, then `approve`", decide, rounds=5, flat=True)
    return skill.id.partition(":")[2], loaded.files[0], len(skills)


def _tools(add: Callable[..., None], home: Path, name: str, path: str) -> None:
    start, proof = perf_counter(), name.rpartition("/")[2]
    with gateway(environment_of(home)) as (port, process):
        find, load = tool("find_skills", {"query": proof}, proof), tool("load_skill", {"id": f"{LABEL}:{name}"}, proof)
        find.over_http(port)
        add("`gateway`, start to the first search", (perf_counter() - start) * 1000)
        handle = load.over_http(port)["structuredContent"]["handle"]
        add("`find_skills`", latency_ms(port, [find] * 200))
        add("`load_skill`", latency_ms(port, [load] * 200), flat=True)
        read = tool("read_skill_file", {"handle": handle, "path": path}, path)
        add("`read_skill_file`", latency_ms(port, [read] * 200), flat=True)
        add("`gateway`, peak memory", peak_megabytes(process), unit="MB")


def _commands(add: Callable[..., None], scratch: Path, url: str, folder: str, name: str, rounds: int) -> None:
    environment, skill, lock = environment_of(scratch / "person"), f"{LABEL}:{name}", str(scratch / "skillward.lock")
    proof = name.rpartition("/")[2]

    def command(title: str, proof: str, *words: str, flat: bool = False, **options: Any) -> None:
        add(title, cost([*SKILLWARD, *words], proof, environment, **options), flat=flat)

    command("`add`, to a new home", "Added", "add", LABEL, url, flat=True)
    command("`list`, first", skill, "list")
    command("`approve --all`", skill, "approve", "--all", LABEL, "--yes")
    command("`list`", skill, "list")
    for _ in range(rounds):
        command("`servers`", url, "servers", flat=True)
        command("`show`", proof, "show", skill, flat=True)
        command("`deny`", "Denied", "deny", skill, flat=True)
        command("`approve`", "Approved", "approve", skill, "--yes", flat=True)
        command("`load`", proof, "load", skill, flat=True)
    command("`vendor`", proof, "vendor", skill, "--to", str(scratch / "vendored"), flat=True)
    command("`search`", skill, "search", proof)
    command("`audit`", proof, "audit")
    command("`audit --verify`", "intact", "audit", "--verify")
    command("`lock`", "skillward.lock", "lock", lock)
    command("`lock --check`", "", "lock", "--check", lock)
    command("`remove`", "Removed", "remove", LABEL)
    command("`lock --apply`", "", "lock", "--apply", "--yes", lock)
    command("`diff`, folder and server", "", "diff", folder, url)
    command("`pilot --skill`", proof, "pilot", url, "--skill", name, "--yes", "--report", str(scratch / "report.md"))

    environment = environment_of(scratch / "local")
    cost([*SKILLWARD, "add", LABEL, folder], "Added", environment)
    command("`list`, first, of a folder", skill, "list")
    command("`approve`, of a folder", "Approved", "approve", skill, "--yes")
    command("`load`, of a folder", proof, "load", skill)
