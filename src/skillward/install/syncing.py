"""Install, uninstall and sync: each changes what a scope wants, and then makes the disk equal it."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from skillward.errors import SkillwardError, StoreError, UnknownSkill, UsageError
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.install import places, receipts
from skillward.install.places import Scope
from skillward.install.project import Project
from skillward.install.receipts import Choice
from skillward.install.reconcile import Progress, Reconciler, Report, Wish, parent_folders
from skillward.install.vendor_paths import InTheWay
from skillward.install.wishes import leftovers_of, wishes_of
from skillward.install.writer import Writer, writing
from skillward.skill.litter import is_litter
from skillward.trust.copies import is_same_skill


class Installation:
    """One scope's installed skills, under this machine's lock. Without a `writer` nothing is changed."""

    def __init__(self, host: BaseHost, scope: Scope, writer: Writer | None, project: Project | None = None) -> None:
        self._host, self._scope, self._writer = host, scope, writer
        self._receipt, self.report = receipts.read(scope), Report()
        self._vacant: list[str] = []
        self._project = Project(host, scope) if scope.project else None
        if writer and scope.lockfile:
            writer.recover_file(scope.lockfile)
        if self._project and project:
            self._project.note_failures_of(project)

    def names(self) -> dict[str, str]:
        """The name of each skill that should be installed, by id."""
        if self._project:
            return self._project.installed_ids()
        return {skill_id: skill_id.rpartition(":")[2].rpartition("/")[2] for skill_id in self._receipt.chosen}

    @property
    def agents(self) -> set[str]:
        if self._project:
            return self._project.agents
        return {agent for choice in self._receipt.chosen.values() for agent in choice.agents}

    async def install(
        self,
        skills: Sequence[Skill],
        agents: Collection[str],
        also_as: Mapping[str, set[str]],
        *,
        move_aside: bool,
        progress: Progress | None,
    ) -> None:
        """These versions in service. One that cannot be installed anywhere is not asked for by later runs either."""
        parents, registry = parent_folders(self._scope, agents), self._host.last_registry
        owners, chosen = {name: skill_id for skill_id, name in self.names().items()}, []
        replaced: dict[str, str] = {}
        for skill in skills:
            try:
                registry.admit_copy(skill)
                _check_outside(skill, parents)
                owner = owners.setdefault(skill.name, skill.id)
                if is_repinned(registry, owner, skill) or (not self._project and _gave_way(registry, owner)):
                    replaced[skill.id] = owner
                elif owner != skill.id:
                    remedy = f"Run `skillward uninstall {owner}` first."
                    raise InTheWay(
                        f"{skill.id} was not installed: {owner} has its name. {remedy}", rule="path-collision"
                    )
            except StoreError:
                raise
            except SkillwardError as error:
                await self._host.record_refusal("install", skill, error)
                self.report.problems.append(error)
            else:
                chosen.append(skill)
        earlier = {*self.names(), *replaced}
        had = self._drop({*replaced.values()}, None)
        for skill in chosen:
            kept = had.get(replaced.get(skill.id, ""), ())
            self._want(skill, {*agents, *kept}, also_as.get(skill.id, set()))
        self.report.remarks += self._project.remarks_on_new_sources() if self._project else ()
        ids = {*(skill.id for skill in chosen), *replaced.values()}
        await self._reconcile(ids, move_aside, progress)
        new, written = (skill for skill in chosen if skill.id not in earlier), self._receipt.folders
        self._drop({s.id for s in new if not any(os.path.join(at, s.name) in written for at in parents)}, None)

    async def uninstall(self, names: Sequence[str], agents: Collection[str], *, move_aside: bool) -> None:
        known, ids = self.names(), set()
        # Also a copy that an edit kept after its lock entry went.
        for folder, versions in self._receipt.folders.items():
            known.setdefault(versions[0].id, os.path.basename(folder))
        meaning = defaultdict(set)
        for skill_id, name in known.items():
            for spelling in (skill_id, name, f"{skill_id.partition(':')[0]}:*", "*"):
                meaning[spelling].add(skill_id)
        for given in names:
            skill = self._host.last_registry.known(given)
            found = meaning[given] | (meaning[skill.id] if skill else set())
            if not found:
                self._check_not_nested(given, known)
                where = "in this project; --global looks in your own folders" if self._project else "for this user"
                subject = "No skill" if given == "*" else f"No skill {given!r:.200}"
                raise UnknownSkill(f"{subject} is installed {where}. `skillward inventory` lists them.")
            ids |= found
        if self._project and not agents:
            wishes = [wish for wish in wishes_of(self._project, Report()) if wish.id in ids]
            reconciler = Reconciler(self._host, self._scope, self._receipt, None, self.report)
            reconciler.adopt_committed(wishes, move_aside=move_aside)
        self._drop(ids, set(agents) or None)
        await self._reconcile(ids, move_aside, None)

    async def sync(self, *, move_aside: bool = False, progress: Progress | None = None) -> None:
        if self._project:
            self._project.follow_decisions(self._receipt, updates=True)
        await self._reconcile(None, move_aside, progress)
        if self._project and self._project.is_changed and not self._writer:
            self.report.problems.append(SkillwardError(f"{places.LOCKFILE} is behind the decisions made here."))

    async def follow_denials(self, ids: set[str]) -> None:
        if self._project:
            self._project.follow_decisions(self._receipt, updates=False)
        await self._reconcile(ids, False, None)

    def save(self) -> None:
        if self._project:
            self.report.wrote_lockfile |= self._project.is_changed
            self._project.save()
        if self._receipt != receipts.read(self._scope) or (
            self._scope.is_used and not os.path.exists(self._scope.receipt)
        ):
            receipts.write(self._scope, self._receipt)

    def finish(self) -> None:
        if self._writer:
            self._writer.close()
            self.save()

    def note_settled(self, decisions: tuple[int, str]) -> None:
        folders = self._receipt.folders.items()
        with_litter = ((at, any(map(is_litter, "/".join(each[0].files).split("/")))) for at, each in folders)
        has_remarks = bool(self.report.remarks)
        places.note_settled(self._scope, decisions, with_litter, self._vacant, self.agents, has_remarks=has_remarks)

    def _check_not_nested(self, given: str, installed: Iterable[str]) -> None:
        registry = self._host.last_registry
        for outer in filter(None, map(registry.known, installed)):
            if any(given in (inner.id, inner.name) for inner in registry.nested_in(outer)):
                raise UsageError(f"{given!r:.200} lies inside {outer.id}, and goes only if you uninstall that.")

    def _want(self, skill: Skill, agents: set[str], also_as: set[str]) -> None:
        if self._project:
            self._project.put(skill, agents, also_as, self._receipt)
            return
        old = self._receipt.chosen.get(skill.id, Choice(agents=()))
        new = Choice(agents=tuple(sorted(agents.union(old.agents))), also_as=tuple(sorted(also_as.union(old.also_as))))
        self._receipt.chosen[skill.id] = new

    def _drop(self, skill_ids: set[str], agents: set[str] | None) -> dict[str, tuple[str, ...]]:
        """Returns the agents that each had."""
        if self._project:
            return self._project.drop(skill_ids, agents)
        had = {key: self._receipt.chosen.pop(key) for key in skill_ids if key in self._receipt.chosen}
        for skill_id, old in had.items():
            if rest := tuple(agent for agent in old.agents if agents and agent not in agents):
                self._receipt.chosen[skill_id] = Choice(agents=rest, also_as=old.also_as)
        return {skill_id: old.agents for skill_id, old in had.items()}

    async def _reconcile(self, ids: set[str] | None, move_aside: bool, progress: Progress | None) -> None:
        """With `ids`, only those skills are touched or spoken of."""
        report = self.report if ids is None else Report()
        wishes = wishes_of(self._project, report) if self._project else self._user_wishes(report)
        leftovers, self._vacant = leftovers_of(self._project) if self._project else ([], [])
        reconciler = Reconciler(self._host, self._scope, self._receipt, self._writer, self.report)
        self._vacant += await reconciler.run(
            [*wishes, *leftovers], only=ids, move_aside=move_aside, progress=progress, before_writing=self.save
        )

    def _user_wishes(self, report: Report) -> list[Wish]:
        """A user's skills follow whichever version is in service."""
        registry, wishes = self._host.last_registry, []
        for skill_id, name in self.names().items():
            skill, choice = registry.known(skill_id), self._receipt.chosen[skill_id]
            if why := registry.why_no_copy(skill_id, skill.fingerprint if skill else ""):
                report.remarks.append(f"{skill_id} cannot be installed as it stands: {why}.")
            wishes.append(Wish(skill_id, name, choice.agents, choice.also_as, None if why else skill))
        return wishes


def _check_outside(skill: Skill, parents: Sequence[str]) -> None:
    source, folder = skill.standing.server.source, skill.standing.version.traits.folder
    if source.kind == "folder" and any(Path(at).is_relative_to(Path(source.location, folder or "")) for at in parents):
        raise UsageError(f"A copy of {skill.id} would lie in the skill itself. Install it elsewhere, or give --global.")


def _gave_way(registry: Registry, installed_id: str) -> bool:
    """Whether joining a team has set this skill's source aside. Its copies are gone, so its name is free."""
    return installed_id.partition(":")[0] in registry.snapshot.set_aside and not registry.known(installed_id)


def is_repinned(registry: Registry, installed_id: str, skill: Skill) -> bool:
    """Whether this is the installed skill under another label of its repository, as at another ref."""
    old = registry.known(installed_id)
    return old is not None and old.id != skill.id and is_same_skill(old.standing, skill.standing)


@asynccontextmanager
async def opened(
    host: BaseHost, scope: Scope, *, check: bool = False, project: Project | None = None
) -> AsyncIterator[Installation]:
    """Its changes are saved as the block ends. `project` is an earlier reading, which may know why versions lack."""
    async with AsyncExitStack() as stack:
        writer = None if check else await stack.enter_async_context(writing(host.home))
        await host.registry()
        installation = Installation(host, scope, writer, project)
        yield installation
        installation.finish()


async def sync(
    host: BaseHost, scope: Scope, *, check: bool, move_aside: bool, project: Project | None, progress: Progress | None
) -> Installation:
    async with opened(host, scope, check=check, project=project) as installation:
        decisions = host.last_registry.snapshot.revision, host.team.etag
        await installation.sync(move_aside=move_aside, progress=progress)
        if not check and not installation.report.problems:
            installation.finish()
            installation.note_settled(decisions)
    return installation


async def deny_in_project(host: BaseHost, scope: Scope, denied: Sequence[Skill]) -> Report:
    """Bring denials that its lockfile still lacks to one project, and to the copies that came with it."""
    try:
        installed = (project := Project(host, scope)).installed_ids()
        if not (ids := {skill.id for skill in denied if skill.id in installed and not project.is_denied(skill)}):
            return Report()
        async with opened(host, scope) as installation:
            await installation.follow_denials(ids)
    except (SkillwardError, OSError) as error:
        return Report(remarks=[f"{scope.lockfile} was not brought up to date: {error}"])
    return installation.report


async def remove_stopped(host: BaseHost) -> Report:
    """Take away every copy on this machine of a version that may no longer be used. One project costs no other."""
    report = Report()
    async with writing(host.home) as writer:
        registry = await host.registry()
        for scope, receipt in receipts.scopes(host.home, report.problems.append):
            (reconciler := Reconciler(host, scope, receipt, writer, report)).adopt_returned()
            versions = (each for versions in receipt.folders.values() for each in versions)
            if not any(registry.why_no_copy(each.id, each.fingerprint) for each in versions):
                continue
            await reconciler.remove_stopped()
            writer.close()
            receipts.write(scope, receipt)
            try:
                if scope.lockfile and os.path.exists(scope.lockfile):
                    writer.recover_file(scope.lockfile)
                    (project := Project(host, scope)).follow_decisions(receipt, updates=False)
                    project.save()
            except (SkillwardError, OSError) as error:
                report.remarks.append(f"{scope.lockfile} was not brought up to date: {error}")
    return report
