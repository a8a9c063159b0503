"""`join`, `leave` and `machines`."""

from pathlib import Path
from typing import Any

import click

from skillward.cli.arguments import oauth_options, with_oauth
from skillward.cli.copies import print_report
from skillward.cli.terminal import say, table, tell, to_json, with_host
from skillward.errors import UsageError
from skillward.install.keeping import KeepingHost
from skillward.install.places import Scope
from skillward.install.syncing import opened
from skillward.phrases import counted, some_of
from skillward.source import Source
from skillward.sources.parsing import check_source
from skillward.team.membership import check_gateway


@click.command()
@click.argument("url")
@click.option("--token-env", metavar="VARIABLE", help="The variable that holds your agent's token. It is never stored.")
@oauth_options
@click.option("--no-browser", is_flag=True, help="With --oauth, only print the URL to open.")
@with_host
async def join_command(host: KeepingHost, url: str, token_env: str | None, no_browser: bool, **oauth: Any) -> None:
    """Follow the team whose gateway has this MCP URL.

    Its approved skills are then here under the same ids, with their grants and tools, and need no second approval.
    Every load, call and install is in the team's audit under your name. Its denials and its policy hold here too.
    """
    source = with_oauth(Source(kind="http", location=url.strip(), token_env=token_env), **oauth)
    check_gateway(source)
    check_source(source)
    host.team.check_may_join(source)
    if source.oauth:
        from skillward.cli.login import sign_in_at_terminal

        if (joined := host.team.gateway) and joined.oauth:  # Signing in again needs none of the options again.
            source = source.with_options_of(joined)
        await sign_in_at_terminal(source, Path(host.team.folder.credentials), label="the team", browser=not no_browser)
    await host.team.join(source)
    registry = host.last_registry
    labels = [label for label, server in registry.servers.items() if server.team]
    count = sum(bool(skill.approval) for label in labels for skill in registry.skills(label))
    tell(f"Joined {source.location}, which gives you {counted(count, 'skill')}. `skillward list` shows them.")
    if aside := sorted(registry.snapshot.set_aside):
        tell(
            f"The team has these labels or their sources too, so yours are set aside until you leave: {some_of(aside)}."
        )
        tell("`skillward sync` in a project puts back what the team has approved. Install your user's skills again.")
    if barred := [label for label, server in registry.servers.items() if server.barred]:
        tell(f"The team's policy does not allow these sources of yours, so they are stopped: {some_of(barred)}.")
    await host.remove_stopped_copies()
    await host.report_copies(first=True)


@click.command()
@with_host
async def leave_command(host: KeepingHost) -> None:
    """Stop following the team. Its installed skills are taken away, and your own sources and decisions stay."""
    theirs = {server.label for server in host.servers() if server.team}
    is_told = await host.team.leave()
    if (scope := Scope(str(host.home), None)).is_used:
        async with opened(host, scope) as installation:
            chosen = [each for each in installation.names() if each.partition(":")[0] in theirs]
            gone = [each for each in chosen if not host.last_registry.known(each)]
            await installation.uninstall(gone, (), move_aside=True)
        print_report(installation.report)
    tell("This machine has left its team.")
    if not is_told:
        tell("The team could not be told, so it lists this machine until someone there runs `machines --forget`.")
    await host.remove_stopped_copies()


@click.command()
@click.argument("skill_id", metavar="[ID]", required=False)
@click.option("--behind", is_flag=True, help="Only those that have not synced since a denial, or have a stopped copy.")
@click.option("--forget", metavar="CALLER", help="Remove this caller's machines from the list, such as old containers.")
@click.option("--json", "as_json", is_flag=True, help="Print an array of machines, each with its copies.")
@with_host
async def machines_command(
    host: KeepingHost, skill_id: str | None, behind: bool, forget: str | None, as_json: bool
) -> None:
    """List the machines that have joined this team, and the versions that each has installed.

    With an ID, only those that have that skill. Run it where the team's database is.
    """
    if forget:
        return tell(f"Forgot {counted(await host.team.forget(forget), 'machine')} of {forget}.")
    machines = await host.team.machines()
    if host.team.gateway and not machines:
        raise UsageError("This machine has joined a team. Its machines are listed where the team's database is.")
    if skill_id and not any(copy.id == skill_id for each in machines for copy in each.copies):
        skill_id = host.last_registry.get(skill_id).id
    found = [each for each in machines if each.behind or not behind]
    found = [each for each in found if not skill_id or any(copy.id == skill_id for copy in each.copies)]
    if as_json:
        return click.echo(to_json(found))
    for each in found:
        state = "has not synced since a denial or another stop" if each.behind else "knows of every denial"
        state += "; its token is revoked or has expired" * each.token_ended
        say(f"{each.caller} on {each.name}: {state}; last change at {each.synced}", fg="red" if each.behind else None)
        table(
            (f"  {copy.id}", copy.fingerprint[7:19], copy.summary)
            for copy in each.copies
            if skill_id in (None, copy.id)
        )
    if not machines:
        tell("No machine has joined. One joins with `skillward join URL`.")
    elif not found:
        which = [*["is behind"] * behind, *[f"has {skill_id}"] * bool(skill_id)]
        tell(f"No machine {' and '.join(which)}.")
    return None
