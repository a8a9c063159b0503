"""`gateway`."""

import logging

import click

from skillward.cli.listen import http_options, require_loopback
from skillward.host.gateway import ApprovedCatalog
from skillward.host.host import Host
from skillward.server.address import Address


@click.command()
@http_options()
def gateway_command(http: Address | None) -> None:
    """Serve the approved skills of every registered server, and nothing else, to any MCP client."""
    require_loopback(http, remedy="Listen on 127.0.0.1.")
    logging.basicConfig(format="%(message)s")
    host = Host()
    from skillward.server.run import run

    run(ApprovedCatalog(host, owned=True), name="skillward-gateway", http=http)
