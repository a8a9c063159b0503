"""`install`."""

import re
from collections import defaultdict
from collections.abc import Sequence

import click

from skillward.cli.admitting import Admitting
from skillward.cli.copies import ProgressLine, print_report, raise_problems
from skillward.cli.hooks import print_hooks
from skillward.cli.scopes import agent_option, agents_here, global_option, move_aside_option, scope_here
from skillward.cli.terminal import confirm, interruptible, say, table, tell, with_host
from skillward.errors import ApprovalNeeded, SkillwardError, UnknownSkill, UsageError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install import choosing
from skillward.install.project import Project
from skillward.install.reconcile import parent_folders
from skillward.install.siblings import Neighbourhood, Sibling
from skillward.install.syncing import opened
from skillward.sources.parsing import identify_source
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant


@click.command()
@click.argument("given", metavar="SOURCE|ID...", nargs=-1, required=True)
@click.option(
    "--skill", "-s", "names", metavar="NAME", multiple=True, help="Install only this skill of SOURCE. '*' means all."
)
@click.option(
    "--plugin",
    "plugins",
    metavar="NAME",
    multiple=True,
    help="Install the skills of this plugin in a Claude marketplace.",
)
@agent_option
@global_option
@click.option(
    "--grant", "grants", type=click.Choice(GRANTS), multiple=True, help="Give this grant to the skills that ask for it."
)
@click.option("--yes", "-y", is_flag=True, help="Approve new skills without asking. Never an update or a denied skill.")
@move_aside_option
@with_host
async def install_command(
    host: BaseHost,
    given: tuple[str, ...],
    names: tuple[str, ...],
    plugins: tuple[str, ...],
    agents: Sequence[str],
    for_user: bool,
    grants: tuple[Grant, ...],
    yes: bool,
    move_aside: bool,
) -> None:
    """Fetch skills, show you those that are undecided, and put the approved ones into your coding agents.

    SOURCE is OWNER/REPO on GitHub, any git address or a link into one, a folder, an archive, a site, or a label. A
    project's skills are written to skillward.lock, from which `skillward sync` restores them in any clone.
    """
    await host.registry()
    scope, progress = scope_here(host.home, for_user=for_user), ProgressLine()
    project = Project(host, scope) if scope.project else None
    agents = agents or agents_here(scope, project.agents if project else ())
    parent_folders(scope, agents)  # Raises before anything is fetched or approved.
    admitting = Admitting(host, scope, project, progress, grants=grants, yes=yes)
    targets = [await _reach(host, text, project, progress) for text in dict.fromkeys(given)]
    by_name, in_bulk = _choose(host, targets, names, plugins, may_ask=admitting.attended)
    ready = await admitting.admit(by_name) + await admitting.admit(in_bulk, insist=False)
    ready, also_as = await _with_siblings(host, admitting, ready, {skill.id for skill in (*by_name, *in_bulk)})
    admitting.tell_of_lacks()
    if not ready:
        return raise_problems(admitting.problems or [SkillwardError("Nothing was installed.")])
    async with opened(host, scope) as installation:
        await installation.install(ready, agents, also_as, move_aside=move_aside, progress=progress.writing)
    print_report(installation.report, unchanged=True)
    if any(change.action == "installed" for change in installation.report.changes):
        print_hooks(scope, agents)
    return raise_problems(admitting.problems + installation.report.problems)


async def _reach(host: BaseHost, text: str, project: Project | None, progress: ProgressLine) -> choosing.Target:
    """Register a source if need be, and see what it offers. Approved versions are held, so they need no source."""
    async with progress.during(f"Fetching {text}"):
        target = await choosing.target(host, text, project)
        failure = (await host.refresh(target.label)).get(target.label)
    skills = [*host.last_registry.skills(target.label)]
    if target.remark:
        tell(target.remark)
    if failure and host.last_registry.server(target.label).team:
        raise failure
    if failure and any(skill.approval for skill in skills):
        tell(f"{target.label} cannot be reached, so its approved versions are used: {failure.for_people()}")
    elif failure or not skills:
        if target.is_new:
            await host.remove(target.label)
            await identify_source(text, probe=False)  # Raises for what may be a mistyped folder, with both readings.
        if not failure and host.last_registry.server(target.label).team:
            raise ApprovalNeeded(f"Your team offers you no skill of {target.label} yet. Ask one of its reviewers.")
        raise failure or UnknownSkill(f"{text} has no skills: no folder in it has a SKILL.md.")
    return target


def _choose(
    host: BaseHost, targets: list[choosing.Target], names: Sequence[str], plugins: Sequence[str], *, may_ask: bool
) -> tuple[list[Skill], list[Skill]]:
    """The skills that were asked for one by one, and those that come with a whole source or plugin."""
    by_name = [host.last_registry.get(target.skill_id) for target in targets if target.skill_id]
    labels = list(dict.fromkeys(target.label for target in targets if not target.skill_id))
    if not labels and (names or plugins):
        raise UsageError("--skill and --plugin choose from a SOURCE, and only ids were given.")
    offered = [skill for label in labels for skill in choosing.on_offer(host, label)]
    if not names and not plugins:
        names = [offered[0].id] if len(offered) == 1 else _ask_which(offered) if offered and may_ask else ["*"]
    by_name += [choosing.named(host, labels, name) for name in names if name != "*"]
    in_bulk = offered if "*" in names else [s for plugin in plugins for s in choosing.of_plugin(host, labels, plugin)]
    taken = {skill.name for skill in by_name}
    in_bulk, remarks = choosing.one_for_each_name([skill for skill in in_bulk if skill.name not in taken])
    for remark in remarks:
        tell(remark)
    return list({skill.id: skill for skill in by_name}.values()), in_bulk


def _ask_which(offered: list[Skill]) -> list[str]:
    groups: dict[str | None, list[Skill]] = defaultdict(list)
    for skill in offered:
        groups[skill.plugin].append(skill)
    numbered: dict[str, str] = {}
    for plugin, skills in groups.items():
        if plugin or len(groups) > 1:
            say(f"Plugin {plugin}" if plugin else "In no plugin", bold=True)
        rows = [(str(number), skill) for number, skill in enumerate(skills, len(numbered) + 1)]
        numbered |= {number: skill.id for number, skill in rows}
        table((f"  {number}", skill.name, skill.status, skill.description[:70]) for number, skill in rows)
    with interruptible():
        answer = click.prompt("Which skills (names or numbers, or * for all)", err=True)
    return [numbered.get(word, word) for word in re.findall(r"[^\s,]+", answer)]


async def _with_siblings(
    host: BaseHost, admitting: Admitting, ready: list[Skill], considered: set[str]
) -> tuple[list[Skill], dict[str, set[str]]]:
    """Offer the skills that these link to or name. Also returns, by id, other folder names that links need."""
    ready, also_as, done = list(ready), defaultdict(set), 0
    while batch := ready[done:]:  # A sibling's siblings are offered too.
        done, siblings = len(ready), list[Sibling]()
        for label in dict.fromkeys(skill.server for skill in batch):
            around = Neighbourhood(host.last_registry.skills(label), considered)
            siblings += await around.siblings([skill for skill in batch if skill.server == label], host)
        for skill, other, linked_as, is_clear in siblings:
            if linked_as and linked_as != other.name:
                also_as[other.id].add(linked_as)
            if other.id in considered:
                continue
            considered.add(other.id)
            mention = f"{skill.name} {'links to' if linked_as else 'names'} the skill {other.name}"
            if admitting.attended and not confirm(f"{mention}. Install that too?"):
                continue
            if not admitting.attended and not is_clear:
                tell(f"{mention} in passing. `skillward install {other.id}` adds it.")
                continue
            if not admitting.attended:
                tell(f"{mention}, which comes with it.")
            ready += await admitting.admit(
                [other], insist=bool(linked_as), needed=bool(linked_as) or admitting.attended
            )
    return ready, also_as
