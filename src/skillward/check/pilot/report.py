"""What a pilot found, as data and as Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from skillward.skill.inert import one_line

SEPARATE_CONTROL = (
    "Whether the instructions are wise or honest. A digest shows consistency: the same server sent it and the bytes.",
    "Approval for real agents. The pilot decides in a home of its own; use `skillward add` and `skillward review`.",
    "The `allowed-tools` and `exec` grants, each a decision of its own. The pilot gives neither.",
    "What the server's tools do, who may call them, and what data the server keeps.",
    "Later versions. Any change stops a skill until it is reviewed again.",
    "The agent's own shell, files and network, and the model's judgement.",
)


class Step(msgspec.Struct):
    name: str
    outcome: Literal["passed", "failed", "not applicable"]
    evidence: str
    negative: bool = False


class FileCheck(msgspec.Struct):
    uri: str
    size: int
    digest: str
    result: str


class SkillReport(msgspec.Struct):
    uri: str
    name: str
    description: str
    fingerprint: str
    files: list[FileCheck]
    asks: list[str] = []
    notes: list[str] = []
    decision: Literal["approved", "declined", "not asked"] = "not asked"


class Trial(msgspec.Struct):
    request: str
    expected: str
    without_skill: str
    with_skill: str
    verdict: str


class Report(msgspec.Struct, kw_only=True):
    skillward: str
    started: str
    address: str
    decided_by: str
    unattended: bool
    passed: bool = False
    server: dict[str, Any] = {}
    steps: list[Step] = []
    negative_checks_ran_on: str = ""
    skills: list[SkillReport] = []
    model: str | None = None
    trials: list[Trial] = []
    separate_control: tuple[str, ...] = SEPARATE_CONTROL


def markdown(report: Report) -> str:
    decided = f"{report.decided_by} ({'unattended, with --yes' if report.unattended else 'in person'})"
    facts = {"Address": report.address, **report.server, "Started": report.started, "Decided by": decided}
    parts = [
        f"# Skillward pilot: {'passed' if report.passed else 'FAILED'}",
        _table(("Server", f"Skillward {report.skillward}"), ((k.capitalize(), v) for k, v in facts.items())),
        "The name and version are what the server says of itself.",
        "## Steps",
        _steps(step for step in report.steps if not step.negative),
        "## Negative checks",
        f"Each was provoked on {_text(report.negative_checks_ran_on or 'nothing: the run stopped before them')}.",
        _steps(step for step in report.steps if step.negative),
        "## Skills",
    ]
    for skill in report.skills:
        about = {"URI": skill.uri, "Description": skill.description, "Fingerprint": skill.fingerprint}
        about |= {"Asks for": ", ".join(skill.asks) or "nothing", "Decision": skill.decision}
        parts += [f"### {_text(skill.name)}", "\n".join(f"- {key}: {_text(value)}" for key, value in about.items())]
        parts.append(_table(("File", "Bytes", "Digest", "Check"), map(msgspec.structs.astuple, skill.files)))
        parts += ["Review notes:\n\n" + "\n".join(f"- {_text(note)}" for note in skill.notes)] * bool(skill.notes)
    if report.trials:
        columns = ("Request", "Expected", "Without the skill", "With the skill", "Verdict")
        parts += ["## Reference requests", f"Answered by {_text(report.model)}."]
        parts.append(_table(columns, map(msgspec.structs.astuple, report.trials)))
    parts += ["## Under separate control", "\n".join(f"- {line}" for line in report.separate_control)]
    return "\n\n".join([*parts, "Accepted by: ____________________  Date: ____________\n"])


def _steps(steps: Iterable[Step]) -> str:
    return _table(("Step", "Outcome", "Evidence"), ((step.name, step.outcome, step.evidence) for step in steps))


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _text(value: object) -> str:
    """One line that no Markdown renderer takes for markup or a link."""
    return re.sub(
        r"[\\`*_\[\]<>|&~#$@]|(?<=http):|(?<=https):|(?<=www)\.", r"\\\g<0>", one_line(" ".join(str(value).split("\n")))
    )
