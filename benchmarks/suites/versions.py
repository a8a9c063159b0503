"""What holding approved versions costs: approving from git, listing after skills have moved, and showing an update."""

import json
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, BenchError, Row
from benchmarks.corpus import SIZES, write_corpus
from benchmarks.growth import Growth, cost
from benchmarks.history import git
from benchmarks.homes import LABEL, SKILLWARD, approved_home, environment_of


def run(bench: Bench) -> None:
    sizes = (10, 20) if bench.quick else (100, 1000, 10_000)
    growth = Growth(bench, sizes)
    bench.remarks.append(
        f"A skill has {len(SIZES)} files of {sum(SIZES.values()) // 1024} KiB in all, and the repository is local. The "
        "MB beside a result are the command's peak at the largest size."
    )
    for size in sizes:
        _approve_and_update(partial(growth.add, f"{size:,}"), bench.scratch / f"{size}", size)
    growth.record()
    _list_after_moving(bench, "git", 10 if bench.quick else 150)
    _list_after_moving(bench, "folder", 10 if bench.quick else 1000)


def _approve_and_update(add: Callable[..., None], scratch: Path, size: int) -> None:
    repository, environment = scratch / "repository", environment_of(scratch / "home")
    skill = write_corpus(repository, size)[-1].skill
    _commit(repository)

    def command(title: str, proof: str, *words: str, **options: tuple[int, ...]) -> None:
        add(title, cost([*SKILLWARD, *words], proof, environment, **options))

    cost([*SKILLWARD, "add", LABEL, f"git+{repository.as_uri()}"], "Added", environment)
    command("`list`, first", skill, "list")
    command("`approve --all`, which holds every file", skill, "approve", "--all", LABEL, "--yes")
    add("The skills' own size", size * sum(SIZES.values()) / 1e6, "MB")
    add("The database", sum(file.stat().st_size for file in scratch.glob("home/skillward.db*")) / 1e6, "MB")
    with open(repository / skill / "notes.md", "a", encoding="utf-8") as file:
        file.write("A new last line.\n")
    _commit(repository)
    command("`list`, which finds one update", "the update", "list")
    command("`show` of that update", "+A new last line.", "show", f"{LABEL}:{skill}")
    shutil.rmtree(repository)
    command("The same, with the repository deleted", "+A new last line.", "show", f"{LABEL}:{skill}", exits=(5,))
    command("`load`, with the repository deleted", f"End of {skill} ", "load", f"{LABEL}:{skill}")


def _list_after_moving(bench: Bench, kind: str, count: int) -> None:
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
        bench.record(Row("`git fetch` and `ls-remote` in that `list`", "calls", {}, str(calls), "1", calls == 1))


def _commit(repository: Path) -> None:
    git(repository, "init")
    git(repository, "add", "-A")
    git(repository, "-c", "gc.auto=0", "commit", "-m", "Change skills")
