"""A project's lockfile, as this machine reads it: which server here each of its labels is, and how it is changed."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, SkillwardError, UsageError
from skillward.host.host import BaseHost
from skillward.host.restoring import LockedVersion
from skillward.host.skills import Skill
from skillward.install import lockfile
from skillward.install.lock_entries import denial_entries, entry_of, is_still_denied, on_change_of, team_denial
from skillward.install.lock_sources import has_moved, local, portable, powers, remark_on_path
from skillward.install.lockfile import FORMAT, LockedServer, LockedSkill, Lockfile
from skillward.install.places import Scope
from skillward.install.receipts import Receipt
from skillward.install.remedies import way_back
from skillward.skill.entry import digest_json
from skillward.skill.rules import NAME_CHARS
from skillward.skill.uri import skill_path
from skillward.source import Source
from skillward.sources.kinds import KINDS
from skillward.trust.copies import has_gone_back, takes_update
from skillward.trust.decisions import Terms
from skillward.trust.denials import folders_above


class Missing(NamedTuple):
    """What the lockfile has of one server, and this machine has yet to take on."""

    label: str
    source: Source
    versions: dict[str, LockedSkill]
    """By skill path."""
    denials: list[str]
    """Skill paths."""


class Project:
    def __init__(self, host: BaseHost, scope: Scope) -> None:
        assert scope.project
        assert scope.lockfile
        self.host, self.root, self._path = host, Path(scope.project), Path(scope.lockfile)
        self._read = lockfile.read(self._path) if os.path.lexists(self._path) else Lockfile(FORMAT, {})
        self.servers = {
            label: replace(server, skills=dict(server.skills), denials=dict(server.denials))
            for label, server in self._read.servers.items()
        }
        self.failures: dict[str, SkillwardError] = {}  # By id in the file.
        self._labels: dict[tuple[object, ...], tuple[object, str | None]] = {}

    def note_failures_of(self, earlier: "Project") -> None:
        self.failures = earlier.failures

    def save(self) -> None:
        """The file is touched only if its meaning has changed."""
        if self.is_changed:
            self._read = lockfile.in_order(self.servers)
            lockfile.write(self._path, self._read)

    @property
    def is_changed(self) -> bool:
        return self.servers != self._read.servers

    @property
    def agents(self) -> set[str]:
        return {agent for _, _, entry in self.installed() for agent in entry.agents}

    def remarks_on_new_sources(self) -> list[str]:
        """For those that the file is about to gain."""
        new = (item for item in self.servers.items() if item[0] not in self._read.servers)
        return [remark for label, server in new if (remark := remark_on_path(label, server.source))]

    def label_for(self, source: Source) -> str | None:
        """The file's label for a source, so that a team's ids agree."""
        identity = portable(source, self.root).identity
        return next((label for label, server in self.servers.items() if server.source.identity == identity), None)

    def installed_ids(self) -> dict[str, str]:
        """The name of each installed skill, by its id on this machine."""
        return {self.id_of(label, path): entry.name for label, path, entry in self.installed()}

    def is_denied(self, skill: Skill) -> bool:
        label, path = self._label_of(skill), skill_path(skill.uri)
        denials = self.servers[label].denials.get(path, ()) if label in self.servers else ()
        return is_still_denied(denials, skill)

    def locked_fingerprint(self, skill: Skill) -> str | None:
        server = self.servers.get(self._label_of(skill))
        entry = server.skills.get(skill_path(skill.uri)) if server else None
        return entry.fingerprint if entry else None

    def is_registered(self, missing: Missing) -> bool:
        return self.local_label(missing.label) is not None

    def missing(self) -> list[Missing]:
        found = []
        for label, server in self.servers.items():
            denied = self.denied(label)
            denials = [path for path in denied if not self._is_denied_here(label, path)]
            versions, ours = {}, [] if self.is_of_team(label) else self.copied(label)
            stopped = with_folders_above(denied)
            for path in (path for path in ours if path not in stopped):
                skill, entry = self.skill_at(label, path), server.skills[path]
                if not skill or not (skill.denial or any(a.fingerprint == entry.fingerprint for a in skill.approvals)):
                    versions[path] = entry
            if versions or denials:
                found.append(Missing(label, server.source, versions, denials))
        return found

    async def take_on(self, missing: Missing, *, unattended: bool) -> None:
        """Register the server if need be, deny what the file denies, and approve and fetch its versions."""
        host, server, reason = self.host, self.servers[missing.label], f"lockfile {digest_json(self._read)}"
        try:
            if not (label := self.local_label(missing.label)):
                source = local(server.source, self.root)
                if KINDS[source.kind].mcp or powers(source):
                    raise UsageError(f"{missing.label} is an MCP server, whose skills cannot be installed.")
                await host.add(label := free_label(host, missing.label), source, on_change=server.on_change)
            denials = [
                (each.id, each.version(), each.reason) for path in missing.denials for each in server.denials[path]
            ]
            record = (await host.registry()).server(label)
            await host.restorer.adopt_denials(record, denials, host.actor)
            wanted = [
                LockedVersion(
                    entry.version(),
                    entry.commit,
                    Terms(actor=host.actor, grants=entry.grants, reason=reason, unattended=unattended),
                )
                for entry in missing.versions.values()
            ]
            failures = await host.restorer.restore(record, wanted) if wanted else {}
            for uri in {entry.uri for entry in missing.versions.values()} - failures.keys():
                if (skill := (await host.registry()).at(record, uri)) and skill.status == "changed":
                    message = f"Its source has changed since it was locked, and that stops it.{way_back(skill)}"
                    failures[uri] = ApprovalNeeded(message, rule="changed")
        except SkillwardError as error:
            failures = {entry.uri: error for entry in missing.versions.values()}
        self.failures |= {f"{missing.label}:{skill_path(uri)}": error for uri, error in failures.items()}

    def put(self, skill: Skill, agents: set[str], also_as: set[str], receipt: Receipt) -> None:
        """Lock this version, with the skills nested in it. Agents and names that it already has stay."""
        registry, origin = self.host.last_registry, skill.standing.server
        label = self._label_of(skill)
        if label not in self.servers or self.local_label(label) != skill.server:
            label = next(name for name in numbered(skill.server) if name not in self.servers)
        old = self.servers.get(label) or LockedServer(origin.source, {})
        server = self.servers[label] = replace(
            old, source=portable(origin.source, self.root), on_change=on_change_of(origin)
        )
        for each in (skill, *(inner for inner in registry.nested_in(skill) if inner.approval)):
            before = server.skills.get(path := skill_path(each.uri))
            if each is skill or not (before and before.agents):
                entry = entry_of(each, before)
                if each is skill:
                    entry = replace(
                        entry, agents=_joined(entry.agents, agents), also_as=_joined(entry.also_as, also_as)
                    )
                server.skills[path] = entry
            if not is_still_denied(server.denials.get(path, ()), each):
                server.denials.pop(path, None)
        receipt.in_service[skill.id], receipt.locked[skill.id] = registry.latest(skill).fingerprint, skill.fingerprint

    def drop(self, skill_ids: Collection[str], agents: set[str] | None) -> dict[str, tuple[str, ...]]:
        """Stop installing skills, for some agents or for all. Returns the agents that each had."""
        had: dict[str, tuple[str, ...]] = {}
        for label, server in list(self.servers.items()):
            prefix, gone = self.id_of(label, ""), set[str]()
            for path in [path for path, entry in server.skills.items() if entry.agents and prefix + path in skill_ids]:
                had[prefix + path] = (entry := server.skills[path]).agents
                rest = tuple(agent for agent in entry.agents if agents and agent not in agents)
                server.skills[path] = replace(entry, agents=rest, also_as=entry.also_as if rest else ())
                gone.update(() if rest else [path])
            # A skill that lies in an installed one is still copied with it.
            for path in server.skills.keys() - self.copied(label) if gone else ():
                if not gone.isdisjoint((path, *folders_above(path))):
                    del server.skills[path]
            if gone and not server.skills and not server.denials:
                del self.servers[label]
        return had

    def follow_decisions(self, receipt: Receipt, *, updates: bool) -> None:
        """Write this machine's denials into the file and, with `updates`, the versions that reviews have approved."""
        for label in self.servers if updates else ():
            self._follow_move(label)
            self._drop_overturned(label)
        for label, path in [(each, path) for each in self.servers for path in self.copied(each)]:
            server = self.servers[label]
            if not (skill := self.skill_at(label, path)):
                # A team says nothing of a skill that it has denied as the copy of another.
                if updates and path not in server.denials and self.is_of_team(label):
                    same = self.host.last_registry.snapshot.denials.of_content(server.skills[path].version())
                    if denials := team_denial(same, server.skills[path]):
                        server.denials[path] = denials
                continue
            # A team's denial needs no file to hold on this machine, so only the project at hand is changed for it.
            if denials := denial_entries(skill, server.denials.get(path, ()), server.skills[path] if updates else None):
                server.denials[path] = denials
                continue
            server.denials.pop(path, None)
            if updates and skill.from_team and not self.host.team.failure:
                server.skills[path] = self._with_grants_of_team(server.skills[path], skill)
            entry = server.skills[path]
            if not entry.agents or has_gone_back(skill.standing, entry.fingerprint, receipt.locked.get(skill.id)):
                continue
            receipt.locked[skill.id] = entry.fingerprint
            if (
                updates
                and self.is_at_same_ref(label, skill)
                and takes_update(skill.standing, entry.fingerprint, receipt.in_service.get(skill.id))
            ):
                # An update that lacks a grant would only take the skill away.
                if not skill.ungranted or self.host.last_registry.why_no_copy(skill.id, entry.fingerprint):
                    self.put(skill, set(), set(), receipt)
            elif skill.approval and (skill.fingerprint == entry.fingerprint or skill.id not in receipt.in_service):
                receipt.in_service[skill.id] = skill.fingerprint

    def _with_grants_of_team(self, entry: LockedSkill, skill: Skill) -> LockedSkill:
        """A clone that has not joined gives the file's grants, so one that the team has revoked must not stay."""
        version = self.host.last_registry.of_version(skill, entry.fingerprint)
        return replace(entry, grants=entry_of(version).grants) if version and version.approval else entry

    def _drop_overturned(self, label: str) -> None:
        """Also the denials of skills that are no longer installed, or a clone would go on receiving them."""
        denials = self.servers[label].denials
        for path in denials.keys() - self.denied(label):
            del denials[path]

    def _follow_move(self, label: str) -> None:
        """Where `add --moved` has given a source a new address, the file gets it too."""
        server, here = self.servers[label], self.local_label(label)
        if here and has_moved(known := self.host.last_registry.server(here), server.source, self.root):
            source = replace(portable(known.source, self.root), ref=server.source.ref)
            self.servers[label] = replace(server, source=source)

    def installed(self) -> Iterator[tuple[str, str, LockedSkill]]:
        return (
            (label, path, e) for label, server in self.servers.items() for path, e in server.skills.items() if e.agents
        )

    def copied(self, label: str) -> list[str]:
        """The paths of the installed skills, and of those that come with them because they lie inside."""
        skills = self.servers[label].skills
        installed = {path for path, entry in skills.items() if entry.agents}
        return [path for path in skills if path in installed or not installed.isdisjoint(folders_above(path))]

    def denied(self, label: str) -> list[str]:
        denials = self.servers[label].denials
        return [path for path, each in denials.items() if is_still_denied(each, self.skill_at(label, path))]

    def _is_denied_here(self, label: str, path: str) -> bool:
        if skill := self.skill_at(label, path):
            return skill.status == "denied"
        known = self.host.last_registry.snapshot.denials.by_id
        return self.is_of_team(label) and all(each.id in known for each in self.servers[label].denials[path])

    def local_label(self, label: str) -> str | None:
        """The same source under any label, or else the same label with its pin moved."""
        registered, locked = self.host.last_registry.servers, self.servers[label].source
        key = label, locked.identity, id(registered)
        if key not in self._labels:
            sources = {name: portable(server.source, self.root) for name, server in registered.items()}
            same = [name for name, source in sources.items() if source.identity == locked.identity]
            same = [
                n for n, source in sources.items() if registered[n].team and source.publisher == locked.publisher
            ] or same
            same = same or [name for name, server in registered.items() if has_moved(server, locked, self.root)]
            moved = label in sources and sources[label].publisher == locked.publisher
            self._labels[key] = registered, label if label in same or (moved and not same) else next(iter(same), None)
        return self._labels[key][1]

    def is_at_same_ref(self, label: str, skill: Skill) -> bool:
        return skill.standing.server.source.ref == self.servers[label].source.ref

    def is_of_team(self, label: str) -> bool:
        return bool((here := self.local_label(label)) and self.host.last_registry.server(here).team)

    def _label_of(self, skill: Skill) -> str:
        return next((label for label in self.servers if self.local_label(label) == skill.server), skill.server)

    def id_of(self, label: str, path: str) -> str:
        return f"{self.local_label(label) or label}:{path}"

    def skill_at(self, label: str, path: str) -> Skill | None:
        registry, here = self.host.last_registry, self.local_label(label)
        return registry.at_path(registry.server(here), path) if here else None


def free_label(host: BaseHost, wanted: str) -> str:
    taken = {server.label for server in host.servers()} | host.last_registry.snapshot.set_aside
    return next(label for label in numbered(wanted) if label not in taken)


def numbered(label: str) -> Iterator[str]:
    yield label
    yield from (f"{label[: NAME_CHARS - 6].rstrip('-')}-{number}" for number in count(2))


def with_folders_above(paths: Iterable[str]) -> set[str]:
    return {each for path in paths for each in (path, *folders_above(path))}


def _joined(old: tuple[str, ...], new: set[str]) -> tuple[str, ...]:
    return tuple(sorted({*old, *new}))
