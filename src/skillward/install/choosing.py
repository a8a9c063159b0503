"""From what a person typed after `install` to skills: sources get labels, and names are looked up."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from skillward.errors import ApprovalNeeded, UnknownSkill, UsageError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install.project import Project, free_label
from skillward.phrases import some_of
from skillward.skill.rules import NAME_CHARS
from skillward.skill.uri import root_of
from skillward.source import Source
from skillward.sources.kinds import KINDS
from skillward.sources.parsing import identify_source, suggested_label
from skillward.trust.copies import mcp_refusal
from skillward.trust.records import ServerRecord
from skillward.trust.sharing import overlaps


class Target(NamedTuple):
    label: str
    skill_id: str | None
    """Set where the person named one skill, and not a whole source."""
    is_new: bool = False
    """Whether the label was added for this."""
    remark: str = ""


async def target(host: BaseHost, text: str, project: Project | None) -> Target:
    """A registered label goes before any other reading. Each ref of a repository has a label of its own."""
    servers, (label, _, path) = host.last_registry.servers, text.partition(":")
    if label in servers and not path.startswith(("/", "\\")):  # Those follow a scheme, or the letter of a drive.
        found = Target(label, text if path else None)
    else:
        source = await identify_source(text, confirm=False)  # The fetch follows at once.
        if KINDS[source.kind].mcp:
            raise mcp_refusal(source.address)
        same = [label for label, server in servers.items() if server.source.identity == source.identity]
        locked = project.label_for(source) if project else None
        if teams := [server for server in servers.values() if server.team and overlaps(source, server)]:
            return _of_team(host, source, next((each for each in teams if each.label in same), teams[0]))
        if same:
            return Target(locked if locked and locked in same else same[0], None)
        label = locked or suggested_label(source)
        if label in servers and source.kind == "git" and source.ref:
            ending = re.sub("[^a-z0-9]+", "-", source.ref.lower())[:12].strip("-")
            label = f"{label[: NAME_CHARS - 13].rstrip('-')}-{ending}".rstrip("-")
        await host.add(label := free_label(host, label), source)
        return Target(label, None, is_new=True)
    if servers[label].on_change == "revoke":
        raise mcp_refusal(text)
    return found


def _of_team(host: BaseHost, source: Source, server: ServerRecord) -> Target:
    """Any spelling of a team's source means the versions that the team has approved."""
    label, top, wanted = server.label, server.source.subdirectory or "", source.subdirectory or ""
    remark = f"Your team has this source as {label}, so you get the versions that it has approved."
    remark *= source.ref not in (None, server.source.ref)
    if len(wanted) <= len(top):
        return Target(label, None, remark=remark)
    for skill in host.last_registry.skills(label):
        if skill.standing.version.traits.folder == wanted[len(top) :].lstrip("/"):
            return Target(label, skill.id, remark=remark)
    remedy = f"`skillward list {label}` shows those that it does; ask one of its reviewers for any other."
    raise ApprovalNeeded(
        f"Your team offers you no skill in the folder {wanted!r:.200} of {label}. {remedy}", rule="team-decides"
    )


def on_offer(host: BaseHost, label: str) -> list[Skill]:
    """A source's skills that stand by themselves. One inside another's folder comes with that."""
    skills = [skill for skill in host.last_registry.skills(label) if skill.rule != "withdrawn"]
    inside = {inner.id for skill in skills if not skill.rule for inner in host.last_registry.nested_in(skill)}
    return [skill for skill in skills if skill.id not in inside]


def named(host: BaseHost, labels: Sequence[str], name: str) -> Skill:
    """By its name, `PLUGIN:NAME`, its path or its folder's name, in any case."""
    skills = [skill for label in labels for skill in host.last_registry.skills(label) if skill.rule != "withdrawn"]
    wanted = name.casefold()
    found = [skill for skill in skills if wanted in map(str.casefold, _names(skill))]
    found = [skill for skill in found if not skill.rule] or found
    if not found:
        have = some_of(sorted({skill.name for skill in skills if skill.approval or not skill.from_team})) or "none"
        if any(host.last_registry.server(label).team for label in labels):
            raise UnknownSkill(
                f"Your team offers you no skill {name!r:.100} there; ask one of its reviewers. It offers: {have}."
            )
        raise UnknownSkill(f"{', '.join(labels)} has no skill {name!r:.100}. It has: {have}.")
    if len({tuple(sorted(skill.standing.version.digests().items())) for skill in found}) > 1:
        exact = [skill for skill in found if skill.id.partition(":")[2] == name]
        if len(exact) != 1:
            choices = some_of(skill.id for skill in found)
            raise UsageError(
                f"{len(found)} different skills are named {name}. Give one id: {choices}.", rule="ambiguous"
            )
        return exact[0]
    return min(found, key=_preference)


def of_plugin(host: BaseHost, labels: Sequence[str], plugin: str) -> list[Skill]:
    skills = [skill for label in labels for skill in on_offer(host, label)]
    if not (found := [skill for skill in skills if skill.plugin == plugin]):
        have = some_of(sorted({skill.plugin for skill in skills if skill.plugin})) or "none"
        raise UnknownSkill(f"{', '.join(labels)} has no plugin {plugin!r:.100}. It has: {have}.")
    return found


def one_for_each_name(skills: Sequence[Skill]) -> tuple[list[Skill], list[str]]:
    """An agent has one folder for each name. Also returns a sentence for each different skill that is left out."""
    by_name, remarks = defaultdict(list), []
    for skill in skills:
        by_name[skill.name].append(skill)
    chosen = [min(group, key=_preference) for group in by_name.values()]
    for first in chosen:
        for other in by_name[first.name]:
            if other is not first and other.standing.version.digests() != first.standing.version.digests():
                remarks.append(f"{other.id} is left out, since {first.id} has its name.")
    return chosen, remarks


def _names(skill: Skill) -> list[str]:
    folder = os.path.basename(skill.standing.version.traits.folder or "")
    paths = (each.partition(":")[2] for each in (skill.id, *skill.aliases))
    return [skill.name, skill.id, *paths, *filter(None, [folder, skill.plugin and f"{skill.plugin}:{skill.name}"])]


def _preference(skill: Skill) -> tuple[object, ...]:
    return bool(skill.rule), not skill.approval, root_of(skill.uri).count("/"), skill.id
