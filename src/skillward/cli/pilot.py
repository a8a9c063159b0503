"""`pilot`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click
import msgspec

from skillward.check.model import Model
from skillward.check.pilot.acceptance import EXAMPLE, Plan, run_pilot
from skillward.check.pilot.report import Report, Step, Trial, markdown
from skillward.check.pilot.task import read_task
from skillward.cli.arguments import TakesCommand, secret_options, source_from_arguments
from skillward.cli.show import print_review
from skillward.cli.terminal import ask, confirm, has_terminal, tell, with_host
from skillward.errors import SkillwardError, UsageError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.skill.entry import digest_of
from skillward.store.audit.chain import Record

_VERDICTS = {"b": "better with the skill", "s": "the same", "w": "worse with the skill"}


@click.command(cls=TakesCommand)
@click.argument("source", required=False)
@click.option("--yes", is_flag=True, help="Approve without asking. The report says that nobody attended.")
@click.option("--report", "file", type=click.Path(dir_okay=False, path_type=Path), help="Write it here; JSON if .json.")
@click.option("--skill", "only", metavar="NAME", multiple=True, help="Try only this skill, given by path, name or URI.")
@click.option(
    "--task", metavar="FILE", help="Sample requests for the configured model. 'example' uses the bundled ones."
)
@secret_options
@with_host
async def pilot_command(
    host: BaseHost,
    source: str | None,
    command: tuple[str, ...],
    yes: bool,
    file: Path | None,
    only: tuple[str, ...],
    task: str | None,
    **secrets: Any,
) -> None:
    """Run the acceptance steps against SOURCE, or against a bundled example, and write a report to sign.

    Nothing that is approved here is approved for your agents. The exit code is 1 if any step fails.
    """
    if not yes and not has_terminal():
        raise UsageError("The pilot asks for a person's decision. Without a terminal it needs --yes.")
    if file and not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent} for the report.")
    requests = task and read_task(EXAMPLE / "task.json" if task == "example" else Path(task))
    plan = Plan(
        source=await source_from_arguments(source, command, **secrets) if source or command else None,
        actor=host.actor,
        decide=None if yes else _decide,
        announce=_announce,
        only=only,
        task=(requests, Model.from_environment(), _unjudged if yes else _judge) if requests else None,
    )
    report = await run_pilot(plan)
    as_json = file and file.suffix.lower() == ".json"
    data = (json.dumps(msgspec.to_builtins(report), indent=2) + "\n" if as_json else markdown(report)).encode()
    await host.record(_record(report, data))
    if file:
        file.write_bytes(data)
        tell(f"The report is in {file}.")
    else:
        click.echo(data, nl=False)
    if not report.passed:
        raise SkillwardError("The pilot failed.")
    tell("The pilot passed.", fg="green")


def _announce(step: Step) -> None:
    tell(f"{step.outcome:>14}  {step.name}: {step.evidence}", fg="red" if step.outcome == "failed" else None)


def _decide(host: BaseHost, review: Review) -> bool:
    with redirect_stdout(sys.stderr):  # The report is the result.
        print_review(host, review)
    return confirm(f"Approve {review.skill.uri} for this pilot?")


def _judge(trial: Trial) -> str:
    for name in ("request", "expected", "without_skill", "with_skill"):
        tell(f"{name.replace('_', ' '):>14}: {getattr(trial, name)}")
    return _VERDICTS[ask("With the skill, is the answer [b]etter, the [s]ame or [w]orse?", "bsw", "s")]


def _unjudged(trial: Trial) -> str:
    return "not judged: nobody attended"


def _record(report: Report, data: bytes) -> Record:
    """Ties the report, by its digest, into the user's own audit."""
    detail = {
        "source": report.address,
        "unattended": report.unattended,
        "report": digest_of(data),
        "approved": [skill.fingerprint for skill in report.skills if skill.decision == "approved"],
    }
    return Record(
        actor=report.decided_by, event="pilot", outcome="passed" if report.passed else "failed", detail=detail
    )
