"""A team's decisions as one caller may know them: only what is approved and allowed, and of denials only digests."""

import msgspec

from skillward.skill.rules import is_name
from skillward.skill.uri import SKILL_FILE
from skillward.source import Source
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Denial, ServerRecord
from skillward.trust.sharing import origin, overlaps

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
    hidden_origins: tuple[str, ...] = ()
    """Of the MCP servers, and of the sources that the access rules hide from this caller."""

    def check(self) -> None:
        """Raises `ValueError` for what no gateway sends, and the rules could not work on."""
        for server in self.servers:
            if not server.team or server.toolset not in server.toolsets or not is_name(server.label):
                raise ValueError(f"the server {server.label!r:.80} is malformed")
        approved = (each.version for skills in self.skills.values() for approvals in skills for each in approvals)
        for version in (*approved, *(denial.version for denial in self.denials)):
            entry = version.entry
            if entry and entry.files and (SKILL_FILE not in entry.by_path() or "name" not in entry.frontmatter):
                raise ValueError(f"the manifest of {version.uri!r:.120} is malformed")

    def claims(self, source: Source) -> bool:
        """Whether the team has this source too, so that a machine cannot decide on it by itself."""
        return origin(source) in self.hidden_origins or any(overlaps(source, each) for each in self.servers)

    @property
    def latest_denial(self) -> str:
        return max((denial.at for denial in self.denials), default="")
