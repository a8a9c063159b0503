"""Arguments that several commands share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from skillward.source import Source

Command = Callable[..., None]


class TakesCommand(click.Command):
    """A command whose SOURCE may be `-- COMMAND…`. Its function gets those words as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if cut == len(args) - 1:
            ctx.fail("Give the command after '--'.")
        command = tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = command
        return rest


def secret_options(command: Command) -> Command:
    """Add the options that name a source's secrets. Pass their values on to `with_secrets`."""
    for option in (
        click.option("--env", metavar="VARIABLE", multiple=True, help="Pass a variable on to a command."),
        click.option("--header-env", metavar="HEADER=VARIABLE", multiple=True, help="Send a variable as a header."),
        click.option("--token-env", metavar="VARIABLE", help="The environment variable that holds a bearer token."),
    ):
        command = option(command)
    return command


def oauth_options(command: Command) -> Command:
    """Add the options for signing in with OAuth. Pass their values on to `with_oauth`."""
    for option in (
        click.option("--issuer", metavar="URL", help="The sign-in service.  [default: the one that the server names]"),
        click.option(
            "--scope",
            "scopes",
            metavar="SCOPE",
            multiple=True,
            help="A scope to ask for, instead of those that the server suggests.",
        ),
        click.option(
            "--callback-port",
            metavar="PORT",
            type=click.IntRange(1, 65535),
            help="The port of the redirect URI, http://localhost:PORT/callback.  [default: any free port]",
        ),
        click.option("--client-secret-env", metavar="VARIABLE", help="The variable that holds that client's secret."),
        click.option("--client-id", metavar="ID", help="An OAuth client that is registered at the sign-in service."),
        click.option("--oauth", is_flag=True, help="Sign in with OAuth. Each of the next five options implies this."),
    ):
        command = option(command)
    return command


def with_oauth(source: "Source", *, scopes: Sequence[str] = (), **options: Any) -> "Source":
    from msgspec.structs import replace

    options["scopes"] = tuple(scope for text in scopes for scope in text.split())
    return replace(source, **options | {"oauth": any(value not in (None, False, ()) for value in options.values())})


async def source_from_arguments(
    text: str | None,
    command: Sequence[str],
    *,
    token_env: str | None,
    header_env: Sequence[str],
    env: Sequence[str],
    **oauth: Any,
) -> "Source":
    """SOURCE or `-- COMMAND…`, with its secrets and `oauth_options`. A URL with credentials is an MCP server's."""
    from skillward.sources.parsing import identify_source, parse_source

    if text is None or command:
        source = parse_source(text, command=command)
    else:
        source = await identify_source(text, probe=not (token_env or header_env or any(oauth.values())))
    return with_oauth(with_secrets(source, token_env=token_env, header_env=header_env, env=env), **oauth)


def with_secrets(source: "Source", *, token_env: str | None, header_env: Sequence[str], env: Sequence[str]) -> "Source":
    from msgspec.structs import replace

    headers = {header: variable for header, _, variable in (pair.partition("=") for pair in header_env)}
    return replace(source, token_env=token_env, header_env=headers, env=tuple(env))
