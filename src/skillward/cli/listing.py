"""`list`."""

import click

from skillward.cli.terminal import table, tell, to_json, with_host
from skillward.host.host import BaseHost
from skillward.host.skills import Skill

_NOTES_SHOWN = 5


@click.command()
@click.argument("label", required=False)
@click.option("--waiting", is_flag=True, help="Only the skills that wait for a decision.")
@click.option("--json", "as_json", is_flag=True, help="Print an array of skills.")
@with_host
async def list_command(host: BaseHost, label: str | None, waiting: bool, as_json: bool) -> None:
    """Refresh the servers, or the one named LABEL, and list their skills. Reads no file of an MCP server.

    A server that is down is listed as last seen, and the exit code is then 5.
    """
    skills: list[Skill] = []
    code = total = 0
    async for finished, failure in host.refreshing(label):
        known = await host.list(finished, refresh=False)
        found, total = [skill for skill in known if skill.waiting or not waiting], total + len(known)
        skills += found
        if not as_json:
            collisions = host.collisions(found)
            table((s.id, s.status, s.fingerprint[7:19], _summary(s, collisions.get(s.id))) for s in found)
            await host.note_listed(found)
        if failure:
            code = max(code, failure.exit_code)
            tell(
                f"{finished}: {failure.for_people().rstrip('.')}.{' Its skills are listed as last seen.' * bool(found)}",
                fg="red",
            )
        else:
            _tell_notes(finished, host.server(finished).contact.notes, empty=not known)
    if as_json:
        skills.sort(key=lambda skill: skill.id)
        collisions = host.collisions(skills)
        click.echo(to_json([_row(skill, collisions.get(skill.id, [])) for skill in skills]))
        await host.note_listed(skills)
    elif not host.servers():
        tell("No servers yet. Add one with `skillward add LABEL SOURCE`.")
    elif count := sum(skill.waiting for skill in skills):
        tell(f"{count:,} of {total:,} waiting. Decide with `skillward review`, or `show ID` and `approve ID`.")
    elif waiting:
        tell("Nothing waits for a decision.")
    if code:
        raise click.exceptions.Exit(code)


def gateway_remark(skill: Skill) -> str:
    if not skill.approval or not (ungranted := skill.ungranted):
        return ""
    return f"{' and '.join(ungranted)} not granted, so a gateway offers it only through load_skill"


def _summary(skill: Skill, collisions: list[str] | None) -> str:
    new = skill.candidate
    asks = (
        f"{'the update ' * bool(skill.update)}asks for {' and '.join(new.ungranted)}"
        if not new.approval and new.ungranted
        else ""
    )
    same_name = f"same name as {', '.join(collisions[:3])}{', ...' * (len(collisions) > 3)}" if collisions else ""
    remarks = "; ".join(filter(None, [skill.reason, asks, gateway_remark(skill), same_name]))
    description = " ".join(skill.description.split())
    return (f"[{remarks}] " if remarks else "") + (description if len(description) <= 70 else description[:67] + "...")


def _row(skill: Skill, collisions: list[str]) -> dict[str, object]:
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
    return {**{field: getattr(skill, field) for field in fields}, "collisions": collisions}


def _tell_notes(label: str, notes: tuple[str, ...], *, empty: bool) -> None:
    for note in notes[:_NOTES_SHOWN]:
        tell(f"{label}: {note}")
    if len(notes) > _NOTES_SHOWN:
        tell(f"{label}: `skillward servers` shows more like these.")
    if empty and not notes:
        tell(f"{label} lists no skills. If you know one's URI: skillward show {label}:URI")
