"""Track which skills' text is in a conversation, and apply `trust.conversation` to it.

Each piece of skill text leaves a mark. Marks are only ever added, and each can only restrict, so a forged mark
allows nothing. They outlive a denial and the run, because the text does.
"""

import asyncio
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from skillward.errors import ApprovalNeeded, GrantNeeded, ServerFault, ServerUnreachable, SkillwardError
from skillward.host.audit_records import audit_record
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.rules import Rule
from skillward.skill.inert import one_line
from skillward.skill.origin import Origin, origins, tagged, text_digest
from skillward.store.audit.chain import Record
from skillward.trust.conversation import Active, execution, may_preload, may_run_code

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CrossServerRead:
    """A load from one MCP server, asked for by a model that has read another's skill."""

    active: tuple[str, ...]
    """The labels of the other servers."""
    server: str
    skill: str
    """As the model spelled it."""
    path: str

    def __str__(self) -> str:
        return one_line(
            f"A skill from {', '.join(self.active)} is active. "
            f"Let the agent read {self.path} of {self.skill} from the server {self.server}?"
        )


@dataclass(frozen=True, kw_only=True)
class Execution:
    """A call of a code-execution tool, while skills without the `exec` grant are active."""

    skills: tuple[str, ...]
    tool: str
    arguments: Mapping[str, Any]

    def __str__(self) -> str:
        return one_line(f"{', '.join(self.skills)} may not run code. Allow {self.tool} with {self.arguments} once?")


Question = TypeVar("Question", CrossServerRead, Execution)
Ask = Callable[[Question], bool | Awaitable[bool]]


_UNSEEN = "(any skill in the earlier turns, of which the history does not tell)"
_NO_CONSENT = "a read from {} needs the user's consent, which was not given"
_REFUSED = re.compile(_NO_CONSENT.format("([a-z0-9-]{1,64})"))
_Active = tuple[str, Skill | None, str]
"""An id, the skill as it stands now, and the fingerprint of the version in the conversation."""


class RunPolicy:
    def __init__(
        self, host: BaseHost, actor: str, inherited: "RunPolicy | None", pauses: tuple[type[Exception], ...] = ()
    ) -> None:
        self._host, self._actor, self._pauses = host, actor, pauses
        self._marks: set[Origin] = set(inherited._marks) if inherited else set()
        self._refused: set[str] = set(inherited._refused) if inherited else set()
        self._steering = self.servers()
        self._delivered: set[Origin] = set()
        self._one_question = asyncio.Lock()
        self.has_unseen: bool = inherited.has_unseen if inherited else False
        """Whether the conversation has earlier turns that we cannot read, which may have had any skill's text."""

    async def for_sub_agents(self, loading: Sequence[str]) -> "RunPolicy":
        """What a run inside a tool call inherits. The loads of the same turn count, whichever comes first."""
        if not loading:
            return self
        policy = RunPolicy(self._host, self._actor, self)
        policy._marks.update(_coming(await self._host.registry(), loading))
        return policy

    def mark(self, skill: Skill, text: str, *, versioned: bool) -> str:
        """`text` as the model is to get it."""
        marked = tagged(text, server=skill.server, skill=skill.id, fingerprint=skill.fingerprint if versioned else "")
        unversioned = _origin(skill, text)
        # The same text, wherever it was seen before, is now known to be this version's.
        self._marks = {mark for mark in self._marks if mark._replace(version="") != unversioned}
        self._marks.add(unversioned._replace(version=skill.fingerprint))
        self._delivered.add(unversioned)
        return marked

    def notice(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._marks.update(mark for mark in origins(text) if mark._replace(version="") not in self._delivered)
            self._refused.update(_REFUSED.findall(text))
            self.has_unseen |= text == _UNSEEN

    def saved(self) -> list[str]:
        """Texts from which `notice` restores every restriction."""
        refusals = map(_NO_CONSENT.format, self._refused)
        return sorted([*(mark.tag for mark in self._marks), *refusals, *[_UNSEEN] * self.has_unseen])

    def skills(self) -> frozenset[str]:
        return frozenset(mark.skill for mark in self._marks)

    def may_preload(self, skill_id: str) -> bool:
        servers = self._host.last_registry.servers
        return may_preload(skill_id.partition(":")[0], self._steering, self._refused, servers)

    def servers(self) -> frozenset[str]:
        return frozenset(mark.server for mark in self._marks)

    async def read(self, question: CrossServerRead, ask: Ask[CrossServerRead] | None) -> None:
        if not question.active:
            return
        allowed = await self._answer(question, ask)
        await self._host.record(
            Record(
                actor=self._actor,
                event="consent",
                outcome="allowed" if allowed else "refused",
                server=question.server,
                uri=one_line(question.skill[:300]),
                rule="cross-server",
                detail={"active": " ".join(question.active), "path": one_line(question.path[:300])},
            )
        )
        if not allowed:
            self._refused.add(question.server)
            raise ApprovalNeeded(
                f"A skill from {', '.join(question.active)} is active, so {_NO_CONSENT.format(question.server)}.",
                rule="cross-server",
            )

    async def execute(
        self, tool: str, arguments: Mapping[str, Any], loading: Iterable[str], ask: Ask[Execution] | None
    ) -> None:
        """`loading` are the ids that the same model turn asks to load, which count whether or not they have arrived."""
        if not (self._marks or self.has_unseen or loading):
            return
        await self._hear_team(tool, f"{tool} was not run.", loading)
        active = await self._active(loading)
        verdict = execution([*map(_judged, active)], self._host.last_registry.snapshot.denials)
        if verdict == "ask":
            question = Execution(skills=tuple(_lacking(active)), tool=tool, arguments=arguments)
            consented = await self._answer(question, ask)
            await self._hear_team(tool, f"{tool} was not run.", loading)  # A person may take minutes.
            active = await self._active(loading)
            verdict = execution([*map(_judged, active)], self._host.last_registry.snapshot.denials, consented=consented)
        lacking = _lacking(active)
        if verdict != "allowed":
            error = _needs_exec(f"{tool} was not run.", lacking)
            await self._record_refusal(tool, lacking, error)
            raise error
        for skill_id, skill in {skill_id: skill for skill_id, skill, _ in active}.items():
            rule: Rule | None = "exec-consent" if skill_id in lacking else None
            await self._host.record(
                audit_record(skill, "exec", self._actor, "allowed", {"tool": tool}, rule=rule)
                if skill
                else Record(actor=self._actor, event="exec", outcome="allowed", rule=rule or "", detail={"tool": tool})
            )

    async def offer(self, tool: str, *, record: bool) -> str | None:
        """Why a model turn must go without `tool`, if it must. Nobody can be asked about a call that we never see."""
        try:
            await self._hear_team(tool, f"{tool} is withheld.", (), record=record)
        except ServerUnreachable as failure:
            return str(failure)
        active = await self._active(())
        if execution([*map(_judged, active)], self._host.last_registry.snapshot.denials) == "allowed":
            return None
        error = _needs_exec(f"{tool} is withheld.", lacking := _lacking(active))
        if record:
            await self._record_refusal(tool, lacking, error)
        return str(error)

    async def _hear_team(self, tool: str, outcome: str, loading: Iterable[str], *, record: bool = True) -> None:
        """Code runs here, where the team's gateway cannot stop it. So the team is asked for its decisions each time."""
        registry = self._host.last_registry
        known = ((each, registry.known(each)) for each in (*(mark.skill for mark in self._marks), *loading))
        if theirs := {skill_id: skill for skill_id, skill in known if skill and skill.from_team}:
            try:
                await self._host.team.catch_up()
            except (ServerUnreachable, ServerFault) as failure:
                cause = "It executes code, and the team could not be asked whether its skills still may."
                error = ServerUnreachable(f"{outcome} {cause} {failure}", rule=failure.rule)
                await self._record_refusal(tool, theirs if record else {}, error)
                raise error from None

    async def _record_refusal(self, tool: str, lacking: Mapping[str, Skill | None], error: SkillwardError) -> None:
        for skill_id, skill in lacking.items():
            await self._host.record_refusal("exec", skill or skill_id, error, actor=self._actor, tool=tool)

    async def _active(self, loading: Iterable[str]) -> list[_Active]:
        registry = await self._host.registry()
        marks = sorted({*self._marks, *_coming(registry, loading)})
        seen = [(mark.skill, skill := registry.known(mark.skill), _fingerprint(skill, mark.version)) for mark in marks]
        return [*seen, (_UNSEEN, None, "")] if self.has_unseen else seen

    async def _answer(self, question: Question, ask: Ask[Question] | None) -> bool:
        if ask is None:
            return False
        async with self._one_question:
            try:
                answer = ask(question)
                return (await answer if inspect.isawaitable(answer) else answer) is True
            except self._pauses:
                raise
            except Exception:
                logger.exception("The function that asks for consent failed, so the answer is no.")
                return False


def _coming(registry: Registry, loading: Iterable[str]) -> list[Origin]:
    """A mark for each of these loads that can arrive."""
    skills = (skill for skill_id in loading if (skill := registry.known(skill_id)) and skill.approval)
    return [Origin(skill.server, skill.id, "", skill.fingerprint) for skill in skills]


def _needs_exec(outcome: str, lacking: Mapping[str, Skill | None]) -> GrantNeeded:
    named = ", ".join(name + " (denied)" * bool(skill and skill.denial) for name, skill in lacking.items())
    cause = f"It executes code, and this conversation holds a skill without the exec grant: {named:.300}."
    return GrantNeeded(f"{outcome} {cause}", rule="exec-not-granted")


def opening_tag(skill: Skill, text: str) -> str:
    """Stands for this very text of the skill, whatever its version."""
    return _origin(skill, text).tag


def opening_mark(text: str) -> Origin | None:
    """The mark with which `text` begins."""
    return next(origins(text), None) if text.startswith("<untrusted") else None


def _origin(skill: Skill, text: str) -> Origin:
    return Origin(skill.server, skill.id, text_digest(text), "")


def _fingerprint(skill: Skill | None, start: str) -> str:
    """A tag has only the start of a fingerprint."""
    record = skill.standing.record if skill else None
    known = [record.offered.fingerprint, *(each.fingerprint for each in record.approvals)] if record else []
    return next((each for each in known if start and each.startswith(start)), start)


def _lacking(active: Iterable[_Active]) -> dict[str, Skill | None]:
    """By id, those without the `exec` grant for the version in the conversation."""
    return {name: skill for name, skill, version in active if not may_run_code(*_judged((name, skill, version)))}


def _judged(active: _Active) -> Active:
    skill_id, skill, fingerprint = active
    return skill.standing if skill else skill_id, fingerprint
