"""`skillward gateway`, verifying and recording, against the SDK's ungated server and FastMCP's proxy."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.bench import OURS, Bench, Row
from benchmarks.calls import CONNECTIONS, Call, Load, latency_ms, tool
from benchmarks.corpus import Sample, by_language, write_corpus
from benchmarks.homes import LABEL, approved_home, gateway
from benchmarks.processes import OTHER_CORES, listening
from benchmarks.prose import LANGUAGES

_SCRIPT = str(Path(__file__).parent.parent / "servers" / "upstream.py")


def run(bench: Bench) -> None:
    bench.remarks += ["The gateway has one core, and its audit is durable, in SQLite.", peers.versions()]
    files = write_corpus(folder := bench.scratch / "skills", 12 if bench.quick else 100, languages=LANGUAGES)
    with ExitStack() as stack:

        def script(*words: str, **options: str) -> int:
            server = listening(lambda port: [peers.python(), _SCRIPT, *words, str(port)], **options)
            return stack.enter_context(server)[0]

        upstream = script("tools", str(folder), cores=OTHER_CORES)
        url = f"http://127.0.0.1:{upstream}/mcp"
        ours, _ = stack.enter_context(gateway(approved_home(bench.scratch / "home", url)))
        sdk, _ = stack.enter_context(listening(partial(peers.command, "mcp", folder)))
        proxy = script("proxy", url)

        everything = Load([file.read() for file in files if file.path == "SKILL.md"], bench.scratch)
        # The proxy slows down as connections are added, so it gets the number that suits it best, and longer turns.
        everything.rate(proxy, 1, 1)
        best = 1 if bench.quick else max((1, 2, 4), key=partial(everything.rate, proxy, 2))
        bench.remarks.append(f"wrk has {CONNECTIONS} connections, and for the proxy {best}, the best of 1, 2 and 4.")
        proxied = bench.interleave({"fastmcp proxy": partial(everything.rate, proxy, 2, best)})

        for language, mains in by_language(files).items():
            direct = Load([file.read() for file in mains], bench.scratch)
            reads = Load([file.read(f"{LABEL}/") for file in mains], bench.scratch)
            loads = Load(loading := [*map(_load, mains)], bench.scratch)
            latency_ms(ours, loading)  # So that every file is held.
            turns = {OURS: partial(reads.rate, ours, 1), "mcp, no gate": partial(direct.rate, sdk, 1)}
            bench.at_least(3, f"Approved, held 8 KB reads, {language.title}", "requests/s", bench.interleave(turns))
            samples = bench.interleave({OURS: partial(loads.rate, ours, 1)}) | proxied
            bench.at_least(50, f"load_skill, {language.title}, against a proxied read", "requests/s", samples)

        handle, prices = loading[0].over_http(ours)["structuredContent"]["handle"], {"prices": [4000, 321]}
        through = tool("call_skill_tool", {"handle": handle, "tool": "total", "arguments": prices}, "4321")
        turns = {
            OURS: partial(latency_ms, ours, [through] * 300),
            "direct": partial(latency_ms, upstream, [tool("total", prices, "4321")] * 300),
        }
        bench.within(3, "call_skill_tool, median", "ms", bench.interleave(turns))
    _search(bench, 50 if bench.quick else 10_000)


def _load(file: Sample) -> Call:
    return tool("load_skill", {"id": f"{LABEL}:{file.skill}"}, file.proof, file.size)


def _search(bench: Bench, count: int) -> None:
    """A query matches every skill of its language."""
    write_corpus(folder := bench.scratch / "many", count, ["SKILL.md"], LANGUAGES)
    with (
        listening(partial(peers.command, OURS, folder), cores=OTHER_CORES) as (upstream, _),
        gateway(approved_home(bench.scratch / "large", f"http://127.0.0.1:{upstream}/mcp")) as (port, _),
    ):
        for turn, language in enumerate(LANGUAGES):
            numbers = range(12 + turn, count, len(LANGUAGES) * max(1, count // 200))
            queries = [tool("find_skills", {"query": language.query.format(n)}, f"skill-{n:06}") for n in numbers]
            samples = bench.interleave({OURS: partial(latency_ms, port, queries)}, 5)
            took, title = median(samples[OURS]), f"find_skills over HTTP, {language.title}, {count:,} skills"
            bench.record(Row(title, "ms", samples, f"{took:.1f} ms", "5 ms", took <= 5))
