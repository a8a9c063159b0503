"""What a team asks of every source and every approval. A policy only ever refuses: none approves anything."""

import re
from collections.abc import Container, Iterable
from typing import Annotated

import msgspec

from skillward.errors import ApprovalNeeded
from skillward.limits import LIMITS
from skillward.source import Source
from skillward.trust.records import Approval, Approver
from skillward.trust.source_patterns import matches

MOST_REVIEWERS = LIMITS.policy_reviewers


class Policy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    reviewers: Annotated[int, msgspec.Meta(ge=1, le=MOST_REVIEWERS)] = 1
    """How many different people have to give an approval, a grant or a tool."""
    unattended: bool = True
    """Whether a script may approve."""
    inspected: bool = False
    """Whether each of them must have been shown the content, and not only a line about it."""
    sources: tuple[str, ...] | None = None
    """Patterns for the sources that may be used. None allows all."""
    signed_by: tuple[str, ...] = ()
    """Root certificates in PEM. If there are any, a version needs a signature under one of them."""
    notify: str | None = None
    """The environment variable that holds the URL of a webhook."""

    def allows(self, source: Source) -> bool:
        return self.sources is None or any(matches(pattern, source) for pattern in self.sources)

    def heeds(self, approver: Approver) -> bool:
        return (self.unattended or not approver.unattended) and (approver.inspected or not self.inspected)


def under_team(own: Policy, team: Policy) -> Policy:
    """On a joined machine. The team's lists take the place of this machine's, and of the rest the stricter counts."""
    return Policy(
        reviewers=max(own.reviewers, team.reviewers),
        unattended=own.unattended and team.unattended,
        inspected=own.inspected or team.inspected,
        sources=own.sources if team.sources is None else team.sources,
        signed_by=team.signed_by or own.signed_by,
        notify=own.notify,
    )


def source_refusal(subject: str) -> ApprovalNeeded:
    message = f"The policy does not allow {subject}. `skillward policy` shows the sources that it allows."
    return ApprovalNeeded(message, rule="policy-source")


def check_approver(policy: Policy, skill_id: str, approver: Approver) -> None:
    remedy = f"Run `skillward review`, or `skillward show {skill_id}` and then `skillward approve {skill_id}`."
    if approver.unattended and not policy.unattended:
        message = f"The policy allows no unattended approval, so {skill_id} needs a person at a terminal. {remedy}"
        raise ApprovalNeeded(message, rule="policy-unattended")
    if policy.inspected and not approver.inspected:
        message = f"The policy lets only those approve {skill_id} who were shown its content. {remedy}"
        raise ApprovalNeeded(message, rule="policy-inspected")


def check_alone(policy: Policy, skill_id: str) -> None:
    """On a joined machine, whose first approval none of the team's reviewers would ever see."""
    if policy.reviewers > 1:
        message = f"The policy asks for {policy.reviewers} reviewers, so {skill_id} cannot be approved on this machine."
        raise ApprovalNeeded(f"{message} Ask your team to add its source and approve it.", rule="policy-reviewers")


def check_signed(policy: Policy, skill_id: str, fingerprint: str, signed: Container[str]) -> None:
    """`signed` has the fingerprints whose signatures were found valid under the policy's roots."""
    if policy.signed_by and fingerprint not in signed:
        remedy = f"`skillward show {skill_id}` tells what is wrong with its signature."
        message = (
            f"The policy asks for a valid signature, and that of {skill_id} is missing, stale or untrusted. {remedy}"
        )
        raise ApprovalNeeded(message, rule="policy-signature")


def falls_short(policy: Policy, approval: Approval) -> bool:
    """Whether its approvers would not be enough today. It stays in force: a policy governs what is decided next."""
    return len(people(filter(policy.heeds, approval.approvers))) < policy.reviewers


def people(approvers: Iterable[Approver]) -> set[str]:
    """One person has one name on every machine and in the console: `ann@laptop`, `Ann@desktop` and `ann` count once."""
    return {re.sub("@.*", "", each.by).casefold() for each in approvers}
