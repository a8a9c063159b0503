"""`list` after every approved skill has moved to another folder."""

import json
import subprocess
from pathlib import Path

from benchmarks.bench import Bench, BenchError, Row
from benchmarks.corpus import write_corpus
from benchmarks.git import git
from benchmarks.growth import cost
from benchmarks.homes import LABEL, SKILLWARD, approved_home


def measure(bench: Bench, kind: str, count: int) -> None:
    root, trace = bench.scratch / kind / "source", bench.scratch / kind / "trace"
    write_corpus(root / "before", count)
    if kind == "git":
        _commit(root)
    environment = approved_home(root.with_name("home"), f"git+{root.as_uri()}" if kind == "git" else root)
    still = cost([*SKILLWARD, "list"], f"{LABEL}:before/", environment)
    (root / "before").rename(root / "after")
    if kind == "git":
        _commit(root)
    moved = cost([*SKILLWARD, "list"], f"{LABEL}:after/", environment | {"GIT_TRACE": str(trace)})
    listed = json.loads(subprocess.check_output([*SKILLWARD, "list", "--json"], env=environment))
    if sorted(row["status"] for row in listed) != sorted(
        ["pending", "approved" if kind == "git" else "unusable"] * count
    ):
        raise BenchError(f"the skills that moved in the {kind} source do not have the expected statuses")
    title = f"`list` after moving {count:,} approved skills in a {kind} source"
    result = f"{moved.ms:,.0f} ms; {still.ms:,.0f} ms before the move"
    bench.record(Row(title, "ms", {}, result, "3x", moved.ms <= 3 * still.ms))  # It then lists twice as many.
    if kind == "git":
        calls = sum(trace.read_text().count(f"built-in: git {name} ") for name in ("ls-remote", "fetch"))
        bench.record(Row("`git fetch` and `ls-remote` in that `list`", "calls", {}, str(calls), "2", calls == 2))


def _commit(repository: Path) -> None:
    git(repository, "init")
    git(repository, "add", "-A")
    git(repository, "-c", "gc.auto=0", "commit", "-m", "Change skills")
