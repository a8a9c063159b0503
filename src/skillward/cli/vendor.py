"""`vendor`."""

from pathlib import Path

import click

from skillward.cli.terminal import table, tell, with_host
from skillward.host.host import Host
from skillward.host.vendor import vendor


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--to", required=True, metavar="FOLDER", type=click.Path(file_okay=False, path_type=Path))
@with_host
async def vendor_command(host: Host, ids: tuple[str, ...], to: Path) -> None:
    """Copy approved skills, complete and verified, to FOLDER/LABEL/SKILL-PATH, to commit and publish as your own.

    Run again, it updates each copy to the version that is approved now. It never overwrites a local edit.
    """
    done = await vendor(host, ids, to)
    table((one.outcome.capitalize(), one.skill.id, one.skill.fingerprint[7:19], str(one.folder)) for one in done)
    for skill in (one.skill for one in done if one.skill.row.version.index_item):
        tell(f"{skill.id} has no manifest, so the copy holds only SKILL.md and the files that it links to.")
