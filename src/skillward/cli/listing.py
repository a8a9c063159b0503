"""`list`."""

from collections.abc import Iterator

import click

from skillward.cli.copies import ProgressLine
from skillward.cli.terminal import table, tell, to_json, with_host
from skillward.host.host import BaseHost
from skillward.host.servers import Server
from skillward.host.skills import Skill
from skillward.phrases import counted
from skillward.review.assessment import Assessment
from skillward.sources.kinds import KINDS

_NOTES_SHOWN = 5


risk_option = click.option(
    "--risk",
    "risks",
    type=click.Choice(["high", "low", "none", "unread"]),
    multiple=True,
    help="Only the skills with this risk, which is the level of their highest review note.",
)


@click.command()
@click.argument("label", required=False)
@click.option("--waiting", is_flag=True, help="Only the skills that wait for a decision.")
@risk_option
@click.option("--json", "as_json", is_flag=True, help="Print an array of skills.")
@with_host
async def list_command(host: BaseHost, label: str | None, waiting: bool, risks: tuple[str, ...], as_json: bool) -> None:
    """Refresh the servers, or the one named LABEL, and list their skills, the riskiest first.

    It reads none of an MCP server's skills that are not approved, so they have no risk until someone has inspected
    them. A server that is down is listed as last seen, and the exit code is then 5.
    """
    skills, assessed, progress = list[Skill](), dict[str, Assessment](), ProgressLine()
    code = total = 0
    remarks = list[tuple[str, str | None]]()  # With their colours. They follow the rows, which may fill the screen.
    async for finished, failure in host.refreshing(label):
        known = await host.list(finished, refresh=False)
        if not failure and any(skill.withheld_tools for skill in known):
            await host.settle_tools(finished)
        found, total = [skill for skill in known if skill.waiting or not waiting], total + len(known)
        await host.notes.make(found, progress.reading, down=[finished] if failure else (), processes=True)
        assessed |= await host.notes.assessments(found)
        skills += (found := [skill for skill in found if not risks or (assessed[skill.id].risk or "unread") in risks])
        if failure:
            code = max(code, failure.exit_code)
            cause = failure.for_people().rstrip(".")
            cause += f".{' Its skills are listed as last seen.' * bool(found)}"
            if known and not known[0].from_team and not KINDS[host.server(finished).source.kind].mcp:
                cause += f" If it has moved, run `skillward add {finished} SOURCE --moved`."
            remarks.append((f"{finished}: {cause}", "red"))
        else:
            remarks += ((note, None) for note in _notes(host.server(finished), empty=not known))
    await _print_rows(host, skills, assessed, as_json=as_json)
    for remark, colour in remarks:
        tell(remark, fg=colour)
    if risks and "unread" not in risks and (unread := sum(each.risk is None for each in assessed.values())):
        tell(f"{counted(unread, 'skill has', 'skills have')} not been read, so no risk is known. See --risk unread.")
    if not as_json:
        _tell_count(host, skills, assessed, total, is_filtered=bool(risks), waiting=waiting)
    if code:
        raise click.exceptions.Exit(code)


async def _print_rows(host: BaseHost, skills: list[Skill], assessed: dict[str, Assessment], *, as_json: bool) -> None:
    skills = sorted(skills, key=lambda skill: (assessed[skill.id].rank, skill.id))
    same, bad = host.collisions(skills), await host.notes.refused_signatures(skills)
    if as_json:
        click.echo(to_json([_row(s, assessed[s.id], same.get(s.id, []), bad.get(s.id)) for s in skills]))
    else:
        table(
            (s.id, s.status, s.fingerprint[7:19], _summary(s, assessed[s.id], same.get(s.id), bad.get(s.id)))
            for s in skills
        )
    await host.note_listed(skills)


def _tell_count(
    host: BaseHost,
    skills: list[Skill],
    assessed: dict[str, Assessment],
    total: int,
    *,
    is_filtered: bool,
    waiting: bool,
) -> None:
    if not host.servers():
        tell("No servers yet. Add one with `skillward add LABEL SOURCE`.")
    elif waits := [skill for skill in skills if skill.waiting]:
        high = sum(assessed[skill.id].risk == "high" for skill in waits)
        count = f"{len(waits):,} of {total:,} waiting{f', {high:,} of them with high notes' * bool(high)}"
        tell(f"{count}. Decide with `skillward review`, or `show ID` and `approve ID`.")
    elif waiting:
        tell(f"Nothing {'of that risk ' * is_filtered}waits for a decision.")


def gateway_remark(skill: Skill) -> str:
    if not skill.approval or not (ungranted := skill.ungranted):
        return ""
    return f"{' and '.join(ungranted)} not granted, so a gateway offers it only through load_skill"


def _summary(skill: Skill, assessment: Assessment, collisions: list[str] | None, signature: str | None) -> str:
    new = skill.candidate
    asks = (
        f"{'the update ' * bool(skill.update)}asks for {' and '.join(new.ungranted)}"
        if not new.approval and new.ungranted
        else ""
    )
    same_name = f"same name as {', '.join(collisions[:3])}{', ...' * (len(collisions) > 3)}" if collisions else ""
    risk = (
        f"high risk: {', '.join(assessment.kinds[:3])}{', ...' * (len(assessment.kinds) > 3)}"
        if assessment.kinds
        else ""
    )
    refused = signature and f"{'the update ' * bool(skill.update)}needs a valid signature ({signature})"
    remarks = "; ".join(filter(None, [risk, refused, skill.reason, asks, gateway_remark(skill), same_name]))
    description = " ".join(skill.description.split())
    return (f"[{remarks}] " if remarks else "") + (description if len(description) <= 70 else description[:67] + "...")


def _row(skill: Skill, assessment: Assessment, collisions: list[str], signature: str | None) -> dict[str, object]:
    fields: tuple[str, ...] = (
        "id",
        "server",
        "uri",
        "name",
        "status",
        "fingerprint",
        "reason",
        "description",
        "grants",
        "ungranted",
    )
    fields += ("waiting", "update", "aliases")
    return {
        **{field: getattr(skill, field) for field in fields},
        "risk": assessment.risk,
        "change": assessment.change or None,
        "collisions": collisions,
        "refused_signature": signature,
    }


def _notes(server: Server, *, empty: bool) -> Iterator[str]:
    label, notes = server.label, server.contact.notes
    for note in notes[:_NOTES_SHOWN]:
        yield f"{label}: {note}"
    if len(notes) > _NOTES_SHOWN:
        yield f"{label}: `skillward servers` shows more like these."
    if empty and server.team:
        yield f"Your team offers you no skill of {label} yet. Ask one of its reviewers."
    elif empty and not notes:
        yield f"{label} lists no skills. If you know one's URI: skillward show {label}:URI"
