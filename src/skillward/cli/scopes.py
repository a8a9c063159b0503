"""Where a command installs, and for which agents."""

import os
from collections.abc import Collection

import click

from skillward.errors import UsageError
from skillward.install.places import Scope, find_project
from skillward.sources.agents import AGENTS

agent_option = click.option(
    "--agent",
    "-a",
    "agents",
    metavar="NAME",
    type=click.Choice(list(AGENTS)),
    multiple=True,
    help=f"Only for this agent: {', '.join(AGENTS)}.",
)
global_option = click.option(
    "--global",
    "-g",
    "for_user",
    is_flag=True,
    help="Use your own skill folders, which every project sees, instead of this project's.",
)
move_aside_option = click.option(
    "--move-aside",
    is_flag=True,
    help="If an edited copy or another folder is in the way, move it to the Skillward home.",
)


def scope_here(home: os.PathLike[str], *, for_user: bool) -> Scope:
    if for_user:
        return Scope(os.fspath(home), None)
    project = find_project(os.fspath(home), os.getcwd())
    if project == os.path.realpath(os.path.expanduser("~")):
        raise UsageError("Your home folder is no project. Go into a project, or give --global.")
    return Scope(os.fspath(home), project)


def agents_here(scope: Scope, in_use: Collection[str]) -> list[str]:
    """Those on this machine, and those that the project's team already installs for."""
    found = [name for name, agent in AGENTS.items() if name in in_use or agent.is_present(scope.project or os.getcwd())]
    if not found:
        raise UsageError(f"No coding agent was found on this machine. Name one with --agent: {', '.join(AGENTS)}.")
    return found
