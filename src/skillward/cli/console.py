"""`console`."""

import asyncio
import gc
import signal

import click

from skillward.cli.listen import http_options, require_loopback
from skillward.cli.terminal import say, tell
from skillward.errors import UsageError
from skillward.server.address import Address


@click.command()
@http_options(default="8765")
@click.option("--sign-in", is_flag=True, help="Sign people in with named tokens only, and print no sign-in URL.")
def console_command(http: Address, sign_in: bool) -> None:
    """Review skills, servers and the audit in a browser. Prints a URL that signs you in once."""
    if not sign_in:
        require_loopback(http, remedy="Add --sign-in and --allow-host NAME, and make tokens with `skillward token`.")
        if http.names or http.origins:
            raise UsageError("A console that others reach by name needs --sign-in. `skillward token` makes tokens.")
    elif not http.loopback and not http.names:
        raise UsageError(f"{http.url} can be reached from other machines. Give its name with --allow-host NAME.")
    asyncio.run(_serve(http, sign_in))


async def _serve(http: Address, sign_in: bool) -> None:
    from skillward.console.run import ConsoleServer
    from skillward.install.keeping import KeepingHost

    gc.freeze()  # What is imported stays, so no page need wait for a collection to walk it.
    with http.bind() as listener:
        async with KeepingHost() as host:
            server = ConsoleServer(host, http, listener, announce=None if sign_in else say)
            for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn passes a signal on once it has stopped.
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            how = "Sign in with a token." if sign_in else "This URL signs you in, once:"
            tell(f"The console is at {server.address.url}. {how}")
            await server.until_stopped()
