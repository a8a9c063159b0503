"""The only ways out to a model: load a skill, read its file, call its tool.

Each takes the same steps: the skill is admitted, the bytes are verified, and the record is durable. It is admitted
once more inside the transaction that writes the record. Every refusal is recorded with its rule.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from skillward.errors import SkillwardError, VerificationFailed
from skillward.host.audit_records import audit_record
from skillward.host.content import Contents
from skillward.host.refresh import Refresher
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.phrases import counted, some_of
from skillward.skill.entry import digest_json
from skillward.skill.origin import tagged
from skillward.skill.uri import SKILL_FILE
from skillward.sources.upstream import Progress
from skillward.store.snapshot import Snapshot
from skillward.trust import admission, grants, other_tools
from skillward.trust.admission import Admitted
from skillward.trust.records import Toolset
from skillward.trust.tools import toolset_of
from skillward.trust.verify import Verified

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
    tool_servers: dict[str, str] = field(default_factory=dict)
    """By a bound tool's name, the label of the server that runs it."""

    @cached_property
    def text(self) -> str:
        """`SKILL.md` under its origin tag, without the fields and commands that ask for something ungranted."""
        return tagged(self.untagged, server=self.skill.server, skill=self.skill.id)


class Delivery:
    def __init__(self, state: State, refresher: Refresher, contents: Contents, consent: Consent | None) -> None:
        self._state, self._refresher, self._contents, self._consent = state, refresher, contents, consent
        self._loads: dict[str, Loaded] = {}

    async def load(self, target: Skill | str, actor: str) -> Loaded:
        subject = target
        try:
            skill = subject = await self.current(target)
            consented = bool(
                admission.may_be_consented_to(skill.standing) and self._consent and await self._consent(skill)
            )
            if skill.from_team:
                given, file = await self._contents.team.load(skill)
                loaded = Loaded(
                    skill,
                    file.data.decode(),
                    given.files,
                    toolset_of(given.tools),
                    given.withheld,
                    tool_servers=given.tool_servers,
                )
            else:
                await self._keep_tools_fresh(skill)
                admitted, file = await self._fetch(skill, SKILL_FILE, consented)
                loaded = self._loaded(admitted, skill, file)
            await self._record(skill, "load", actor, file, consented, grants=skill.grants, tools=list(loaded.tools))
        except SkillwardError as error:
            if error.rule == "approval-replaced" and isinstance(target, str):  # Approved anew, by another process.
                return await self.load(target, actor)
            await self._state.record_refusal("load", actor, subject, error)
            raise _as_asked(error, subject, target) from error.__cause__
        return loaded

    async def read(self, target: Loaded | Skill | str, path: str, actor: str, *, whole: bool = False) -> bytes:
        """With `whole`, the file's exact bytes or a refusal."""
        subject = target.skill if isinstance(target, Loaded) else target
        try:
            skill = subject = await self.current(subject)
            consented = isinstance(target, Loaded) and admission.may_be_consented_to(skill.standing)
            if skill.from_team:
                data = (file := await self._contents.team.read(skill, path, whole=whole)).data
            else:
                admitted, file = await self._fetch(skill, path, consented)
                if isinstance(target, Loaded) and consented:
                    _count(admitted, target, file)
                data = admission.release(admitted, file, whole=whole)
            await self._record(skill, "read", actor, file, consented)
        except SkillwardError as error:
            if error.rule == "approval-replaced" and isinstance(target, str):
                return await self.read(target, path, actor, whole=whole)
            await self._state.record_refusal("read", actor, subject, error, path=path)
            raise _as_asked(error, subject, target) from error.__cause__
        return data

    async def call(
        self, target: Loaded | Skill | str, name: str, arguments: dict[str, Any], actor: str, progress: Progress | None
    ) -> dict[str, Any]:
        from skillward.trust import tool_calls  # Only tool calls need the validator.

        state, subject = self._state, target.skill if isinstance(target, Loaded) else target
        try:
            skill = subject = await self.current(subject)
            if skill.from_team:  # Its gateway binds the tool, and checks the arguments and the result.
                record = audit_record(skill, "call", actor, "sent", {"tool": name})
                await state.recorder.record(record, lambda now: state.registry(now).admit(skill))
                return await self._contents.team.call(skill, name, arguments, progress)
            await self._keep_tools_fresh(skill)
            _, file = await self._fetch(skill, SKILL_FILE, consented=False)
            admitted = state.registry().admit(skill)
            tool = admission.bound_tool(admitted, file, name)
            tool_calls.check_arguments(tool, arguments)
            server = admitted.standing.server_of(name)

            def still_bound(snapshot: Snapshot) -> None:
                latest = state.registry(snapshot).admit(skill)
                now = latest.standing.server_of(name)
                if (now.id, now.toolset) != (server.id, server.toolset):
                    admission.bound_tool(latest, file, name)

            detail = {"tool": name, "definition": digest_json(tool)}
            detail |= {} if server.label == skill.server else {"tool_server": server.label}
            record = audit_record(skill, "call", actor, "sent", detail)
            await state.recorder.record(record, still_bound)
            result = await state.link(server).upstream.call(tool, arguments, progress)
            # A call may outlast its approval, which any process can end.
            (state.registry() if state.store.is_surely_current() else await state.sync()).admit(skill)
            tool_calls.check_result(tool, result)
        except SkillwardError as error:
            await state.record_refusal("call", actor, subject, error, tool=name)
            raise _as_asked(error, subject, target) from error.__cause__
        return {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}

    async def current(self, target: Skill | str) -> Skill:
        """Refresh the skill if its entry is stale. One that is already held stays at its version."""
        if isinstance(target, Skill):
            await self._refresher.keep_fresh(target)
            if target.approval and target.approval.migrated:  # The same approval may have come to cover fewer files.
                latest = self._state.registry().latest(target)
                return latest if latest.approval and latest.approval.token == target.approval.token else target
            return target
        skill = (registry := self._state.registry()).known(target)
        # A remembered refusal may be of an earlier credential, so the team is asked first.
        is_usable = skill and skill.approval and skill.standing.server.id not in registry.refusals
        if skill and is_usable and self._refresher.is_fresh(skill):
            return skill
        skill = (await self._state.sync()).find(target)
        if not skill:
            return await self._refresher.discover(target)
        if skill.status != "denied":
            await self._refresher.keep_fresh(skill)
        registry = self._state.registry()
        return registry.at(skill.standing.server, skill.uri) or registry.find(target) or registry.latest(skill)

    async def _keep_tools_fresh(self, skill: Skill) -> None:
        """Those of other servers, which refreshing the skill does not ask."""
        if skill.approval and isinstance(skill.approval.tools, tuple):
            server = self._state.registry().latest(skill).standing.server
            await self._refresher.keep_tools_fresh(server, other_tools.labels_in(server, skill.approval.tools))

    async def _fetch(self, skill: Skill, path: str, consented: bool) -> tuple[Admitted, Verified]:
        admitted = self._state.registry().admit(skill, consented=consented)
        try:
            return admitted, await self._contents.fetch(skill, path)
        except VerificationFailed as failure:
            # If the refreshed entry differs, the skill has changed, and that is what the caller needs to hear.
            try:
                self._state.registry().admit(skill, consented=consented)
            except SkillwardError as changed:
                raise changed from failure
            raise

    def _record(
        self, skill: Skill, event: str, actor: str, file: Verified, consented: bool, **detail: object
    ) -> Awaitable[None]:
        detail |= {"path": file.path, "size": len(file.data), "digest": file.file and file.file.digest}
        record = audit_record(skill, event, actor, "delivered", detail, rule="dynamic-consent" if consented else None)
        state = self._state
        return state.recorder.record(record, lambda now: state.registry(now).admit(skill, consented=consented))

    def _loaded(self, admitted: Admitted, skill: Skill, skill_file: Verified) -> Loaded:
        now = admitted.standing
        if (loaded := self._loads.get(now.record.key)) and loaded.skill is skill and skill.standing is now:
            return loaded
        text, files = admission.release(admitted, skill_file).decode(), admission.readable_files(admitted)
        binding = now.binding(skill_file.data.decode())
        withheld = [
            f"The frontmatter field {key!r} was left out: it needs the {grant} grant."
            for key, grant in grants.ungranted_fields(now.entry, now.grants).items()
        ]
        if skill_file.code and "exec" not in now.grants:
            withheld.append(f"The commands in {SKILL_FILE} were left out: they need the exec grant.")
        if (count := len(now.entry.files) - 1 - len(files)) > 0:
            withheld.append(f"{counted(count, 'code file')} cannot be read without the exec grant.")
        if binding.withheld:  # Not by name: a new tool's name is text that nobody has approved.
            tools = counted(len(binding.withheld), "new or changed tool is", "new or changed tools are")
            withheld.append(f"{tools} withheld until a review.")
        if lacking := now.missing_tools(skill_file.data.decode(), [*binding.bound, *binding.withheld]):
            withheld.append(
                f"It names tools that do not come with it: {some_of(lacking)}. Use them only if you have them."
            )
        servers = {name: now.server_of(name).label for name in binding.bound}
        loaded = Loaded(skill, text, files, binding.bound, tuple(withheld), tool_servers=servers)
        if now.entry.dynamic:
            _count(admitted, loaded, skill_file)
        elif len(text) <= self._state.limits.part_bytes:
            if len(self._loads) >= _REMEMBERED_LOADS:
                del self._loads[next(iter(self._loads))]
            self._loads[now.record.key] = loaded
        return loaded


def _count(admitted: Admitted, loaded: Loaded, file: Verified) -> None:
    loaded.fetched[file.path] = len(file.data)
    admission.check_fetched(admitted, loaded.fetched)


def _as_asked(error: SkillwardError, subject: Skill | str, target: Loaded | Skill | str) -> SkillwardError:
    """Name the skill as its caller did. Its full path is the server's text, which may not be approved."""
    if isinstance(subject, Skill) and isinstance(target, str):
        error.args = (str(error).replace(subject.id, target),)
    return error
