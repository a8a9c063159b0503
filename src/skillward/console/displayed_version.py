"""What a decision form carries: the version that its page displayed, and the decision that then stood on it."""

import base64

import msgspec

from skillward.errors import UsageError
from skillward.host.skills import Skill
from skillward.skill.entry import digest_json
from skillward.trust.approval import Seen


class DisplayedVersion(msgspec.Struct, frozen=True, array_like=True):
    seen: Seen
    standing: str

    @classmethod
    def of(cls, skill: Skill) -> "DisplayedVersion":
        return cls(skill.seen, digest_json([skill.origin.id, skill.row.decision, skill.row.approval])[-32:])

    @classmethod
    def parse(cls, text: str) -> "DisplayedVersion":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise UsageError("The form does not name a version of a skill. Open the skill's page again.") from None

    def __str__(self) -> str:
        """Encoded, because a browser rewrites line breaks in a form and an id may hold one."""
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    def outdated_by(self, skill: Skill | None) -> str | None:
        """What has happened since the page was made, to follow the skill's id in a sentence."""
        if skill is None or skill.id != self.seen.id:
            return "is no longer offered by its server"
        if skill.fingerprint != self.seen.fingerprint:
            return "changed on its server"
        if skill.origin.toolset != self.seen.toolset:
            return "had its server's tools change"
        if DisplayedVersion.of(skill).standing == self.standing:
            return None
        if skill.row.decision == "denied":
            return "was denied"
        return "had its approval or its grants changed" if skill.approval else "changed, or its server was replaced,"
