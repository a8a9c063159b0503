"""All that a reviewer needs to decide on one version. Inspecting is not loading, and grants nothing."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from skillward.errors import GrantNeeded, ServerUnreachable, SkillwardError, VerificationFailed
from skillward.host.audit_records import audit_record
from skillward.host.concurrency import map_concurrently
from skillward.host.content import Contents
from skillward.host.notes import Notes
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.registry import split_id
from skillward.host.servers import servers
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.review import diff
from skillward.review.assessment import Assessment
from skillward.review.changes import FileReview, ToolReview
from skillward.review.notes import Note
from skillward.review.signatures import SIGNATURE_FILE, Signature, signature_of
from skillward.skill.inert import as_text
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE
from skillward.trust import grants, other_tools, tools
from skillward.trust.decisions import kept_from_bulk
from skillward.trust.records import Approval, Grant, Toolset
from skillward.trust.verify import Verified, verify
from skillward.trust.versions import examined

_UNSIGNED = Signature("unsigned", None, "The skill has no files.")


@dataclass(frozen=True)
class Review:
    """Every string here is the server's, as it came. Show it through `skill.inert`, or escaped."""

    skill: Skill
    """The version under review, which is the update where one waits."""
    in_service: Skill | None
    """The approved version that agents get meanwhile, where that is another."""
    files: list[FileReview]
    tools: list[ToolReview]
    """Those that an approval would bind. None are, where only a `SKILL.md` that could not be read can tell."""
    other_tools: Toolset
    asked: dict[Grant, list[str]]
    collisions: list[str]
    previous: Approval | None
    unconfirmed: SkillwardError | None = None
    """Why the server could not say whether this is still its version."""
    notes: list[Note] = field(default_factory=list)
    """On the files and the bound tools, ours and the scanners'. In an update, those that are not new are `accepted`."""
    assessment: Assessment = Assessment()  # noqa: RUF009  # It is a tuple.
    signature: Signature = _UNSIGNED
    suggested_tools: list[str] = field(default_factory=list)
    """Other servers' tools that it seems to mean, as `LABEL:TOOL`. `other_tools` has their definitions."""
    missing_tools: list[str] = field(default_factory=list)
    """Those that it says it uses, and that an approval would not bind."""

    @property
    def failure(self) -> SkillwardError | None:
        """Why the reviewer cannot be shown all of this version, if that is so."""
        if self.skill.standing.version.rule:
            return self.skill.unusable()
        return next((file.failure for file in self.files if file.failure), None)

    def file(self, reference: str) -> FileReview | None:
        """By any reference that a load would take, or by the path of a file that was removed."""
        path = found[0] if self.files and (found := find_file(self.skill.entry, reference)) else reference
        return next((file for file in self.files if file.path == path), None)


class Inspector:
    """`patience` is how many seconds a source has for each answer before it counts as down."""

    def __init__(self, state: State, refresher: Refresher, contents: Contents, notes: Notes) -> None:
        self._state, self._refresher, self._contents, self._notes = state, refresher, contents, notes

    async def current(self, skill_id: str, patience: float | None = None) -> tuple[Skill, SkillwardError | None]:
        """The skill as its server offers it now; or as we last saw it, with the server's failure."""
        failure: SkillwardError | None = None
        if skill := (await self._state.sync()).find(skill_id):
            try:
                async with _answering(skill.server, patience):
                    await self._refresher.skills(skill.standing.server, [skill.uri])
            except SERVER_FAILURES as error:
                failure = error
        else:
            async with _answering(split_id(skill_id)[0], patience):
                skill = await self._refresher.discover(skill_id)
        await self._ask_neighbours(skill, patience)
        skill = self._state.registry().find(skill.id) or self._state.registry().latest(skill)
        if skill.standing.version.index_item:
            try:
                async with _answering(skill.server, patience):
                    await self._refresher.inspect_indexed(skill)
            except SERVER_FAILURES as error:
                if not skill.file_count:
                    raise
                failure = error
        return self._state.registry().latest(skill), failure

    async def _ask_neighbours(self, skill: Skill, patience: float | None) -> None:
        """For the tools that were chosen for it, and for those of servers that nobody has listed yet."""
        if neighbours := (server := skill.standing.server).neighbours.keys() - {skill.server}:
            stored = await asyncio.to_thread(servers, self._state)
            new = {each.label for each in stored if not (each.contact.refreshed or each.contact.error)}
            labels = other_tools.labels_in(server, skill.candidate.tool_choice)
            labels |= {label for label in new & neighbours if not server.neighbours[label].tools}
            with suppress(ServerUnreachable):
                async with _answering(skill.server, patience):
                    await self._refresher.keep_tools_fresh(server, labels, force=True)

    async def review(
        self,
        served: Skill,
        actor: str,
        collisions: list[str],
        unconfirmed: SkillwardError | None = None,
        patience: float | None = None,
    ) -> Review:
        """Once the source has proved unreachable, only held files are read, or each would wait for it in turn."""
        skill = served.candidate
        now, in_service = skill.standing, None if skill is served else served
        previous = now.record.last_approval
        if now.version.rule:
            return Review(skill, in_service, [], [], {}, {}, collisions, previous, unconfirmed)
        new = skill.entry.by_path()
        old = previous.version.entry.by_path() if previous and previous.version.entry else new
        down = [unconfirmed] if isinstance(unconfirmed, ServerUnreachable) else []
        fetched: list[Verified] = []
        verified: list[Verified] = []

        async def review_file(path: str) -> FileReview:
            was, file = old.get(path), new.get(path)
            change = diff.change_of(was and was.digest, file and file.digest)
            before = await self._contents.held(skill, was) if was and change != "same" else None
            if not file:
                return FileReview(path, old[path].size, change, None, before)
            try:
                if down and await self._contents.held(skill, file) is None:
                    raise down[0]
                read = await self.file(skill, path, actor, fetched, held_only=bool(down), patience=patience)
                verified.append(read)
                return FileReview(path, file.size, change, read.data, before)
            except (VerificationFailed, ServerUnreachable, GrantNeeded) as error:  # A team sends no ungranted code.
                down.extend([error] if isinstance(error, ServerUnreachable) else [])
                return FileReview(path, file.size, change, None, before, error)

        files = await map_concurrently(review_file, sorted(old | new, key=lambda path: (path != SKILL_FILE, path)))
        await self._contents.hold(skill, fetched)
        await self._contents.learn(skill, verified)
        informed = self._state.registry().at(now.server, skill.uri)
        if informed and informed.candidate.seen == skill.seen and informed.status == served.status:
            now = informed.candidate.standing  # With what was just learned.
        bound = list(_tool_reviews(skill, files[0]))
        names = {tool.name for tool in bound}
        text = files[0].text or ""
        suggested = [each for each in other_tools.suggested(now.server, skill.entry, text) if each not in names]
        others = {name: tool.definition for name, tool in other_tools.chosen(now.server, tuple(suggested)).items()}
        others |= {name: tool for name, tool in now.server.tools.items() if name not in names}
        missing = now.missing_tools(text, [tool.name for tool in bound if tool.definition])
        asked = grants.asked(examined(now.version, verified))
        skill = Skill(now, self._state.held, inspected=not any(file.failure for file in files))
        notes, assessment = await self._notes.of_review(skill, files, bound)
        bundle = next((file.data for file in files if file.path == SIGNATURE_FILE), None)
        roots = self._state.registry().snapshot.policy.signed_by
        signature = await asyncio.to_thread(signature_of, now.version, bundle, roots)
        return Review(
            skill,
            in_service,
            files,
            bound,
            others,
            asked,
            collisions,
            previous,
            unconfirmed,
            notes,
            assessment,
            signature,
            suggested,
            missing,
        )

    async def same_change(self, review: Review, among: Iterable[Skill], actor: str) -> list[Review]:
        """Each is inspected, so that what is compared is what would be approved, and not what a list last knew."""
        change = review.assessment.change
        if not change or review.failure or kept_from_bulk(review.skill.standing):
            return []
        others = [each for each in among if each.waiting and each.id != review.skill.id]
        assessed = await self._notes.assessments(others)
        alike = [each for each in others if assessed[each.id].change == change]
        reviews = await map_concurrently(lambda each: self.review(each, actor, []), alike)  # Records share commits.
        same = (each for each in reviews if each.assessment.change == change and not (each.failure or each.skill.rule))
        return [each for each in same if not kept_from_bulk(each.skill.standing)]

    async def settle_tools(self, label: str | None) -> bool:
        registry, failed = await self._state.sync(), set[str]()

        def unsure() -> list[Skill]:
            return [skill for skill in registry.skills(label) if skill.withheld_tools and not skill.is_held(SKILL_FILE)]

        async def read(skill: Skill) -> None:
            try:
                if skill.server not in failed and tools.depends_on_text(skill.entry, skill.tool_choice):
                    await self._contents.fetch(skill, SKILL_FILE)
            except VerificationFailed:  # Such a file is never delivered either.
                pass
            except SERVER_FAILURES:
                failed.add(skill.server)

        await map_concurrently(read, await asyncio.to_thread(unsure))
        return not failed

    async def file(
        self,
        skill: Skill,
        path: str,
        actor: str,
        fetched: list[Verified] | None = None,
        *,
        held_only: bool = False,
        patience: float | None = None,
    ) -> Verified:
        try:
            listed = skill.entry.by_path()[path] if held_only else None
            if listed and (data := await self._contents.held(skill, listed)) is not None:
                file = verify(skill.entry, path, listed, data)  # `fetch` would ask again for what an index announced.
            else:
                async with _answering(skill.server, patience):
                    file = await self._contents.fetch(skill, path, fetched)
        except SkillwardError as error:
            await self._state.record_refusal("inspect", actor, skill, error, path=path)
            raise
        detail = {"path": file.path, "size": len(file.data), "digest": file.file and file.file.digest}
        await self._state.recorder.record(audit_record(skill, "inspect", actor, "verified", detail))
        return file


@asynccontextmanager
async def _answering(label: str, patience: float | None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(patience):
            yield
    except TimeoutError:
        raise ServerUnreachable(f"{label} has not answered within {patience} s", rule="timeout") from None


def _tool_reviews(skill: Skill, skill_file: FileReview) -> Iterator[ToolReview]:
    """A tool that the last approval did not bind counts as added, although its definition may have been pinned."""
    previous, server = skill.standing.record.last_approval, skill.standing.server
    before = server.tools
    if previous and previous.version.entry:
        pinned = server.toolsets.get(previous.toolset, {})
        text = skill_file.text if skill_file.change == "same" else as_text(skill_file.approved or b"")
        before = {
            name: pinned[name] for name in tools.wanted(previous.version.entry, previous.tools, text or "", pinned)
        }
    for name in tools.wanted(skill.entry, skill.tool_choice, skill_file.text or "", sorted(server.tools | before)):
        old, new = before.get(name), server.tools.get(name)
        yield ToolReview(name, new, old, diff.change_of(diff.tool_text(old) or None, diff.tool_text(new) or None))
    for reference, tool in other_tools.chosen(server, skill.tool_choice).items():
        pin = previous.other_tools.get(reference) if previous else tool
        change: diff.Change = "same" if other_tools.is_same(pin, tool) else "changed" if pin else "added"
        yield ToolReview(reference, tool.definition, pin.definition if pin else None, change)
