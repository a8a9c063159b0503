"""Every skill that this machine's agents would load here, and whether Skillward put it there."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import denied_id
from skillward.install import lockfile, receipts
from skillward.install.lock_entries import folders_of
from skillward.install.places import Scope
from skillward.install.receipts import Written
from skillward.install.writer import differences, is_locked_copy, read_digests
from skillward.limits import LIMITS
from skillward.phrases import some_of
from skillward.skill.entry import Entry, File, digest_of
from skillward.skill.litter import is_litter
from skillward.skill.repair import BeyondRepair, repair
from skillward.skill.uri import SKILL_FILE, UriError, check_path, file_uri
from skillward.sources.agents import AGENTS
from skillward.trust.copies import is_behind
from skillward.trust.records import Version
from skillward.trust.verify import Verified
from skillward.trust.versions import examined

State = Literal["managed", "edited", "unmanaged", "denied"]
_DEEPEST = 6  # Where agents that search below the first level stop.


class Found(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    name: str
    state: State
    id: str | None = None
    """Of the skill that was installed there, or that was denied."""
    agents: tuple[str, ...] = ()
    note: str | None = None


class _Locked(NamedTuple):
    denied: dict[str, str]
    """Ids, by the digest of `SKILL.md`."""
    skills: dict[str, lockfile.LockedSkill]
    """By the folder of a copy."""


async def inventory(host: BaseHost, project: str, start: str) -> list[Found]:
    """Of the folders from `start` up to `project`, and of the user's own."""
    registry, scopes = await host.registry(), [Scope(str(host.home), project), Scope(str(host.home), None)]
    written = {folder: each for scope in scopes for folder, each in receipts.read(scope).folders.items()}
    locked = _read_lockfile(scopes[0])
    loaders: dict[str, list[str]] = defaultdict(list)
    bases = [str(base) for base in (Path(start), *Path(start).parents) if base.is_relative_to(project)]
    for agent in AGENTS.values():
        parents = [
            *(os.path.join(base, each) for base in bases for each in agent.project_folders()),
            *agent.user_folders(),
        ]
        for parent in dict.fromkeys(map(os.path.realpath, parents)):
            for folder in _skill_folders(parent, _DEEPEST if agent.recursive else 1):
                loaders[folder].append(agent.name)
    return [
        msgspec.structs.replace(_judge(registry, folder, written, locked), agents=tuple(agents))
        for folder, agents in sorted(loaders.items())
        if folder in written or not any(str(above) in written for above in Path(folder).parents)
    ]


def _skill_folders(parent: str, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if entry.is_dir() and not is_litter(entry.name) and entry.name != ".git":
                if os.path.isfile(os.path.join(entry.path, SKILL_FILE)):
                    yield entry.path
                if depth > 1:
                    yield from _skill_folders(entry.path, depth - 1)


def _judge(registry: Registry, folder: str, written: dict[str, list[Written]], locked: _Locked) -> Found:
    name, ours = os.path.basename(folder), written.get(folder, [])
    try:
        version = _as_version(folder)
        found = next((each for each in ours if not differences(folder, each.files)), None)
    except OSError as error:
        return Found(path=folder, name=name, state="unmanaged", note=f"it cannot be read ({error.strerror})")
    name, last = version.entry.name if version and version.entry else name, found or next(iter(ours), None)
    if last and (skill := registry.known(last.id)) and skill.standing.is_denied(last.fingerprint):
        return Found(path=folder, name=name, state="denied", id=last.id, note="`skillward sync` takes it away")
    denials, note = registry.snapshot.denials, None
    if version and not found:
        if denial := next(iter(denials.of_skill_file(version)), None):
            return Found(
                path=folder, name=name, state="denied", id=denied_id(denial), note="it is a copy of a denied skill"
            )
        if skill_id := locked.denied.get(version.digests()[SKILL_FILE]):
            return Found(path=folder, name=name, state="denied", id=skill_id, note="the project's lockfile denies it")
        if (entry := locked.skills.get(folder)) and is_locked_copy(folder, entry.name, entry.version().digests()):
            note = "it is the version in the project's lockfile, which `skillward sync` has yet to take on"
            return Found(path=folder, name=name, state="unmanaged", note=note)
        if alike := next(iter(denials.resembled_by("", version)), None):
            note = f"it resembles the denied skill {denied_id(alike)}"
    if found:
        return Found(path=folder, name=name, state="managed", id=found.id, note=_note_on_copy(registry, found))
    if last:
        return Found(path=folder, name=name, state="edited", id=last.id, note=some_of(differences(folder, last.files)))
    for server in registry.servers.values():
        if server.source.location == os.path.realpath(folder) and (own := next(registry.skills(server.label), None)):
            state: State = "denied" if own.status == "denied" else "unmanaged"
            return Found(path=folder, name=name, state=state, id=own.id, note=f"it is a source, last seen {own.status}")
    return Found(path=folder, name=name, state="unmanaged", note=note)


def _note_on_copy(registry: Registry, copy: Written) -> str | None:
    if why := registry.why_no_copy(copy.id, copy.fingerprint):
        return f"`skillward sync` takes it away: {why}"
    skill = registry.known(copy.id)
    own = skill and registry.of_version(skill, copy.fingerprint)
    if skill and own and own.approval and is_behind(skill.standing, own.approval):
        if skill.ungranted:
            return f"a later version is approved, but lacks the {skill.ungranted[0]} grant that it asks for"
        return f"a later version is approved, which `skillward install {copy.id}` takes"
    return None


def _as_version(folder: str) -> Version | None:
    """The folder as a source would offer it, since that is the form in which content is denied."""
    with open(os.path.join(folder, SKILL_FILE), "rb") as file:
        data = file.read(LIMITS.skill_bytes)
    try:
        data, fields, _ = repair(data, os.path.basename(folder))
    except BeyondRepair:
        return None
    root, digests = f"skill://{fields['name']}", read_digests(folder, {}) | {SKILL_FILE: digest_of(data)}
    legal = (path for path in digests if _is_nameable(path))
    files = tuple(File(file_uri(root, path), digests[path], len(data) * (path == SKILL_FILE)) for path in legal)
    version = Version(file_uri(root, SKILL_FILE), "", Entry(file_uri(root, SKILL_FILE), fields, files))
    return examined(version, [Verified(SKILL_FILE, None, data, False)])


def _is_nameable(path: str) -> bool:
    try:
        return bool(check_path(path)) and len(file_uri("", path)) < LIMITS.uri_chars // 2
    except UriError:
        return False


def _read_lockfile(scope: Scope) -> _Locked:
    locked = _Locked({}, {})
    with suppress(SkillwardError):
        for label, server in lockfile.read(Path(scope.lockfile or "")).servers.items():
            for path, denials in server.denials.items():
                files = (file for denial in denials for file in denial.resources if file.uri == denial.uri)
                locked.denied.update((file.digest, f"{label}:{path}") for file in files)
            for entry in server.skills.values():
                locked.skills.update(
                    (os.path.normpath(os.path.join(scope.project or "", at)), entry) for at in folders_of(entry)
                )
    return locked
