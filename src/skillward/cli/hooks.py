"""Print the start-up hooks that are not set up yet. It imports little, since `sync` has to be quick."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import click

from skillward.install.hooks import startup_hook
from skillward.install.places import Scope
from skillward.skill.inert import one_line
from skillward.sources.agents import AGENTS
from skillward.system import find_program


def print_hooks(scope: Scope, agents: Iterable[str]) -> None:
    if lines := missing_hooks(scope, agents):
        click.echo("\n".join(["To have denials and updates arrive whenever an agent starts, add its hook:", *lines]))


def missing_hooks(scope: Scope, agents: Iterable[str]) -> list[str]:
    """The lines that name each one's file, and give its text."""
    # A project's hook is committed, so it must not hold a path of this machine.
    program = "skillward"
    if not scope.project and not find_program(program):
        program = os.path.abspath(sys.argv[0]).replace(os.sep, "/")  # Then no shell of Windows needs it quoted.
    command, lines = [program, "sync", "--quiet"], []
    for agent in sorted(agents):
        own, users = (startup_hook(agent, command, user=user) for user in (not scope.project, True))
        if own and users and not any(_is_set_up(os.path.join(scope.project or "", each.file)) for each in (own, users)):
            text = json.dumps(json.loads(own.text)) if own.file.endswith(".json") else own.text
            lines += [
                f"  {AGENTS[agent].title}, in {one_line(own.file)}:",
                *(f"    {row}" for row in text.splitlines()),
            ]
    return lines


def _is_set_up(file: str) -> bool:
    with suppress(OSError), open(file, "rb") as stream:
        return b"skillward" in (data := stream.read()) and b"sync" in data
    return False
