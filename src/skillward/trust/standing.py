"""Where a skill stands: which version is in service, or why none is, and what waits for a person."""

from collections.abc import Collection
from typing import Literal

from skillward.errors import ApprovalNeeded, SkillUnusable, SkillwardError
from skillward.limits import LIMITS, Limits
from skillward.rules import Rule
from skillward.skill.entry import Entry
from skillward.skill.uri import id_path
from skillward.trust import other_tools, tools
from skillward.trust.changes import effect
from skillward.trust.denials import Denials
from skillward.trust.records import Approval, Denial, Grant, ServerRecord, SkillRecord, ToolChoice, Version

Status = Literal["pending", "approved", "changed", "denied", "unusable"]


class Standing:
    """One version of a skill, judged. `approval` is set only while it is in service."""

    __slots__ = ("approval", "denial", "denials", "id", "limits", "record", "rule", "server", "status", "version")

    def __init__(
        self, server: ServerRecord, record: SkillRecord, approval: Approval | None, denials: Denials, limits: Limits
    ) -> None:
        """Judge the version of `approval`, or without one the version that is offered."""
        self.server, self.record, self.denials, self.limits = server, record, denials, limits
        self.version = version = approval.version if approval else record.offered
        self.id = f"{server.label}:{id_path(version.uri)}"
        overridden = approval.overrides if approval else ()
        denied = denials.of_id(server.label, record.offered)
        # Only the team can overturn a team's denial.
        same = denials.of_content(version)
        denied += [denial for denial in same if denial.id not in overridden or (denial.content and not server.team)]
        nested = denials.inside(server.label, version)
        self.denial: Denial | None = denied[0] if denied else nested
        self.rule: Rule | None = (
            version.rule
            or ("policy-source" if server.barred else _past_limit(version, limits))
            or ("nested-denied" if nested else None)
        )
        """Why it is unusable, if it is."""
        self.status: Status
        if denied:
            self.status = "denied"
        elif self.rule:
            self.status = "unusable"
        elif approval:
            self.status = "approved"
        else:
            self.status = "changed" if record.approvals and record.approvals[-1].state != "ended" else "pending"
        self.approval = approval if self.status == "approved" else None

    @property
    def entry(self) -> Entry:
        if self.version.entry is None:
            raise self.unusable()
        return self.version.entry

    @property
    def grants(self) -> tuple[Grant, ...]:
        return self.approval.grants if self.approval else ()

    @property
    def superseded(self) -> bool:
        """Whether the source offers something other than this version, or nothing."""
        return self.version.fingerprint != self.record.offered.fingerprint

    @property
    def has_update(self) -> bool:
        return self.superseded and not self.record.offered.rule

    @property
    def waiting(self) -> bool:
        """Leaving tools aside, which may depend on the text of `SKILL.md`."""
        if self.record.votes and self.votes and self.status != "unusable":
            return True
        if self.approval:
            return self.superseded and not self.record.absence_accepted
        return self.status in ("pending", "changed")

    @property
    def votes(self) -> list[Approval]:
        """The approvals of this version, or of more for it, that wait for another person."""
        own = (vote for vote in self.record.votes if vote.fingerprint == self.version.fingerprint)
        return [vote for vote in own if not self.denial or self.denial.id in vote.overrides]

    @property
    def earlier_approval(self) -> Approval | None:
        """That of the version which this one would replace, unless a person has ended it."""
        last = self.record.last_approval
        return last if last and last.state != "ended" and last.fingerprint != self.version.fingerprint else None

    def candidate(self) -> "Standing":
        """The version that a reviewer would decide on: the update if there is one, else this."""
        return Standing(self.server, self.record, None, self.denials, self.limits) if self.has_update else self

    def resembles(self) -> list[Denial]:
        """The denied skills that an unapproved version is like, but for likenesses that a reviewer already weighed."""
        if self.approval:
            return []
        label, last = self.server.label, self.record.last_approval
        alike = {denial.id: denial for denial in self.denials.resembled_by(label, self.version)}
        anew = self.denials.resembled_by(label, self.version, unlike=last.version) if last else ()
        weighed = set(last.overrides if last else ()) - {denial.id for denial in anew}
        return [denial for denial in alike.values() if denial.id not in weighed]

    def is_denied(self, fingerprint: str) -> bool:
        """Whether a denial stops this skill, or the version of it with this fingerprint, which may be an older one."""
        if self.denial:
            return True
        for approval in self.record.approvals:
            if approval.fingerprint == fingerprint:
                return Standing(self.server, self.record, approval, self.denials, self.limits).denial is not None
        return bool(self.denials.of_fingerprint(fingerprint))

    @property
    def tool_choice(self) -> ToolChoice:
        """What the next approval binds unless it says otherwise. A reviewer's list outlasts an edit; "all" does not."""
        if votes := self.votes:  # So that the second reviewer is shown what the first one chose.
            return votes[-1].tools
        last = self.record.last_approval
        return last.tools if last and (self.approval or last.tools != "all") else "default"

    def binding(self, skill_text: str | None) -> tools.Binding:
        if not self.approval:
            return self.other_binding()
        names = tools.wanted(self.entry, self.approval.tools, skill_text, self.server.tools)
        own = tools.bind(names, pinned=self.server.toolsets.get(self.approval.toolset, {}), current=self.server.tools)
        other = self.other_binding()
        return tools.Binding(own.bound | other.bound, own.withheld + other.withheld)

    def other_binding(self) -> tools.Binding:
        if not self.approval:
            return tools.Binding({}, [])
        return other_tools.bind(self.server, self.approval.tools, self.approval.other_tools)

    def missing_tools(self, skill_text: str, have: Collection[str]) -> list[str]:
        """Those that the skill or its reviewer asks for, and that are not among these."""
        choice = self.approval.tools if self.approval else self.tool_choice
        wanted = [*other_tools.needed(self.entry, skill_text), *(choice if isinstance(choice, tuple) else ())]
        return other_tools.missing(dict.fromkeys(wanted), have)

    def server_of(self, tool: str) -> ServerRecord:
        """Where a call of a bound tool goes."""
        others = other_tools.chosen(self.server, self.approval.tools if self.approval else ())
        labels = (label for label, _, name in (each.partition(":") for each in others) if name == tool)
        return next((self.server.neighbours[label] for label in labels), self.server)

    def unusable(self) -> SkillUnusable:
        message = f"{self.id} is unusable ({self.rule}). `skillward list {self.server.label}` tells why."
        return SkillUnusable(message, rule=self.rule, detail=self.version.problem)

    def refusal(self) -> SkillwardError:
        """Why a version that is not in service cannot be loaded."""
        if self.status == "unusable" or self.status == "approved":
            return self.unusable()
        why = {"changed": "has changed since it was approved", "denied": "was denied", "pending": "is not approved"}
        remedy = f"A reviewer can start with `skillward show {self.id}`."
        if self.denial and self.denial.content:
            remedy = "That is your team's decision. Ask one of its reviewers."
        elif self.denial and self.server.team:
            remedy = f"That holds on this machine alone, and `skillward approve {self.id}` undoes it."
        elif self.votes:
            remedy = f"It waits for another reviewer, who can start with `skillward show {self.id}`."
        message = f"{self.id} {why[self.status]}. {remedy}"
        return ApprovalNeeded(message, rule=self.status)


def standing_of(server: ServerRecord, record: SkillRecord, denials: Denials, limits: Limits = LIMITS) -> Standing:
    """The version in service or, where there is none, the one that is offered."""
    last, offered = record.last_approval, record.offered
    if not last or last.state != "valid":
        return Standing(server, record, None, denials, limits)
    if last.fingerprint != offered.fingerprint and effect(server.on_change, offered) != "stays":
        return Standing(server, record, None, denials, limits)
    approved = Standing(server, record, last, denials, limits)
    return approved if approved.approval else approved.candidate()


def _past_limit(version: Version, limits: Limits) -> Rule | None:
    """One host's lower limits. They are no news about the source, so no other host hears of them."""
    files = version.entry.files if version.entry and limits is not LIMITS else ()
    if len(files) > limits.skill_files:
        return "too-many-files"
    return "too-large" if sum(file.size for file in files) > limits.skill_bytes else None
