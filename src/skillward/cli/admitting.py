"""The questions of `install`: it asks only what is undecided, and `trust.copies` says what it may not approve."""

from collections.abc import Collection, Sequence

from skillward.cli.copies import ProgressLine
from skillward.cli.terminal import ask, has_terminal, tell
from skillward.errors import ApprovalNeeded, GrantNeeded, SkillwardError, StoreError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install.places import LOCKFILE, Scope
from skillward.install.project import Project
from skillward.install.syncing import Installation, is_repinned
from skillward.phrases import counted, some_of
from skillward.trust.copies import grants_to_add, obstacle
from skillward.trust.decisions import Terms
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant
from skillward.trust.seen import Seen


class Admitting:
    def __init__(
        self,
        host: BaseHost,
        scope: Scope,
        project: Project | None,
        progress: ProgressLine,
        *,
        grants: Collection[Grant],
        yes: bool,
    ) -> None:
        self._host, self._project, self._progress, self._grants, self._yes = host, project, progress, grants, yes
        self._installed = {name: skill_id for skill_id, name in Installation(host, scope, None).names().items()}
        self.attended = not yes and has_terminal()
        self.problems: list[SkillwardError] = []
        self._undecided: list[str] = []
        self._lacking: dict[str, list[Grant]] = {}
        self._has_quit = False

    async def admit(self, skills: Sequence[Skill], *, insist: bool = True, needed: bool = True) -> list[Skill]:
        """Those that are ready to be installed afterwards.

        Without `insist`, one that is denied or unusable is only told of. One that is not `needed` is never a failure.
        """
        host = self._host
        await self._restore_locked(skills)
        registry = host.last_registry
        skills = [registry.latest(skill) for skill in skills]
        allowed = [skill for skill in skills if not self._is_refused(skill, insist=insist)]
        # A copy publishes the skills inside it too.
        inner = (each for skill in allowed for each in registry.nested_in(skill) if not each.rule)
        parts = {each.id: each for each in (*allowed, *(e for e in inner if not self._is_refused(e, insist=False)))}
        if self.attended:
            for skill in parts.values():
                await self._ask_about(registry.latest(skill))
        elif self._yes and (requests := [*filter(None, map(self._request, parts.values()))]):
            async with self._progress.during(f"Verifying and approving {counted(len(requests), 'skill')}"):
                await host.approve_each(requests)
        return [skill for skill in map(self._to_install, allowed) if await self._is_ready(skill, needed)]

    def tell_of_lacks(self) -> None:
        """One sentence for each kind, however many skills there are."""
        if self._undecided:
            remedy = "" if self.attended else " Run this at a terminal to read and approve them, or give --yes."
            self.problems.append(ApprovalNeeded(f"Not approved, so not installed: {some_of(self._undecided)}.{remedy}"))
        if self._lacking:
            wanted = [grant for grant in GRANTS if any(grant in each for each in self._lacking.values())]
            skills = some_of(f"{skill_id} ({' and '.join(grants)})" for skill_id, grants in self._lacking.items())
            options = " ".join(f"--grant {grant}" for grant in wanted)
            remedy = f"To give it, run this with {options}."
            self.problems.append(GrantNeeded(f"Not installed for lack of a grant: {skills}. {remedy}"))

    async def _restore_locked(self, skills: Sequence[Skill]) -> None:
        """In a fresh clone, what the source has moved on to is an update, although nothing is approved here yet."""
        if not (project := self._project) or not self._yes:
            return
        locked = {project.locked_fingerprint(skill) for skill in skills if not skill.approvals}
        for missing in project.missing() if locked - {None} else ():
            if versions := {path: entry for path, entry in missing.versions.items() if entry.fingerprint in locked}:
                await project.take_on(missing._replace(versions=versions), unattended=True)

    def _to_install(self, asked: Skill) -> Skill:
        """The version in service, unless the project already has the source's latest, as a teammate's update."""
        skill = (registry := self._host.last_registry).latest(asked)
        locked = self._project and self._project.locked_fingerprint(skill)
        own = registry.of_version(skill, locked) if locked and locked == skill.update else None
        return own if own and own.approval else skill

    def _is_refused(self, skill: Skill, *, insist: bool) -> bool:
        host, project = self._host, self._project
        error: SkillwardError | None = None
        if project and project.is_denied(skill) and skill.status != "denied":
            remedy = f"To overturn that, run `skillward sync`, and then `skillward approve {skill.id}`."
            error = ApprovalNeeded(f"{LOCKFILE} denies {skill.id}. {remedy}", rule="denied")
        elif skill.status == "unusable":
            error = skill.unusable()
        elif not skill.approval:
            error = obstacle(skill.standing, host.last_registry.servers.values(), attended=self.attended)
            if not error and self._yes and self._would_update(skill):
                remedy = "Run this at a terminal to review it."
                error = ApprovalNeeded(
                    f"{skill.id} would replace another version, which --yes never does. {remedy}", rule="changed"
                )
        if error and (insist or error.rule in ("changed", "resembles-denied")):
            self.problems.append(error)
        elif error:
            tell(f"Left out: {error.for_people()}")
        return error is not None

    def _would_update(self, skill: Skill) -> bool:
        registry, owner = self._host.last_registry, self._installed.get(skill.name)
        if owner and is_repinned(registry, owner, skill):
            return registry.get(owner).standing.version.digests() != skill.standing.version.digests()
        return self._project is not None and self._project.locked_fingerprint(skill) not in (None, skill.fingerprint)

    def _request(self, skill: Skill) -> tuple[Seen, Terms] | None:
        grants = grants_to_add(skill.standing, self._grants)
        if skill.approval and not grants:
            return None
        is_new = not skill.approval
        terms = Terms(
            actor=self._host.actor, grants=grants, unattended=True, bulk=is_new, amends_only=not is_new, via="install"
        )
        return Seen(skill.id, skill.fingerprint, named=True), terms

    async def _ask_about(self, skill: Skill) -> None:
        from skillward.cli.decide import ask_grant, deny
        from skillward.cli.show import print_review, print_the_rest

        host, servers = self._host, self._host.last_registry.servers.values()

        def granted(version: Skill) -> list[Grant]:
            return [grant for grant in version.ungranted if grant in self._grants or ask_grant(version, grant)]

        try:
            if self._has_quit or skill.from_team:
                return None
            if not skill.approval or (skill.update and not obstacle(skill.candidate.standing, servers, attended=True)):
                review = await host.inspect(skill)
                print_review(host, review)
                if review.failure:
                    raise review.failure
                await host.note_shown(review)
                question = f"{skill.id}: [a]pprove and install, [d]eny, see all [f]iles, [s]kip or [q]uit"
                while (answer := ask(question, "aydfsnq", "s")) == "f":
                    print_the_rest(review)
                self._has_quit = answer == "q"
                if answer in "ay":
                    terms = Terms(actor=host.actor, grants=granted(review.skill), via="install")
                    await host.approve_each([(review.skill.seen, terms)])
                    return None
                if answer == "d":
                    return await deny(host, [skill.id], "")
            if skill.approval and not self._has_quit and (grants := granted(skill)):
                await host.grant(skill, grants=grants)
        except StoreError:
            raise
        except SkillwardError as error:
            tell(error.for_people(), fg="red")

    async def _is_ready(self, skill: Skill, needed: bool) -> bool:
        try:
            self._host.last_registry.admit_copy(skill)
        except SkillwardError as error:
            await self._host.record_refusal("install", skill, error)
            if not needed:
                tell(f"Left out: {error.for_people()}")
            elif skill.status in ("pending", "changed") and not skill.votes:
                self._undecided.append(skill.id)
            elif skill.from_team:
                self.problems.append(error)
            elif skill.approval and skill.ungranted and not set(skill.ungranted) & set(skill.approval.revoked):
                self._lacking[skill.id] = skill.ungranted
            else:
                self.problems.append(error)
            return False
        if skill.update:
            tell(f"An update of {skill.id} waits. `skillward review {skill.server}` shows it.")
        return True
