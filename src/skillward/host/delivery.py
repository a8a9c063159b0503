"""The only ways out to a model: load a skill, read its file, call its tool.

Each takes the same steps: the skill is approved, the bytes are verified, and the record is durable. The approval is
tested once more inside the transaction that writes the record. Every refusal is recorded with its rule.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from skillward.errors import GrantNeeded, SkillUnusable, SkillwardError, ToolRefused, VerificationFailed
from skillward.host.content import Content, Contents
from skillward.host.refresh import Refresher
from skillward.host.skills import REPLACED, Registry, Skill
from skillward.host.state import State, audit_record
from skillward.limits import MIB
from skillward.skill.entry import digest_json
from skillward.skill.origin import tagged
from skillward.skill.uri import SKILL_FILE
from skillward.sources.upstream import Progress
from skillward.store.snapshot import Snapshot
from skillward.trust import grants
from skillward.trust.tools import Tool, Toolset
from skillward.trust.versions import DYNAMIC

Consent = Callable[[Skill], Awaitable[bool]]
_REMEMBERED_LOADS = 256


@dataclass(frozen=True, eq=False)
class Loaded:
    """A skill that a model may now act on. It holds the entry that it was loaded from."""

    skill: Skill
    untagged: str
    files: tuple[str, ...]
    """The supporting files that can be read."""
    tools: Toolset
    """The bound tools' approved definitions."""
    withheld: tuple[str, ...]
    """A sentence for each part that was left out."""
    fetched: dict[str, int] = field(default_factory=dict, repr=False)
    """For a dynamic skill, the size of each file read so far."""

    @cached_property
    def text(self) -> str:
        """`SKILL.md` under its origin tag, without frontmatter that asks for something ungranted."""
        return tagged(self.untagged, server=self.skill.server, skill=self.skill.id)


Target = Loaded | Skill | str


class Delivery:
    def __init__(self, state: State, refresher: Refresher, contents: Contents, consent: Consent | None) -> None:
        self._state, self._refresher, self._contents, self._consent = state, refresher, contents, consent
        self._loads: dict[str, Loaded] = {}

    async def load(self, target: Skill | str, actor: str) -> Loaded:
        subject = target
        try:
            skill = subject = await self._current(target)
            consented = bool(_is_dynamic(skill) and self._consent and await self._consent(skill))
            content = await self._fetch(skill, SKILL_FILE, consented)
            loaded = self._loaded(skill, content)
            await self._record(skill, "load", actor, content, consented, grants=skill.grants, tools=list(loaded.tools))
        except SkillwardError as error:
            if error.rule == REPLACED and isinstance(target, str):  # Approved anew just now, by another process.
                return await self.load(target, actor)
            await self._state.record_refusal("load", actor, subject, error)
            raise _as_asked(error, subject, target) from error.__cause__
        return loaded

    async def read(self, target: Target, path: str, actor: str) -> bytes:
        subject = target.skill if isinstance(target, Loaded) else target
        try:
            skill = subject = await self._current(subject)
            consented = isinstance(target, Loaded) and _is_dynamic(skill)
            content = await self._fetch(skill, path, consented)
            if isinstance(target, Loaded) and consented:
                self._count(target, content)
            if content.code and "exec" not in skill.grants:
                remedy = f"A reviewer can give it with `skillward approve {skill.id} --grant exec`."
                raise GrantNeeded(
                    f"{content.path!r} is code, and needs the exec grant. {remedy}", rule="exec-not-granted"
                )
            await self._record(skill, "read", actor, content, consented)
        except SkillwardError as error:
            await self._state.record_refusal("read", actor, subject, error, path=path)
            raise _as_asked(error, subject, target) from error.__cause__
        if content.path == SKILL_FILE and grants.ungranted_fields(skill.entry, skill.grants):
            return grants.instructions(skill.entry, content.data, skill.grants).encode()
        return content.data

    async def call(
        self, target: Loaded | Skill, name: str, arguments: dict[str, Any], actor: str, progress: Progress | None
    ) -> dict[str, Any]:
        from skillward.trust import schemas  # Only tool calls need the validator.

        held = target.skill if isinstance(target, Loaded) else target
        try:
            await self._current(held)
            content = await self._fetch(held, SKILL_FILE, consented=False)
            skill = self._state.registry().admit(held)
            tool = _check_bound(skill, self._loaded(skill, content).tools, name)
            schemas.check_arguments(tool, arguments)

            def still_bound(snapshot: Snapshot) -> None:
                latest = self._state.registry(snapshot).admit(held)
                if latest.origin.toolset != skill.origin.toolset:
                    _check_bound(latest, latest.binding(content.data.decode()).bound, name)

            record = audit_record(skill, "call", actor, "sent", {"tool": name, "definition": digest_json(tool)})
            await self._state.recorder.record(record, still_bound)
            result = await self._state.upstream(skill.origin).call(tool, arguments, progress)
            schemas.check_result(tool, result)
            self._state.registry().admit(held)  # A long call may outlast its approval.
        except SkillwardError as error:
            await self._state.record_refusal("call", actor, held, error, tool=name)
            raise
        return {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}

    async def _current(self, target: Skill | str) -> Skill:
        """Refresh the skill if its entry is stale. One that is already held stays at its version."""
        if isinstance(target, Skill):
            await self._refresher.keep_fresh(target)
            return target
        registry = self._state.registry()
        skill = registry.find(target) if target.partition(":")[0] in registry.servers else None
        if skill and skill.approval and self._refresher.is_fresh(skill):
            return skill
        skill = (await self._state.sync()).find(target)
        if not skill:
            return await self._refresher.discover(target)
        if skill.status != "denied":
            await self._refresher.keep_fresh(skill)
        return self._state.registry().latest(skill)

    async def _fetch(self, skill: Skill, path: str, consented: bool) -> Content:
        _admit(self._state.registry(), skill, consented)
        try:
            return await self._contents.fetch(skill, path)
        except VerificationFailed as failure:
            # If the refreshed entry differs, the skill has changed, and that is what the caller needs to hear.
            try:
                _admit(self._state.registry(), skill, consented)
            except SkillwardError as changed:
                raise changed from failure
            raise

    def _record(
        self, skill: Skill, event: str, actor: str, content: Content, consented: bool, **detail: object
    ) -> Awaitable[None]:
        detail |= {"path": content.path, "size": len(content.data), "digest": content.file and content.file.digest}
        record = audit_record(skill, event, actor, "delivered", detail, rule="dynamic-consent" if consented else "")
        return self._state.recorder.record(record, lambda now: _admit(self._state.registry(now), skill, consented))

    def _loaded(self, skill: Skill, skill_file: Content) -> Loaded:
        if (loaded := self._loads.get(skill.row.key)) and loaded.skill is skill and skill.approval:
            return loaded
        entry, binding = skill.entry, skill.binding(skill_file.data.decode())
        paths = [path for path in entry.by_path() if path != SKILL_FILE]
        files = tuple(path for path in paths if "exec" in skill.grants or not grants.is_code(path))
        withheld = [
            f"The frontmatter field {key!r} was left out: it needs the {grant} grant."
            for key, grant in grants.ungranted_fields(entry, skill.grants).items()
        ]
        if count := len(paths) - len(files):
            withheld.append(f"{count} code file(s) cannot be read: they need the exec grant.")
        if binding.withheld:  # Not by name: a new tool's name is text that nobody has approved.
            withheld.append(f"{len(binding.withheld)} new or changed tool(s) are withheld until they are reviewed.")
        text = grants.instructions(entry, skill_file.data, skill.grants)
        loaded = Loaded(skill, text, files, binding.bound, tuple(withheld))
        if entry.dynamic:
            self._count(loaded, skill_file)
        elif len(text) <= self._state.limits.part_chars:
            if len(self._loads) >= _REMEMBERED_LOADS:
                del self._loads[next(iter(self._loads))]
            self._loads[skill.row.key] = loaded
        return loaded

    def _count(self, loaded: Loaded, content: Content) -> None:
        limits = self._state.limits
        loaded.fetched[content.path] = len(content.data)
        if len(loaded.fetched) > limits.skill_files or sum(loaded.fetched.values()) > limits.skill_bytes:
            limit = f"{limits.skill_files} files or {limits.skill_bytes // MIB} MiB"
            raise SkillUnusable(f"{loaded.skill.id} has gone past {limit}.", rule="too-large")


def _as_asked(error: SkillwardError, subject: Skill | str, target: Target) -> SkillwardError:
    """Name the skill as its caller did. Its full path is the server's text, which may not be approved."""
    if isinstance(subject, Skill) and isinstance(target, str):
        error.args = (str(error).replace(subject.id, target),)
    return error


def _is_dynamic(skill: Skill) -> bool:
    return skill.status == "unusable" and skill.rule == DYNAMIC


def _admit(registry: Registry, held: Skill, consented: bool) -> None:
    if not consented:
        registry.admit(held)
    elif not _is_dynamic(latest := registry.latest(held)):
        raise latest.refusal()


def _check_bound(skill: Skill, bound: Toolset, name: str) -> Tool:
    if name not in bound:
        rule = "tool-changed" if name in skill.withheld_tools else "tool-unbound"
        offered = f"Its tools are: {', '.join(bound)}." if bound else "It has no tools."
        raise ToolRefused(f"{name!r:.130} is not an approved tool of {skill.id}. {offered}", rule=rule)
    return bound[name]
