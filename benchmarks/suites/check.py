"""`skillward check` against a bare Python start, the format's reference validator, and Inspector's `--verify`."""

import compileall
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import skillward
from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.corpus import SIZES, write_corpus
from benchmarks.processes import OTHER_CORES, listening

_JUDGES = Path(__file__).parents[2] / "tests" / "judges" / "node_modules" / ".bin"
_CHECK = [sys.executable, "-m", "skillward", "check"]
_REFERENCE = """
import pathlib, sys, skills_ref
print(sum(not skills_ref.validate(folder) for folder in pathlib.Path(sys.argv[1]).iterdir()), "valid")
"""
_PATHS = """
Read [the rules](references/a.md) and `references/b.md`, then fill in `assets/form.txt`. Edit `src/main.py`.
See notes.md. For the rest, see `references/gone.md`.
"""


def timed(command: Sequence[object], is_right: Callable[[str], bool], **env: str) -> float:
    """The milliseconds that `command` takes, if all that it prints proves the work done."""
    words, start = ["taskset", "-c", OTHER_CORES, *map(str, command)], perf_counter()
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | env)
    elapsed = (perf_counter() - start) * 1000
    if done.returncode or not is_right(done.stdout + done.stderr):
        raise BenchError(f"wrong answer from {' '.join(words)}: {(done.stdout + done.stderr)[-500:]}")
    return elapsed


def ours(target: object, files: int) -> Callable[[], float]:
    return partial(timed, [*_CHECK, target], lambda said: f" and {files:,} files: " in said)


def validator(folder: Path, count: int) -> Callable[[], float]:
    return partial(timed, [sys.executable, "-c", _REFERENCE, folder], lambda said: said == f"{count} valid\n")


def inspector(url: str, count: int, home: Path) -> Callable[[], float]:
    if not (_JUDGES / "mcp-inspector").exists():
        raise BenchError("Inspector is not installed; run `npm install` in tests/judges")

    def is_right(said: str) -> bool:
        reports = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
        return [file["status"] for report in reports for file in report["files"]] == ["verified"] * count * len(SIZES)

    node = _JUDGES / "node" if (_JUDGES / "node").exists() else peers.program("node")
    options = ["--cli", url, "--method", "skills/list", "--verify", "--protocol-era", "modern", "--stored-auth-only"]
    env = {"HOME": str(home), "DO_NOT_TRACK": "1", "NO_UPDATE_NOTIFIER": "1", "MCP_INSPECTOR_SECRET_STORE": "memory"}
    return partial(timed, [node, _JUDGES / "mcp-inspector", *options], is_right, **env)


def run(bench: Bench) -> None:
    bench.remarks.append("Each figure is a whole process. skills-ref reads SKILL.md alone; Skillward reads every file.")
    bench.remarks.append("On a server both verify every file; Skillward also checks their text, the index and tools.")
    # An installer compiles a package, as it did the peers. An editable one may have stale bytecode, or none.
    compileall.compile_dir(Path(skillward.__file__).parent, quiet=1)
    count = 20 if bench.quick else 1000
    write_corpus(folder := bench.scratch / "skills", count)

    bare = partial(timed, [sys.executable, "-c", "pass"], lambda said: not said)
    samples = bench.interleave({OURS: ours(next(folder.iterdir()), len(SIZES)), "bare Python": bare}, rounds=15)
    took, allowed = median(samples[OURS]), 3 * median(samples["bare Python"]) + 100
    bench.record(Row("Check one skill", "ms", samples, f"{took:.0f} ms", f"{allowed:.0f} ms", took <= allowed))

    reference = validator(folder, count)
    samples = bench.interleave({OURS: ours(folder, count * len(SIZES)), "skills-ref": reference})
    bench.at_least(2, f"Check {count:,} skills of five files", "ms", samples, lower_is_better=True)

    shutil.copytree(folder, naming := bench.scratch / "naming")
    for file in naming.glob("*/SKILL.md"):
        file.write_text(file.read_text() + _PATHS)
    checked = partial(timed, [*_CHECK, naming], lambda said: f" files: {count:,} warnings" in said)
    samples = bench.interleave({OURS: checked, "skills-ref": validator(naming, count)})
    bench.at_least(2, "The same, each naming six paths, one of them wrong", "ms", samples, lower_is_better=True)

    for extra in [path for path in folder.glob("*/*") if path.name != "SKILL.md"]:
        shutil.rmtree(extra) if extra.is_dir() else extra.unlink()
    samples = bench.interleave({OURS: ours(folder, count), "skills-ref": reference}, rounds=5)
    bench.at_least(5, f"Check {count:,} skills of one file", "ms", samples, lower_is_better=True)

    count = 10 if bench.quick else 250  # Inspector stops at 256.
    write_corpus(folder := bench.scratch / "served", count)
    with listening(partial(peers.command, OURS, folder)) as (port, _):
        url = f"http://127.0.0.1:{port}/mcp"
        samples = bench.interleave(
            {OURS: ours(url, count * len(SIZES)), "Inspector": inspector(url, count, bench.scratch)}
        )
    bench.at_least(1, f"Check a server of {count} skills", "ms", samples, lower_is_better=True)
