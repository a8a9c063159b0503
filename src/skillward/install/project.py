"""A project's lockfile, as this machine reads it: which server here each of its labels is, and what it asks for."""

import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, ServerUnreachable, SkillwardError, UsageError, VerificationFailed
from skillward.host.host import BaseHost
from skillward.host.restoring import LockedVersion
from skillward.host.skills import Skill
from skillward.install import lockfile
from skillward.install.lock_entries import denial_entries, entry_of, is_still_denied, on_change_of, team_denial
from skillward.install.lock_sources import has_moved, local, portable, powers, remark_on_path
from skillward.install.lockfile import FORMAT, LockedServer, LockedSkill, Lockfile
from skillward.install.places import LOCKFILE, Scope
from skillward.install.receipts import Receipt
from skillward.install.reconcile import Report, Wish
from skillward.install.remedies import not_from_team, way_back, way_to_grant, way_to_lift
from skillward.install.writer import is_locked_copy, locked_skill_file
from skillward.phrases import counted, some_of
from skillward.skill.entry import digest_json
from skillward.skill.rules import NAME_CHARS
from skillward.skill.uri import skill_path
from skillward.source import Source
from skillward.sources.agents import AGENTS
from skillward.sources.kinds import KINDS
from skillward.trust.copies import has_gone_back, is_behind, takes_update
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
        self._host, self._root, self._path = host, Path(scope.project), Path(scope.lockfile)
        self._read = lockfile.read(self._path) if os.path.lexists(self._path) else Lockfile(FORMAT, {})
        self._servers = {
            label: replace(server, skills=dict(server.skills), denials=dict(server.denials))
            for label, server in self._read.servers.items()
        }
        self._failures: dict[str, SkillwardError] = {}  # By id in the file.
        self._labels: dict[tuple[object, ...], tuple[object, str | None]] = {}

    def note_failures_of(self, earlier: "Project") -> None:
        self._failures = earlier._failures

    def save(self) -> None:
        """The file is touched only if its meaning has changed."""
        if self.is_changed:
            self._read = lockfile.in_order(self._servers)
            lockfile.write(self._path, self._read)

    @property
    def is_changed(self) -> bool:
        return self._servers != self._read.servers

    @property
    def agents(self) -> set[str]:
        return {agent for _, _, entry in self._installed() for agent in entry.agents}

    def remarks_on_new_sources(self) -> list[str]:
        """For those that the file is about to gain."""
        new = (item for item in self._servers.items() if item[0] not in self._read.servers)
        return [remark for label, server in new if (remark := remark_on_path(label, server.source))]

    def label_for(self, source: Source) -> str | None:
        """The file's label for a source, so that a team's ids agree."""
        identity = portable(source, self._root).identity
        return next((label for label, server in self._servers.items() if server.source.identity == identity), None)

    def installed_ids(self) -> dict[str, str]:
        """The name of each installed skill, by its id on this machine."""
        return {self._id(label, path): entry.name for label, path, entry in self._installed()}

    def is_denied(self, skill: Skill) -> bool:
        label, path = self._label_of(skill), skill_path(skill.uri)
        denials = self._servers[label].denials.get(path, ()) if label in self._servers else ()
        return is_still_denied(denials, skill)

    def locked_fingerprint(self, skill: Skill) -> str | None:
        server = self._servers.get(self._label_of(skill))
        entry = server.skills.get(skill_path(skill.uri)) if server else None
        return entry.fingerprint if entry else None

    def is_registered(self, missing: Missing) -> bool:
        return self._local_label(missing.label) is not None

    def missing(self) -> list[Missing]:
        found = []
        for label, server in self._servers.items():
            denied = self._denied(label)
            denials = [path for path in denied if not self._is_denied_here(label, path)]
            versions, ours = {}, [] if self._is_of_team(label) else self._copied(label)
            stopped = _with_folders_above(denied)
            for path in (path for path in ours if path not in stopped):
                skill, entry = self._skill(label, path), server.skills[path]
                if not skill or not (skill.denial or any(a.fingerprint == entry.fingerprint for a in skill.approvals)):
                    versions[path] = entry
            if versions or denials:
                found.append(Missing(label, server.source, versions, denials))
        return found

    async def take_on(self, missing: Missing, *, unattended: bool) -> None:
        """Register the server if need be, deny what the file denies, and approve and fetch its versions."""
        host, server, reason = self._host, self._servers[missing.label], f"lockfile {digest_json(self._read)}"
        try:
            if not (label := self._local_label(missing.label)):
                source = local(server.source, self._root)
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
        self._failures |= {f"{missing.label}:{skill_path(uri)}": error for uri, error in failures.items()}

    def put(self, skill: Skill, agents: set[str], also_as: set[str], receipt: Receipt) -> None:
        """Lock this version, with the skills nested in it. Agents and names that it already has stay."""
        registry, origin = self._host.last_registry, skill.standing.server
        label = self._label_of(skill)
        if label not in self._servers or self._local_label(label) != skill.server:
            label = next(name for name in numbered(skill.server) if name not in self._servers)
        old = self._servers.get(label) or LockedServer(origin.source, {})
        server = self._servers[label] = replace(
            old, source=portable(origin.source, self._root), on_change=on_change_of(origin)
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
        receipt.in_service[skill.id], receipt.locked[skill.id] = registry.latest(skill).fingerprint, skill.fingerprint

    def drop(self, skill_ids: Collection[str], agents: set[str] | None) -> dict[str, tuple[str, ...]]:
        """Stop installing skills, for some agents or for all. Returns the agents that each had."""
        had: dict[str, tuple[str, ...]] = {}
        for label, server in list(self._servers.items()):
            prefix, gone = self._id(label, ""), set[str]()
            for path in [path for path, entry in server.skills.items() if entry.agents and prefix + path in skill_ids]:
                had[prefix + path] = (entry := server.skills[path]).agents
                rest = tuple(agent for agent in entry.agents if agents and agent not in agents)
                server.skills[path] = replace(entry, agents=rest, also_as=entry.also_as if rest else ())
                gone.update(() if rest else [path])
            # A skill that lies in an installed one is still copied with it.
            for path in server.skills.keys() - self._copied(label) if gone else ():
                if not gone.isdisjoint((path, *folders_above(path))):
                    del server.skills[path]
            if gone and not server.skills and not server.denials:
                del self._servers[label]
        return had

    def follow_decisions(self, receipt: Receipt, *, updates: bool) -> None:
        """Write this machine's denials into the file and, with `updates`, the versions that reviews have approved."""
        for label in self._servers if updates else ():
            self._follow_move(label)
        for label, path in [(each, path) for each in self._servers for path in self._copied(each)]:
            server = self._servers[label]
            if not (skill := self._skill(label, path)):
                # A team says nothing of a skill that it has denied as the copy of another.
                if updates and path not in server.denials and self._is_of_team(label):
                    same = self._host.last_registry.snapshot.denials.of_content(server.skills[path].version())
                    if denials := team_denial(same, server.skills[path]):
                        server.denials[path] = denials
                continue
            # A team's denial needs no file to hold on this machine, so only the project at hand is changed for it.
            if denials := denial_entries(skill, server.denials.get(path, ()), server.skills[path] if updates else None):
                server.denials[path] = denials
                continue
            server.denials.pop(path, None)
            if updates and skill.from_team and not self._host.team.failure:
                server.skills[path] = self._with_grants_of_team(server.skills[path], skill)
            entry = server.skills[path]
            if not entry.agents or has_gone_back(skill.standing, entry.fingerprint, receipt.locked.get(skill.id)):
                continue
            receipt.locked[skill.id] = entry.fingerprint
            if (
                updates
                and self._is_at_same_ref(label, skill)
                and takes_update(skill.standing, entry.fingerprint, receipt.in_service.get(skill.id))
            ):
                # An update that lacks a grant would only take the skill away.
                if not skill.ungranted or self._host.last_registry.why_no_copy(skill.id, entry.fingerprint):
                    self.put(skill, set(), set(), receipt)
            elif skill.approval and (skill.fingerprint == entry.fingerprint or skill.id not in receipt.in_service):
                receipt.in_service[skill.id] = skill.fingerprint

    def wishes(self, report: Report) -> list[Wish]:
        """Why a skill has no version to install goes in `report`."""
        registry, wishes, unapproved, present, behind = self._host.last_registry, [], [], [], []
        denied, unknown = {label: {*self._denied(label)} for label in self._servers}, set[str]()
        stopped = {label: _with_folders_above(paths) for label, paths in denied.items()}
        for label, path, entry in self._installed():
            skill, skill_id, version = self._skill(label, path), self._id(label, path), None
            ended = ""
            if is_denied := path in stopped[label]:
                inner = min(each for each in denied[label] if path in (each, *folders_above(each)))
                how = "is denied" if inner == path else f"holds the denied skill {self._id(label, inner)}"
                remedy = way_to_lift(self._id(label, inner)) * (not self._is_of_team(label))
                remedy += f" `skillward uninstall {skill_id}` ends this reminder."
                report.remarks.append(f"{skill_id} {how}, so it is not installed.{remedy}")
            elif error := self._failures.get(f"{label}:{path}"):
                message = f"{skill_id}: {error}"
                # As after a force-push: the source answers, and no longer has the locked commit.
                is_gone = isinstance(error, ServerUnreachable | VerificationFailed)
                if is_gone and skill and skill.status == "pending" and skill.fingerprint != entry.fingerprint:
                    message += f" Run `skillward install {skill_id}` at a terminal to review what it has now."
                report.problems.append(type(error)(message, rule=error.rule, detail=error.detail))
            elif (
                skill and (version := registry.of_version(skill, entry.fingerprint)) and (approval := version.approval)
            ):
                if revoked := [grant for grant in version.ungranted if grant in approval.revoked]:
                    cause = f"its {revoked[0]} grant was revoked"
                    report.remarks.append(f"{skill_id} is not installed, since {cause}.{way_to_grant(version)}")
                    version, ended = None, entry.fingerprint
                elif skill.approval and skill.ungranted and skill.fingerprint != entry.fingerprint:
                    report.remarks.append(
                        f"A later version of {skill_id} is approved, but lacks a grant that it asks for."
                        f"{way_to_grant(skill)}"
                    )
                elif self._is_at_same_ref(label, skill) and is_behind(skill.standing, approval):
                    behind.append(skill_id)
            elif skill and (skill.denial or any(a.fingerprint == entry.fingerprint for a in skill.approvals)):
                why, version, ended = registry.why_no_copy(skill.id, entry.fingerprint), None, entry.fingerprint
                report.remarks.append(f"{skill_id} is not installed: {why}.{way_back(skill)}")
            elif self._is_of_team(label):
                if not skill and registry.snapshot.denials.outlast(skill_id, entry.fingerprint):
                    ended = entry.fingerprint
                else:  # In an outage we know only what it offered before.
                    report.problems.append(self._host.team.failure or not_from_team(skill_id, skill))
            else:
                unapproved.append(skill_id)
                present += self._copies_on_disk(entry)
                unknown |= set() if self._local_label(label) else {label}
            locked = entry.version().digests()
            wishes.append(Wish(skill_id, entry.name, entry.agents, entry.also_as, version, locked, is_denied, ended))
        if behind:
            remedy = f"`skillward install {behind[0] if len(behind) == 1 else 'ID'}` takes it."
            report.remarks.append(f"A later version of {some_of(behind)} is approved than {LOCKFILE} has. {remedy}")
        if unapproved:
            remedy = "Run `skillward sync` at a terminal to see and approve them, or `skillward sync --yes`."
            if unknown and (source := self._servers[min(unknown)].source).kind == "git":
                adding = shlex.join(["skillward", "add", min(unknown), source.address])
                remedy += f" To `show` or `deny` one first, run `{adding}`."
            versions = counted(len(unapproved), "skill version that is", "skill versions that are")
            # Such a copy is the repository's own file, and not ours to remove.
            warning = f" Agents already read what is in {some_of(present)}." * bool(present)
            message = f"{LOCKFILE} has {versions} not approved here.{warning} {remedy}"
            report.problems.append(ApprovalNeeded(message))
        return wishes

    def leftovers(self) -> tuple[list[Wish], list[str]]:
        """Copies that git has of denied skills which are no longer installed, and the places where it could put one."""
        names, wishes, vacant = {entry.name for _, _, entry in self._installed()}, [], []
        every = {os.path.realpath(self._root / agent.project_folder): name for name, agent in AGENTS.items()}
        parents = {parent: agent for parent, agent in every.items() if Path(parent).is_relative_to(self._root)}
        for label, path in [(each, path) for each in self._servers for path in self._denied(each)]:
            if (name := path.rpartition("/")[2]) in names:
                continue
            places = {os.path.join(parent, name): agent for parent, agent in parents.items()}
            vacant += [at for at in places if not os.path.lexists(at)]
            for files in (each.version().digests() for each in self._servers[label].denials[path] if each.resources):
                if agents := [agent for at, agent in places.items() if locked_skill_file(at, name, files)]:
                    wishes.append(Wish(self._id(label, path), name, agents, (), None, files, True))
                    names.add(name)
                    break
        return wishes, vacant

    def _copies_on_disk(self, entry: LockedSkill) -> list[str]:
        """Those of just this version, which can only have come with the project's files."""
        parents = {AGENTS[agent].project_folder for agent in entry.agents if agent in AGENTS}
        folders, files = sorted(f"{parent}/{entry.name}" for parent in parents), entry.version().digests()
        return [at for at in folders if is_locked_copy(str(self._root / at), entry.name, files)]

    def _with_grants_of_team(self, entry: LockedSkill, skill: Skill) -> LockedSkill:
        """A clone that has not joined gives the file's grants, so one that the team has revoked must not stay."""
        version = self._host.last_registry.of_version(skill, entry.fingerprint)
        return replace(entry, grants=entry_of(version).grants) if version and version.approval else entry

    def _follow_move(self, label: str) -> None:
        """Where `add --moved` has given a source a new address, the file gets it too."""
        server, here = self._servers[label], self._local_label(label)
        if here and has_moved(known := self._host.last_registry.server(here), server.source, self._root):
            source = replace(portable(known.source, self._root), ref=server.source.ref)
            self._servers[label] = replace(server, source=source)

    def _installed(self) -> Iterator[tuple[str, str, LockedSkill]]:
        return (
            (label, path, e) for label, server in self._servers.items() for path, e in server.skills.items() if e.agents
        )

    def _copied(self, label: str) -> list[str]:
        """The paths of the installed skills, and of those that come with them because they lie inside."""
        skills = self._servers[label].skills
        installed = {path for path, entry in skills.items() if entry.agents}
        return [path for path in skills if path in installed or not installed.isdisjoint(folders_above(path))]

    def _denied(self, label: str) -> list[str]:
        denials = self._servers[label].denials
        return [path for path, each in denials.items() if is_still_denied(each, self._skill(label, path))]

    def _is_denied_here(self, label: str, path: str) -> bool:
        if skill := self._skill(label, path):
            return skill.status == "denied"
        known = self._host.last_registry.snapshot.denials.by_id
        return self._is_of_team(label) and all(each.id in known for each in self._servers[label].denials[path])

    def _local_label(self, label: str) -> str | None:
        """The same source under any label, or else the same label with its pin moved."""
        registered, locked = self._host.last_registry.servers, self._servers[label].source
        key = label, locked.identity, id(registered)
        if key not in self._labels:
            sources = {name: portable(server.source, self._root) for name, server in registered.items()}
            same = [name for name, source in sources.items() if source.identity == locked.identity]
            same = [
                n for n, source in sources.items() if registered[n].team and source.publisher == locked.publisher
            ] or same
            same = same or [name for name, server in registered.items() if has_moved(server, locked, self._root)]
            moved = label in sources and sources[label].publisher == locked.publisher
            self._labels[key] = registered, label if label in same or (moved and not same) else next(iter(same), None)
        return self._labels[key][1]

    def _is_at_same_ref(self, label: str, skill: Skill) -> bool:
        return skill.standing.server.source.ref == self._servers[label].source.ref

    def _is_of_team(self, label: str) -> bool:
        return bool((here := self._local_label(label)) and self._host.last_registry.server(here).team)

    def _label_of(self, skill: Skill) -> str:
        return next((label for label in self._servers if self._local_label(label) == skill.server), skill.server)

    def _id(self, label: str, path: str) -> str:
        return f"{self._local_label(label) or label}:{path}"

    def _skill(self, label: str, path: str) -> Skill | None:
        registry, here = self._host.last_registry, self._local_label(label)
        return registry.at_path(registry.server(here), path) if here else None


def free_label(host: BaseHost, wanted: str) -> str:
    taken = {server.label for server in host.servers()} | host.last_registry.snapshot.set_aside
    return next(label for label in numbered(wanted) if label not in taken)


def numbered(label: str) -> Iterator[str]:
    yield label
    yield from (f"{label[: NAME_CHARS - 6].rstrip('-')}-{number}" for number in count(2))


def _with_folders_above(paths: Iterable[str]) -> set[str]:
    return {each for path in paths for each in (path, *folders_above(path))}


def _joined(old: tuple[str, ...], new: set[str]) -> tuple[str, ...]:
    return tuple(sorted({*old, *new}))
