"""`skillward gateway`, verifying and recording, against the SDK's ungated server and FastMCP's proxy."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.bench import OURS, Bench, Row
from benchmarks.calls import CONNECTIONS, Load, latency_ms, tool
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL, approved_home, gateway
from benchmarks.processes import OTHER_CORES, listening

_SCRIPT = str(Path(__file__).parent.parent / "servers" / "upstream.py")


def run(bench: Bench) -> None:
    bench.remarks += ["The gateway has one core, and its audit is durable, in SQLite.", peers.versions()]
    folder, seconds = bench.scratch / "skills", 1 if bench.quick else 3
    mains = [file for file in write_corpus(folder, 10 if bench.quick else 100) if file.path == "SKILL.md"]
    with ExitStack() as stack:

        def script(*words: str, **options: str) -> int:
            server = listening(lambda port: [peers.python(), _SCRIPT, *words, str(port)], **options)
            return stack.enter_context(server)[0]

        upstream = script("tools", str(folder), cores=OTHER_CORES)
        url = f"http://127.0.0.1:{upstream}/mcp"
        ours, _ = stack.enter_context(gateway(approved_home(bench.scratch / "home", url)))
        sdk, _ = stack.enter_context(listening(partial(peers.command, "mcp", folder)))
        proxy = script("proxy", url)

        direct = Load([file.read() for file in mains], bench.scratch)
        reads = Load([file.read(f"{LABEL}/") for file in mains], bench.scratch)
        loading = [tool("load_skill", {"id": f"{LABEL}:{f.skill}"}, f.read().proof, f.read().size) for f in mains]
        loads = Load(loading, bench.scratch)
        latency_ms(ours, loading)  # So that every file is held.
        turns = {OURS: partial(reads.rate, ours, seconds), "mcp, no gate": partial(direct.rate, sdk, seconds)}
        bench.at_least(2, "Approved, held 8 KB reads", "requests/s", bench.interleave(turns, 5))
        # The proxy slows down as connections are added, so it gets the number that suits it best, and longer turns.
        direct.rate(proxy, seconds, 1)
        best = 1 if bench.quick else max((1, 2, 4, 8), key=partial(direct.rate, proxy, 4))
        bench.remarks.append(f"wrk has {CONNECTIONS} connections, and for the proxy {best}, the best of 1, 2, 4 and 8.")
        turns = {
            OURS: partial(loads.rate, ours, seconds),
            "fastmcp proxy": partial(direct.rate, proxy, 2 * seconds, best),
        }
        bench.at_least(50, "load_skill, against a proxied read", "requests/s", bench.interleave(turns))

        handle, prices = loading[0].over_http(ours)["structuredContent"]["handle"], {"prices": [4000, 321]}
        through = tool("call_skill_tool", {"handle": handle, "tool": "total", "arguments": prices}, "4321")
        turns = {
            OURS: partial(latency_ms, ours, [through] * 300),
            "direct": partial(latency_ms, upstream, [tool("total", prices, "4321")] * 300),
        }
        bench.within(3, "call_skill_tool, median", "ms", bench.interleave(turns))
    _search(bench, 50 if bench.quick else 10_000)


def _search(bench: Bench, count: int) -> None:
    """Every skill matches every query, which is the most work that a search can be."""
    write_corpus(folder := bench.scratch / "many", count)
    with (
        listening(partial(peers.command, OURS, folder), cores=OTHER_CORES) as (upstream, _),
        gateway(approved_home(bench.scratch / "large", f"http://127.0.0.1:{upstream}/mcp")) as (port, _),
    ):
        numbers = range(10, count, count // 50)
        queries = [tool("find_skills", {"query": f"check an order, task {n}"}, f"skill-{n:06}") for n in numbers]
        samples = bench.interleave({OURS: partial(latency_ms, port, queries)}, 5)
    took = median(samples[OURS])
    bench.record(Row(f"find_skills over HTTP, {count:,} skills", "ms", samples, f"{took:.1f} ms", "5 ms", took <= 5))
