"""What `sync` tells a person to do about a locked skill that it cannot install."""

import shlex

from skillward.errors import ApprovalNeeded
from skillward.host.skills import Skill
from skillward.install.places import LOCKFILE


def way_back(skill: Skill) -> str:
    """For a skill that a denial here, or a change at its source, has stopped."""
    if skill.status == "denied" and skill.denial and not skill.denial.content:
        own = f" That holds on this machine alone, and `skillward approve {skill.id}` undoes it."
        return own if skill.from_team else way_to_lift(skill.id)
    if skill.status != "changed" or skill.from_team:
        return ""
    remedy = f" Run `skillward install {skill.id}` at a terminal to review the change"
    if (source := skill.standing.server.source).kind == "git":
        again = shlex.join(["skillward", "add", skill.server, source.address, "--on-change", "keep"])
        return f"{remedy}, or `{again}` to stay on the locked version."
    return f"{remedy}."


def way_to_lift(skill_id: str) -> str:
    return f" To lift that, run `skillward show {skill_id}` and approve it."


def way_to_grant(skill: Skill) -> str:
    options = "".join(f" --grant {grant}" for grant in skill.ungranted)
    return f" A reviewer can give that with `skillward approve {skill.id}{options}`."


def not_from_team(skill_id: str, skill: Skill | None) -> ApprovalNeeded:
    remedy = f"`skillward install {skill_id}` takes the one that it has" if skill else "Ask one of its reviewers"
    message = f"Your team does not offer you the version of {skill_id} that is in {LOCKFILE}. {remedy}."
    return ApprovalNeeded(message, rule="team-decides")
