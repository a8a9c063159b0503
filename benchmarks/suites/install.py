"""`skillward install` against `npx skills`, and `sync` with nothing to do against a bare Python start.

SKILLWARD_BENCH_REAL may name a folder of repositories, with or without their `.git`. If some have anthropics or
ComposioHQ in their names, the others are left out. Without it the skills are generated. Every command runs in a network
namespace, with none of our environment.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import skillward
from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.corpus import write_corpus
from benchmarks.growth import Cost, cost
from benchmarks.homes import SKILLWARD

RIVAL = "npx skills"
_OUR_OPTIONS = ["--agent", "claude-code", "--agent", "codex", "--grant", "exec", "--grant", "allowed-tools", "--yes"]
_RIVAL_OPTIONS = ["--full-depth", "--skill", "*", "-a", "claude-code", "-a", "codex", "-y"]
_FOLDERS = (".claude/skills", ".agents/skills")
_REMOTE = "https://git.example.test/team/skills.git"
_REPORTED = ("anthropics", "ComposioHQ")  # A small repository and a large one, whose figures are in the docs.
_SHARE = 0.9  # Of a real repository, each contender may leave out a few skills, such as a template or a duplicate.


@cache
def _new_namespace() -> list[str]:
    for options in (["--net"], ["--net", "--map-root-user"]):
        words = [peers.program("unshare"), *options]
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    raise BenchError("a network namespace needs root or unprivileged user namespaces")


class Machine:
    """A new home and an empty project, in which `_REMOTE` leads to `checkout`."""

    def __init__(self, scratch: Path, checkout: Path) -> None:
        self.root = Path(mkdtemp(dir=scratch))
        self.home, self.project = self.root / "home", self.root / "project"
        self.home.mkdir()
        self.project.mkdir()
        settings = f'[url "{checkout.as_uri()}"]\ninsteadOf = {_REMOTE}\n'
        settings += "[uploadpack]\nallowFilter = true\n"  # As GitHub and GitLab have it.
        (self.home / ".gitconfig").write_text(settings, encoding="utf-8")
        self._environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root),
            "PATH": f"{Path(peers.program('git')).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "PYTHONPATH": str(Path(skillward.__file__).parents[1]),
        }

    def run(self, words: Sequence[str], proof: str = "", exits: Sequence[int] = (0,)) -> Cost:
        return cost(words, proof, self._environment, exits=exits, under=[*_new_namespace(), f"--wd={self.project}"])


class Corpus:
    """A checkout of skills, and what each contender made of it."""

    def __init__(self, bench: Bench, name: str, checkout: Path) -> None:
        self._bench, self._checkout = bench, checkout
        self._skills = [file.parent for file in checkout.rglob("SKILL.md")]
        self._bytes = _size(self._skills)
        self._title = f"{name}, {len(self._skills):,} skills"
        self._installed: dict[str, int] = {}
        self._latest: dict[str, Machine] = {}

    def measure(self) -> None:
        bench, rounds = self._bench, 5 if len(self._skills) < 100 else 3
        for way, source in (("a folder", str(self._checkout)), ("git", _REMOTE)):
            runs = bench.interleave({name: partial(self._install, name, source) for name in (OURS, RIVAL)}, rounds)
            times = {name: [run.ms for run in each] for name, each in runs.items()}
            bench.at_least(2, f"Install {self._title}, from {way}", "ms", times, lower_is_better=True)
            peaks = {name: [run.megabytes for run in each] for name, each in runs.items()}
            bench.at_least(1, f"Peak memory for {self._title}, from {way}", "MB", peaks, lower_is_better=True)
        counts = " and ".join(f"{name} installed {count:,}" for name, count in self._installed.items())
        bench.remarks.append(f"Of {self._title}, {counts}.")
        self._sync(self._latest[OURS])

    def _install(self, contender: str, source: str) -> Cost:
        if earlier := self._latest.get(contender):
            shutil.rmtree(earlier.root)
        machine = self._latest[contender] = Machine(self._bench.scratch, self._checkout)
        if contender == OURS:
            machine.run([*SKILLWARD, "list"])  # Creates the home and its database.
            words = [*SKILLWARD, "install", source, *_OUR_OPTIONS]
        else:
            machine.run([*peers.installer(), "list"])  # Fills Node's compile cache, as any earlier use would have.
            words = [*peers.installer(), "add", source, *_RIVAL_OPTIONS]
        os.sync()  # Otherwise a contender that flushes its own writes would pay for the last turn's too.
        spent = machine.run(words, "Installed", exits=(0, 1))  # Leaving a skill out is a failure, so the files decide.
        for folder in _FOLDERS:
            skills = [file.parent for file in (machine.project / folder).glob("*/SKILL.md")]
            if len(skills) < _SHARE * len(self._skills) or _size(skills) < _SHARE * self._bytes:
                raise BenchError(
                    f"{contender} put {len(skills):,} skills, {_size(skills):,} bytes, of {self._title} in {folder}"
                )
            self._installed[contender] = len(skills)
        return spent

    def _sync(self, machine: Machine) -> None:
        machine.run([*SKILLWARD, "sync", "--check"])
        commands = {OURS: [*SKILLWARD, "sync", "--quiet"], "bare Python": [sys.executable, "-c", "pass"]}
        machine.run(commands[OURS])
        runs = self._bench.interleave({name: partial(machine.run, words) for name, words in commands.items()}, 15)
        times = {name: [run.ms for run in each] for name, each in runs.items()}
        took, allowed = median(times[OURS]), 3 * median(times["bare Python"]) + 100
        title = f"Sync {self._title}, with nothing to do"
        self._bench.record(Row(title, "ms", times, f"{took:.0f} ms", f"{allowed:.0f} ms", took <= allowed))


def _size(skills: Sequence[Path]) -> int:
    return sum(
        file.stat().st_size for file in {file for skill in skills for file in skill.rglob("*") if file.is_file()}
    )


def _generated(scratch: Path, count: int) -> Path:
    write_corpus((checkout := scratch / f"generated-{count}") / "skills", count)
    return _committed(scratch, checkout)


def _real(scratch: Path, folder: Path) -> Path:
    if (folder / ".git").exists():
        return folder
    return _committed(scratch, shutil.copytree(folder, scratch / folder.name, symlinks=True))


def _committed(scratch: Path, checkout: Path) -> Path:
    machine = Machine(scratch, checkout)
    git = [peers.program("git"), "-C", str(checkout), "-c", "user.name=Author", "-c", "user.email=author@example.test"]
    for words in (["init"], ["add", "."], ["commit", "--message", "Add the skills"]):
        machine.run([*git, *words])
    return checkout


def run(bench: Bench) -> None:
    bench.remarks.append(
        f"Each figure is a whole process that installs for Claude Code and Codex into an empty project. The rival is "
        f"{' on '.join(peers.INSTALLER_PACKAGES)}, run without npx. Skillward's home exists, and has never seen the "
        f"source. Git fetches from this disk. Memory is the peak of the largest process, which may be git."
    )
    if real := os.environ.get("SKILLWARD_BENCH_REAL"):
        folders = [folder for folder in sorted(Path(real).resolve().glob("*/")) if any(folder.rglob("SKILL.md"))]
        if not folders:
            raise BenchError(f"SKILLWARD_BENCH_REAL should name a folder of repositories, and {real} holds none")
        folders = [folder for folder in folders if any(owner in folder.name for owner in _REPORTED)] or folders
        checkouts = [(folder.name, _real(bench.scratch, folder)) for folder in folders]
    else:
        bench.remarks.append("The skills are generated, since SKILLWARD_BENCH_REAL names no folder of checkouts.")
        checkouts = [("generated", _generated(bench.scratch, count)) for count in ([5] if bench.quick else [18, 864])]
    for name, checkout in checkouts:
        Corpus(bench, name, checkout).measure()
