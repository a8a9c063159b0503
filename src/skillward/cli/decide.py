"""`approve` and `deny`."""

import os
import re
from collections.abc import Sequence
from typing import Literal

import click

from skillward.cli.listing import gateway_remark
from skillward.cli.terminal import confirm, has_terminal, table, tell, with_host
from skillward.errors import ApprovalNeeded, UsageError
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.install.keeping import KeepingHost
from skillward.phrases import counted, some_of
from skillward.trust.decisions import raise_moved
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant
from skillward.trust.seen import Seen

_MEANINGS: dict[Grant, str] = {
    "allowed-tools": "let it widen what the agent may do without asking",
    "exec": "let it run hooks and code, and the agent's code-execution tools",
}


def ask_grant(skill: Skill, grant: Grant) -> bool:
    if grant in skill.earlier_grants:
        return confirm(f"Keep {grant} for {skill.id} (what asks for it is unchanged)?", default=True)
    again = f" The approved version has {grant}, but the files or fields that need it have changed." * bool(
        skill.earlier_approval and grant in skill.earlier_approval.grants and not skill.votes
    )
    return confirm(f"{again.strip()} Grant {grant} to {skill.id} ({_MEANINGS[grant]})?".strip())


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1)
@click.option("--all", "label", metavar="LABEL", help="Approve every waiting skill of this server that you were shown.")
@click.option("--fingerprint", help="Approve only this version of the one skill.")
@click.option(
    "--grant",
    "grants",
    type=click.Choice(GRANTS),
    multiple=True,
    help="Also give this grant. With --all, only skills that ask for it get it.",
)
@click.option(
    "--keep-grants",
    is_flag=True,
    help="Keep an update's earlier grants, if the fields and files that need them are unchanged.",
)
@click.option(
    "--same-change", is_flag=True, help="Also approve the updates that `show` listed as making the same change."
)
@click.option("--revoke", type=click.Choice(GRANTS), multiple=True, help="Only take back a grant. Contacts no server.")
@click.option(
    "--tools",
    metavar="NAME,...|all|none|default",
    help="Bind these tools instead of those that the skill names. Write LABEL:TOOL for another server's.",
)
@click.option("--reason", default="", help="A sentence for the audit.")
@click.option("--yes", is_flag=True, help="Do not ask. The audit records the approval as unattended.")
@with_host
async def approve_command(
    host: BaseHost,
    ids: tuple[str, ...],
    label: str | None,
    fingerprint: str | None,
    grants: tuple[Grant, ...],
    keep_grants: bool,
    same_change: bool,
    revoke: tuple[Grant, ...],
    tools: str | None,
    reason: str,
    yes: bool,
) -> None:
    """Approve the version that `show` or `review` last displayed to you, or else the one that `list` did.

    If the server has moved on from it, nothing is approved and the exit code is 3. A list does not display tools, so
    after `list` alone they stay withheld.
    """
    if bool(ids) == bool(label):
        raise UsageError("Give skill ids, or --all LABEL.")
    if fingerprint is not None and (len(ids) != 1 or not re.fullmatch("(sha256:)?[0-9a-f]{64}", fingerprint)):
        raise UsageError("--fingerprint takes one ID and a whole fingerprint, as `show` and `list --json` print it.")
    if same_change and (len(ids) != 1 or tools):
        raise UsageError("--same-change takes one ID, and no --tools.")
    if revoke:
        if grants or tools or fingerprint or keep_grants or same_change:
            raise UsageError("--revoke approves nothing, so it takes no --grant, --tools or --fingerprint.")
        held = ids or [s.id for s in await host.list(label, refresh=False) if s.approvals]
        revoked = await host.revoke(*held, grants=revoke, reason=reason)
        tell(f"Took back {' and '.join(revoke)}. This remains:")
        return table((skill.status.capitalize(), *_terms(skill)) for skill in revoked)
    if not yes and not has_terminal():
        raise UsageError("Without a terminal, `approve` needs --yes.")
    named = fingerprint and "sha256:" + fingerprint.removeprefix("sha256:")
    versions = await (_all_waiting(host, label) if label else host.shown_versions(*ids, fingerprint=named))
    if not versions:
        return None
    if same_change:
        versions += await _with_same_change(host, versions[0])
    registry = await host.registry()
    for seen in versions:
        if (known := registry.known(seen.id)) and known.candidate.status == "denied":
            tell(f"{seen.id} was denied. Approving it by its id overturns that.", fg="yellow")
    if not yes:
        table((seen.id, seen.fingerprint) for seen in versions)
        keeping = ", keeping the earlier grants where what asks for them is unchanged" * keep_grants
        if not confirm(f"Approve{''.join(f' with {grant}' for grant in grants)}{keeping}?"):
            raise ApprovalNeeded("Nothing was approved.")
        if len(versions) == 1 and not grants and (skill := _version(registry, versions[0])) and not skill.from_team:
            offered = [grant for grant in GRANTS if grant in (*skill.ungranted, *skill.earlier_grants)]
            grants = tuple(
                g for g in offered if not (keep_grants and g in skill.earlier_grants) and ask_grant(skill, g)
            )
    is_bulk = bool(label) or (same_change and len(versions) > 1)
    approved = await host.approve(
        *versions,
        grants=grants,
        tools=_tool_choice(tools),
        reason=reason,
        unattended=yes,
        bulk=is_bulk,
        only_asked=is_bulk,
        keep_grants=keep_grants,
    )
    report_approved(approved)
    for seen, after in zip(versions, approved, strict=True):
        before = _version(registry, seen)
        if (
            before
            and after.approval
            and (lost := [g for g in before.earlier_grants if g not in after.grants and not after.votes])
        ):
            remedy = f"`skillward approve {after.id} --grant {lost[0]}` gives it again; --keep-grants would have."
            tell(f"{after.id} had {' and '.join(lost)}, and what asks for it is unchanged. {remedy}")
    return None


def _version(registry: Registry, seen: Seen) -> Skill | None:
    skill = registry.known(seen.id)
    return skill and (skill if skill.fingerprint == seen.fingerprint else skill.candidate)


async def _with_same_change(host: BaseHost, seen: Seen) -> list[Seen]:
    """Only the updates that `show` displayed with this one. Any that has come since stays as it is.

    Each of them must still wait as it was shown, unless it has been approved meanwhile.
    """
    review = await host.inspect(seen.id)
    if not seen.inspected or review.skill.fingerprint != seen.fingerprint:
        remedy = f"Look at it with `skillward show {seen.id}`, to its end."
        raise ApprovalNeeded(f"You have not been shown all of this change. {remedy}")
    skills = host.last_registry.skills(review.skill.server)
    shown = {each.candidate.fingerprint: each for each in skills if each.candidate.fingerprint in seen.same_change}
    same = [each.skill.seen for each in await host.same_change(review, among=shown.values())]
    approved = (fingerprint for fingerprint, each in shown.items() if each.candidate.approval and not each.waiting)
    if moved := sorted(set(seen.same_change).difference(approved, (each.fingerprint for each in same))):
        names = some_of(shown[each].id if each in shown else f"version {each[7:19]}" for each in moved)
        raise_moved(
            seen.id, f"was shown with the same change in {names}, which no longer waits as you saw it", "approved"
        )
    return same


async def _all_waiting(host: BaseHost, label: str) -> list[Seen]:
    versions, unseen, left_out, refused = await host.waiting_versions(label)
    for sentence in (*left_out, *map(str, refused)):
        tell(sentence)
    if refused:
        skills = counted(len(refused), "waiting skill")
        if not versions:
            raise ApprovalNeeded(
                f"The policy refuses {skills} of {label}, so nothing was approved.", rule=refused[0].rule
            )
        tell(f"This leaves out {skills} that the policy refuses.", fg="yellow")
    if not versions and (unseen or not host.server(label).contact.refreshed):
        raise ApprovalNeeded(f"You have not been shown these skills. Look at them with `skillward list {label}`.")
    if unseen:
        left = counted(len(unseen), "skill was", "skills were")
        tell(f"{left} left undecided, because you have not been shown what waits. See `skillward list {label}`.")
    if not versions:
        tell(f"No {'other ' * bool(left_out)}skill of {label} waits for a decision.")
    return versions


def _tool_choice(tools: str | None) -> list[str] | Literal["all", "default"] | None:
    match tools:
        case None | "all" | "default":
            return tools
    return [] if tools == "none" else tools.replace(",", " ").split()


def _terms(skill: Skill) -> tuple[str, str, str]:
    choice = skill.tool_choice
    tools = [] if choice == "default" else ["tools:", *([choice] if isinstance(choice, str) else choice or ["none"])]
    grants = skill.votes[-1].grants if skill.votes and not skill.approval else skill.grants
    return skill.id, skill.fingerprint[7:19], " ".join([*(f"+{grant}" for grant in grants), *tools])


def report_approved(approved: list[Skill]) -> None:
    versions = (skill.candidate if skill.candidate.votes else skill for skill in approved)
    table(("Approved" if version.approval else "Waiting", *_terms(version)) for version in versions)
    for skill in approved:
        for remark in filter(None, [skill.reason, gateway_remark(skill)]):
            tell(f"{skill.id}: {remark}")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", default="", help="A sentence for the audit.")
@with_host
async def deny_command(host: BaseHost, ids: tuple[str, ...], reason: str) -> None:
    """Stop every version of these skills at once.

    A denial stays when the content changes, and covers the same files under any other path or label.
    """
    await deny(host, ids, reason)


async def deny(host: BaseHost, ids: Sequence[str], reason: str) -> None:
    before = await host.registry()
    denied = await host.deny(*ids, reason=reason)
    table(("Denied", skill.id) for skill in denied)
    named, after = {skill.id for skill in denied}, host.last_registry
    for earlier in before.sharing_files_with(before.known(skill.id) or skill for skill in denied):
        skill = after.at(earlier.standing.server, earlier.uri)
        if earlier.approval and skill and not skill.approval and skill.id not in named:
            tell(f"{skill.id} stops too: {skill.reason}.")
    if isinstance(host, KeepingHost):
        await host.deny_in_project(os.getcwd(), denied)
