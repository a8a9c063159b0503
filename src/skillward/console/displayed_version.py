"""What a decision form carries: the version that its page displayed, and the decision that then stood on it."""

import base64

import msgspec

from skillward.errors import UsageError
from skillward.host.skills import Skill
from skillward.trust.seen import Seen


def displayed_version(skill: Skill, *, listed: bool = False) -> str:
    """Encoded, because a browser rewrites line breaks in a form and an id may hold one."""
    seen = skill.as_listed if listed else skill.seen
    stamp = (skill.candidate if listed else skill).decision_stamp
    return base64.urlsafe_b64encode(msgspec.json.encode(msgspec.structs.replace(seen, decision=stamp))).decode()


def parse_displayed(text: str) -> Seen:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(text), type=Seen)
    except (ValueError, msgspec.DecodeError):
        raise UsageError("The form does not name a version of a skill. Open the skill's page again.") from None
