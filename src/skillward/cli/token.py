"""`token`."""

import re
from datetime import timedelta

import click
import msgspec

from skillward.cli.terminal import say, table, tell, to_json, with_host
from skillward.errors import UsageError
from skillward.host.host import BaseHost
from skillward.phrases import some_of
from skillward.store.tokens import ROLES, Role, Token

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = timedelta(days=3650)


@click.group()
def token_command() -> None:
    """Create, list and revoke the tokens that sign in to `serve`, `gateway` and `console`."""


@token_command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), default="agent", show_default=True, help="What it may do.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="A group, for access rules.")
@click.option("--expires", metavar="TIME", default="90d", show_default=True, help="Its lifetime, in s, m, h or d.")
@with_host
async def create(host: BaseHost, name: str, role: Role, groups: tuple[str, ...], expires: str) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    found = re.fullmatch(r"([1-9][0-9]{0,8})([smhd])", expires.strip())
    if not found or (lifetime := timedelta(seconds=int(found[1]) * _UNITS[found[2]])) > _LONGEST:
        raise UsageError(f"Expected a lifetime such as 12h or 90d, up to {_LONGEST.days}d, but found {expires!r:.40}.")
    tokens = host.tokens
    first = tokens.stamp() is None
    say(tokens.create(name, role=role, groups=groups, lifetime=lifetime, actor=host.actor))
    tell(f"Created the {role} token {name}, for {expires}. It is not shown again.")
    if host.team.gateway:
        tell("It is this machine's own. A token for your team's gateway is made where the team's database is.")
    if first:
        tell("From now on `gateway --http` requires sign-in, and so does each `serve --http` that you start.")


@token_command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@with_host
async def list_tokens(host: BaseHost, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = host.tokens.all().values()
    if as_json:
        click.echo(to_json([msgspec.structs.asdict(token) | {"status": status_of(token)} for token in tokens]))
    elif tokens:
        rows = [(t.name, t.role, status_of(t), f"{t.expires:%Y-%m-%d %H:%M} UTC", " ".join(t.groups)) for t in tokens]
        table([("NAME", "ROLE", "STATUS", "EXPIRES", "GROUPS"), *rows])
    else:
        tell("There are no tokens. `skillward token create NAME` makes one.")


@token_command.command()
@click.argument("name")
@with_host
async def revoke(host: BaseHost, name: str) -> None:
    """End a token. Every server refuses it within a second, and closes its streams.

    A reviewer's approvals that still wait for a second person no longer count.
    """
    withdrawn = await host.revoke_token(name)
    tell(f"Revoked {name}.")
    if withdrawn:
        tell(f"Its approvals that waited for another reviewer no longer count: {some_of(withdrawn)}.")


def status_of(token: Token) -> str:
    return "live" if token.live else "revoked" if token.revoked else "expired"
