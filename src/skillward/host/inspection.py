"""All that a reviewer needs to decide on one version. Inspecting is not loading, and grants nothing."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from skillward.errors import ServerUnreachable, SkillwardError, VerificationFailed
from skillward.host.content import Contents
from skillward.host.refresh import SERVER_FAILURES, Refresher, map_concurrently
from skillward.host.skills import Skill
from skillward.host.state import State, audit_record
from skillward.review import diff
from skillward.review.notes import Note, notes
from skillward.skill.entry import File
from skillward.skill.inert import as_text, legible
from skillward.skill.uri import SKILL_FILE
from skillward.trust import grants, tools
from skillward.trust.approval import Approval
from skillward.trust.tools import Toolset


@dataclass(frozen=True)
class FileReview:
    path: str
    size: int
    change: diff.Change
    """Against the last approved version; "same" if there is none."""
    data: bytes | None
    """None if the file was removed, or could not be read and verified."""
    approved: bytes | None
    """The approved bytes of a changed or removed file, if they were ever inspected or loaded here."""
    failure: SkillwardError | None = None

    @cached_property
    def text(self) -> str | None:
        return None if self.data is None else as_text(self.data)

    @cached_property
    def legible(self) -> str | None:
        """`text`, or else text in another encoding with its odd bytes spelled out."""
        return None if self.data is None else legible(self.data)

    @cached_property
    def hunks(self) -> list[diff.Hunk]:
        """Without approved bytes to compare with, the whole file counts as new."""
        if self.change == "same" or self.failure or (self.data is not None and self.legible is None):
            return []
        return diff.hunks(legible(self.approved or b"") or "", self.legible or "")


@dataclass(frozen=True)
class ToolReview:
    name: str
    definition: tools.Tool | None
    approved: tools.Tool | None
    change: diff.Change

    @cached_property
    def hunks(self) -> list[diff.Hunk]:
        return [] if self.change == "same" else diff.hunks(*map(diff.tool_text, (self.approved, self.definition)))


@dataclass(frozen=True)
class Review:
    """Every string here is the server's, as it came. Show it through `skill.inert`, or escaped."""

    skill: Skill
    files: list[FileReview]
    tools: list[ToolReview]
    """Those that an approval would bind."""
    other_tools: Toolset
    asked: dict[grants.Grant, list[str]]
    collisions: list[str]
    previous: Approval | None
    unconfirmed: SkillwardError | None = None
    """Why the server could not say whether this is still its version."""

    @property
    def failure(self) -> SkillwardError | None:
        """Why the reviewer cannot be shown all of this version, if that is so."""
        if self.skill.row.version.rule:
            return self.skill.unusable()
        return next((file.failure for file in self.files if file.failure), None)

    @cached_property
    def notes(self) -> list[Note]:
        """For a changed skill, on what is new."""
        changed = any(file.change != "same" for file in self.files)
        found = [
            note
            for file in self.files
            if file.data is not None and (file.change != "same" or not changed)
            for note in notes(file.path, file.data, file.approved)
        ]
        # YAML and JSON escapes can spell a hidden character with visible ones.
        parsed = {f"tool {tool.name}": tool.definition for tool in self.tools}
        parsed["frontmatter"] = self.skill.entry.frontmatter if self.files else None
        for place, value in parsed.items():
            text = diff.tool_text(value).encode()
            found += [
                n._replace(line=None) for n in notes(place, text) if n.kind in ("hidden-character", "bidirectional")
            ]
        return found


class Inspector:
    def __init__(self, state: State, refresher: Refresher, contents: Contents) -> None:
        self._state, self._refresher, self._contents = state, refresher, contents

    async def current(self, skill_id: str) -> tuple[Skill, SkillwardError | None]:
        """The skill as its server offers it now; or as we last saw it, with the server's failure."""
        failure: SkillwardError | None = None
        if skill := (await self._state.sync()).find(skill_id):
            try:
                await self._refresher.skills(skill.origin, [skill.uri])
            except SERVER_FAILURES as error:
                failure = error
        else:
            skill = await self._refresher.discover(skill_id)
        skill = self._state.registry().latest(skill)
        if skill.row.version.index_item:
            try:
                await self._refresher.inspect_indexed(skill)
            except SERVER_FAILURES as error:
                if not (skill.row.version.entry and skill.entry.files):
                    raise
                failure = error
        return self._state.registry().latest(skill), failure

    async def review(self, skill: Skill, actor: str, collisions: list[str]) -> Review:
        previous = skill.row.approval
        if skill.row.version.rule:
            return Review(skill, [], [], {}, {}, collisions, previous)
        new = skill.entry.by_path()
        approved = await asyncio.to_thread(self._state.store.approved_version, skill.row.key)
        old = approved.entry.by_path() if approved and approved.entry else new
        down: list[SkillwardError] = []

        async def review_file(path: str) -> FileReview:
            was, file = old.get(path), new.get(path)
            change = diff.change_of(was and was.digest, file and file.digest)
            before = self._cached(skill, was) if was and change != "same" else None
            if not file:
                return FileReview(path, old[path].size, change, None, before)
            try:
                if down and self._cached(skill, file) is None:
                    raise down[0]  # Or each file would wait for the server in turn.
                return FileReview(path, file.size, change, await self.file(skill, path, actor), before)
            except (VerificationFailed, ServerUnreachable) as error:
                down.extend([error] if isinstance(error, ServerUnreachable) else [])
                return FileReview(path, file.size, change, None, before, error)

        files = await map_concurrently(review_file, sorted(old | new, key=lambda path: (path != SKILL_FILE, path)))
        self._state.cache.keep_only(skill.origin, skill.row.key, [*old.values(), *new.values()])
        bound = list(_tool_reviews(skill, files[0].text))
        names = {tool.name for tool in bound}
        others = {name: tool for name, tool in skill.origin.toolsets[skill.origin.toolset].items() if name not in names}
        asked = grants.asked(skill.entry)
        if unmarked := [f.path for f in files if f.data and grants.is_code("", f.data) and not grants.is_code(f.path)]:
            asked.setdefault("exec", []).extend(unmarked)
        return Review(skill, files, bound, others, asked, collisions, previous)

    async def file(self, skill: Skill, path: str, actor: str) -> bytes:
        try:
            content = await self._contents.fetch(skill, path)
        except SkillwardError as error:
            await self._state.record_refusal("inspect", actor, skill, error, path=path)
            raise
        detail = {"path": content.path, "size": len(content.data), "digest": content.file and content.file.digest}
        await self._state.recorder.record(audit_record(skill, "inspect", actor, "verified", detail))
        return content.data

    def _cached(self, skill: Skill, file: File) -> bytes | None:
        return self._state.cache.get(skill.origin, skill.row.key, file)


def _tool_reviews(skill: Skill, text: str | None) -> Iterator[ToolReview]:
    previous, current = skill.row.approval, skill.origin.toolsets[skill.origin.toolset]
    pinned = skill.origin.toolsets.get(previous.toolset, {}) if previous else current
    for name in tools.wanted(skill.entry, skill.tool_choice, text, sorted(current | pinned)):
        old, new = pinned.get(name), current.get(name)
        yield ToolReview(name, new, old, diff.change_of(diff.tool_text(old) or None, diff.tool_text(new) or None))
