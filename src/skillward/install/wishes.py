"""What a project should have on disk, given its lockfile and the decisions here."""

import os
import shlex
from pathlib import Path

from skillward.errors import ApprovalNeeded, ServerUnreachable, VerificationFailed
from skillward.install.lock_entries import folders_of
from skillward.install.lockfile import LockedSkill
from skillward.install.places import LOCKFILE
from skillward.install.project import Project, with_folders_above
from skillward.install.reconcile import Report, Wish
from skillward.install.remedies import not_from_team, way_back, way_to_grant, way_to_lift
from skillward.install.writer import is_locked_copy, locked_skill_file
from skillward.phrases import counted, some_of
from skillward.sources.agents import AGENTS
from skillward.trust.copies import is_behind, withheld_by_lockfile
from skillward.trust.denials import folders_above


def wishes_of(project: Project, report: Report) -> list[Wish]:
    """Why a skill has no version to install goes in `report`."""
    registry, wishes, unapproved, present, behind = project.host.last_registry, [], [], [], []
    denied, unknown = {label: {*project.denied(label)} for label in project.servers}, set[str]()
    stopped = {label: with_folders_above(paths) for label, paths in denied.items()}
    withheld = {label: _withheld(project, label) for label in project.servers}
    for label, path, entry in project.installed():
        skill, skill_id, version = project.skill_at(label, path), project.id_of(label, path), None
        ended, cause = "", ""
        if is_denied := path in stopped[label]:
            inner = min(each for each in denied[label] if path in (each, *folders_above(each)))
            how = "is denied" if inner == path else f"holds the denied skill {project.id_of(label, inner)}"
            remedy = way_to_lift(project.id_of(label, inner)) * (not project.is_of_team(label))
            remedy += f" `skillward uninstall {skill_id}` ends this reminder."
            report.remarks.append(f"{skill_id} {how}, so it is not installed.{remedy}")
        elif error := project.failures.get(f"{label}:{path}"):
            message = f"{skill_id}: {error}"
            # As after a force-push: the source answers, and no longer has the locked commit.
            is_gone = isinstance(error, ServerUnreachable | VerificationFailed)
            if is_gone and skill and skill.status == "pending" and skill.fingerprint != entry.fingerprint:
                message += f" Run `skillward install {skill_id}` at a terminal to review what it has now."
            report.problems.append(type(error)(message, rule=error.rule, detail=error.detail))
        elif skill and (version := registry.of_version(skill, entry.fingerprint)) and (approval := version.approval):
            if revoked := [grant for grant in version.ungranted if grant in approval.revoked]:
                remark = f"{skill_id} is not installed, since its {revoked[0]} grant was revoked."
                report.remarks.append(f"{remark}{way_to_grant(version)}")
                version, ended = None, entry.fingerprint
            elif cause := withheld[label].get(path, ""):
                remedy = f"If it should have that, `skillward install {skill_id}` writes it into the file."
                report.remarks.append(f"{skill_id} is not installed, since {cause}. {remedy}")
                version, ended = None, entry.fingerprint
            elif skill.approval and skill.ungranted and skill.fingerprint != entry.fingerprint:
                report.remarks.append(
                    f"A later version of {skill_id} is approved, but lacks a grant that it asks for."
                    f"{way_to_grant(skill)}"
                )
            elif project.is_at_same_ref(label, skill) and is_behind(skill.standing, approval):
                behind.append(skill_id)
        elif skill and (skill.denial or any(a.fingerprint == entry.fingerprint for a in skill.approvals)):
            why, version, ended = registry.why_no_copy(skill.id, entry.fingerprint), None, entry.fingerprint
            report.remarks.append(f"{skill_id} is not installed: {why}.{way_back(skill)}")
        elif project.is_of_team(label):
            if not skill and registry.snapshot.denials.outlast(skill_id, entry.fingerprint):
                ended = entry.fingerprint
            else:  # In an outage we know only what it offered before.
                report.problems.append(project.host.team.failure or not_from_team(skill_id, skill))
        else:
            unapproved.append(skill_id)
            present += _copies_on_disk(project, entry)
            unknown |= set() if project.local_label(label) else {label}
        locked = _denied_files(project, label, path) if is_denied else entry.version().digests()
        wishes.append(Wish(skill_id, entry.name, entry.agents, entry.also_as, version, locked, is_denied, ended, cause))
    if behind:
        remedy = f"`skillward install {behind[0] if len(behind) == 1 else 'ID'}` takes it."
        report.remarks.append(f"A later version of {some_of(behind)} is approved than {LOCKFILE} has. {remedy}")
    if unapproved:
        remedy = "Run `skillward sync` at a terminal to see and approve them, or `skillward sync --yes`."
        if unknown and (source := project.servers[min(unknown)].source).kind == "git":
            adding = shlex.join(["skillward", "add", min(unknown), source.address])
            remedy += f" To `show` or `deny` one first, run `{adding}`."
        versions = counted(len(unapproved), "skill version that is", "skill versions that are")
        # Such a copy is the repository's own file, and not ours to remove.
        warning = f" Agents already read what is in {some_of(present)}." * bool(present)
        message = f"{LOCKFILE} has {versions} not approved here.{warning} {remedy}"
        report.problems.append(ApprovalNeeded(message))
    return wishes


def leftovers_of(project: Project) -> tuple[list[Wish], list[str]]:
    """Copies that git has of denied skills which are no longer installed, and the places where it could put one."""
    names, wishes, vacant = {entry.name for _, _, entry in project.installed()}, [], []
    every = {os.path.realpath(project.root / agent.project_folder): name for name, agent in AGENTS.items()}
    parents = {parent: agent for parent, agent in every.items() if Path(parent).is_relative_to(project.root)}
    for label, path in [(each, path) for each in project.servers for path in project.denied(each)]:
        if (name := path.rpartition("/")[2]) in names:
            continue
        places = {os.path.join(parent, name): agent for parent, agent in parents.items()}
        vacant += [at for at in places if not os.path.lexists(at)]
        for files in (each.version().digests() for each in project.servers[label].denials[path] if each.resources):
            if agents := [agent for at, agent in places.items() if locked_skill_file(at, name, files)]:
                wishes.append(Wish(project.id_of(label, path), name, agents, (), None, files, True))
                names.add(name)
                break
    return wishes, vacant


def _withheld(project: Project, label: str) -> dict[str, str]:
    """By path, why the file's grants allow no copy of a skill, or of one that holds it."""
    found: dict[str, str] = {}
    for path in project.copied(label):
        skill, entry = project.skill_at(label, path), project.servers[label].skills[path]
        version = skill and project.host.last_registry.of_version(skill, entry.fingerprint)
        if version and (lacking := withheld_by_lockfile(version.standing, entry.grants)):
            cause = f"{LOCKFILE} does not give {version.id} the {lacking[0]} grant"
            found |= dict.fromkeys(with_folders_above([path]), cause)
    return found


def _denied_files(project: Project, label: str, path: str) -> dict[str, str]:
    """Those of the locked version, unless git has brought a copy of another one that the file denies."""
    entry, denials = project.servers[label].skills[path], project.servers[label].denials.get(path, ())
    versions = [entry.version().digests(), *(each.version().digests() for each in denials if each.resources)]
    folders = [str(project.root / at) for at in folders_of(entry)]
    present = (files for files in versions if any(locked_skill_file(at, entry.name, files) for at in folders))
    return next(present, versions[0])


def _copies_on_disk(project: Project, entry: LockedSkill) -> list[str]:
    """Those of just this version, which can only have come with the project's files."""
    files = entry.version().digests()
    return [at for at in folders_of(entry) if is_locked_copy(str(project.root / at), entry.name, files)]
