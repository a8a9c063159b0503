"""What a new process costs: servers on stdio as an editor starts them, and commands that open the database or meet MCP.

The floor is the import of the SDK or of SQLAlchemy on our own interpreter, so each target is a margin above that.
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row, Samples
from benchmarks.calls import Call, tool
from benchmarks.corpus import Sample, write_corpus
from benchmarks.growth import cost
from benchmarks.homes import LABEL, SKILLWARD, approved_home
from benchmarks.processes import listening, peak_megabytes, started

_SDK, _SQLALCHEMY = "import mcp", "import sqlalchemy"
_SDK_CLIENT = """
import asyncio, sys
from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension

async def main():
    async with Client(sys.argv[1], extensions=[SkillsClientExtension()]) as client:
        print(*(skill.uri for skill in (await client.extension(SkillsClientExtension).list_skills()).skills))

asyncio.run(main())
"""


class Opening(NamedTuple):
    listed_ms: float
    loaded_ms: float
    megabytes: float


def run(bench: Bench) -> None:
    count = 5 if bench.quick else 50
    bench.remarks += [
        f"The source is a folder of {count} skills. Skillward's first listing is server/discover, tools/list and "
        f"prompts/list, and its first skill is load_skill. Peers get server/discover, skills/list and resources/read.",
        peers.versions(),
    ]
    skill = write_corpus(folder := bench.scratch / "skills", count)[0]
    _servers(bench, folder, skill)
    _commands(bench, folder, skill)


def _servers(bench: Bench, folder: Path, skill: Sample) -> None:
    def ours(command: Sequence[str], skill_id: str, **options: object) -> Opening:
        lists = [Call("tools/list", {}, "load_skill"), Call("prompts/list", {}, skill.skill)]
        return _open(command, lists, tool("load_skill", {"id": skill_id}, skill.proof), **options)

    home = approved_home(bench.scratch / "gateway", folder)
    listing = [Call("skills/list", {}, skill.digest)]
    turns = {
        "gateway": partial(ours, [*SKILLWARD, "gateway"], f"{LABEL}:{skill.skill}", env=home),
        "serve": partial(ours, peers.command(OURS, folder), skill.skill),
        **{name: partial(_open, peers.command(name, folder), listing, skill.read()) for name in ("mcp", "typescript")},
        _SDK: _import_sdk,
    }
    runs = bench.interleave(turns, rounds=5)
    for name, more_ms, more_megabytes in (("gateway", 300, 35), ("serve", 100, 15)):
        shown = {OURS: runs[name]} | {other: runs[other] for other in ("mcp", "typescript", _SDK)}
        for field, title, unit, margin in (
            ("listed_ms", "start to the first listing", "ms", more_ms),
            ("loaded_ms", "start to the first skill", "ms", more_ms),
            ("megabytes", "peak memory by then", "MB", more_megabytes),
        ):
            samples = {who: [getattr(run, field) for run in each] for who, each in shown.items()}
            _above(bench, _SDK, margin, f"`{name}` on stdio, {title}", unit, samples)


def _open(command: Sequence[str], lists: Sequence[Call], load: Call, **options: object) -> Opening:
    start = perf_counter()
    with started(command, **options) as process:
        for call in (Call("server/discover", {}, "supportedVersions"), *lists):
            call.over_stdio(process)
        listed = perf_counter()
        load.over_stdio(process)
        return Opening((listed - start) * 1000, (perf_counter() - start) * 1000, peak_megabytes(process))


def _import_sdk() -> Opening:
    start = perf_counter()
    with started([sys.executable, "-uc", f"{_SDK}; input('done\\n')"]) as process:
        if not process.stdout or process.stdout.readline() != b"done\n":
            raise BenchError("the SDK could not be imported")
        took = (perf_counter() - start) * 1000
        return Opening(took, took, peak_megabytes(process))


def _commands(bench: Bench, folder: Path, skill: Sample) -> None:
    with listening(partial(peers.command, OURS, folder)) as (port, _):
        home = approved_home(bench.scratch / "commands", url := f"http://127.0.0.1:{port}/mcp")
        commands = {
            "servers": ([*SKILLWARD, "servers"], url),
            "list": ([*SKILLWARD, "list"], skill.skill),
            "load": ([*SKILLWARD, "load", f"{LABEL}:{skill.skill}"], skill.proof),
            "mcp client": ([sys.executable, "-c", _SDK_CLIENT, url], skill.skill),
            **{code: ([sys.executable, "-c", code], "") for code in (_SDK, _SQLALCHEMY)},
        }
        runs = bench.interleave({name: partial(cost, *each, home) for name, each in commands.items()}, rounds=5)
    times = {name: [run.ms for run in each] for name, each in runs.items()}
    samples = {OURS: times["servers"], _SQLALCHEMY: times[_SQLALCHEMY]}
    _above(bench, _SQLALCHEMY, 100, "`servers`, which only opens the database", "ms", samples)
    for name in ("list", "load"):
        samples = {OURS: times[name], "mcp client": times["mcp client"], _SDK: times[_SDK]}
        _above(bench, _SDK, 300, f"`{name}`, from an MCP server on HTTP", "ms", samples)


def _above(bench: Bench, floor: str, margin: float, title: str, unit: str, samples: Samples) -> None:
    excess = median(samples[OURS]) - median(samples[floor])
    bench.record(Row(title, unit, samples, f"{excess:+.0f} {unit}", f"+{margin} {unit}", excess <= margin))
