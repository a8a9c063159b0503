"""`gateway`."""

from contextlib import closing

import click

from skillward.catalog.catalog import Caller
from skillward.cli.hosting import Hosting, hosting_options
from skillward.host.gateway import ApprovedCatalog
from skillward.install.keeping import KeepingHost
from skillward.store.tokens import Tokens, home_database

NAME = "skillward-gateway"


@click.command()
@hosting_options(labelled=True)
def gateway_command(hosting: Hosting | None) -> None:
    """Serve the approved skills of every registered server, and nothing else, to any MCP client."""
    if hosting is None:
        host = KeepingHost()
        from skillward.server.runtime.run import run

        run(ApprovedCatalog(host, owned=True, folders=True), name=NAME, http=None, caller=Caller(host.actor))
        return
    with closing(home_database()) as database:  # A worker must not inherit a connection.
        settings = hosting.decided(tokens_exist=Tokens(database).stamp() is not None)
    from skillward.server.runtime.run import Service, run_http

    def service(_worker: int) -> Service:
        host = KeepingHost()
        tokens = None if hosting.sign_in is False else host.tokens
        return Service(ApprovedCatalog(host, owned=True), tokens)

    run_http(service, name=NAME, http=hosting.http, settings=settings)
