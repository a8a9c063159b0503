"""Write this machine's decisions into a lockfile that teammates write too. Theirs stay, unless known to be outdated."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from skillward.errors import UsageError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install import lockfile
from skillward.install.lock import approved_entries
from skillward.install.lock_entries import denial_entries, on_change_of
from skillward.install.lock_sources import has_moved, portable
from skillward.install.lockfile import LockedServer, LockedSkill, Lockfile
from skillward.skill.uri import skill_path
from skillward.trust.changes import still_offers
from skillward.trust.grants import GRANTS


async def merged(
    host: BaseHost, root: Path, old: Mapping[str, LockedServer], *, mine_only: bool
) -> tuple[Lockfile, list[str]]:
    """The new file, with sentences on where it differs from this machine. Its installs and denials always stay.

    A server with no approval is listed too, so that applying the file withdraws the last one.
    """
    if mine_only:
        old = {label: only for label, server in old.items() if (only := _only_installed(server)).skills or only.denials}
    servers, remarks = dict(old), list[str]()
    for label in [label for label, server in (await host.registry()).servers.items() if not server.team]:
        servers[label] = await _server(host, label, root, old.get(label), remarks)
    if absent := [label for label in old if label not in host.last_registry.servers and old[label].skills]:
        remarks.append(f"Kept, although not registered here: {', '.join(absent)}.")
    return lockfile.in_order(servers), remarks


async def _server(host: BaseHost, label: str, root: Path, old: LockedServer | None, remarks: list[str]) -> LockedServer:
    record = host.last_registry.server(label)
    source = portable(record.source, root)
    if old and has_moved(record, old.source, root):
        old = replace(old, source=replace(source, ref=old.source.ref))
    if old and old.source.publisher != source.publisher and old.skills:
        remedy = "Register yours under another label, or replace the file's with `skillward lock --yes`."
        raise UsageError(f"{label} is {old.source.address} in the file, and {source.address} here. {remedy}")
    old = old or LockedServer(source, {})

    def here(path: str) -> Skill | None:
        return host.last_registry.at_path(record, path)

    # Where the file has a version that was never approved here, only the source can tell which is the later.
    unknown = (here(path) for path, entry in old.skills.items() if not _was_approved(here(path), entry))
    is_confirmed = any(skill and skill.approval for skill in unknown) and not await host.refresh(label)
    skills, denials = await approved_entries(host, label), dict(old.denials)
    for path, known in ((skill_path(each.uri), each) for each in host.last_registry.skills(label)):
        denials[path] = denial_entries(known, old.denials.get(path, ()))
    for path in [path for path in skills if denials.get(path)]:
        del skills[path]
        remarks.append(f"The file denies {label}:{path}, so its approval here is left out.")
    theirs = []
    for path, entry in old.skills.items():
        skill = here(path)
        own_path = skill_path(skill.uri) if skill else path
        mine = skills.get(own_path)
        if skill and skill.approval and mine and still_offers(skill.approval.version, entry.version()):
            skills[own_path] = _joined(mine, entry, skill.approval.revoked)
        elif entry.agents or not (denials.get(own_path) or _is_outdated(skill, entry, is_confirmed)):
            skills[path] = entry
            theirs += [] if entry.agents else [f"{label}:{path}"]
        elif not mine:
            why = "is denied" if denials.get(own_path) else "has changed since it was approved"
            remarks.append(f"{label}:{path} {why}, and is left out.")
    remarks += (f"{skill_id} stays as the file has it, although that is not approved here." for skill_id in theirs)
    return LockedServer(
        old.source if theirs and old.source.ref != source.ref else source,
        skills,
        on_change_of(record),
        {path: each for path, each in denials.items() if each},
    )


def _was_approved(skill: Skill | None, entry: LockedSkill) -> bool:
    approvals = skill.standing.record.approvals if skill else ()
    return any(still_offers(approval.version, entry.version()) for approval in approvals)


def _is_outdated(skill: Skill | None, entry: LockedSkill, is_confirmed: bool) -> bool:
    if skill and _was_approved(skill, entry):
        return skill.status != "pending"
    return bool(skill and skill.approval and is_confirmed and not skill.standing.superseded)


def _joined(mine: LockedSkill, theirs: LockedSkill, revoked: tuple[str, ...]) -> LockedSkill:
    """One version. A teammate's grants and tools stay unless someone here has decided against them."""
    grants = tuple(
        grant for grant in GRANTS if grant in mine.grants or (grant in theirs.grants and grant not in revoked)
    )
    tools = theirs if mine.tools == "default" and not mine.pins else mine
    origin = theirs if theirs.commit or theirs.archive else mine
    return replace(
        mine,
        grants=grants,
        tools=tools.tools,
        pins=tools.pins,
        commit=origin.commit,
        archive=origin.archive,
        agents=theirs.agents,
        also_as=theirs.also_as,
    )


def _only_installed(server: LockedServer) -> LockedServer:
    installed = tuple(f"{path}/" for path, entry in server.skills.items() if entry.agents)
    skills = {path: entry for path, entry in server.skills.items() if f"{path}/".startswith(installed)}
    return replace(server, skills=skills)
