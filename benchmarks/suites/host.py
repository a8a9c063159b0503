"""The Python `Host` against the official SDK's client."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter

from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL
from benchmarks.processes import listening
from skillward import Host

Work = Callable[[], Awaitable[int]]


def run(bench: Bench) -> None:
    bench.remarks.append("Clients use asyncio's own loop, over loopback HTTP. The SDK client's cache is off.")
    count = 20 if bench.quick else 10_000
    write_corpus(folder := bench.scratch / "skills", count)
    with (
        listening(partial(peers.command, OURS, folder)) as (ours, _),
        listening(partial(peers.command, "mcp", folder)) as (theirs, _),
    ):
        asyncio.run(_measure(bench, count, *(f"http://127.0.0.1:{port}/mcp" for port in (ours, theirs))))


async def _measure(bench: Bench, count: int, ours: str, theirs: str) -> None:
    loop = asyncio.get_running_loop()

    async def timed(work: Work, expected: int) -> float:
        start = perf_counter()
        if await work() != expected:
            raise BenchError("a client did not get all that it asked for")
        return (perf_counter() - start) * 1000

    async def compare(title: str, ours: Work, theirs: Work, expected: int, each: int = 1) -> None:
        def turn(work: Work) -> float:
            return asyncio.run_coroutine_threadsafe(timed(work, expected), loop).result() / each

        turns = {OURS: partial(turn, ours), "mcp client": partial(turn, theirs)}
        bench.at_least(2, title, "ms", await asyncio.to_thread(bench.interleave, turns, 7), lower_is_better=True)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(theirs, extensions=[SkillsClientExtension()], cache=None))
        sdk = client.extension(SkillsClientExtension)

        async def sdk_list() -> int:
            return len((await sdk.list_skills()).skills)

        for name, url in (("the SDK's server", theirs), ("skillward serve", ours)):
            host = await stack.enter_async_context(Host(bench.scratch / name))
            await host.add(LABEL, url)
            skills = await host.list()

            async def refresh(host: Host = host) -> int:
                return 0 if await host.refresh() else len(await host.list(refresh=False))

            await compare(f"Refresh {count:,} unchanged entries from {name}", refresh, sdk_list, count)

        hot = await host.approve(*skills[:100])
        entries = [(await sdk.get_skill(skill.uri)).skill for skill in hot]

        async def load() -> int:
            return sum([f"End of {skill.name} " in (await host.load(skill.id)).text for skill in hot * 5])

        async def sdk_read() -> int:
            return sum(
                [f"End of {e.name} ".encode() in (await sdk.read_file(e, "SKILL.md")).content for e in entries * 5]
            )

        await load()
        await compare(
            "Cached load with its audit record, against a verified read", load, sdk_read, 5 * len(hot), 5 * len(hot)
        )
