"""`vendor`."""

import asyncio
from dataclasses import replace
from pathlib import Path

import click

from skillward.cli.terminal import table, tell
from skillward.host.host import BaseHost
from skillward.install.vendor import Vendored, vendor
from skillward.limits import LIMITS

_ASK_ONCE = replace(LIMITS, fresh_min_seconds=3600, fresh_max_seconds=3600)  # However long the copying takes.


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--to", required=True, metavar="FOLDER", type=click.Path(file_okay=False, path_type=Path))
def vendor_command(ids: tuple[str, ...], to: Path) -> None:
    """Copy approved skills, complete and verified, to FOLDER/LABEL/SKILL-PATH, to commit and publish as your own.

    Run again, it updates each copy to the version that is approved now. It never overwrites a local edit.
    """
    done = asyncio.run(_vendor(ids, to))
    table((one.outcome.capitalize(), one.skill.id, one.skill.fingerprint[7:19], str(one.folder)) for one in done)
    for one in done:
        if one.skill.index_description is not None:
            tell(f"{one.skill.id} has no manifest, so the copy holds only SKILL.md and the files that it links to.")
        for path in one.unreviewed:
            tell(f"{one.folder / path} was approved as a supporting file, but serving this folder makes it a skill.")


async def _vendor(ids: tuple[str, ...], to: Path) -> list[Vendored]:
    async with BaseHost(limits=_ASK_ONCE) as host:
        return await vendor(host, ids, to)
