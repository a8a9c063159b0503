"""`inventory`."""

import os
import shlex
from pathlib import Path

import click

from skillward.cli.host import short
from skillward.cli.terminal import table, tell, to_json, with_host
from skillward.errors import SkillwardError, StoreError, UsageError
from skillward.host.host import BaseHost
from skillward.install import choosing
from skillward.install.inventory import inventory
from skillward.install.other_lockfiles import SKILLS_LOCK, read_skills_lock
from skillward.install.places import find_project
from skillward.phrases import counted
from skillward.sources.agents import AGENTS


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print an array with path, name, state, id, agents and note.")
@click.option(
    "--review",
    "to_review",
    metavar="NAME|PATH",
    multiple=True,
    help=f"Bring an unmanaged skill, or the sources in a {SKILLS_LOCK}, into review. Nothing is approved or moved.",
)
@with_host
async def inventory_command(host: BaseHost, as_json: bool, to_review: tuple[str, ...]) -> None:
    """List every skill that coding agents would load here, as managed, edited, unmanaged or denied.

    It exits 1 if one is denied.
    """
    start = os.path.realpath(os.getcwd())
    project = find_project(str(host.home), start)
    found = await inventory(host, project, start)
    for given in to_review:
        if os.path.isfile(given):
            await _review_lockfile(host, Path(given), project)
            continue
        folders = [given] if os.path.isdir(given) and os.path.basename(given) != given else []
        folders = folders or [each.path for each in found if each.name == given and each.state != "managed"]
        if not folders:
            raise UsageError(f"No unmanaged skill is named {given!r:.200}, and there is no such path.")
        for folder in dict.fromkeys(map(os.path.realpath, folders)):
            await _review(host, folder, [], [])
    if to_review:
        return
    if as_json:
        click.echo(to_json(found))
    else:
        table(
            (each.state, each.name, short(each.path), "; ".join(filter(None, [each.id, each.note]))) for each in found
        )
        if not found:
            tell("No coding agent would load a skill here.")
        elif any(each.state == "unmanaged" for each in found):
            has_lock = os.path.isfile(lock := os.path.join(project, SKILLS_LOCK))
            tell(f"`skillward inventory --review {short(lock) if has_lock else 'NAME'}` brings skills into review.")
    if denied := sum(each.state == "denied" for each in found):
        remedy = "Run `skillward sync`, and move out any that stay."
        raise SkillwardError(f"Agents here would load {counted(denied, 'denied skill')}. {remedy}")


async def _review_lockfile(host: BaseHost, file: Path, project: str) -> None:
    """One source's trouble costs no other."""
    failed = 0
    for source, names in read_skills_lock(file).items():
        try:
            await _review(host, source, names, _agents_that_have(names, project))
        except StoreError:
            raise
        except SkillwardError as error:
            failed += 1
            tell(f"{source}: {error.for_people()}", fg="red")
    if failed:
        raise SkillwardError(f"{counted(failed, 'source')} of {file} could not be brought into review.")


def _agents_that_have(names: list[str], project: str) -> list[str]:
    """One for each of the project's folders that has such a skill."""
    by_folder = {agent.project_folder: name for name, agent in reversed(AGENTS.items())}
    return sorted(
        agent
        for folder, agent in by_folder.items()
        if any(os.path.lexists(os.path.join(project, folder, name)) for name in names)
    )


async def _review(host: BaseHost, source: str, names: list[str], agents: list[str]) -> None:
    label, _, is_new, _ = await choosing.target(host, source, None)
    if failure := (await host.refresh(label)).get(label):
        if is_new:
            await host.remove(label)
        raise failure
    skills = [choosing.named(host, [label], name) for name in names] or choosing.on_offer(host, label)
    table((skill.status, skill.id) for skill in skills)
    if names:
        words = [*(skill.id for skill in skills), *(f"--agent={agent}" for agent in agents)]
        tell(f"Next: skillward install --move-aside {shlex.join(words)}")
    else:
        tell(f"Next: skillward review {label}")
