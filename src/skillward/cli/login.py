"""`skillward login`: the one command that may open a browser for a server."""

import asyncio
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.arguments import oauth_options, with_oauth
from skillward.errors import UsageError

if TYPE_CHECKING:
    from skillward.source import Source


@click.command("login")
@click.argument("label")
@click.option("--no-browser", is_flag=True, help="Only print the URL to open.")
@oauth_options
def login_command(label: str, no_browser: bool, **oauth: Any) -> None:
    """Sign in to the server LABEL, which uses OAuth.

    The tokens are kept in the Skillward home and refreshed without you. The browser has to reach this machine's
    loopback address: over SSH, forward the port of the printed URL. Options are stored once the sign-in has worked.
    """
    asyncio.run(_login(label, oauth, browser=not no_browser))
    click.echo(f"Signed in to {label}. Next: skillward list {label}", err=True)


async def sign_in_at_terminal(source: "Source", credentials: Path, *, label: str, browser: bool = True) -> None:
    """Print the URL to open, open it if `browser`, and wait until the tokens are under `credentials`."""
    from skillward.sources.mcp.oauth import sign_in
    from skillward.sources.parsing import check_source

    async def open_url(url: str) -> None:
        click.echo("Open this URL to sign in:", err=True)
        click.echo(url)
        if browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    check_source(source)
    await sign_in(source, credentials, open_url, label)


async def _login(label: str, oauth: dict[str, Any], *, browser: bool) -> None:
    from msgspec.structs import replace

    from skillward.host.host import BaseHost
    from skillward.sources.mcp.oauth import asks_for_sign_in

    async with BaseHost() as host:
        stored = host.server(label).source
        given = with_oauth(stored, **oauth)
        if stored.kind != "http":
            raise UsageError(f"{label} does not use OAuth, which is for MCP URLs.")
        if not (stored.oauth or given.oauth):  # Editors' files give only the URL of a server that does use it.
            remedy = f"If it uses OAuth even so, run `skillward login {label} --oauth`."
            if stored.token_env:
                raise UsageError(f"{label} has its token from {stored.token_env}. {remedy}")
            if not await asks_for_sign_in(stored):
                raise UsageError(f"{label} does not ask for a sign-in. {remedy}")
        source = replace(given, oauth=True, token_env=None).with_options_of(stored)
        await sign_in_at_terminal(source, host.credentials(label), label=label, browser=browser)
        if source != stored:
            await host.add(label, source)
