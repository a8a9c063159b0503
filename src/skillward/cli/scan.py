"""`scan`."""

import asyncio
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Sequence

import click

from skillward.cli.arguments import TakesCommand
from skillward.cli.terminal import table, tell, with_host
from skillward.errors import ScannerFailed, SkillwardError, StoreError, UsageError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.install.writer import write_files
from skillward.limits import LIMITS
from skillward.phrases import counted
from skillward.review.notes import Note
from skillward.review.scanning import PLACEHOLDER, ScannerReport, check_command, run_scanner
from skillward.skill.entry import digest_json


@click.command(cls=TakesCommand)
@click.argument("chosen", metavar="[LABEL|ID]...", nargs=-1)
@click.option("--again", is_flag=True, help="Also scan versions for which this command has given a result.")
@click.option(
    "--forget", is_flag=True, help="Delete every scanner's notes and failures for these skills, instead of scanning."
)
@click.option(
    "--jobs", type=click.IntRange(1, 64), default=min(os.cpu_count() or 1, 4), help="How many scans to run at once."
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    metavar="SECONDS",
    default=int(LIMITS.scanner_seconds),
    show_default=True,
    help="How long the scan of one skill may take.",
)
@with_host
async def scan_command(
    host: BaseHost,
    chosen: tuple[str, ...],
    command: tuple[str, ...],
    again: bool,
    forget: bool,
    jobs: int,
    timeout: int,
) -> None:
    """Run an outside scanner on each version that waits, or on these skills, and keep its SARIF among the notes.

    Give its command after --, with {} for a folder that holds the skill. Findings decide nothing. If the scanner fails
    on a skill, that is a high note, and the exit code is 1.

    \b
    skillward scan -- skill-scanner scan {} --format sarif
    """
    if forget:
        if command:
            raise UsageError("--forget takes no command.")
        count = await host.notes.forget_scans(await _skills(host, chosen), actor=host.actor)
        tell(f"Dropped the scanners' notes on {counted(count, 'version')}.")
        return
    check_command(command)
    skills, digest, program, code = await _skills(host, chosen), digest_json(command), _program(command), 0
    due = [each for each in skills if again or not await host.notes.is_scanned(each, program=program, command=digest)]
    queue, stopping = iter(due), threading.Event()

    async def work() -> None:
        nonlocal code
        for skill in queue:
            version, scanner, found = skill.candidate, None, list[Note]()
            try:
                version = (review := await host.inspect(skill)).skill
                scanner, found = await asyncio.to_thread(_scan, review, command, timeout, stopping)
            except (StoreError, UsageError):
                raise
            except SkillwardError as error:
                code, cause = 1, error.for_people()
                found = [Note("scan-failed", "high", "", None, f"{program} gave no result: {cause}")]
            how = {"program": program, "command": digest, "actor": host.actor}
            risk = (await host.notes.keep_scan(version, found, scanner=scanner, **how)).risk
            said = f"{counted(len(found), 'note')}{f', risk {risk}' * bool(found)}" if scanner else found[0].message
            table([("Scanned" if scanner else "FAILED", skill.id, said)])

    workers = [asyncio.create_task(work()) for _ in range(jobs)]
    working = asyncio.gather(*workers)
    if sys.platform != "win32":  # As at Ctrl-C, so that the scanners end and their folders go.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # `nohup` asks for that.
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
    try:
        await working
    except asyncio.CancelledError:
        raise click.Abort from None
    finally:
        stopping.set()
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    if len(due) < len(skills):
        tell(f"{counted(len(skills) - len(due), 'version')} had been scanned with this command. --again repeats that.")
    tell("`skillward show ID` has the notes." if skills else "Nothing waits. Give an ID to scan an approved skill.")
    if code:
        raise ScannerFailed("Some skills were not scanned, and each has a note that says so.")


async def _skills(host: BaseHost, chosen: Sequence[str]) -> list[Skill]:
    found: list[Skill] = []
    for label in dict.fromkeys(each.partition(":")[0] or None for each in chosen or [""]):
        for failed, error in (await host.refresh(label)).items():
            tell(f"{failed}: {error.for_people()}", fg="red")
    for each in chosen or [""]:
        if ":" in each:
            found.append(await host.skill(each, discover=True))
        else:
            found += (skill for skill in await host.list(each or None, refresh=False) if skill.waiting)
    return list({skill.id: skill for skill in found if not skill.from_team}.values())


def _scan(review: Review, command: Sequence[str], timeout: int, stopping: threading.Event) -> ScannerReport:
    """The copy is private, lies where no agent looks, and has no executable file."""

    def checkpoint() -> None:
        if stopping.is_set():
            raise ScannerFailed("The scan was interrupted.")

    if review.failure:
        raise review.failure
    with tempfile.TemporaryDirectory(prefix="skillward-scan-", ignore_cleanup_errors=True) as holder:
        folder = os.path.join(holder, review.skill.name)
        write_files(folder, {file.path: file.data for file in review.files if file.data is not None}, ())
        return run_scanner(command, folder, timeout, checkpoint=checkpoint)


def _program(command: Sequence[str]) -> str:
    """What tells one scanner from another before it has given its name, even behind `python` or `uvx`."""
    words = [os.path.basename(word) for word in command if not word.startswith("-") and PLACEHOLDER not in word]
    return " ".join(word[:60] for word in words[:2])
