"""`uninstall`."""

import click

from skillward.cli.copies import print_report, raise_problems
from skillward.cli.scopes import agent_option, global_option, move_aside_option, scope_here
from skillward.cli.terminal import tell, with_host
from skillward.host.host import BaseHost
from skillward.install.places import LOCKFILE
from skillward.install.syncing import opened
from skillward.phrases import some_of


@click.command()
@click.argument("names", metavar="NAME|ID...", nargs=-1, required=True)
@agent_option
@global_option
@move_aside_option
@with_host
async def uninstall_command(
    host: BaseHost, names: tuple[str, ...], agents: tuple[str, ...], for_user: bool, move_aside: bool
) -> None:
    """Remove installed copies, and their entries in skillward.lock. The approval stays, and so does an edited copy.

    'LABEL:*' stands for every skill of one source, and '*' for all.
    """
    async with opened(host, scope_here(host.home, for_user=for_user)) as installation:
        await installation.uninstall(names, agents, move_aside=move_aside)
    print_report(installation.report)
    if any(change.action == "unchanged" for change in installation.report.changes):
        tell("A folder that another agent uses stays.")
    if installation.report.wrote_lockfile:
        what = "those skills" if any(name.endswith("*") for name in names) else some_of(names)
        tell(f"{LOCKFILE} no longer installs {what}{' for those agents' * bool(agents)}.")
    raise_problems(installation.report.problems)
