"""A `sync` that has something to do."""

import os

from skillward.cli.copies import ProgressLine, print_report, raise_problems
from skillward.cli.terminal import confirm, has_terminal, say, table, tell, with_host
from skillward.errors import SkillwardError, StoreError
from skillward.host.host import BaseHost
from skillward.install import syncing
from skillward.install.places import LOCKFILE, Scope
from skillward.install.project import Missing, Project
from skillward.install.reconcile import Report


@with_host
async def sync_scopes(
    host: BaseHost,
    scopes: list[Scope],
    agents: dict[Scope, list[str] | None],
    check: bool,
    yes: bool,
    move_aside: bool,
    quiet: bool,
) -> bool:
    """Whether anything differed. Each scope's agents go in `agents`. One scope's trouble costs the other nothing."""
    problems, differs, progress = list[SkillwardError](), False, ProgressLine()
    await host.registry()
    for scope in scopes:
        try:
            project = Project(host, scope) if scope.project else None
            is_known = os.path.exists(scope.receipt)
            if project and not check:
                await _take_on(project, progress, yes=yes, may_ask=not quiet, is_known=is_known)
            elif project and is_known and any(e.denials and project.is_registered(e) for e in project.missing()):
                problems.append(SkillwardError(f"{LOCKFILE} has denials that `sync` has yet to apply on this machine."))
            done = await syncing.sync(
                host, scope, check=check, move_aside=move_aside, project=project, progress=progress.writing
            )
        except StoreError:
            raise
        except SkillwardError as error:
            problems.append(error)
            continue
        kept = [change for change in done.report.changes if change.is_kept]
        print_report(Report(kept) if quiet else done.report, check=check)
        if done.report.wrote_lockfile:  # Also when quiet, since the change is the user's to commit.
            tell(f"{LOCKFILE} now has the latest decisions. Commit it.")
        problems += done.report.problems
        agents[scope], differs = sorted(done.agents), differs or done.report.differs or done.report.wrote_lockfile
    if failure := host.team.failure:  # It is also why each of the team's skills could not be fetched.
        stays = "" if failure.rule in ("unauthorized", "sign-in-needed") else " Installed skills stay as they are."
        problems = [each for each in problems if each.rule != failure.rule]
        problems.insert(0, type(failure)(f"{failure}{stays}", rule=failure.rule, detail=failure.detail))
    if check and (differs or problems):
        for problem in problems:
            say(problem.for_people())
        raise SkillwardError("The installed skills differ from what is locked and approved.")
    if not check:
        await host.remove_stopped_copies()  # The lockfile may have brought a denial of what other projects have too.
    raise_problems(problems)
    return differs


async def _take_on(project: Project, progress: ProgressLine, *, yes: bool, may_ask: bool, is_known: bool) -> None:
    """A lockfile is a request. Its approvals need a yes, and its denials count once the project has had one."""
    missing = project.missing()
    wanted = [each for each in missing if each.versions]
    agreed = yes or bool(wanted and may_ask and has_terminal() and _agrees(wanted))
    for each in missing:
        if agreed and (each.versions or project.is_registered(each)):
            async with progress.during(f"Fetching {each.source.address}"):
                await project.take_on(each, unattended=yes)
        elif is_known and each.denials and project.is_registered(each):
            await project.take_on(each._replace(versions={}), unattended=True)


def _agrees(wanted: list[Missing]) -> bool:
    say(f"{LOCKFILE} has versions that are not approved on this machine:")
    for each in wanted:
        say(f"{each.label}: {each.source.address}", bold=True)
        table(
            (f"  {path}", entry.fingerprint[7:19], " ".join(f"+{grant}" for grant in entry.grants))
            for path, entry in each.versions.items()
        )
    return confirm("Approve exactly these, with these grants, and install them?")
