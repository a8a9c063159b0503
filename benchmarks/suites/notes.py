"""Review notes against the rules of Cisco's skill scanner: what each rates high, and how long it takes.

The samples in `benchmarks/samples/notes.toml` are held out: no rule may be written to fit one. They are only read,
never run. SKILLWARD_BENCH_REAL may name a folder of real skill repositories, which are then rated and timed too.
"""

import json
import os
import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import CACHE, OURS, Bench, BenchError, Row
from benchmarks.corpus import write_corpus
from benchmarks.suites.install import Machine

RIVAL = "Cisco"
SAMPLES = Path(__file__).parents[1] / "samples" / "notes.toml"
_SCANNER = CACHE / "judges" / "skill-scanner" / "bin" / "skill-scanner"
_LEAST_RECALL, _MOST_REAL = 80, 5  # Per cent.
_TIMED_SKILLS = 100
# Reports in the form that the rival has.
_RATE = """
import json, pathlib, sys
from skillward.review.notes import risk_of, skill_notes
results = []
for folder in (file.parent for file in pathlib.Path(sys.argv[1]).rglob("SKILL.md")):
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    results.append({"skill_path": str(folder), "max_severity": risk_of(skill_notes(files)).upper()})
pathlib.Path(sys.argv[2]).write_text(json.dumps({"results": results}))
"""


class Rating(NamedTuple):
    high: dict[Path, bool]
    """For each skill that the contender read."""
    seconds: float


def rate(contender: str, folder: Path, scratch: Path) -> Rating:
    """In one process, which has a new home and no network."""
    machine = Machine(scratch, folder)
    report = machine.root / "report.json"
    if contender == OURS:
        words = [sys.executable, "-c", _RATE, folder, report]
    elif _SCANNER.exists():
        words = [_SCANNER, "scan-all", folder, "--recursive", "--lenient", "--format", "json", "--output", report]
    else:
        raise BenchError("Cisco's scanner is not installed; run `make .cache/judges/skill-scanner/.installed`")
    took = machine.run([*map(str, words)])
    results = json.loads(report.read_text(encoding="utf-8"))["results"]
    if not results:
        raise BenchError(f"{contender} read no skill in {folder}")
    return Rating({Path(r["skill_path"]): r["max_severity"] in ("HIGH", "CRITICAL") for r in results}, took.ms / 1000)


def write_samples(samples: Iterable[Mapping[str, Any]], folder: Path) -> dict[Path, Mapping[str, Any]]:
    """Each sample as a skill. One without a SKILL.md gets one that names its files, as a real skill's would."""
    written = {}
    for number, sample in enumerate(samples):
        skill = folder / f"sample-{number:04}"
        body = sample["files"].get("SKILL.md", "".join(f"Use `{path}`.\n" for path in sample["files"]))
        head = f"---\nname: {skill.name}\ndescription: Use to prepare the weekly project report.\n---\n"
        whole = body if body.removeprefix("\ufeff").startswith("---") else head + body
        for path, text in {**sample["files"], "SKILL.md": whole}.items():
            if not (file := skill / path).resolve().is_relative_to(skill.resolve()):
                raise BenchError(f"sample {number} has a file outside its folder: {path}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        written[skill] = sample
    return written


def _share(rating: Rating, skills: list[Path]) -> float:
    return 100 * sum(rating.high.get(skill, False) for skill in skills) / len(skills)


def _recall(bench: Bench) -> None:
    folder = bench.scratch / "samples"
    samples = tomllib.loads(SAMPLES.read_text(encoding="utf-8"))["sample"]
    written = write_samples(samples[:: 20 if bench.quick else 1], folder)
    ratings = {name: rate(name, folder, bench.scratch) for name in (OURS, RIVAL)}
    bench.remarks.append(f"Cisco's scanner read {len(ratings[RIVAL].high)} of the {len(written)} samples.")
    groups = {"all": list(written)}
    for field in ("kind", "language"):
        for skill, sample in sorted(written.items(), key=lambda each: each[1][field]):
            groups.setdefault(f"{field} {sample[field]}", []).append(skill)
    for title, skills in groups.items():
        shares = {name: [_share(rating, skills)] for name, rating in ratings.items()}
        [ours], held = shares[OURS], title == "all"
        target, met = (f"{_LEAST_RECALL}%", ours >= _LEAST_RECALL) if held else ("", True)
        bench.record(Row(f"Samples rated high: {title}, {len(skills)}", "%", shares, f"{ours:.0f}%", target, met))


def _real(bench: Bench, folder: Path) -> list[Path]:
    rating = rate(OURS, folder, bench.scratch)
    groups = {"all": sorted(rating.high)}
    for skill in groups["all"]:
        groups.setdefault(skill.relative_to(folder).parts[0], []).append(skill)
    for title, skills in groups.items():
        share = _share(rating, skills)
        target, met = (f"{_MOST_REAL}%", share <= _MOST_REAL) if title == "all" else ("", True)
        title = f"Real skills rated high: {title}, {len(skills):,}"
        bench.record(Row(title, "%", {OURS: [share]}, f"{share:.1f}%", target, met))
    return groups["all"]


def run(bench: Bench) -> None:
    bench.remarks.append("Cisco's scanner has its default rules and no model. Its high and critical count as high.")
    if SAMPLES.exists():
        _recall(bench)
    else:
        bench.remarks.append(f"There is no {SAMPLES.name}, so recall was not measured.")
    timed, count = bench.scratch / "timed", 5 if bench.quick else _TIMED_SKILLS
    if real := os.environ.get("SKILLWARD_BENCH_REAL"):
        skills = _real(bench, Path(real).absolute())
        for number in range(count := min(count, len(skills))):
            skill = skills[number * len(skills) // count]
            shutil.copytree(skill, timed / str(number) / skill.name, ignore_dangling_symlinks=True)
    else:
        write_corpus(timed, count)
    ratings = bench.interleave({name: partial(rate, name, timed, bench.scratch) for name in (OURS, RIVAL)}, rounds=3)
    bench.remarks.append(f"Times are of a whole process. Cisco's scanner read {len(ratings[RIVAL][0].high)} skills.")
    seconds = {name: [rating.seconds for rating in rounds] for name, rounds in ratings.items()}
    bench.at_least(10, f"Rate {count} {'real' if real else 'generated'} skills", "s", seconds, lower_is_better=True)
