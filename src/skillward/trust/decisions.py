"""What approving, denying and withdrawing store. Only these functions, which a person's act calls, give approvals."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, UsageError
from skillward.skill.entry import digest_json
from skillward.trust.grants import GRANTS, asked
from skillward.trust.records import Approval, Approver, Denial, SkillRecord, ToolChoice, Toolset
from skillward.trust.seen import Seen, meant_by, what_moved
from skillward.trust.standing import Standing
from skillward.trust.versions import announced


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What comes with a decision. Where an approval is in force for the same version, these amend it."""

    actor: str
    grants: Collection[str] = ()
    revoke: Collection[str] = ()
    tools: ToolChoice | None = None
    reason: str = ""
    unattended: bool = False
    bulk: bool = False
    """The person chose many skills at once, and not this one by its id."""
    only_asked: bool = False
    """The grants are for whichever unapproved versions ask for them."""
    amends_only: bool = False
    """The person means to add grants to an approval in force, and to approve no version and no tool."""

    def __post_init__(self) -> None:
        if unknown := {*self.grants, *self.revoke}.difference(GRANTS):
            raise UsageError(f"There is no grant {min(unknown)!r}. The grants are {' and '.join(GRANTS)}.")


class Moment(NamedTuple):
    at: str
    new_id: Callable[[], str]
    """Gives a text that nothing has had before."""


class Decision(NamedTuple):
    record: SkillRecord
    denials: tuple[Denial, ...] = ()
    """New or altered ones."""
    lifted: tuple[Denial, ...] = ()
    pinned: Toolset | None = None
    """Definitions that the approval pins, where they are not all of the server's."""


def kept_from_bulk(version: Standing) -> ApprovalNeeded | None:
    """Overturning a denial is deliberate, so it is done one skill at a time."""
    remedy = f"Look at it with `skillward show {version.id}`, and approve it by its id."
    if version.status == "denied":
        return ApprovalNeeded(f"{version.id} was denied, so no bulk approval takes it. {remedy}", rule="denied")
    if version.resembles():
        message = f"{version.id} resembles a denied skill, so no bulk approval takes it. {remedy}"
        return ApprovalNeeded(message, rule="resembles-denied")
    return None


def approve(now: Standing, seen: Seen, terms: Terms, moment: Moment, *, offered_before: str) -> Decision:
    """`offered_before` is the fingerprint that was on offer before the server was asked to confirm it."""
    seen = _with_inspected_files(seen, now, offered_before)
    check_unmoved(seen, now, "approved")
    meant = meant_by(seen, now)
    if meant.rule:
        raise meant.unusable()
    if terms.amends_only and not meant.approval:
        raise UsageError(f"{now.id} is not approved. A grant goes with an approval.")
    if terms.bulk and (refusal := kept_from_bulk(meant)):
        raise refusal
    if isinstance(terms.tools, tuple) and (unknown := set(terms.tools) - set(now.server.tools)):
        raise UsageError(f"{now.server.label} has no tool {min(unknown)!r}. Nothing was approved.")

    old, last, given = meant.approval, now.record.last_approval, set(terms.grants)
    if terms.only_asked:
        given &= set() if old else set(asked(meant.version))
    grants = tuple(grant for grant in GRANTS if grant in {*meant.grants, *given} and grant not in terms.revoke)
    tools = meant.tool_choice if terms.tools is None else terms.tools
    toolset, pinned = _pins(replace(seen, toolset=None, pins=None) if terms.amends_only else seen, meant)
    unchanged = old and (old.grants, old.tools, old.toolset) == (grants, tools, toolset)
    others = [approver for approver in (old.approvers if old else ()) if approver.by != terms.actor]
    approver = Approver(
        by=terms.actor, at=moment.at, reason=terms.reason, inspected=seen.inspected, unattended=terms.unattended
    )
    # Its id is no longer denied. Other content that was denied under that id stays so.
    own, same = now.denials.of_id(now.server.label, now.record.offered), now.denials.of_content(meant.version)
    lifted = tuple(denial for denial in own if denial in same or not denial.version.digests())
    unbound = tuple(replace(denial, binds_id=False) for denial in own if denial not in lifted)
    overrides = {*(last.overrides if last else ()), *(denial.id for denial in (*same, *meant.resembles()))}
    approval = Approval(
        version=meant.version,
        approvers=(*others, approver),
        token=old.token if old and unchanged else moment.new_id(),
        grants=grants,
        tools=tools,
        toolset=toolset,
        overrides=tuple(sorted(overrides)),
    )
    earlier = (other for other in now.record.valid_approvals if other.fingerprint != approval.fingerprint)
    accepted = now.record.absence_accepted if terms.amends_only else now.record.offered.rule is not None
    return Decision(
        replace(now.record, approvals=(*earlier, approval), absence_accepted=accepted), unbound, lifted, pinned
    )


def deny(now: Standing, terms: Terms, moment: Moment) -> Decision:
    """Stop every version, and deny the content of each: those that are approved, and the one on offer."""
    record, label = now.record, now.server.label
    versions = {v.fingerprint: v for v in (*(approval.version for approval in record.valid_approvals), record.offered)}
    already = {denial.version.fingerprint for denial in now.denials.of_id(label, record.offered)}
    denials = tuple(
        Denial(id=moment.new_id(), label=label, version=version, by=terms.actor, at=moment.at, reason=terms.reason)
        for fingerprint, version in versions.items()
        if fingerprint not in already
    )
    ended = tuple(replace(approval, state="ended") for approval in record.approvals[-1:])
    return Decision(replace(record, approvals=ended), denials)


def revoke(now: Standing, terms: Terms, moment: Moment) -> Decision:
    """Take grants from every approved version, or one that came back into service would have them again."""
    if not now.record.valid_approvals:
        raise UsageError(f"{now.id} is {now.status}, so it holds no grant.")
    approvals = []
    for approval in now.record.approvals:
        kept = tuple(grant for grant in approval.grants if grant not in terms.revoke)
        approvals.append(approval if kept == approval.grants else replace(approval, grants=kept, token=moment.new_id()))
    return Decision(replace(now.record, approvals=tuple(approvals)))


def withdraw(now: Standing, *, keep: str | None) -> Decision:
    """End the approvals of every version but `keep`. Unlike a denial, this does not outlast a later approval."""
    valid = now.record.valid_approvals
    kept = tuple(approval for approval in valid if approval.fingerprint == keep)
    ended = (replace(valid[-1], state="ended"),) if valid else now.record.approvals
    return Decision(replace(now.record, approvals=kept or ended))


def check_unmoved(seen: Seen, now: Standing, verb: str) -> None:
    if how := what_moved(seen, now):
        raise_moved(now.id, how, verb)


def raise_moved(skill_id: str, how: str, verb: str) -> NoReturn:
    remedy = f"Nothing was {verb}. Look again with `skillward show {skill_id}`."
    raise ApprovalNeeded(f"{skill_id} {how}. {remedy}", rule="moved")


def _with_inspected_files(seen: Seen, now: Standing, offered_before: str) -> Seen:
    """An index announces no digests. Whoever saw only its item approves the files that are behind it now.

    That does not hold once those files have changed under an approval, nor for a person who named a fingerprint, and
    so meant exact content.
    """
    offered = now.record.offered
    if not offered.index_item or announced(offered) != seen.fingerprint:
        return seen
    if seen.named:
        raise_moved(
            now.id, "was found through an index, and the fingerprint in a list does not cover its files", "approved"
        )
    if offered_before == seen.fingerprint or not now.record.approvals or now.approval:
        return replace(seen, fingerprint=offered.fingerprint)
    return seen


def _pins(seen: Seen, meant: Standing) -> tuple[str, Toolset | None]:
    """Only definitions that were displayed are pinned. An approval in force keeps those that it has."""
    if seen.toolset is not None:
        return seen.toolset, None
    if seen.pins is None and meant.approval:
        return meant.approval.toolset, None
    pins = seen.pins or {}
    pinned = {
        name: tool for name, tool in meant.server.tools.items() if name in pins and digest_json(tool) == pins[name]
    }
    return digest_json(pinned), pinned
