"""A skill as people and programs see it: one version, where it stands, and why."""

from collections.abc import Callable

from skillward.errors import SkillUnusable, SkillwardError
from skillward.rules import Rule
from skillward.skill.entry import Entry, File
from skillward.skill.inert import as_text
from skillward.skill.uri import SKILL_FILE, id_path, root_of
from skillward.trust import seen as views
from skillward.trust.decisions import kept_from_bulk
from skillward.trust.grants import asked, carried_over
from skillward.trust.policy import people
from skillward.trust.records import Approval, Approver, Denial, Grant, ToolChoice
from skillward.trust.seen import Seen
from skillward.trust.standing import Standing, Status
from skillward.trust.tools import depends_on_text

HeldBytes = Callable[[str, File], bytes | None]


class Skill:
    """One skill at one moment: the version in service or, where there is none, the one on offer.

    Unless it is approved, its text is for people and must not reach a model.
    """

    def __init__(self, standing: Standing, held: HeldBytes, *, inspected: bool = False) -> None:
        self.standing = standing
        """For the host's own parts. Not a public interface."""
        self.id: str = standing.id
        self.server: str = standing.server.label
        self.uri: str = standing.version.uri
        self.fingerprint: str = standing.version.fingerprint
        self.status: Status = standing.status
        self.rule: Rule | None = standing.rule
        """Why it is unusable, if it is."""
        self.approval: Approval | None = standing.approval
        """The one in force."""
        self._held, self._inspected = held, inspected
        self._withheld: list[str] | None = None
        self._update: Skill | None = None

    def __repr__(self) -> str:
        return f"<Skill {self.id!r} {self.status}>"

    # Its content

    @property
    def entry(self) -> Entry:
        """Raises `SkillUnusable` if the server gave no well-formed one."""
        return self.standing.entry

    @property
    def name(self) -> str:
        return self.entry.name if self.standing.version.entry else root_of(self.uri).rpartition("/")[2]

    @property
    def description(self) -> str:
        return self.entry.description if self.standing.version.entry else ""

    @property
    def file_count(self) -> int:
        return len(self.entry.files) if self.standing.version.entry else 0

    @property
    def index_description(self) -> str | None:
        """Set for a skill found through the index alone."""
        item = self.standing.version.index_item
        return item.description if item else None

    @property
    def from_team(self) -> bool:
        """Whether it is a joined team's, which alone decides on it."""
        return self.standing.server.team

    @property
    def aliases(self) -> list[str]:
        """Its other ids, where symlinks lead to its folder."""
        return [f"{self.server}:{id_path(uri)}" for uri in self.standing.record.offered.traits.aliases]

    @property
    def plugin(self) -> str | None:
        """Its plugin, where its source is a Claude marketplace."""
        return self.standing.version.traits.plugin

    def is_held(self, path: str) -> bool:
        """Whether the store has this file, so that it loads while its source is down. Blocks."""
        file = self.entry.by_path().get(path)
        return file is not None and self._held(self.standing.record.key, file) is not None

    # What was decided

    @property
    def grants(self) -> tuple[Grant, ...]:
        return self.standing.grants

    @property
    def ungranted(self) -> list[Grant]:
        """What it asks for and has not been granted. A gateway then offers it only through `load_skill`."""
        return [grant for grant in asked(self.standing.version) if grant not in self.grants]

    @property
    def earlier_approval(self) -> Approval | None:
        """That of the version which this one would replace, unless a person has ended it."""
        return self.standing.earlier_approval

    @property
    def earlier_grants(self) -> tuple[Grant, ...]:
        """Those of `earlier_approval` to offer again: what asks for them is unchanged, and nobody withheld them."""
        offered = carried_over(earlier, self.standing.version) if (earlier := self.earlier_approval) else ()
        return tuple(grant for grant in offered if all(grant in vote.grants for vote in self.votes))

    @property
    def tool_choice(self) -> ToolChoice:
        return self.standing.tool_choice

    @property
    def approvals(self) -> list[Approval]:
        """Of every version that is approved, whether or not it is in service."""
        return self.standing.record.valid_approvals

    @property
    def denial(self) -> Denial | None:
        """The one that stops it: of its id, of its content, or of a skill inside it."""
        return self.standing.denial

    # What waits

    @property
    def votes(self) -> list[Approval]:
        """People's approvals of this version, or of more for it, that wait for as many reviewers as the policy asks."""
        return self.standing.votes

    @property
    def needs_own_decision(self) -> bool:
        """Whether no approval of several skills at once would take it."""
        return kept_from_bulk(self.standing) is not None

    def vote_of(self, actor: str) -> Approval | None:
        """That of `votes` which this person gave, under any of their names."""
        person = people([Approver(by=actor, at="")])
        return next((vote for vote in self.votes if people(vote.approvers) == person), None)

    @property
    def update(self) -> str | None:
        """The fingerprint of a version that waits while this one stays in service."""
        return self.standing.record.offered.fingerprint if self.approval and self.standing.has_update else None

    @property
    def withdrawn(self) -> bool:
        """Whether it stays in service although its source offers nothing usable in its place."""
        return bool(self.approval) and self.standing.superseded and not self.standing.has_update

    @property
    def candidate(self) -> "Skill":
        """The version for a reviewer to decide on: the update if there is one, else this."""
        if self.fingerprint == self.standing.record.offered.fingerprint or not self.standing.has_update:
            return self
        self._update = self._update or Skill(self.standing.candidate(), self._held)
        return self._update

    @property
    def waiting(self) -> bool:
        return self.standing.waiting or bool(self.withheld_tools)

    @property
    def withheld_tools(self) -> list[str]:
        """Tools that are new or changed since the approval. Until `SKILL.md` is held, any may be among them."""
        if not self.approval or self.approval.toolset == self.standing.server.toolset:
            return self.standing.other_binding().withheld
        if self._withheld is None:
            data = None
            if depends_on_text(self.entry, self.approval.tools):
                data = self._held(self.standing.record.key, self.entry.by_path()[SKILL_FILE])
                if data is None:  # Not kept: holding the file changes the answer, and makes no new `Skill`.
                    return self.standing.binding(None).withheld
            self._withheld = self.standing.binding(as_text(data) if data else None).withheld
        return self._withheld

    @property
    def reason(self) -> str | None:
        """Why it is not in service, or what waits. It may quote the server."""
        return "; ".join(filter(None, self._reasons())) or None

    # What a person saw of it

    @property
    def seen(self) -> Seen:
        """This very version, tools included, to pass to `Host.approve`."""
        return views.seen_of(self.standing, inspected=self._inspected)

    @property
    def as_listed(self) -> Seen:
        """What a line about it in a list stands for: the version that waits, without tools."""
        return views.as_listed(self.standing)

    @property
    def decision_stamp(self) -> str:
        """For `Seen.decision`. It changes whenever somebody decides on the skill."""
        return views.decision_stamp(self.standing)

    def moved_since(self, seen: Seen) -> str | None:
        """Why a decision on `seen` would be refused, to follow the id in a sentence."""
        return views.what_moved(seen, self.standing)

    def unusable(self) -> SkillUnusable:
        error = self.standing.unusable()
        error.detail = self.reason or ""
        return error

    def refusal(self) -> SkillwardError:
        """Why a skill that is not approved cannot be loaded."""
        return self.unusable() if self.status == "unusable" else self.standing.refusal()

    def _reasons(self) -> list[str | None]:
        standing, denial = self.standing, self.standing.denial
        if self.status == "denied":
            assert denial
            own = denial.binds_id and denied_id(denial) == self.id
            if denial.content:
                return ["your team has denied it" if own else "your team has denied the same files"]
            return [None if own else f"the same files were denied as {denied_id(denial)}"]
        if self.rule == "nested-denied" and denial:
            return [f"it contains the denied skill {denied_id(denial)}"]
        if self.rule == "policy-source":
            return ["the policy does not allow its source"]
        if self.rule:
            return [standing.version.problem or f"it is past a limit of this host ({self.rule})"]
        if not self.approval:
            alike = next(iter(standing.resembles()), None)
            changed = self.status == "changed" and "it has changed since it was approved"
            resembles = f"it resembles the denied skill {denied_id(alike)}" if alike else None
            return [changed or None, resembles, self._votes_waiting()]
        reasons = [f"tools withheld until reviewed: {' '.join(self.withheld_tools)}" if self.withheld_tools else None]
        reasons.append(self._votes_waiting())
        if self.update:
            reasons += [f"the update {self.update[7:19]} waits", self.candidate._votes_waiting()]
            reasons += (each for each in self.candidate._reasons() if each and "denied" in each)
        elif self.withdrawn:
            reasons.append(f"the approved version stays in service, but {standing.record.offered.problem}")
        return reasons

    def _votes_waiting(self) -> str | None:
        if not (names := " and ".join(vote.approvers[0].by for vote in self.votes)):
            return None
        what = "more grants or tools" if self.approval else "it"
        return f"{names} approved {what}, which waits for another reviewer"


def denied_id(denial: Denial) -> str:
    return f"{denial.label}:{id_path(denial.version.uri)}"
