"""`review`, `approve` and `deny`."""

import re
from collections.abc import Sequence
from typing import Literal

import click
from msgspec.structs import replace

from skillward.cli.listing import gateway_remark
from skillward.cli.show import print_review, print_the_rest
from skillward.cli.terminal import ask, confirm, has_terminal, say, table, tell, with_host
from skillward.errors import ApprovalNeeded, SkillwardError, UnknownSkill, UsageError
from skillward.host.host import Host
from skillward.host.inspection import Review
from skillward.host.skills import Skill, split_id
from skillward.trust.approval import Seen
from skillward.trust.grants import GRANTS, Grant

_MEANINGS: dict[Grant, str] = {
    "allowed-tools": "let it widen what the agent may do without asking",
    "exec": "let it run hooks and code, and the agent's code-execution tools",
}


@click.command()
@click.argument("label", required=False)
@with_host
async def review_command(host: Host, label: str | None) -> None:
    """Walk through the skills that wait, changed ones first, and decide on each."""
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


async def _decide(host: Host, review: Review) -> bool:
    """Whether to go on to the next skill."""
    skill = review.skill
    print_review(host, review)
    if review.failure:
        tell(f"It cannot be approved: {review.failure.for_people()}", fg="red")
    else:
        await host.note_shown([skill])
    choices = "dfsq" if review.failure else "adfsq"
    question = (
        f"{skill.id}: {'' if review.failure else '[a]pprove, '}[d]eny, see all [f]iles and tools, [s]kip or [q]uit"
    )
    while (answer := ask(question, choices, "s")) == "f":
        print_the_rest(review)
    if answer == "a":
        grants = [grant for grant in review.asked if grant not in skill.grants and _ask_grant(skill, grant)]
        _report(await host.approve(skill, grants=grants))
    elif answer == "d":
        await _deny(host, [skill.id], "")
    return answer != "q"


def _ask_grant(skill: Skill, grant: Grant) -> bool:
    return confirm(f"Grant {grant} to {skill.id} ({_MEANINGS[grant]})?")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1)
@click.option("--all", "label", metavar="LABEL", help="Every waiting skill of this server that you were shown.")
@click.option("--fingerprint", help="Approve only this version of the one skill.")
@click.option("--grant", "grants", type=click.Choice(GRANTS), multiple=True, help="Give a grant as well.")
@click.option("--revoke", type=click.Choice(GRANTS), multiple=True, help="Only take back a grant. Contacts no server.")
@click.option(
    "--tools", metavar="NAME,...|all|none|default", help="Bind these tools instead of those that the skill names."
)
@click.option("--reason", default="", help="A sentence for the audit.")
@click.option("--yes", is_flag=True, help="Do not ask. The audit records the approval as unattended.")
@with_host
async def approve_command(
    host: Host,
    ids: tuple[str, ...],
    label: str | None,
    fingerprint: str | None,
    grants: tuple[Grant, ...],
    revoke: tuple[Grant, ...],
    tools: str | None,
    reason: str,
    yes: bool,
) -> None:
    """Approve the version, tools included, that `list`, `show` or `review` last displayed to you.

    If the server has moved on from it, nothing is approved and the exit code is 3.
    """
    if bool(ids) == bool(label):
        raise UsageError("Give skill ids, or --all LABEL.")
    if fingerprint is not None and (len(ids) != 1 or not re.fullmatch("(sha256:)?[0-9a-f]{64}", fingerprint)):
        raise UsageError("--fingerprint takes one ID and a whole fingerprint, as `show` and `list --json` print it.")
    if revoke:
        if grants or tools or fingerprint:
            raise UsageError("--revoke approves nothing, so it takes no --grant, --tools or --fingerprint.")
        held = ids or [s.id for s in await host.list(label, refresh=False) if s.row.decision == "approved"]
        return table(("Approved", *_terms(s)) for s in await host.revoke(*held, grants=revoke, reason=reason))
    if not yes and not has_terminal():
        raise UsageError("Without a terminal, `approve` needs --yes.")
    versions = await (
        _all_shown(host, label, amending=bool(grants or tools)) if label else _shown(host, ids, fingerprint)
    )
    if not versions:
        return tell(f"No skill of {label} waits for a decision.")
    if not yes:
        table((seen.id, seen.fingerprint) for seen in versions)
        if not confirm(f"Approve{''.join(f' with {grant}' for grant in grants)}?"):
            raise ApprovalNeeded("Nothing was approved.")
        if len(versions) == 1 and not grants:
            skill = await host.skill(versions[0].id)
            grants = tuple(grant for grant in skill.ungranted if _ask_grant(skill, grant))
    choice = _tool_choice(tools)
    approved = await host.approve(*versions, grants=grants, tools=choice, reason=reason, unattended=yes)
    # What this person has now seen is the approved version, and still only the tools that they had seen.
    pairs = zip(approved, versions, strict=True)
    await host.note_shown((skill, Seen(skill.id, skill.fingerprint, seen.toolset)) for skill, seen in pairs)
    return _report(approved)


async def _shown(host: Host, ids: Sequence[str], fingerprint: str | None) -> list[Seen]:
    shown = {label: await host.last_shown(label) for label in {split_id(skill_id)[0] for skill_id in ids}}
    versions = []
    for skill_id in ids:
        try:
            skill_id = (await host.skill(skill_id, discover=bool(fingerprint))).id
        except UnknownSkill:
            if skill_id not in shown[split_id(skill_id)[0]] and host.server(split_id(skill_id)[0]).contact.refreshed:
                raise
        seen = shown[split_id(skill_id)[0]].get(skill_id)
        if fingerprint:
            seen = replace(seen or Seen(skill_id, ""), fingerprint="sha256:" + fingerprint.removeprefix("sha256:"))
        if not seen:
            remedy = f"Look at it with `skillward show {skill_id}`, or give its --fingerprint."
            raise ApprovalNeeded(f"You have not been shown {skill_id}, so nothing was approved. {remedy}")
        versions.append(seen)
    return versions


async def _all_shown(host: Host, label: str, *, amending: bool) -> list[Seen]:
    shown, skills = await host.last_shown(label), await host.list(label, refresh=False)
    chosen = [skill for skill in skills if skill.waiting or (amending and skill.approval)]
    unseen = sum(skill.id not in shown for skill in chosen)
    if unseen == len(chosen) and (chosen or not host.server(label).contact.refreshed):
        raise ApprovalNeeded(f"You have not been shown these skills. Look at them with `skillward list {label}`.")
    if unseen:
        tell(f"{unseen:,} skill(s) that you have not been shown stay as they are. See `skillward list {label}`.")
    return [shown[skill.id] for skill in chosen if skill.id in shown]


def _tool_choice(tools: str | None) -> list[str] | Literal["all", "default"] | None:
    match tools:
        case None | "all" | "default":
            return tools
    return [] if tools == "none" else tools.replace(",", " ").split()


def _terms(skill: Skill) -> tuple[str, str, str]:
    choice = skill.tool_choice
    tools = [] if choice == "default" else ["tools:", *([choice] if isinstance(choice, str) else choice or ["none"])]
    return skill.id, skill.fingerprint[7:19], " ".join([*(f"+{grant}" for grant in skill.grants), *tools])


def _report(approved: list[Skill]) -> None:
    table(("Approved", *_terms(skill)) for skill in approved)
    for skill in approved:
        for remark in filter(None, [skill.reason, gateway_remark(skill)]):
            tell(f"{skill.id}: {remark}")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", default="", help="A sentence for the audit.")
@with_host
async def deny_command(host: Host, ids: tuple[str, ...], reason: str) -> None:
    """Refuse skills, or withdraw their approval at once. A denial stays when the content changes."""
    await _deny(host, ids, reason)


async def _deny(host: Host, ids: Sequence[str], reason: str) -> None:
    denied = await host.deny(*ids, reason=reason)
    table(("Denied", skill.id) for skill in denied)
    # This person knows of the denial, and so may take it back for the version that they were shown.
    shown = {label: await host.last_shown(label, of=denied) for label in {skill.server for skill in denied}}
    await host.note_shown((s, replace(shown[s.server][s.id], denied=True)) for s in denied if s.id in shown[s.server])
