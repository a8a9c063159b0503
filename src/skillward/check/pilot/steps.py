"""Run a pilot's steps and note how each went."""

from collections.abc import Awaitable, Callable

from skillward.check.pilot.report import Report, Step
from skillward.errors import SkillwardError
from skillward.rules import Rule


class StepFailed(SkillwardError):
    rule: Rule = "pilot-step"


class NotApplicable(Exception):
    """The server has nothing that this step could try."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise StepFailed(otherwise)


async def refusal(attempt: Awaitable[object], rule: Rule) -> None:
    """`attempt` must be refused, and for this very rule."""
    try:
        await attempt
    except SkillwardError as error:
        require(error.rule == rule, f"Expected a refusal for {rule}, and got {error.rule}: {error.for_people()}")
    else:
        raise StepFailed(f"Expected a refusal for {rule}, and it went through.")


class Steps:
    def __init__(self, report: Report, announce: Callable[[Step], None]) -> None:
        self._report, self._announce = report, announce

    async def run(self, name: str, work: Awaitable[str], *, negative: bool = False) -> bool:
        """`work` returns its evidence, or raises. Returns whether later steps can build on it."""
        try:
            step = Step(name, "passed", await work, negative)
        except NotApplicable as why:
            step = Step(name, "not applicable", str(why), negative)
        except SkillwardError as error:
            step = Step(name, "failed", error.for_people(), negative)
        self._report.steps.append(step)
        self._announce(step)
        return step.outcome != "failed"
