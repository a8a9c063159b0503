"""The acceptance steps against the server itself, which is only ever read.

All decisions are made in a throwaway home: an approval given here must not reach a gateway on the user's own.
"""

import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from skillward.check.model import Model
from skillward.check.pilot.negative import PYTHON, run_negative_checks
from skillward.check.pilot.report import FileCheck, Report, SkillReport, Step, Trial
from skillward.check.pilot.steps import NotApplicable, Steps, refusal, require
from skillward.check.pilot.task import Task, try_task
from skillward.errors import GrantNeeded
from skillward.host.concurrency import map_concurrently
from skillward.host.delivery import Loaded
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.phrases import counted
from skillward.skill.uri import SKILL_FILE
from skillward.source import Source
from skillward.sources.kinds import open_upstream
from skillward.sources.parsing import parse_source
from skillward.store.audit.chain import now
from skillward.trust.versions import judge_entry

EXAMPLE = Path(__file__).parent.parent / "example"
_EXAMPLE_SKILL = EXAMPLE / "support-triage"
_LABEL = "pilot"


@dataclass(frozen=True, kw_only=True)
class Plan:
    source: Source | None
    """None for the bundled example."""
    actor: str
    decide: Callable[[BaseHost, Review], bool] | None
    """Asks the person. None approves unattended."""
    announce: Callable[[Step], None]
    only: Collection[str] = ()
    """Skill paths, names or URIs to try, instead of all that are listed."""
    task: tuple[Task, Model, Callable[[Trial], str]] | None = None


async def run_pilot(plan: Plan) -> Report:
    source = plan.source or parse_source(command=[*PYTHON, "skillward", "serve", str(_EXAMPLE_SKILL)])
    report = Report(
        skillward=version("skillward"),
        started=now(),
        address=source.address if plan.source else "skillward serve, on the bundled example",
        decided_by=plan.actor,
        unattended=plan.decide is None,
    )
    steps, run = Steps(report, plan.announce), _Acceptance(plan, report)
    with tempfile.TemporaryDirectory(prefix="skillward-pilot-") as scratch:
        async with BaseHost(Path(scratch, "home"), actor=plan.actor) as reviewer:
            await reviewer.add(_LABEL, source)
            if not await steps.run("Declaration and protocol revision", run.declaration(reviewer)):
                return report
            await steps.run("skills/list against skills/get", run.listing(reviewer))
            await steps.run("Inspection", run.inspection(reviewer))
            decided = await steps.run("Decision", run.decision(reviewer))
        if decided:
            # A second home that holds nothing, so that every byte comes from the server again.
            async with BaseHost(Path(scratch, "agent"), actor=plan.actor) as agent:
                await agent.add(_LABEL, source)
                if await steps.run("Verified load", run.load(agent)):
                    await steps.run("A supporting file on demand", run.supporting_file(agent))
                    if plan.task:
                        await steps.run("Reference requests", run.requests(agent, *plan.task))
                await steps.run("The record", run.record(agent))
        name, files = run.sample or (_EXAMPLE_SKILL.name, _example_files())
        whose = "an approved skill of this server" if plan.source and run.sample else "the bundled example"
        report.negative_checks_ran_on = f"a local copy of {whose} ({name}), and not on the server under test"
        await run_negative_checks(steps, Path(scratch), name, files)
    report.passed = all(step.outcome != "failed" for step in report.steps)
    return report


def _example_files() -> dict[str, bytes]:
    return {path.relative_to(_EXAMPLE_SKILL).as_posix(): path.read_bytes() for path in _EXAMPLE_SKILL.rglob("*.md")}


class _Acceptance:
    def __init__(self, plan: Plan, report: Report) -> None:
        self._plan, self._report = plan, report
        self._inspected: list[tuple[Skill, SkillReport]] = []
        self._loaded: list[Loaded] = []
        self.approved: list[Skill] = []
        self.sample: tuple[str, dict[str, bytes]] | None = None

    async def declaration(self, host: BaseHost) -> str:
        for error in (await host.refresh()).values():
            raise error
        contact = host.server(_LABEL).contact
        assert contact.declaration
        said, protocol = contact.declaration, contact.declaration.protocol or "none: read in process"
        self._report.server = {
            "name": said.name,
            "version": said.version,
            "protocol": protocol,
            "discovery": contact.form,
        }
        require(contact.form, "The server neither declares the Skills extension nor serves skill://index.json.")
        form = "declares the Skills extension" if contact.form == "extension" else "serves only skill://index.json"
        return f"The server {form}. Protocol revision: {protocol}."

    async def listing(self, host: BaseHost) -> str:
        skills = await self._chosen(host)
        for skill in skills:
            require(skill.rule in (None, "dynamic"), f"{skill.uri} is unusable: {skill.reason}.")
        if host.server(_LABEL).contact.form == "index":
            raise NotApplicable("The index has neither method.")

        async def compare(skill: Skill) -> None:
            got = judge_entry(await upstream.get(skill.uri), {})
            require(got.fingerprint == skill.fingerprint, f"The two methods give different entries for {skill.uri}.")

        upstream = open_upstream(host.server(_LABEL).source)
        try:
            await upstream.listing()
            await map_concurrently(compare, skills)
        finally:
            await upstream.close()
        return f"Both give the same entry for {counted(len(skills), 'skill')}."

    async def inspection(self, host: BaseHost) -> str:
        failures = []
        for listed in await self._chosen(host):
            review = await host.inspect(listed)
            self._report.skills.append(summary := _summary(review))
            if not review.failure:
                self._inspected.append((review.skill, summary))
            elif review.skill.rule != "dynamic":
                failures.append(f"{listed.uri}: {review.failure.for_people()}")
        require(not failures, " ".join(failures[:5]))
        files = sum(len(summary.files) for _, summary in self._inspected)
        checked = f"{counted(files, 'file')} of {counted(len(self._inspected), 'skill')}"
        return f"The sizes, digests and frontmatter match, in {checked}."

    async def decision(self, host: BaseHost) -> str:
        decide, chosen = self._plan.decide, []
        for skill, summary in self._inspected:
            await refusal(host.load(skill), "pending")
            accepted = decide is None or decide(host, await host.inspect(skill))
            summary.decision = "approved" if accepted else "declined"
            chosen += [skill] * accepted
        require(chosen, f"{self._plan.actor} approved no skill.")
        self.approved = await host.approve(*chosen, unattended=decide is None)
        files = (await host.inspect(self.approved[0])).files
        self.sample = self.approved[0].name, {file.path: file.data for file in files if file.data is not None}
        how = "in person" if decide else "unattended (--yes)"
        return f"{self._plan.actor} approved {len(chosen):,} of {len(self._inspected):,}, {how}. None loaded before."

    async def load(self, host: BaseHost) -> str:
        await host.confirm(_LABEL, [skill.uri for skill in self.approved])
        await host.approve(*self.approved, unattended=True, reason="As decided earlier in this pilot.")
        self._loaded = await map_concurrently(host.load, [skill.id for skill in self.approved])
        return f"{len(self._loaded):,} {SKILL_FILE} fetched afresh, verified, and delivered under an origin tag."

    async def supporting_file(self, host: BaseHost) -> str:
        for loaded in self._loaded:
            skill, files = loaded.skill, loaded.skill.entry.by_path()
            for path in loaded.files:
                if files[path].digest != files[SKILL_FILE].digest:
                    # A folder's files are held from the approval on, and so are those behind an index item.
                    lazy = host.server(_LABEL).mcp and skill.index_description is None
                    require(not (lazy and skill.is_held(path)), f"{path} was fetched before it was needed.")
                    with suppress(GrantNeeded):  # A script that only its first line gives away.
                        size = len(await host.read(loaded, path))
                        how = "was not fetched by the load" if lazy else "is held since the approval"
                        return f"{files[path].uri} {how}. Asked for, its {size:,} bytes verified."
        raise NotApplicable("No approved skill has a supporting file that can be read without a grant.")

    async def requests(self, host: BaseHost, task: Task, model: Model, judge: Callable[[Trial], str]) -> str:
        named = [loaded for loaded in self._loaded if task.skill in (loaded.skill.name, loaded.skill.uri)]
        require(len(named) == 1, f"The task is for {task.skill!r}, and {len(named)} approved skills have that name.")
        self._report.model, self._report.trials = model.name, await try_task(host, named[0], task, model, judge)
        return f"The model answered {counted(len(task.requests), 'request')} with and without the skill. See below."

    async def record(self, host: BaseHost) -> str:
        recorded = {r["fingerprint"] for r in host.audit() if (r["event"], r["outcome"]) == ("load", "delivered")}
        require(recorded >= {loaded.skill.fingerprint for loaded in self._loaded}, "A load has no record.")
        return f"Every load is among this run's {host.verify_audit().records:,} records, and their chain verifies."

    async def _chosen(self, host: BaseHost) -> list[Skill]:
        named = [await host.skill(f"{_LABEL}:{name}", discover=True) for name in self._plan.only]
        skills = named or await host.list(refresh=False)
        require(skills, "The server lists no skill. Name an unlisted one with --skill URI.")
        return skills


def _summary(review: Review) -> SkillReport:
    skill = review.skill
    listed = skill.entry.by_path() if review.files else {}
    checks = [
        FileCheck(file.uri, file.size, file.digest, each.failure.rule if each.failure else "verified")
        for each in review.files
        if (file := listed.get(each.path))
    ]
    notes = [*filter(None, [skill.reason]), *(f"{note.place}: {note.message}" for note in review.notes)]
    notes += [f"same name as {other}" for other in review.collisions]
    return SkillReport(skill.uri, skill.name, skill.description, skill.fingerprint, checks, [*review.asked], notes)
