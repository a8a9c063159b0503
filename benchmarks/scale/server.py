"""The main `Host` calls, the gateway's tools and the commands, with `skillward serve` as the source."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks import peers
from benchmarks.bench import OURS, BenchError
from benchmarks.calls import latency_ms, tool
from benchmarks.homes import LABEL, environment_of, gateway
from benchmarks.processes import listening, peak_megabytes
from benchmarks.scale.column import Column, User
from skillward import Host


def measure(column: Column) -> None:
    with listening(partial(peers.command, OURS, column.folder)) as (port, _):
        url, home = f"http://127.0.0.1:{port}/mcp", column.scratch / "program"
        name, path, count = asyncio.run(_calls(column.add, home, url))
        column.add("The catalog", count, "skills")
        _tools(column.add, home, name, path)
        _commands(column, url, name)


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


def _commands(column: Column, url: str, name: str) -> None:
    command, skill, proof = User(column, "person").time, f"{LABEL}:{name}", name.rpartition("/")[2]
    command("`add`, to a new home", "Added", "add", LABEL, url, flat=True)
    command("`list`, first", skill, "list")
    command("`approve --all`", skill, "approve", "--all", LABEL, "--yes")
    command("`list`", skill, "list")
    command("`servers`", url, "servers", flat=True)
    command("`show`", proof, "show", skill, flat=True)
    command("`deny`", "Denied", "deny", skill, flat=True)
    command("`approve`", "Approved", "approve", skill, "--yes", flat=True)
    command("`load`", proof, "load", skill, flat=True)
    command("`vendor`", proof, "vendor", skill, "--to", "vendored", flat=True)
    command("`search`", skill, "search", proof)
    command("`audit`", proof, "audit")
    command("`audit --verify`", "intact", "audit", "--verify")
    command("`lock`", "skillward.lock", "lock")
    command("`lock --check`", "", "lock", "--check")
    command("`remove`", "Removed", "remove", LABEL)
    command("`lock --apply`", "", "lock", "--apply", "--yes")
    command("`audit --prune`", "Moved", "audit", "--prune", "2999-01-01", "--to", "archive.jsonl")
    command("`diff`, folder and server", "", "diff", str(column.folder), url)
    command("`pilot --skill`", proof, "pilot", url, "--skill", name, "--yes", "--report", "report.md")
