"""The Python `Host` against the official SDK's client."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from statistics import median
from time import perf_counter

from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row, Samples
from benchmarks.calls import Call
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL
from benchmarks.processes import listening
from skillward import Host, Limits

Work = Callable[[], Awaitable[int]]

_SDK = "mcp client"


def run(bench: Bench) -> None:
    bench.remarks.append(
        "Clients use asyncio's own loop, over loopback HTTP. The SDK's client has the SDK's server, and no cache."
    )
    for measure, count in ((_refreshes, 10_000), (_loads, 100)):
        count = 20 if bench.quick else count
        write_corpus(folder := bench.scratch / measure.__name__, count)
        with (
            listening(partial(peers.command, OURS, folder)) as (ours, _),
            listening(partial(peers.command, "mcp", folder)) as (theirs, _),
        ):
            asyncio.run(measure(bench, count, ours, theirs))


async def _refreshes(bench: Bench, count: int, ours: int, theirs: int) -> None:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(_client(theirs))

        async def sdk_list() -> int:
            return len((await client.extension(SkillsClientExtension).list_skills()).skills)

        async def bare_list() -> int:
            pages = [Call("skills/list", {}).over_http(theirs)]
            while cursor := pages[-1].get("nextCursor"):
                pages.append(Call("skills/list", {"cursor": cursor}).over_http(theirs))
            return sum(len(page["skills"]) for page in pages)

        async def refresh(host: Host) -> int:
            return 0 if await host.refresh() else len(await host.list(refresh=False))

        turns: dict[str, Work] = {_SDK: sdk_list, "bare HTTP": bare_list}
        for name, port in ((OURS, ours), ("mixed", theirs)):
            host = await stack.enter_async_context(Host(bench.scratch / name))
            await host.add(LABEL, _url(port))
            await host.refresh()
            turns[name] = partial(refresh, host)
        samples = await _interleave(bench, turns, count, rounds=3)
    title, sdk = f"Refresh {count:,} unchanged entries from", {_SDK: samples[_SDK]}
    bench.at_least(2, f"{title} `skillward serve`", "ms", {OURS: samples[OURS], **sdk}, lower_is_better=True)
    # No client can be quicker than that server, whose own time bare HTTP shows.
    _show(bench, f"{title} the SDK's server", {OURS: samples["mixed"], **sdk, "bare HTTP": samples["bare HTTP"]})


async def _loads(bench: Bench, count: int, ours: int, theirs: int) -> None:
    home, always_stale = bench.scratch / "home", Limits(fresh_min_seconds=0, fresh_max_seconds=0)
    async with _client(theirs) as client, Host(home) as watching, Host(home, limits=always_stale) as asking:
        sdk = client.extension(SkillsClientExtension)
        await watching.add(LABEL, _url(ours))
        skills = await watching.approve(*await watching.list()) * 5
        entries = (await sdk.list_skills()).skills * 5

        async def load(host: Host) -> int:
            return sum([f"End of {skill.name} " in (await host.load(skill.id)).text for skill in skills])

        async def sdk_read() -> int:
            return sum([f"End of {e.name} ".encode() in (await sdk.read_file(e, "SKILL.md")).content for e in entries])

        async with watching.watching():
            await load(watching)  # So that every file is held.
            turns = {OURS: partial(load, watching), "stale": partial(load, asking), _SDK: sdk_read}
            samples = await _interleave(bench, turns, 5 * count, rounds=5, each=5 * count)
    stale, title = samples.pop("stale"), "Load of held bytes with its audit record, against a verified read"
    bench.at_least(2, f"{title}, while `watching`", "ms", samples, lower_is_better=True)
    _show(bench, "The same, when the entry and tools must first be asked for again", samples | {OURS: stale})


async def _interleave(bench: Bench, turns: dict[str, Work], expected: int, *, rounds: int, each: int = 1) -> Samples:
    loop = asyncio.get_running_loop()

    async def timed(work: Work) -> float:
        start = perf_counter()
        if await work() != expected:
            raise BenchError("a client did not get all that it asked for")
        return (perf_counter() - start) * 1000 / each

    def turn(work: Work) -> float:
        return asyncio.run_coroutine_threadsafe(timed(work), loop).result()

    return await asyncio.to_thread(
        bench.interleave, {name: partial(turn, work) for name, work in turns.items()}, rounds
    )


def _show(bench: Bench, title: str, samples: Samples) -> None:
    bench.record(Row(title, "ms", samples, f"{median(samples[_SDK]) / median(samples[OURS]):.1f}x", "", True))


def _client(port: int) -> Client:
    return Client(_url(port), extensions=[SkillsClientExtension()], cache=None)


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}/mcp"
