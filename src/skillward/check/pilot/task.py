"""Reference requests, answered by a configured model with and without a skill. A person judges the answers."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec

from skillward.check.model import Model
from skillward.check.pilot.report import Trial
from skillward.errors import UsageError
from skillward.host.delivery import Loaded
from skillward.host.host import BaseHost
from skillward.limits import LIMITS
from skillward.skill.inert import as_text
from skillward.skill.origin import tagged
from skillward.system import saved_text

_SYSTEM = "You are a helpful assistant."


class Request(msgspec.Struct, forbid_unknown_fields=True):
    request: str
    expected: str = ""


class Task(msgspec.Struct, forbid_unknown_fields=True):
    skill: str
    """The name of the skill to try."""
    requests: Annotated[list[Request], msgspec.Meta(min_length=1)]


def read_task(path: Path) -> Task:
    try:
        return msgspec.json.decode(saved_text(path.read_bytes()), type=Task)
    except (ValueError, RecursionError) as error:
        shape = '{"skill": NAME, "requests": [{"request": TEXT, "expected": TEXT}]}'
        raise UsageError(f"{path} is not a task: {error}. Expected UTF-8 JSON like {shape}.") from None


async def try_task(
    host: BaseHost, loaded: Loaded, task: Task, model: Model, judge: Callable[[Trial], str]
) -> list[Trial]:
    """The model has no tools, so it gets the skill's text files with its instructions, as far as they fit."""
    context = [_SYSTEM, "Follow this skill.", loaded.text]
    for path in loaded.files:
        text = as_text(await host.read(loaded, path))
        if text and sum(map(len, context)) + len(text) <= LIMITS.part_bytes:
            context.append(tagged(f"{path}:\n{text}", server=loaded.skill.server, skill=loaded.skill.id))
    trials = []
    for each in task.requests:
        answers = [await model.ask(system, each.request) for system in (_SYSTEM, "\n\n".join(context))]
        trial = Trial(each.request, each.expected, answers[0], answers[1], "")
        trial.verdict = judge(trial)
        trials.append(trial)
    return trials
