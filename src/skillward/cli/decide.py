"""`review`, `approve` and `deny`."""

import re
from collections.abc import Sequence
from typing import Literal

import click

from skillward.cli.listing import gateway_remark
from skillward.cli.show import print_review, print_the_rest
from skillward.cli.terminal import ask, confirm, has_terminal, say, table, tell, with_host
from skillward.errors import ApprovalNeeded, SkillwardError, UsageError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant
from skillward.trust.seen import Seen

_MEANINGS: dict[Grant, str] = {
    "allowed-tools": "let it widen what the agent may do without asking",
    "exec": "let it run hooks and code, and the agent's code-execution tools",
}


@click.command()
@click.argument("label", required=False)
@with_host
async def review_command(host: BaseHost, label: str | None) -> None:
    """Walk through the skills that wait, updates and changes first, and decide on each."""
    if not has_terminal():
        raise UsageError("`review` asks questions, so it needs a terminal. Use `show` and `approve --yes` instead.")
    for failed, error in (await host.refresh(label)).items():
        tell(f"{failed}: {error.for_people()}", fg="red")
    waiting = sorted(
        (s for s in await host.list(label, refresh=False) if s.waiting), key=lambda s: s.status == "pending"
    )
    for number, skill in enumerate(waiting, 1):
        say("\N{BOX DRAWINGS LIGHT HORIZONTAL}" * 8 + f" {number} of {len(waiting)}", dim=True)
        try:
            if not await _decide(host, await host.inspect(skill.id)):
                return
        except SkillwardError as error:
            tell(error.for_people(), fg="red")
    if not waiting:
        tell("Nothing waits for a decision.")


async def _decide(host: BaseHost, review: Review) -> bool:
    """Whether to go on to the next skill."""
    skill = review.skill
    print_review(host, review)
    if review.failure:
        tell(f"It cannot be approved: {review.failure.for_people()}", fg="red")
    else:
        await host.note_shown(review)
    choices = "dfsq" if review.failure else "adfsq"
    question = (
        f"{skill.id}: {'' if review.failure else '[a]pprove, '}[d]eny, see all [f]iles and tools, [s]kip or [q]uit"
    )
    while (answer := ask(question, choices, "s")) == "f":
        print_the_rest(review)
    if answer == "a":
        grants = [grant for grant in review.asked if grant not in skill.grants and ask_grant(skill, grant)]
        _report(await host.approve(skill, grants=grants))
    elif answer == "d":
        await deny(host, [skill.id], "")
    return answer != "q"


def ask_grant(skill: Skill, grant: Grant) -> bool:
    return confirm(f"Grant {grant} to {skill.id} ({_MEANINGS[grant]})?")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1)
@click.option("--all", "label", metavar="LABEL", help="Every waiting skill of this server that you were shown.")
@click.option("--fingerprint", help="Approve only this version of the one skill.")
@click.option(
    "--grant",
    "grants",
    type=click.Choice(GRANTS),
    multiple=True,
    help="Give a grant too; with --all, to skills that ask.",
)
@click.option("--revoke", type=click.Choice(GRANTS), multiple=True, help="Only take back a grant. Contacts no server.")
@click.option(
    "--tools", metavar="NAME,...|all|none|default", help="Bind these tools instead of those that the skill names."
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
    if revoke:
        if grants or tools or fingerprint:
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
    registry = await host.registry()
    for seen in versions:
        if (known := registry.known(seen.id)) and known.candidate.status == "denied":
            tell(f"{seen.id} was denied. Approving it by its id overturns that.", fg="yellow")
    if not yes:
        table((seen.id, seen.fingerprint) for seen in versions)
        if not confirm(f"Approve{''.join(f' with {grant}' for grant in grants)}?"):
            raise ApprovalNeeded("Nothing was approved.")
        if len(versions) == 1 and not grants:
            skill = await host.skill(versions[0].id)
            skill = skill if skill.fingerprint == versions[0].fingerprint else skill.candidate
            grants = tuple(grant for grant in skill.ungranted if ask_grant(skill, grant))
    approved = await host.approve(
        *versions,
        grants=grants,
        tools=_tool_choice(tools),
        reason=reason,
        unattended=yes,
        bulk=bool(label),
        only_asked=bool(label),
    )
    return _report(approved)


async def _all_waiting(host: BaseHost, label: str) -> list[Seen]:
    versions, unseen, left_out = await host.waiting_versions(label)
    for sentence in left_out:
        tell(sentence)
    if not versions and (unseen or not host.server(label).contact.refreshed):
        raise ApprovalNeeded(f"You have not been shown these skills. Look at them with `skillward list {label}`.")
    if unseen:
        tell(f"{len(unseen):,} skill(s) that you have not been shown stay as they are. See `skillward list {label}`.")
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


def _report(approved: list[Skill]) -> None:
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
