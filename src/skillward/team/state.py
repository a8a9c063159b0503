"""A team's decisions as one caller may know them: only what is approved and allowed, and of denials only digests."""

import msgspec

from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Denial, ServerRecord

FORMAT = 1


class TeamState(msgspec.Struct, frozen=True):
    format: int = FORMAT
    servers: tuple[ServerRecord, ...] = ()
    skills: dict[str, list[tuple[Approval, ...]]] = {}
    """By label, each skill's approvals, that of the version in service last."""
    copied_skill_files: dict[str, str] = {}
    """By a skill's id and fingerprint, the digest of `SKILL.md` in a copy, where the manifest has another."""
    denials: tuple[Denial, ...] = ()
    policy: Policy = Policy()

    @property
    def latest_denial(self) -> str:
        return max((denial.at for denial in self.denials), default="")
