"""Copies on disk: which version a project may have, what a lockfile may ask for, and which bytes a copy gets.

An agent reads a copy without asking us. So a copy is made only of a whole skill with every grant that it asks for.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, GrantNeeded, SkillwardError, UsageError
from skillward.skill import frontmatter
from skillward.skill.repair import BeyondRepair, repair
from skillward.skill.uri import SKILL_FILE
from skillward.trust.admission import Admitted, release
from skillward.trust.changes import effect
from skillward.trust.decisions import Decision, Moment, Terms, check_ours, kept_from_bulk
from skillward.trust.grants import GRANTS, asked
from skillward.trust.policy import check_approver, check_signed
from skillward.trust.records import Approval, Approver, Denial, Grant, ServerRecord, Version
from skillward.trust.standing import Standing
from skillward.trust.verify import Verified


def of_version(now: Standing, fingerprint: str) -> Standing | None:
    """One approved version, be it in service or not. None if it is not approved, or its source has stopped it."""
    offered = now.record.offered
    if fingerprint != offered.fingerprint and effect(now.server.on_change, offered) != "stays":
        return None
    approvals = (approval for approval in now.record.valid_approvals if approval.fingerprint == fingerprint)
    return next((Standing(now.server, now.record, each, now.denials, now.limits) for each in approvals), None)


def as_copied(inner: Standing, outer: Standing) -> Standing:
    """The approved version of a nested skill that `outer` carries, or else the nested skill as it stands."""
    copied = {file for file in outer.entry.files if file.uri.startswith(f"{inner.version.uri.rpartition('/')[0]}/")}
    versions = (of_version(inner, approval.fingerprint) for approval in inner.record.valid_approvals)
    return next((version for version in versions if version and copied <= set(version.entry.files)), inner)


def check_installable(skill: Standing) -> None:
    if skill.server.on_change == "revoke":
        raise mcp_refusal(skill.id)


def mcp_refusal(subject: str) -> UsageError:
    rule = "The Skills extension forbids putting an MCP server's skills where agents look for local ones."
    remedy = "Use them through `skillward gateway`, or adopt one with `skillward vendor`."
    return UsageError(f"Nothing can be installed from {subject}. {rule} {remedy}", rule="not-installable")


def check_working_folder(admitted: Admitted) -> None:
    if "exec" not in (skill := admitted.standing).grants:
        remedy = f"A reviewer can give it with `skillward approve {skill.id} --grant exec`."
        raise GrantNeeded(f"A working folder of {skill.id} needs the exec grant. {remedy}", rule="exec-not-granted")


def bytes_for_copy(admitted: Admitted, file: Verified) -> bytes:
    """The author's bytes. An unrepaired `SKILL.md` counts only if repairing it gives the approved one."""
    data, head = release(admitted, file, whole=True), admitted.standing.version.traits.author_head
    if file.path != SKILL_FILE or head is None:
        return data
    original = (head + frontmatter.split(data.decode()).body).encode()
    try:
        return original if repair(original, admitted.standing.entry.name).data == data else data
    except BeyondRepair:
        return data


def takes_update(now: Standing, locked: str, in_service_then: str | None) -> bool:
    """Whether a project moves to the version in service: one that a review has put there since it got its own."""
    is_new = in_service_then is not None and now.version.fingerprint not in (locked, in_service_then)
    return is_new and now.approval is not None and now.approval.via == "review"


def is_behind(now: Standing, locked: Approval) -> bool:
    """Whether the version in service is later. One that a lockfile brought is earlier only than what is offered."""
    differs = now.approval is not None and now.version.fingerprint != locked.fingerprint
    return differs and not (locked.via == "lockfile" and now.superseded)


def has_gone_back(now: Standing, locked: str, locked_before: str | None) -> bool:
    """Whether a lockfile names an earlier version than it did, as on an older branch. Such a project takes no update.

    A version that a lockfile brought has no place in the order of reviews.
    """
    order = [approval.fingerprint for approval in now.record.valid_approvals if approval.via != "lockfile"]
    return locked_before in order and locked in order[: order.index(locked_before)]


def is_same_skill(one: Standing, other: Standing) -> bool:
    """Whether two labels lead to one skill of one publisher, whatever ref or subdirectory each of them names."""
    return _place(one.server, one.version) == _place(other.server, other.version)


def stopped_with(denied: Standing, other: Standing) -> bool:
    """Whether denying a skill denies this too. `install` gives each ref a label, and a denial is of every version."""
    differs = denied.server.source.identity != other.server.source.identity
    return differs and bool(other.record.valid_approvals) and is_same_skill(denied, other)


def denied_elsewhere(now: Standing, servers: Iterable[ServerRecord]) -> Denial | None:
    """The denial of this skill under any label of its source. Choosing another label must not get round it."""
    own, by_label = _place(now.server, now.record.offered), {server.label: server for server in servers}
    for denial in (each for each in now.denials.by_id.values() if each.binds_id and each.label in by_label):
        server = by_label[denial.label]
        is_alike = server.source.publisher == now.server.source.publisher
        if own == _place(server, denial.version) or (
            is_alike and denial in now.denials.of_id(server.label, now.record.offered)
        ):
            return denial
    return None


def _place(server: ServerRecord, version: Version) -> tuple[object, ...]:
    source, folder = server.source, version.traits.folder
    if source.kind != "git" or folder is None:
        return source.publisher, version.uri
    return replace(source, subdirectory=None).publisher, "/".join(filter(None, [source.subdirectory, folder]))


def obstacle(now: Standing, servers: Iterable[ServerRecord], *, attended: bool) -> SkillwardError | None:
    """Why `install` cannot approve a version. It overturns no denial, and unattended it takes only what is new."""
    if now.status in ("denied", "unusable") or now.server.team:
        return now.refusal()
    if denial := denied_elsewhere(now, servers):
        remedy = f"Look at it with `skillward show {now.id}`, and approve it by its id."
        return ApprovalNeeded(f"{now.id} was denied under the label {denial.label}. {remedy}", rule="denied")
    if attended:
        return None
    return now.refusal() if now.status == "changed" else kept_from_bulk(now)


def grants_to_add(now: Standing, given: Collection[Grant]) -> list[Grant]:
    """Unattended: those that a version asks for and lacks. A script does not give back what a person revoked."""
    revoked = GRANTS if now.server.team else now.approval.revoked if now.approval else ()
    lacking = set(asked(now.version)) - {*now.grants, *revoked}
    return [grant for grant in GRANTS if grant in lacking and grant in given]


def withheld_by_lockfile(version: Standing, given: Collection[Grant]) -> list[Grant]:
    """A project gets no copy that asks for more than its lockfile gives. So a team's revocation spreads."""
    return [] if version.server.team else [grant for grant in asked(version.version) if grant not in given]


def approve_locked(
    now: Standing, version: Version, servers: Iterable[ServerRecord], terms: Terms, moment: Moment
) -> Decision:
    """Approve the version that a project's lockfile names. It does not displace one that is in service.

    A lockfile overrides no denial, and amends no approval, so that it cannot give back a grant that was revoked.
    """
    record, valid = now.record, now.record.valid_approvals
    check_ours(now.server, now.id)
    if any(approval.fingerprint == version.fingerprint for approval in valid):
        return Decision(record)
    approval = Approval(
        version=version,
        approvers=(Approver(by=terms.actor, at=moment.at, reason=terms.reason, unattended=terms.unattended),),
        token=moment.new_id(),
        grants=tuple(grant for grant in GRANTS if grant in terms.grants),
        tools="default",
        toolset=now.server.toolset,
        via="lockfile",
    )
    judged = Standing(now.server, record, approval, now.denials, now.limits)
    check_installable(judged)
    if judged.denial or denied_elsewhere(now, servers):
        raise ApprovalNeeded(f"{now.id} was denied here, and a lockfile never overrides a denial.", rule="denied")
    if not judged.approval:
        raise judged.refusal()
    if moment.policy.reviewers > 1:
        message = f"The policy asks for {moment.policy.reviewers} reviewers, so a lockfile cannot approve {now.id}."
        raise ApprovalNeeded(f"{message} Start with `skillward show {now.id}`.", rule="policy-reviewers")
    check_approver(moment.policy, now.id, approval.approvers[0])
    check_signed(moment.policy, now.id, version.fingerprint, moment.signed)
    beside = now.server.on_change == "keep"
    return Decision(replace(record, approvals=(approval, *valid) if beside else (*valid, approval)))


def is_overturned(denial_id: str, now: Standing) -> bool:
    """Whether a person here has approved the skill in knowledge of this denial, which a lockfile may still have."""
    return any(denial_id in approval.overrides for approval in now.record.approvals)
