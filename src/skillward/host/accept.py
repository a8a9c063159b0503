"""Take a skill in any form that the host gave it out, and refuse anything else with a clear error."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from skillward.errors import UsageError
from skillward.host.delivery import Loaded
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.trust.seen import Seen


def deliverable(given: object) -> Loaded | Skill | str:
    if isinstance(given, Loaded | Skill | str):
        return given
    return given.skill if isinstance(given, Review) else id_of(given)


def version_of(given: object) -> Seen | str:
    skill = given.skill if isinstance(given, Loaded | Review) else given
    return skill.seen if isinstance(skill, Skill) else skill if isinstance(skill, Seen) else id_of(skill)


def id_of(given: object) -> str:
    skill = given.skill if isinstance(given, Loaded | Review) else given
    if not isinstance(skill, Skill | Seen | str):
        advice = " Pass several as separate arguments." if isinstance(given, Iterable) else ""
        raise UsageError(f"Expected a skill or its id, such as 'docs:refunds'; found {type(given).__name__}.{advice}")
    return skill if isinstance(skill, str) else skill.id


def targets(skills: Iterable[object]) -> list[Seen | str]:
    return [skill if isinstance(skill, Seen) else id_of(skill) for skill in skills]


def grant_names(grants: Collection[str]) -> tuple[str, ...]:
    return (grants,) if isinstance(grants, str) else tuple(map(str, grants))


def path_of(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Expected a path inside the skill; found {type(path).__name__}.")
    return path if isinstance(path, str) else Path(path).as_posix()
