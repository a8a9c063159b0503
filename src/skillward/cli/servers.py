"""`add`, `remove` and `servers`."""

from pathlib import Path
from typing import Any, Literal

import click
import msgspec

from skillward.cli.arguments import TakesCommand, oauth_options, secret_options, source_from_arguments
from skillward.cli.terminal import say, table, tell, to_json, with_host
from skillward.errors import SkillwardError, UsageError
from skillward.host.host import BaseHost
from skillward.phrases import counted


@click.command(cls=TakesCommand)
@click.argument("label", required=False)
@click.argument("source", required=False)
@secret_options
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    help="Set a variable for a command. The value is stored, so give no secret.",
)
@oauth_options
@click.option(
    "--on-change",
    type=click.Choice(["keep", "stop"]),
    help="Keep the approved version in service when it changes, or stop it.  [default: only a folder stops]",
)
@click.option("--reset", is_flag=True, help="Forget the options of an earlier `add` of this label.")
@click.option("--moved", is_flag=True, help="SOURCE is where this label's repository, archive, site or folder now is.")
@click.option(
    "--from",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Import the servers of an mcp.json or ~/.claude.json.",
)
@with_host
async def add_command(
    host: BaseHost,
    label: str | None,
    source: str | None,
    command: tuple[str, ...],
    settings: tuple[str, ...],
    on_change: Literal["keep", "stop"] | None,
    reset: bool,
    moved: bool,
    file: Path | None,
    **secrets: Any,
) -> None:
    """Register a server under LABEL, a name of your choice.

    SOURCE is a folder, OWNER/REPO[/PATH][@REF] on GitHub, the URL of a repository or of a folder in one, a .zip, .skill
    or .tar.gz file or URL, a site, an MCP URL, or `-- COMMAND...` for a stdio server. Secrets are given by the name
    of an environment variable, and are never stored. For a server that uses OAuth, run `skillward login` next.

    Adding a label again keeps its decisions and every option that you do not give. With the same repository at
    another ref, it moves the pin.
    """
    if file:
        if source or command or settings or on_change or reset or moved or any(secrets.values()):
            raise UsageError("--from takes only a LABEL, to import that one server.")
        return await _import(host, file, label)
    if label is None:
        raise UsageError("Give a LABEL and a SOURCE, or --from FILE.")
    if source:
        await host.check_may_add(source)
    parsed = await source_from_arguments(source, command, **secrets)
    if not all("=" in pair for pair in settings):
        raise UsageError("Expected --set NAME=VALUE, such as REGION=eu. For a variable of yours, use --env NAME.")
    parsed = msgspec.structs.replace(parsed, settings=dict(pair.split("=", 1) for pair in settings))
    again = any(server.label == label for server in host.servers())
    added = await host.add(label, parsed, on_change=on_change, reset=reset, moved=moved)
    done = f"{label} is now {added.source.address}, with its decisions kept" if again else f"Added {label}"
    tell(f"{done}. Next: skillward {'login' if parsed.oauth else 'list'} {label}")
    return None


async def _import(host: BaseHost, file: Path, only: str | None) -> None:
    from skillward.cli.mcp_json import read_servers

    sources, remarks = read_servers(file)
    for remark in remarks:
        tell(remark)
    if only and only not in sources:
        raise UsageError(f"{file} has no server {only!r} to import. It has: {', '.join(sources) or 'none'}.")
    failed = 0
    for label in [only] if only else sources:
        try:
            await host.add(label, sources[label])
            tell(f"Added {label}: {sources[label].address}")
        except UsageError as error:
            failed += 1
            tell(f"{label} was left out: {error}")
    if failed or not sources:
        raise SkillwardError(
            f"{counted(len(sources) - failed if not only else 0, 'server was', 'servers were')} imported from {file}."
        )


@click.command()
@click.argument("label")
@with_host
async def remove_command(host: BaseHost, label: str) -> None:
    """Remove a server, its approvals and its stored files. Its denials and audit records stay."""
    await host.remove(label)
    tell(f"Removed {label}.")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print an array of servers.")
@with_host
async def servers_command(host: BaseHost, as_json: bool) -> None:
    """List the registered servers, and how their last refresh went. Contacts none."""
    servers = host.servers()
    if as_json:
        rows = [
            {
                "label": s.label,
                "address": s.source.address,
                "source": s.source,
                "on_change": s.on_change,
                "team": s.team,
                **msgspec.structs.asdict(s.contact),
            }
            for s in servers
        ]
        return click.echo(to_json(rows))
    if not servers:
        return tell("No servers yet. Add one with `skillward add LABEL SOURCE`.")
    table(
        (
            s.label,
            s.contact.form or "-",
            f"on change: {'approval ends' if s.on_change == 'revoke' else s.on_change}",
            "through the team"
            if s.team
            else f"{s.contact.refreshed or 'never listed'}{' or later' * s.contact.or_later}",
            s.source.address,
        )
        for s in servers
    )
    for server in servers:
        for line in (*filter(None, [server.contact.error]), *server.contact.notes):
            say(f"{server.label}: {line}")
    return None
