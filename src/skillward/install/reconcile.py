"""Make agents' folders equal what is wanted and approved. Only what we wrote and nobody changed is deleted."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from skillward.errors import ServerUnreachable, SkillwardError, StoreError, UsageError
from skillward.host.concurrency import AT_ONCE
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.install.places import Scope
from skillward.install.receipts import Receipt, Written
from skillward.install.vendor_paths import InTheWay, folded
from skillward.install.writer import Writer, differences, holds_own_litter, is_locked_copy, locked_skill_file
from skillward.phrases import some_of
from skillward.skill.uri import SKILL_FILE
from skillward.sources.agents import AGENTS
from skillward.store.audit.chain import Record
from skillward.trust.copies import check_installable

Action = Literal["installed", "updated", "unchanged", "removed", "moved aside"]
Progress = Callable[[int, int], None]


class Wish(NamedTuple):
    """A skill that should be installed."""

    id: str
    name: str
    agents: Sequence[str]
    also_as: Sequence[str]
    """Other names for its folder, by which its siblings link to it."""
    skill: Skill | None
    """The version to install. None if there is none that may be, for a reason that was told elsewhere."""
    locked: dict[str, str] | None = None
    """In a project, the digests in its lockfile. A folder with just those files was installed by a teammate."""
    is_denied: bool = False
    """Whether the lockfile denies it."""
    stopped_version: str = ""
    """The lockfile's fingerprint, if a decision here or at the team has stopped that version."""
    withheld: str = ""
    """Why the lockfile allows no copy of that version, whatever is approved here."""


class Change(NamedTuple):
    action: Action
    id: str
    fingerprint: str
    folder: str
    remark: str = ""
    is_kept: bool = False
    """Whether a person's work went to the home with the old folder. The remark then says where."""


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    problems: list[SkillwardError] = field(default_factory=list)
    """What stays different from what is wanted, and needs a person."""
    remarks: list[str] = field(default_factory=list)
    wrote_lockfile: bool = False

    @property
    def differs(self) -> bool:
        return bool(self.problems) or any(change.action != "unchanged" for change in self.changes)


def parent_folders(scope: Scope, agents: Iterable[str]) -> list[str]:
    """Where these agents' skills go. Folders that are one through a symlink come once."""
    found: dict[str, None] = {}
    for name in agents:
        if name not in AGENTS:
            raise UsageError(f"There is no agent {name!r:.60}. The agents are {', '.join(AGENTS)}.")
        agent = AGENTS[name]
        folder = os.path.join(scope.project, agent.project_folder) if scope.project else agent.user_folder()
        found[real := os.path.realpath(folder)] = None
        if scope.project and not Path(real).is_relative_to(scope.project):
            raise InTheWay(f"{folder} leads out of the project, so nothing is written there.", rule="symlink")
    return list(found)


class Reconciler:
    """One pass over one scope. Without a `writer` it only reports what it would do."""

    def __init__(self, host: BaseHost, scope: Scope, receipt: Receipt, writer: Writer | None, report: Report) -> None:
        self._host, self._scope, self._receipt, self._writer, self._report = host, scope, receipt, writer, report
        self._to_write: dict[str, list[tuple[str, Action]]] = defaultdict(list)  # By id.
        self._versions: dict[str, tuple[Skill, Written]] = {}
        self._records: list[Record] = []
        self._parents: dict[tuple[str, ...], list[str]] = {}

    async def run(
        self,
        wishes: Sequence[Wish],
        *,
        only: Collection[str] | None,
        move_aside: bool,
        progress: Progress | None,
        before_writing: Callable[[], None],
    ) -> list[str]:
        """`only` has the ids to touch. With `move_aside`, a folder that is in the way goes to the home.

        Returns the places of the wishes that got no copy.
        """
        wishes = [wish for wish in wishes if only is None or wish.id in only]
        wanted = self._folders(wishes)
        for wish in wishes:
            await self._admit(wish)
        known = [at for at, versions in self._receipt.folders.items() if only is None or versions[0].id in only]
        if self._writer:
            for parent in {os.path.dirname(folder) for folder in (*wanted, *known)}:
                self._writer.recover(parent)
        for folder in dict.fromkeys([*known, *wanted]):
            try:
                self._plan(folder, wanted.get(folder), move_aside=move_aside)
            except OSError as error:
                self._report.problems.append(_cannot("change", folder, error))
        await asyncio.gather(*map(self._host.record, self._records))
        await self._write(progress, before_writing)
        return [folder for folder in wanted if folder not in self._receipt.folders]

    def adopt_returned(self) -> None:
        """Take each denied copy that git has brought, and that is unchanged, for ours."""
        for folder, written in self._receipt.in_git.items():
            skill = self._host.last_registry.known(written.id) if os.path.isdir(folder) else None
            if skill and skill.standing.is_denied(written.fingerprint) and not self._is_source(folder):
                with suppress(OSError):  # `sync` names one that cannot be read.
                    if not differences(folder, written.files):
                        self._receipt.folders.setdefault(folder, [written])

    def adopt_committed(self, wishes: Sequence[Wish], *, move_aside: bool) -> None:
        """Before these are uninstalled, take the copies of their locked versions that came through git for ours."""
        for folder, wish in self._folders(wishes).items():
            if not wish.locked or not os.path.lexists(folder) or self._is_source(folder):
                continue
            copy, is_ours = _committed(folder, wish), folder in self._receipt.folders
            if is_ours and not is_locked_copy(folder, wish.name, wish.locked):
                continue
            if move_aside or locked_skill_file(folder, wish.name, wish.locked):
                self._receipt.folders.setdefault(folder, []).append(copy)
                continue
            stays = f"{folder} stays, and agents still read it: it is not the locked version of {wish.id}."
            message = f"{stays} Remove it, unless it is a skill of your own."
            if wish.is_denied or wish.stopped_version:  # `sync` sends people here to keep a skill of their own.
                self._report.remarks.append(message)
            else:
                self._report.problems.append(InTheWay(message))

    async def remove_stopped(self) -> None:
        """Only take away the copies of versions that may no longer be used."""
        for folder, versions in list(self._receipt.folders.items()):
            if any(map(self._why_stopped, versions)):
                try:
                    if self._writer:
                        self._writer.recover(os.path.dirname(folder))
                    self._plan(folder, None, keep_approved=True)
                except OSError as error:
                    self._report.problems.append(_cannot("remove", folder, error))
        await asyncio.gather(*map(self._host.record, self._records))

    def _folders(self, wishes: Sequence[Wish]) -> dict[str, Wish]:
        wanted: dict[str, Wish] = {}
        # A skill's own name goes before another's second name.
        for wish, name in [*((w, w.name) for w in wishes), *((w, name) for w in wishes for name in w.also_as)]:
            if (agents := tuple(wish.agents)) not in self._parents:
                self._parents[agents] = parent_folders(self._scope, agents)
            for parent in self._parents[agents]:
                if name != wish.name and folded(name) == wish.name and _ignores_case(parent):
                    continue  # A link to `PDF` finds `pdf` there.
                other = wanted.setdefault(os.path.join(parent, name), wish)
                if other is not wish:
                    message = f"{other.id} and {wish.id} would share the folder {name}. Uninstall one of them."
                    self._report.problems.append(InTheWay(message, rule="path-collision"))
                    break
        return wanted

    async def _admit(self, wish: Wish) -> None:
        if skill := wish.skill:
            try:
                check_installable(skill.standing)
                files = await self._host.copier.digests(skill)
            except StoreError:
                raise
            except SkillwardError as error:
                self._report.problems.append(error)
                return
            written = Written(
                id=wish.id,
                fingerprint=skill.fingerprint,
                files=files,
                executable=skill.standing.version.traits.executable,
            )
            self._versions[wish.id] = skill, written

    def _plan(self, folder: str, wish: Wish | None, *, move_aside: bool = False, keep_approved: bool = False) -> None:
        known = self._receipt.folders
        new = self._versions[wish.id][1] if wish and wish.id in self._versions else None
        if not os.path.lexists(folder):
            known.pop(folder, None)
            if new:
                self._to_write[new.id].append((folder, "installed"))
            return
        # A lockfile's copy may have come through git. It is ours if it is just what we would have written.
        is_locked = wish and wish.locked is not None and not self._is_source(folder)
        adoptable = [new or self._as_locked(wish)] if wish and is_locked else []
        unwanted = None if new else next(iter(adoptable), None)
        candidates = [each for each in (new if folder in known else None, *known.get(folder, ()), *adoptable) if each]
        found = next((each for each in candidates if not differences(folder, each.files)), None)
        last = found or next(iter(known.get(folder, ())), None)
        if wish and unwanted and not last and locked_skill_file(folder, wish.name, unwanted.files):
            last = unwanted  # Not byte for byte what is locked, so it is set aside.
        by_lockfile = wish and (self._why_denied(wish) if wish.is_denied else wish.withheld)
        stopped = last and (by_lockfile or self._why_stopped(last))
        if found and found is new and _has_modes(folder, new, known.get(folder, ())):
            known[folder] = [new]
            self._note("unchanged", new, folder)
        elif found and new:
            known[folder] = [found]
            self._to_write[new.id].append((folder, "updated"))
        elif found and (stopped or not (wish or keep_approved)):
            self._take_away(folder, found, "removed", stopped or "")
        elif found:
            known[folder] = [found]  # It stays until the version that is wanted may take its place.
        elif wish and wish.locked and not new and not stopped and is_locked_copy(folder, wish.name, wish.locked):
            self._receipt.in_git[folder] = _committed(folder, wish)  # It has yet to be approved here.
        elif (
            (subject := last or new or (unwanted if move_aside else None))
            and (stopped or move_aside)
            and not self._is_source(folder)
        ):
            self._take_away(folder, subject, "moved aside", stopped or "")
            if new:
                self._to_write[new.id].append((folder, "installed"))
        elif subject := last or new:
            self._report.problems.append(_in_the_way(folder, subject, is_ours=last is not None))
        elif unwanted:
            message = f"{folder} has the name of {unwanted.id}, which may not be used, and agents still read it."
            remedy = f"Give --move-aside, or run `skillward uninstall {unwanted.id}` if it is a skill of your own."
            self._report.problems.append(InTheWay(f"{message} Skillward did not write it. {remedy}"))

    def _take_away(self, folder: str, written: Written, action: Action, why: str) -> None:
        is_kept = False
        if self._writer:
            if is_kept := action != "removed" or holds_own_litter(folder, written.files):
                why = "; ".join(filter(None, [why, f"it is kept in {self._writer.set_aside(folder)}"]))
            else:
                self._writer.remove(folder)
            self._receipt.folders.pop(folder, None)
            if self._scope.project and self._why_stopped(written):
                self._receipt.in_git[folder] = written
            skill = self._host.last_registry.known(written.id)
            record = Record(
                actor=self._host.actor,
                event="uninstall",
                outcome=action.replace(" ", "-"),
                server=written.id.partition(":")[0],
                uri=skill.uri if skill else written.id,
                fingerprint=written.fingerprint,
                detail={"folder": folder},
            )
            self._records.append(record)
        self._note(action, written, folder, why, is_kept=is_kept)

    async def _write(self, progress: Progress | None, before_writing: Callable[[], None]) -> None:
        """Stage every copy, record them all, tell the receipt, and only then let agents see any."""
        writer, staged = self._writer, list[tuple[str, str, Action, str]]()
        skills = [self._versions[skill_id][0] for skill_id in self._to_write]
        for number, (skill_id, places) in enumerate(self._to_write.items(), 1):
            skill, written = self._versions[skill_id]
            if writer and number % AT_ONCE == 1:
                await self._host.copier.fetch_ahead(skills[number - 1 : number - 1 + AT_ONCE])
            if not writer:
                for folder, action in places:
                    self._note(action, written, folder)
                continue
            try:
                files = await self._host.copier.files(skill)
                staged += [(writer.stage(at, files, written.executable), at, action, skill_id) for at, action in places]
            except StoreError:
                raise
            except SkillwardError as error:
                subject = "" if skill.from_team and isinstance(error, ServerUnreachable) else f"{skill_id}: "
                self._report.problems.append(type(error)(f"{subject}{error}", rule=error.rule, detail=error.detail))
            except OSError as error:
                self._report.problems.append(InTheWay(f"Cannot write {skill_id} to {places[0][0]}: {error.strerror}."))
            if progress:
                progress(number, len(self._to_write))
        if not writer or not staged:
            return
        ready = dict.fromkeys(skill_id for *_, skill_id in staged)
        details = ((self._versions[i][0], {"folders": [folder for folder, _ in self._to_write[i]]}) for i in ready)
        await self._host.copier.record("install", "installed", details, self._host.actor)
        for _, folder, _, skill_id in staged:
            self._receipt.folders.setdefault(folder, []).append(self._versions[skill_id][1])
        before_writing()
        for place, folder, action, skill_id in staged:
            written, earlier = self._versions[skill_id][1], self._receipt.folders[folder][:-1]
            # Staging may have taken a while, and a person may have been at work meanwhile.
            if os.path.lexists(folder) and all(differences(folder, each.files) for each in earlier):
                self._receipt.folders[folder] = earlier
                if not earlier:
                    del self._receipt.folders[folder]
                self._report.problems.append(_in_the_way(folder, (earlier or [written])[0], is_ours=bool(earlier)))
                continue
            is_kept = earlier and holds_own_litter(folder, earlier[-1].files)
            try:
                kept = writer.set_aside(folder) if is_kept else None
                writer.put(place, folder)
            except OSError as error:
                self._report.problems.append(_cannot("change", folder, error))
                continue
            remark = f"the old one has an editor's files, and is kept in {kept}" if kept else ""
            self._receipt.folders[folder] = [written]
            self._receipt.in_git.pop(folder, None)
            self._note(action, written, folder, remark, is_kept=bool(kept))

    def _why_stopped(self, written: Written) -> str | None:
        return self._host.last_registry.why_no_copy(written.id, written.fingerprint)

    def _why_denied(self, wish: Wish) -> str:
        skill = self._host.last_registry.known(wish.id)
        return (skill.reason if skill and skill.denial else None) or "it is denied"

    def _as_locked(self, wish: Wish) -> Written | None:
        """A teammate's copy of a skill that is denied or stopped is taken for ours, so that it goes."""
        skill = self._host.last_registry.known(wish.id)
        is_denied = wish.is_denied or (skill and skill.status == "denied")
        written = Written(id=wish.id, fingerprint=wish.stopped_version, files=wish.locked or {})
        return written if is_denied or wish.stopped_version else None

    def _is_source(self, folder: str) -> bool:
        """Whether a person has registered this as a source's own folder. Then it is theirs, whatever it holds."""
        sources = (server.source for server in self._host.last_registry.servers.values())
        return folder not in self._receipt.folders and any(
            source.kind == "folder" and folded(folder + os.sep).startswith(folded(source.location + os.sep))
            for source in sources
        )

    def _note(self, action: Action, written: Written, folder: str, remark: str = "", *, is_kept: bool = False) -> None:
        self._report.changes.append(Change(action, written.id, written.fingerprint, folder, remark, is_kept))


def _committed(folder: str, wish: Wish) -> Written:
    """The locked version, with its `SKILL.md` as this copy has it if that is the author's, before repair."""
    files = dict(wish.locked or {})
    if own := locked_skill_file(folder, wish.name, files):
        files[SKILL_FILE] = own
    return Written(id=wish.id, fingerprint=wish.stopped_version, files=files)


def _ignores_case(folder: str) -> bool:
    """Judged by the nearest folder that exists, which is then also found with its letters in the other case."""
    named = (each for each in (Path(folder), *Path(folder).parents) if each.name != each.name.swapcase())
    return next((each.with_name(each.name.swapcase()).exists() for each in named if each.exists()), False)


def _has_modes(folder: str, new: Written, earlier: Sequence[Written]) -> bool:
    if any(each.executable != new.executable for each in earlier if each.fingerprint == new.fingerprint):
        return False
    return os.name == "nt" or all(os.stat(f"{folder}/{path}").st_mode & 0o100 for path in new.executable)


def _cannot(verb: str, folder: str, error: OSError) -> InTheWay:
    is_held = os.name == "nt" and isinstance(error, PermissionError)
    remedy = " Close any program or terminal that has it open, and run `skillward sync`." if is_held else ""
    return InTheWay(f"Cannot {verb} {folder}: {str(error.strerror).rstrip('.')}.{remedy}")


def _in_the_way(folder: str, subject: Written, *, is_ours: bool) -> InTheWay:
    found = some_of(differences(folder, subject.files)) or "none"
    if is_ours:
        remedy = "Undo that, or give --move-aside to keep the folder in the Skillward home."
        return InTheWay(f"{folder} was left as it is, since it has been edited: {found}. {remedy}")
    remedy = "Move it away, or give --move-aside to keep it in the Skillward home."
    return InTheWay(
        f"{folder} was left as it is: Skillward did not write it. Differences from {subject.id}: {found}. {remedy}"
    )
