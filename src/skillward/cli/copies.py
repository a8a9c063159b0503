"""What the commands that change installed skills share: their report and their progress."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import click

from skillward.cli.host import short
from skillward.cli.terminal import table, tell
from skillward.errors import SkillwardError
from skillward.skill.inert import one_line

if TYPE_CHECKING:
    from skillward.install.reconcile import Report

_WOULD = {"installed": "missing", "updated": "outdated", "removed": "to remove", "moved aside": "to move aside"}


def print_report(report: "Report", *, unchanged: bool = False, check: bool = False) -> None:
    """One line for each skill, with all its folders."""
    rows = defaultdict(list)
    for change in report.changes:
        if unchanged or change.action != "unchanged":
            action = _WOULD[change.action] if check else change.action
            rows[action.capitalize(), change.id, change.fingerprint[7:19], change.remark].append(short(change.folder))
    table((*row[:3], ", ".join(folders) + f" ({row[3]})" * bool(row[3])) for row, folders in rows.items())
    for remark in report.remarks:
        tell(remark)


def raise_problems(problems: list[SkillwardError]) -> None:
    """Tell each once. The exit code is that of the first."""
    problems = list({str(problem): problem for problem in problems}.values())
    if len(problems) == 1:
        raise problems[0]
    for problem in problems:
        tell(problem.for_people(), fg="red")
    if problems:
        raise type(problems[0])(f"The {len(problems):,} matters above need you. Everything else was done.")


class ProgressLine:
    """Says what is going on once work has taken a second: in place at a terminal, and elsewhere now and then."""

    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._next, self._is_shown = time.monotonic() + 1, False

    def show(self, text: str) -> None:
        if time.monotonic() >= self._next:
            self._next, self._is_shown = time.monotonic() + (0.1 if self._in_place else 5), self._in_place
            click.echo(f"\r\x1b[K{text}" if self._in_place else text, nl=not self._in_place, err=True)

    def writing(self, done: int, total: int) -> None:
        self._count("Writing", done, total)

    def reading(self, done: int, total: int) -> None:
        self._count("Making notes on", done, total)

    def _count(self, work: str, done: int, total: int) -> None:
        self.show(f"{work} skill {done:,} of {total:,}")
        if done == total:
            self.clear()

    @asynccontextmanager
    async def during(self, text: str) -> AsyncIterator[None]:
        async def tick() -> None:
            started = time.monotonic()
            while True:
                await asyncio.sleep(0.2)
                self.show(f"{one_line(text)} ({time.monotonic() - started:.0f} s)")

        task = asyncio.create_task(tick())
        try:
            yield
        finally:
            task.cancel()
            self.clear()

    def clear(self) -> None:
        if self._is_shown:
            click.echo("\r\x1b[K", nl=False, err=True)
        self._is_shown = False
