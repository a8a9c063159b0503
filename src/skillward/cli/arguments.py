"""Arguments that several commands share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from skillward.source import Source

Command = Callable[..., None]


class TakesCommand(click.Command):
    """A command whose SOURCE may be `-- COMMAND…`. Its function gets those words as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if cut == len(args) - 1:
            ctx.fail("Give the server's command after '--'.")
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


async def source_from_arguments(
    text: str | None,
    command: Sequence[str],
    *,
    token_env: str | None,
    header_env: Sequence[str],
    env: Sequence[str],
    oauth: bool = False,
) -> "Source":
    """SOURCE or `-- COMMAND…`, with its secrets. A URL that comes with credentials is an MCP server's."""
    from msgspec.structs import replace

    from skillward.sources.parsing import identify_source, parse_source

    if text is None or command:
        source = parse_source(text, command=command)
    else:
        source = await identify_source(text, probe=not (token_env or header_env or oauth))
    return replace(with_secrets(source, token_env=token_env, header_env=header_env, env=env), oauth=oauth)


def with_secrets(source: "Source", *, token_env: str | None, header_env: Sequence[str], env: Sequence[str]) -> "Source":
    from msgspec.structs import replace

    headers = {header: variable for header, _, variable in (pair.partition("=") for pair in header_env)}
    return replace(source, token_env=token_env, header_env=headers, env=tuple(env))
