"""`search`."""

import click

from skillward.catalog.catalog import ANYONE
from skillward.catalog.search.finding import find
from skillward.cli.terminal import table, tell, to_json, with_host
from skillward.host.gateway import ApprovedCatalog
from skillward.host.host import BaseHost


@click.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--limit", default=10, show_default=True, help="How many skills to print.")
@click.option("--json", "as_json", is_flag=True, help="Print an array of skills.")
@with_host
async def search_command(host: BaseHost, words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Rank the approved skills for QUERY, as the gateway's find_skills does. Contacts no server."""
    catalog = ApprovedCatalog(host)
    view = await catalog.view(ANYONE)
    offers = (await find(catalog, view, " ".join(words), limit)).offers
    if as_json:
        rows = [
            {"id": o.id, "name": o.entry.name, "description": o.entry.description, "server": o.server} for o in offers
        ]
        click.echo(to_json(rows))
    elif offers:
        table((offer.id, " ".join(offer.entry.description.split())) for offer in offers)
    else:
        tell(f"None of the {len(view.offers):,} approved skills matches.")
