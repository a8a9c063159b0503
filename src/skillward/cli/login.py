"""`skillward login`: the one command that may open a browser for a server."""

import asyncio
import threading
import webbrowser

import click


@click.command("login")
@click.argument("label")
@click.option("--no-browser", is_flag=True, help="Only print the URL to open.")
def login_command(label: str, no_browser: bool) -> None:
    """Sign in to the server LABEL, which uses OAuth.

    The tokens are kept in the Skillward home and refreshed without you. The browser has to reach this machine's
    loopback address: over SSH, forward the port of the printed URL.
    """
    asyncio.run(_login(label, browser=not no_browser))
    click.echo(f"Signed in to {label}. Next: skillward list {label}", err=True)


async def _login(label: str, *, browser: bool) -> None:
    from skillward.host.host import BaseHost
    from skillward.sources.mcp.oauth import sign_in

    async def open_url(url: str) -> None:
        click.echo("Open this URL to sign in:", err=True)
        click.echo(url)
        if browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    async with BaseHost() as host:
        source, credentials = host.server(label).source, host.credentials(label)
    await sign_in(source, credentials, open_url)
