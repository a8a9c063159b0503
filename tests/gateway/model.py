"""What should be in service, worked out from the documented rules. It imports nothing of Skillward's.

A skill is a label and a path. Its content is a name and an edition: equal contents have the very same files, and
contents of one edition differ only in their name.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Content(NamedTuple):
    name: str
    edition: int


@dataclass(eq=False)
class Denial:
    skill: tuple[str, str]
    content: Content
    binds_id: bool = True


@dataclass
class Approval:
    content: Content
    may_run: bool
    in_spite_of: list[Denial]
    token: object = field(default_factory=object)
    """Handles work only under the token that they were given for."""
    delivered: set[str] = field(default_factory=set)
    """The paths that have gone out, which even for an MCP server are then held."""


@dataclass
class Record:
    offered: Content | None = None
    """What Skillward last heard. None if the skill is gone."""
    last_offered: Content | None = None
    approvals: dict[Content, Approval] = field(default_factory=dict)
    current: Content | None = None
    """The version that was approved, or that came back, most recently."""
    revoked_by_change: bool = False
    weighed: list[Denial] = field(default_factory=list)


class Model:
    def __init__(self, on_change):
        """`on_change` is "keep", "stop" or "mcp" by label."""
        self.on_change = dict(on_change)
        self.records = defaultdict(Record)
        self.denials = []
        self.refusing = set()

    # What happens

    def hear(self, skill, offered):
        record = self.records[skill]
        record.offered, record.last_offered = offered, offered or record.last_offered
        if offered in record.approvals:
            record.current = offered
        elif offered and record.approvals and self.on_change[skill[0]] == "mcp":
            record.approvals, record.current, record.revoked_by_change = {}, None, True

    def approve(self, skill, content, may_run):
        record, before = self.records[skill], self.approval(skill)
        record.weighed += self.alike(skill, content)
        self.denials = [d for d in self.denials if not (d.binds_id and (d.skill, d.content) == (skill, content))]
        for denial in self.denials:
            denial.binds_id &= denial.skill != skill
        if before and before.content == content:
            self._set_grant(before, may_run or before.may_run)
        else:
            record.approvals[content] = Approval(content, may_run, list(self.denials))
        record.current = content

    def deny(self, skill):
        record = self.records[skill]
        self.denials += (Denial(skill, content) for content in {*record.approvals, record.last_offered})
        self.unapprove(skill)

    def unapprove(self, skill):
        record = self.records[skill]
        record.approvals, record.current, record.revoked_by_change = {}, None, False

    def revoke(self, skill):
        for approval in self.records[skill].approvals.values():
            self._set_grant(approval, False)

    def remove(self, label):
        for skill in [skill for skill in self.records if skill[0] == label]:
            del self.records[skill]
        self.refusing.discard(label)

    # What follows from it

    def approval(self, skill):
        """The one in force, if there is one."""
        record = self.records[skill]
        approval = record.approvals.get(record.current)
        if not approval or self.denied_contents(skill):
            return None
        if any(d.content == approval.content and d not in approval.in_spite_of for d in self.denials):
            return None
        return approval if approval.content == record.offered or self.on_change[skill[0]] == "keep" else None

    def deliverable(self, skill):
        return None if skill[0] in self.refusing else self.approval(skill)

    def candidate(self, skill):
        """The version that a reviewer would decide on."""
        record = self.records[skill]
        return record.offered or (record.current if self.on_change[skill[0]] == "keep" else None)

    def denied_contents(self, skill):
        """What was denied under this id, for as long as the id itself is denied."""
        return {denial.content for denial in self.denials if denial.binds_id and denial.skill == skill}

    def is_denied(self, skill, content):
        if (approval := self.approval(skill)) and approval.content == content:
            return False
        return bool(self.denied_contents(skill)) or any(denial.content == content for denial in self.denials)

    def alike(self, skill, content):
        """The denials of the same body, or of the same folder."""
        in_folder = self.on_change[skill[0]] != "mcp"
        return [d for d in self.denials if d.content.edition == content.edition or (in_folder and d.skill == skill)]

    def status(self, skill):
        """None for a skill that is gone and out of service, which is either listed as unusable or forgotten."""
        record = self.records[skill]
        if self.approval(skill):
            return "approved"
        if not (content := self.candidate(skill)):
            return None
        if self.is_denied(skill, content):
            return "denied"
        return "changed" if record.approvals or record.revoked_by_change else "pending"

    def _set_grant(self, approval, may_run):
        if approval.may_run != may_run:
            approval.may_run, approval.token = may_run, object()
