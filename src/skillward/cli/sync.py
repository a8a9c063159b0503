"""`sync`. It runs whenever an agent starts, so it finds out that there is nothing to do before it imports the rest."""

import os

import click

from skillward.install.places import RECEIPTS, Scope, find_project, settled_agents
from skillward.store.home import home_folder
from skillward.team.folder import TeamFolder


@click.command()
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if anything differs.")
@click.option("--yes", is_flag=True, help="Approve the lockfile's versions without asking. Recorded as unattended.")
@click.option(
    "--move-aside",
    is_flag=True,
    help="If an edited copy or another folder is in the way, move it to the Skillward home.",
)
@click.option("--quiet", is_flag=True, help="Print only what needs you, and ask nothing. For start-up hooks.")
@click.option("--hooks", is_flag=True, help="Print the start-up hooks that are not set up yet.")
def sync_command(check: bool, yes: bool, move_aside: bool, quiet: bool, hooks: bool) -> None:
    """Update this project's skills, and your global ones, from the lockfile and the decisions.

    It restores the versions in skillward.lock, applies updates that a review has approved, and takes away what is
    denied. An edited copy, or a folder that Skillward did not write, is never overwritten.
    """
    home = os.path.abspath(home_folder())
    scopes = [scope for scope in (Scope(home, find_project(home, os.getcwd())), Scope(home, None)) if scope.is_used]
    agents: dict[Scope, list[str] | None] = dict.fromkeys(scopes)
    # Only a database in the home can be asked so cheaply. `--check` reads every file.
    team, is_quick = TeamFolder(home), not check and not os.environ.get("SKILLWARD_DATABASE_URL")
    etag = team.told_etag(os.path.join(home, RECEIPTS)) if team.is_joined else ""
    if is_quick and etag is not None:
        agents = {scope: settled_agents(scope, etag, quiet=quiet) for scope in scopes}
    # Either way a joined machine asks its team once.
    has_news = team.is_joined and not (is_quick and etag and None not in agents.values() and team.has_no_news(etag))
    is_changed = False
    if (unsettled := [scope for scope in scopes if has_news or agents[scope] is None]) or has_news:
        from skillward.cli.syncing import sync_scopes

        is_changed = sync_scopes(
            scopes=unsettled, agents=agents, check=check, yes=yes, move_aside=move_aside, quiet=quiet
        )
    if quiet:
        return
    if not is_changed:
        click.echo("The installed skills are up to date." if scopes else "No skills are installed here.")
    from skillward.cli.hooks import missing_hooks, print_hooks

    wanted = [] if check else [(scope, agents[scope] or ()) for scope in scopes]
    if hooks or is_changed:
        for each in wanted:
            print_hooks(*each)
    elif any(missing_hooks(*each) for each in wanted):
        click.echo(
            "An agent has no start-up hook to bring it denials and updates. `skillward sync --hooks` prints one."
        )
