"""One agent run: the skills that it has loaded, and so the tools that its model may call. No framework is in sight.

A loop takes three steps for each model turn: `tools` before the request, `begin` with the calls in the answer, and
`call` or `guard` for each of them. A tool exists only after a verified, approved load, and only in its conversation.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypedDict

from skillward.agents import run_summary
from skillward.agents.run_names import ToolNames
from skillward.agents.run_notes import Answer, earlier
from skillward.agents.run_policy import Ask, CrossServerRead, Execution, RunPolicy
from skillward.agents.run_skills import RunSkills, keys_of
from skillward.agents.run_tools import LOADING, RunTool, bound_tool, loading_tool
from skillward.errors import (
    ServerUnreachable,
    SkillwardError,
    ToolRefused,
    UsageError,
)
from skillward.host.host import BaseHost
from skillward.model_tools.arguments import Find, Load, checked
from skillward.model_tools.results import Reply, reply_of, unreached
from skillward.skill.inert import one_line

__all__ = ["CrossServerRead", "Execution", "Reply", "Run", "RunOptions", "RunTool"]


_calling: ContextVar[RunPolicy | None] = ContextVar("skillward_calling_run", default=None)


class RunOptions(TypedDict, total=False):
    code_execution: Collection[str]
    """The names of the agent's own tools that execute code. By default, those with a usual name, such as `shell`."""
    ask_execution: Ask[Execution] | None
    ask_cross_server: Ask[CrossServerRead] | None
    """Each asks a person about one call, and allows it by returning True. Without one, the answer is no."""
    actor: str | None
    preload: bool
    """Whether to load, before the first model turn, the skills that the user's messages plainly ask for."""
    start: Collection[str]
    """The ids of skills to load before the first model turn, which may be manual-only."""


class Run:
    """From `Host.run`. One that is made inside another's `guard` is a sub-agent's, and inherits its restrictions."""

    def __init__(self, host: BaseHost, options: RunOptions, *, pauses: tuple[type[Exception], ...] = ()) -> None:
        """`pauses` are what a function that asks for consent may raise to pause the framework's run."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise UsageError(f"A run has no option {min(unknown)!r}. It takes {', '.join(RunOptions.__annotations__)}.")
        self._host, self._options = host, options
        self._actor = one_line(options.get("actor") or host.actor)
        self._policy = RunPolicy(host, self._actor, _calling.get(), pauses)
        self._names = ToolNames(options.get("code_execution"))
        self._skills = RunSkills(host, self._actor, self._policy, self._names, options.get("ask_cross_server"))
        self._asked: list[str] = []
        self._preloads = bool(options.get("preload"))
        self._start = [start] if isinstance(start := options.get("start") or (), str) else [*start]
        if not all(isinstance(skill_id, str) for skill_id in self._start):
            raise UsageError("`start` takes the ids of skills, not the skills.")
        self._leaves_notes = self._preloads or bool(self._start)
        self._has_followed = self._has_begun = False
        self._withheld: dict[str, str] = {}

    @property
    def loaded(self) -> tuple[str, ...]:
        """The ids of the skills that this run has loaded, or has kept from an earlier one."""
        return tuple(sorted(self._skills.loaded))

    async def summary(self) -> str:
        """For the model's instructions, after a first `tools` has settled their names. Empty with no approved skill."""
        load, find = self._names.of(("", "load_skill")), self._names.of(("", "find_skills"))
        listed = await run_summary.with_preloaded(self._host, await self._skills.preloaded(), load=load, find=find)
        return "\n".join(filter(None, (listed, *self._skills.lapsed.values(), *self._withheld.values())))

    def notice(self, texts: Iterable[str]) -> None:
        """Take in earlier messages, whoever wrote them. A skill's text there closes the gates, and gives no tool."""
        self._policy.notice([texts] if isinstance(texts, str) else texts)

    def notice_unseen(self) -> None:
        """Take in that the conversation has earlier messages which only the provider holds. Code then needs consent."""
        self._policy.has_unseen = True

    def recall(self, results: Iterable[tuple[str, str]]) -> None:
        """Take in earlier tool results, oldest first, each after its tool's name. `tools` keeps their loads."""
        results = [*results]
        self._policy.notice(text for _, text in results)
        self._skills.history.recall(results)

    def asked(self, messages: Iterable[str]) -> None:
        """Take in the user's new messages, oldest first, for the `preload` option. Before the first `tools`."""
        self._asked = [messages] if isinstance(messages, str) else [*messages]

    def follow(self, messages: Iterable[str | Answer], kept: list[str] | None = None) -> None:
        """For adapters: take in the user's texts and the model's answers, oldest first, with the `notes` on those.

        `kept` are the latest notes, where the adapter has a better place for them than the messages.
        """
        found = earlier(messages, kept)
        self._policy.notice(found.lines)
        self._leaves_notes |= found.notes is not None
        if self._has_followed:
            return
        self._has_followed, self._asked = True, found.unsearched
        self.resume(found.notes or ())
        if self._preloads and found.has_answers and found.notes is None:  # Anything may have been preloaded for them.
            self.notice_unseen()

    def notes(self) -> list[str] | None:
        """For adapters: what to keep with the model's answer. None where the messages themselves tell everything."""
        return [*self._policy.saved(), *self._skills.history.saved_preloads()] if self._leaves_notes else None

    def saved(self) -> list[str]:
        """For the next run's `resume`, where the messages do not tell everything or a provider keeps them."""
        history = self._skills.history
        return [*self._policy.saved(), *history.saved_preloads(), *history.saved_loads()]

    def resume(self, saved: Iterable[str]) -> None:
        """Continue from an earlier run's `saved()`. Give it nothing that a user or a model could have written."""
        saved = [saved] if isinstance(saved, str) else [*saved]
        self._policy.notice(saved)
        self._skills.history.resume(saved)

    async def tools(self, own: Iterable[str] = (), *, code_execution: Iterable[str] = ()) -> list[RunTool]:
        """What to offer on the next model turn, beside the agent's `own` tools, whose names are never taken.

        `code_execution` are those of them which a framework knows to execute code, beside the ones in the option.
        """
        self._names.executing.update(code_execution)
        self._names.take_own(own)
        is_first, self._has_begun = not self._has_begun, True
        if is_first and self._start:
            await self._skills.start(self._start)
        await self._skills.keep_earlier()
        if is_first and self._preloads:
            await self._skills.preload(self._asked)
        summary = await run_summary.summary(self._host)
        wanted = {
            "find_skills": summary.skills and not summary.whole,
            "load_skill": summary.skills,
            "read_skill_file": self._skills.have_more_to_read(),
        }
        bound = dict(self._skills.bound())
        return [
            *(loading_tool(kind, self._names.of(("", kind))) for kind in LOADING if wanted[kind]),
            *(bound_tool(bound[key].tools[key[1]], self._names.of(key)) for key in sorted(bound)),
        ]

    def begin(self, calls: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Take in the names and arguments of one model turn's calls, so that their order cannot change a decision.

        The model chose these loads before it had read any of them, so they need no consent on each other's account.
        """
        ids = (arguments.get("id") for name, arguments in calls if self._names.keys.get(name) == ("", "load_skill"))
        self._skills.expect([skill_id for skill_id in ids if isinstance(skill_id, str)])
        self._names.warn_of_unmatched()

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Call one of `tools`. A refusal is a failed reply, on which the model can act."""
        server = ""
        try:
            if name not in self._names.keys:
                refusal = self._no_tool(name)
                await self._host.record_refusal("call", "", refusal, actor=self._actor, tool=name[:100])
                raise refusal
            server, tool = key = self._names.keys[name]
            if server:
                # With no approval left in force, the host is still asked: it gives the reason, and records it.
                holders = [each for each in self._skills.loaded.values() if key in keys_of(each)]
                loaded = dict(self._skills.bound()).get(key) or next(iter(holders), None)
                if not loaded:
                    raise ToolRefused(f"{name} no longer belongs to a loaded skill.")
                return reply_of(
                    await self._host.call(loaded, tool, dict(arguments), actor=self._actor), self._host.limits
                )
            match checked(tool, arguments, LOADING[tool]):
                case Find(query, limit):
                    return Reply(await run_summary.search(self._host, query, limit))
                case Load(skill_id):
                    return await self._skills.load(skill_id)
                case read:
                    return await self._skills.read(read)
        except ServerUnreachable as error:
            return Reply(unreached(name, error, may_have_run=bool(server)), failed=True)
        except SkillwardError as error:
            return Reply(str(error), failed=True)

    def answers(self, name: str) -> bool:
        """Whether a call of a tool that is not on offer was meant for a skill, so that `call` can say what to do."""
        meant = name in self._names.keys or any(name == tool for _, tool in self._names.keys.values())
        server = "_" in name and name.partition("_")[0] in self._host.last_registry.servers
        return name not in self._names.own and (meant or server)

    def _no_tool(self, name: str) -> ToolRefused:
        prefixed = " or ".join(self._names.of(key) for key in sorted(dict(self._skills.bound())) if key[1] == name)
        label = name.partition("_")[0]
        loaded = self._skills.loaded.values()
        if prefixed:
            advice = f"Call it as {prefixed}."
        elif self._skills.lapsed:
            advice = " ".join(self._skills.lapsed.values())
        elif any(label in (each.skill.server, *each.tool_servers.values()) for each in loaded):
            advice = "No loaded skill comes with it. Use the tools that you are offered."
        else:
            advice = "Load its skill first."
        return ToolRefused(f"There is no tool {name!r:.100}. {advice}")

    def watch(self, tools: Iterable[str]) -> None:
        """For adapters: take in the tools of an agent that shares the conversation, and gets no skills of its own."""
        self._names.find_executing(frozenset(tools))

    @property
    def is_restricted(self) -> bool:
        """Whether any skill is active, or may be."""
        return bool(self._policy.skills()) or self._policy.has_unseen

    def executes_code(self, name: str) -> bool:
        """Whether this tool of the agent counts as executing code, so that its calls must go through `guard`."""
        return name in self._names.executing

    async def may_offer(self, name: str) -> bool:
        """After `tools`, of a tool that executes code where `guard` cannot stop it, such as a hosted interpreter."""
        if refusal := await self._policy.offer(name, record=name not in self._withheld):
            self._withheld[name] = refusal
        else:
            self._withheld.pop(name, None)
        return not refusal

    @asynccontextmanager
    async def guard(self, name: str, arguments: Mapping[str, Any]) -> AsyncIterator[Reply | None]:
        """Around each call of the agent's own tools. If it gives a refusal, send that and do not run the tool."""
        refusal, inherited = None, self._policy
        try:
            loading = await self._skills.expected()
            inherited = await self._policy.for_sub_agents(loading)
            if name in self._names.executing:
                await self._policy.execute(name, arguments, loading, self._options.get("ask_execution"))
        except SkillwardError as error:
            refusal = Reply(str(error), failed=True)
        token = _calling.set(inherited)
        try:
            yield refusal
        finally:
            _calling.reset(token)
