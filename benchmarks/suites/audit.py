"""What keeping the audit costs: growth while a source never rests, and pruning."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks.bench import OURS, Bench, Row
from benchmarks.growth import cost
from benchmarks.homes import SKILLWARD, environment_of
from skillward import Host, Record
from skillward.limits import LIMITS
from skillward.store.audit import chain
from skillward.store.database import Database

_FILES = 300
_DAY = 86_400
_CHANGES = 2 * LIMITS.recorded_changes + 2  # A skill that comes and goes has two kinds of record.
_CASES = {
    "A log in a pending skill": ("pending", False),
    "A log in a changed skill": ("stop", False),
    "A log in a denied skill": ("denied", False),
    "A log in an update that waits": ("keep", False),
    "A pending skill comes and goes": ("pending", True),
    "An approved skill comes and goes": ("stop", True),
}


def run(bench: Bench) -> None:
    bench.remarks.append(
        f"SQLite. Growth is of the pages in use, for a skill of {_FILES} files that changes every second: {_CHANGES} "
        "changes are measured, and the rate of as many more is carried on for the rest of the day."
    )
    for number, (title, case) in enumerate(list(_CASES.items())[: 1 if bench.quick else None]):
        first, second = asyncio.run(_growth(bench.scratch / f"growth{number}", *case))
        megabytes = (first + second / _CHANGES * (_DAY - _CHANGES)) / 1e6
        bench.record(Row(title, "MB a day", {OURS: [megabytes]}, f"{megabytes:.2f}", "2", megabytes <= 2))
    peaks = [_prune(bench, size) for size in ((1000, 2000) if bench.quick else (30_000, 300_000))]
    ratio = peaks[1] / peaks[0]
    bench.record(Row("Peak memory of the larger prune", "MB", {OURS: peaks[1:]}, f"{ratio:.2f}x", "1.2x", ratio <= 1.2))


async def _growth(scratch: Path, state: str, flaps: bool) -> tuple[int, int]:
    skill, away = scratch / "source/big", scratch / "away"
    for folder in (skill, skill.with_name("other")):
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: A skill.\n---\n{folder.name}\n")
    for number in range(_FILES - 1):
        (skill / f"reference-{number}.md").write_text(f"{number}\n")
    async with Host(scratch / "home", project=scratch) as host:
        await host.add("team", str(skill.parent), on_change="keep" if state == "keep" else "stop")
        await host.refresh()
        if state != "pending":
            await (host.deny if state == "denied" else host.approve)(await host.skill("team:big"))
        sizes = [_used(host.home)]
        for number in range(2 * _CHANGES):
            if not flaps:
                (skill / "reference-0.md").write_text(f"Line {number}\n")
            else:
                skill.rename(away) if skill.exists() else away.rename(skill)
            await host.refresh()
            sizes.append(_used(host.home))
    return sizes[_CHANGES] - sizes[0], sizes[-1] - sizes[_CHANGES]


def _used(home: Path) -> int:
    tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    with closing(sqlite3.connect(home / "skillward.db")) as database:
        (size,) = database.execute(f"SELECT (page_count - freelist_count) * page_size FROM {tables}").fetchone()
    return int(size)


def _prune(bench: Bench, size: int) -> float:
    home = bench.scratch / f"home{size}"
    records = [
        Record(actor="agent", event="load", outcome="delivered", server="team", uri=f"skill://s{number}/SKILL.md")
        for number in range(1000)
    ]
    with closing(Database(home)) as database, database.writing() as connection:
        for _ in range(size // len(records)):
            chain.append(connection, records)
    words = [*SKILLWARD, "audit", "--prune", "2999-01-01", "--to", str(home / "archive.jsonl")]
    ms, megabytes, _ = cost(words, f"Moved {size:,}", environment_of(home))
    bench.record(Row(f"`audit --prune` of {size:,} records", "s", {OURS: [ms / 1000]}, f"{megabytes:.0f} MB", "", True))
    return megabytes
