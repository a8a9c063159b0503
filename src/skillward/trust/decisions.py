"""What approving, denying and withdrawing store. Only these functions, which a person's act calls, give approvals."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, UsageError
from skillward.skill.entry import digest_json
from skillward.trust import other_tools, votes
from skillward.trust.grants import GRANTS, asked, carried_over
from skillward.trust.policy import Policy, check_alone, check_approver, check_signed, people, source_refusal
from skillward.trust.records import (
    Approval,
    Approver,
    Denial,
    Grant,
    ServerRecord,
    SkillRecord,
    ToolChoice,
    Toolset,
    Version,
    Via,
)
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
    keep_grants: bool = False
    """An update gets the grants of the version that it replaces, where what asks for them is unchanged."""
    replaces_vote: bool = False
    """The person chose anew among the grants of their own first approval of a version, which waits for another."""
    amends_only: bool = False
    """The person means to add grants to an approval in force, and to approve no version and no tool."""
    via: Via = "review"

    def __post_init__(self) -> None:
        if unknown := {*self.grants, *self.revoke}.difference(GRANTS):
            raise UsageError(f"There is no grant {min(unknown)!r}. The grants are {' and '.join(GRANTS)}.")


class Moment(NamedTuple):
    at: str
    new_id: Callable[[], str]
    """Gives a text that nothing has had before."""
    policy: Policy = Policy()
    signed: Container[str] = ()
    """The fingerprints whose signatures are valid under the policy's roots."""
    is_joined: bool = False
    skill_texts: Mapping[str, str] = MappingProxyType({})
    """By fingerprint, the `SKILL.md` of versions that have votes, where it is held. It tells which tools they bind."""


class Decision(NamedTuple):
    record: SkillRecord
    denials: tuple[Denial, ...] = ()
    """New or altered ones."""
    lifted: tuple[Denial, ...] = ()
    pinned: tuple[Toolset, ...] = ()
    """Definitions that an approval or a vote pins, where they are not all of the server's."""
    vote: Approval | None = None
    """What the person gave, if some of it waits for another."""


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
    if now.server.team:
        return _lift_own_denials(now)
    seen = _with_inspected_files(seen, now, offered_before)
    check_unmoved(seen, now, "approved")
    meant = meant_by(seen, now)
    _check_approvable(meant, terms)
    record, old, last = now.record, meant.approval, now.record.last_approval

    # Where a first approval waits, a person who did not see its tools does not take on its choice of them.
    usual = old.tools if old and (terms.amends_only or seen.toolset is None) else meant.tool_choice
    grants, tools = _grants(meant, terms), usual if terms.tools is None else terms.tools
    shown = replace(seen, toolset=None, pins=None, others=None) if terms.amends_only else seen
    toolset, pinned = _pins(shown, meant)
    kept = old.other_tools if old else {}
    others = other_tools.pin(now.server, tools, seen=shown.others or {}, digests=shown.pins or {}, kept=kept)
    # Its id is no longer denied. Other content that was denied under that id stays so.
    own, same = now.denials.of_id(now.server.label, record.offered), now.denials.of_content(meant.version)
    lifted = tuple(denial for denial in own if denial in same or not denial.version.digests())
    unbound = tuple(replace(denial, binds_id=False) for denial in own if denial not in lifted)
    overrides = {*(last.overrides if last else ()), *(denial.id for denial in (*own, *same, *meant.resembles()))}
    approval = Approval(
        version=meant.version,
        approvers=_approvers(meant, seen, terms, moment),
        token=moment.new_id(),
        grants=grants,
        tools=tools,
        toolset=toolset,
        other_tools=others,
        overrides=tuple(sorted(overrides)),
        via=old.via if old and terms.amends_only else terms.via,
    )
    if moment.is_joined:
        check_alone(moment.policy, meant.id)
    check_approver(moment.policy, meant.id, approval.approvers[-1])
    if not old:
        check_signed(moment.policy, meant.id, approval.fingerprint, moment.signed)
    vote, waiting = None, [each for each in record.votes if each.fingerprint != approval.fingerprint]
    if moment.policy.reviewers > 1:
        cast, server = votes.counted(record.votes, approval, moment.policy), with_pins(now.server, pinned)
        if not (shared := votes.agreed(cast, old, server, moment.policy.reviewers)):
            return Decision(replace(record, votes=(*waiting, *cast)), pinned=pinned, vote=cast[-1])
        approval, pinned = shared[0], (*pinned, shared[1])
        text = moment.skill_texts.get(approval.fingerprint)
        unmet = [each for each in cast if votes.wants_more(each, approval, with_pins(server, pinned), text)]
        if old and votes.takes_away(old, approval):
            unmet = [each for each in unmet if each is cast[-1]]
        vote, waiting = cast[-1] if cast[-1] in unmet else None, waiting + unmet
    if old and _terms_of(old) == _terms_of(approval):
        approval = replace(approval, token=old.token)
    approval = replace(approval, revoked=tuple(g for g in (old.revoked if old else ()) if g not in approval.grants))
    # A denial that came by a symlink stopped the other versions without ending them. They must not come back with this.
    earlier = () if own else (other for other in record.valid_approvals if other.fingerprint != approval.fingerprint)
    accepted = record.absence_accepted if terms.amends_only else record.offered.rule is not None
    record = replace(record, approvals=(*earlier, approval), absence_accepted=accepted, votes=tuple(waiting))
    return Decision(record, unbound, lifted, pinned, vote)


def deny(now: Standing, terms: Terms, moment: Moment) -> Decision:
    """Stop every version, and deny the content of each: the one on offer, and those that no person has withdrawn.

    That includes one whose approval has lapsed, or a server could save it from denial by changing just before.
    """
    record, label = now.record, now.server.label
    approved = (approval.version for approval in record.approvals if approval.state != "ended")
    versions = {_identity(version): version for version in (*approved, record.offered)}
    if not record.approvals:  # A team's skill is then denied already, and we know none of its files.
        check_ours(now.server, now.id)
    denials = tuple(
        Denial(id=moment.new_id(), label=label, version=version, by=terms.actor, at=moment.at, reason=terms.reason)
        for version in versions.values()
    )
    # Denying again replaces the denial, so that it also stops a copy that was approved in spite of the old one.
    replaced = tuple(
        old
        for old in now.denials.of_id(label, record.offered)
        if _identity(old.version) in versions and not old.content
    )
    ended = tuple(replace(approval, state="ended") for approval in record.approvals[-1:])
    return Decision(replace(record, approvals=ended, votes=()), denials, replaced)


def revoke(now: Standing, terms: Terms, moment: Moment) -> Decision:
    """Take grants from every approved version, or one that came back into service would have them again."""
    check_ours(now.server, now.id)
    if not now.record.valid_approvals and not now.record.votes:
        raise UsageError(f"{now.id} is {now.status}, so it holds no grant.")
    approvals = []
    for approval in now.record.approvals:
        kept = tuple(grant for grant in approval.grants if grant not in terms.revoke)
        revoked = tuple(grant for grant in GRANTS if grant in approval.revoked + approval.grants and grant not in kept)
        changed = replace(approval, grants=kept, revoked=revoked, token=moment.new_id())
        approvals.append(approval if kept == approval.grants else changed)
    cast = tuple(replace(v, grants=tuple(g for g in v.grants if g not in terms.revoke)) for v in now.record.votes)
    last = approvals[-1] if approvals and approvals[-1].state == "valid" else None
    waiting = tuple(
        v
        for v in cast
        if not last
        or v.fingerprint != last.fingerprint
        or votes.wants_more(v, last, now.server, moment.skill_texts.get(v.fingerprint))
    )
    return Decision(replace(now.record, approvals=tuple(approvals), votes=waiting))


def withdraw(now: Standing, *, keep: str | None) -> Decision:
    """End the approvals of every version but `keep`. Unlike a denial, this does not outlast a later approval."""
    check_ours(now.server, now.id)
    valid = now.record.valid_approvals
    kept = tuple(approval for approval in valid if approval.fingerprint == keep)
    ended = (replace(valid[-1], state="ended"),) if valid else now.record.approvals
    gone = {approval.fingerprint for approval in valid} - {keep}
    waiting = tuple(vote for vote in now.record.votes if vote.fingerprint not in gone)  # Each repeats its grants.
    return Decision(replace(now.record, approvals=kept or ended, votes=waiting))


def with_votes_that_count(record: SkillRecord, policy: Policy, revoked: str | None) -> SkillRecord:
    """Without those that the policy does not heed, nor those of a `revoked` token, since that may have leaked."""
    kept = (vote for vote in record.votes if vote.approvers[0].by != revoked and policy.heeds(vote.approvers[0]))
    return replace(record, votes=tuple(kept))


def check_ours(server: ServerRecord, subject: str) -> None:
    if server.team:
        raise ApprovalNeeded(f"Your team decides on {subject}. Ask one of its reviewers.", rule="team-decides")


def check_unmoved(seen: Seen, now: Standing, verb: str) -> None:
    if how := what_moved(seen, now):
        raise_moved(now.id, how, verb)


def raise_moved(skill_id: str, how: str, verb: str) -> NoReturn:
    remedy = f"Nothing was {verb}. Look again with `skillward show {skill_id}`."
    raise ApprovalNeeded(f"{skill_id} {how}. {remedy}", rule="moved")


def _lift_own_denials(now: Standing) -> Decision:
    """A person can stop a team's skill on their own machine, and undo that. Nothing else is theirs to decide."""
    denials = (*now.denials.of_id(now.server.label, now.record.offered), *now.denials.of_content(now.version))
    if not denials or any(denial.content for denial in denials):
        check_ours(now.server, now.id)
    return Decision(now.record, lifted=tuple({denial.id: denial for denial in denials}.values()))


def _check_approvable(meant: Standing, terms: Terms) -> None:
    if meant.rule:
        raise source_refusal(f"the source of {meant.id}") if meant.rule == "policy-source" else meant.unusable()
    own = meant.denials.of_id(meant.server.label, meant.record.offered)
    if any(denial.content for denial in (*own, *meant.denials.of_content(meant.version))):
        raise ApprovalNeeded(f"Your team has denied {meant.id}, and only it can overturn that.", rule="denied")
    if not meant.entry.files:
        raise_moved(meant.id, "was found through an index, and its files have not been read", "approved")
    if terms.amends_only and not meant.approval:
        raise UsageError(f"{meant.id} is not approved. A grant goes with an approval.")
    if terms.bulk and (refusal := kept_from_bulk(meant)):
        raise refusal
    other_tools.check_choice(meant.server, terms.tools or ())


def _terms_of(approval: Approval) -> object:
    return approval.grants, approval.tools, approval.toolset, digest_json(approval.other_tools)


def _grants(meant: Standing, terms: Terms) -> tuple[Grant, ...]:
    """An approval in force keeps its grants, and so does one's own that waits. An update gets none unless asked."""
    given = set(terms.grants)
    if terms.only_asked:
        given &= set() if meant.approval else set(asked(meant.version))
    if meant.approval or not terms.replaces_vote:
        person = people([Approver(by=terms.actor, at="")])
        given.update(*(vote.grants for vote in meant.votes if people(vote.approvers) == person))
    if terms.keep_grants and (earlier := meant.earlier_approval):
        given.update(carried_over(earlier, meant.version))
    return tuple(grant for grant in GRANTS if grant in {*meant.grants, *given} and grant not in terms.revoke)


def _approvers(meant: Standing, seen: Seen, terms: Terms, moment: Moment) -> tuple[Approver, ...]:
    """Each person once, the latest last. Whoever inspected this version, or gave a reason, has still done so."""
    earlier = meant.approval.approvers if meant.approval else ()
    given = (*(vote.approvers[0] for vote in meant.votes), *earlier)
    own = next((each for each in given if each.by == terms.actor), Approver(by=terms.actor, at=moment.at))
    reason, inspected = terms.reason or own.reason, seen.inspected or own.inspected
    new = Approver(by=terms.actor, at=moment.at, reason=reason, inspected=inspected, unattended=terms.unattended)
    return *(each for each in earlier if each.by != terms.actor), new


def _identity(version: Version) -> tuple[str, str]:
    """A withdrawn version keeps its last files, and its fingerprint does not cover them."""
    return version.fingerprint, digest_json(version.digests())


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


def with_pins(server: ServerRecord, pinned: tuple[Toolset, ...]) -> ServerRecord:
    return replace(server, toolsets=server.toolsets | {digest_json(each): each for each in pinned})


def _pins(seen: Seen, meant: Standing) -> tuple[str, tuple[Toolset, ...]]:
    """Only definitions that were displayed are pinned. An approval in force keeps those that it has."""
    if seen.toolset is not None:
        return seen.toolset, ()
    if seen.pins is None and meant.approval:
        return meant.approval.toolset, ()
    pins = seen.pins or {}
    pinned = {
        name: tool for name, tool in meant.server.tools.items() if name in pins and digest_json(tool) == pins[name]
    }
    return digest_json(pinned), (pinned,)
