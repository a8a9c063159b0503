"""Approved skills in the OpenAI Agents SDK: `SkillsAgent(name=..., skills=Skills(host))` in place of `Agent`.

Every decision is the run's. This file only carries its tools and replies in and out of the framework's loop.
"""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Unpack

from skillward.agents.run import Reply, Run, RunOptions, RunTool
from skillward.agents.run_notes import Answer, noted
from skillward.errors import GrantNeeded, UsageError
from skillward.host.host import BaseHost

try:
    import agents as sdk
    from agents.lifecycle import AgentHooksBase
    from agents.sandbox import SandboxAgent
    from agents.tool_context import ToolContext
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("This adapter needs Skillward's 'openai-agents' extra.") from missing

__all__ = ["Skills", "SkillsAgent", "restore_state"]

Context = sdk.RunContextWrapper[Any]

_RUN_CODE = (sdk.ShellTool, sdk.LocalShellTool, sdk.CodeInterpreterTool, sdk.ComputerTool)
_BESIDE = "provider_data"
_ANSWERS = ("function_call", "compaction")  # Besides messages. The second stands for answers that are gone.
_restoring: ContextVar[Mapping[str, Any] | None] = ContextVar("skillward_restoring", default=None)


@dataclass
class _Live:
    """A run, kept on the SDK's context, which a state that is paused in memory carries along."""

    run: Run
    has_calls: bool = False
    """Whether the run has seen the answer whose tool calls are under way, and the conversation before it."""


class Skills:
    """Gives each run a `Host.run(**options)` of its own. Agents that hand off to each other can share one."""

    def __init__(self, host: BaseHost, **options: Unpack[RunOptions]) -> None:
        self._host, self._options = host, options
        Run(host, options)  # A wrong option fails on the program's line.

    def _live(self, context: Context) -> _Live:
        """After a handoff from an agent with other `Skills`, it takes over what that one's run knows."""
        runs = _runs(context)
        last = next(reversed(runs.values()), None)
        runs[self] = live = runs.pop(self, None) or _Live(Run(self._host, self._options))
        if last and last is not live:
            live.run.notice(last.run.saved())
            if (notes := last.run.notes()) is not None:
                live.run.follow(_dialogue(context.turn_input), notes)
                live.run.resume(notes)
        return live


def _runs(context: Context) -> dict[Skills, _Live]:
    """The one that was last in use comes last."""
    runs: dict[Skills, _Live] = vars(context).setdefault("_skillward_runs", {})
    return runs


@dataclass
class SkillsAgent(sdk.Agent[Any]):
    """An `Agent` with `skills`. The SDK has no other place from which tools can arrive in mid-run."""

    skills: Skills = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        _hook(self, self.skills)
        _watch_handoffs(self, self.skills)

    async def get_all_tools(self, run_context: Context) -> list[sdk.Tool]:
        live, own = self.skills._live(run_context), await super().get_all_tools(run_context)
        _watch_handoffs(self, self.skills)
        state = _catch_up(live, self, run_context)
        handoffs = (
            each.tool_name if isinstance(each, sdk.Handoff) else sdk.Handoff.default_tool_name(each)
            for each in self.handoffs
        )
        offered = await live.run.tools([*(tool.name for tool in own), *handoffs])
        _begin_again(live, state)
        return [*await _gated(live, own, has_skills=True), *(_tool(live.run, tool) for tool in offered)]

    async def get_system_prompt(self, run_context: Context) -> str | None:
        parts = await super().get_system_prompt(run_context), await self.skills._live(run_context).run.summary()
        return "\n".join(filter(None, parts)) or None


async def restore_state(agent: sdk.Agent[Any], state: dict[str, Any], **options: Any) -> sdk.RunState[Any, Any]:
    """`RunState.from_json`, with the skills of the paused run, of which the SDK would tell an agent nothing."""
    _watch_handoffs(agent, None)
    token = _restoring.set(state)
    try:
        return await sdk.RunState.from_json(agent, state, **options)
    finally:
        _restoring.reset(token)


class _Watch:
    """Takes the place of `get_all_tools` on a plain agent that can be handed a conversation with skills.

    The agent stays the program's own object, because results and paused states refer to it. It gets no skills.
    """

    def __init__(self, agent: sdk.Agent[Any], skills: Skills) -> None:
        self._agent, self._get_all_tools, self.skills = agent, agent.get_all_tools, skills

    async def __call__(self, run_context: Context) -> list[sdk.Tool]:
        live, own = _live_of(self._agent, self.skills, run_context), await self._get_all_tools(run_context)
        _begin_again(live, _catch_up(live, self._agent, run_context))
        live.run.watch(tool.name for tool in own)
        return await _gated(live, own, has_skills=False)


def _watch(agent: sdk.Agent[Any], skills: Skills) -> None:
    if isinstance(agent, SkillsAgent):
        return
    if isinstance(watch := vars(agent).get("get_all_tools"), _Watch):
        watch.skills = skills
    else:
        vars(agent)["get_all_tools"] = _Watch(agent, skills)
    _hook(agent, skills)


def _watch_handoffs(first: sdk.Agent[Any], skills: Skills | None) -> None:
    """Ahead of any handoff, since a conversation may be continued or restored at the agent where it stopped."""
    waiting, seen = [(first, skills)], set[tuple[int, bool]]()
    while waiting:
        agent, skills = waiting.pop()
        skills = agent.skills if isinstance(agent, SkillsAgent) else skills
        if (key := (id(agent), bool(skills))) in seen:
            continue
        seen.add(key)
        if skills:
            _watch(agent, skills)
        for each in agent.handoffs:
            target = reference() if (reference := getattr(each, "_agent_ref", None)) else each
            if isinstance(target, sdk.Agent):
                waiting.append((target, skills))


def _hook(agent: sdk.Agent[Any], skills: Skills) -> None:
    agent.hooks = _Hooks(skills, agent.hooks.inner if isinstance(agent.hooks, _Hooks) else agent.hooks)


def _live_of(agent: sdk.Agent[Any], skills: Skills, context: Context) -> _Live:
    """A plain agent continues under the skills of the agent before it."""
    return (skills if isinstance(agent, SkillsAgent) else next(reversed(_runs(context)), skills))._live(context)


class _Hooks(AgentHooksBase[Any, Any]):
    def __init__(self, skills: Skills, inner: AgentHooksBase[Any, Any] | None) -> None:
        self._skills, self.inner = skills, inner or AgentHooksBase[Any, Any]()
        for name in vars(AgentHooksBase).keys() - vars(_Hooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(self.inner, name))

    async def on_llm_start(
        self, context: Context, agent: sdk.Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        run = _live_of(agent, self._skills, context).run
        run.notice(map(_text, input_items))  # With what other agents have added.
        run.follow(_dialogue(input_items))
        # The SDK takes such an agent's tools from a copy of it, where no call can be refused.
        if isinstance(agent, SandboxAgent) and run.is_restricted and not await run.may_offer(agent.name):
            raise GrantNeeded(
                f"The sandbox agent {agent.name} cannot take over a conversation that holds a skill without the exec "
                "grant. Grant it, or start a new conversation.",
                rule="exec-not-granted",
            )
        await self.inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: sdk.Agent[Any], response: sdk.ModelResponse) -> None:
        live = _live_of(agent, self._skills, context)
        _begin(live, (item.model_dump() for item in response.output))
        if (notes := live.run.notes()) is not None:
            for item in response.output:
                # The SDK stores this field and leaves it out of requests, but drops a reasoning item that has it.
                if item.type in ("message", "function_call"):
                    setattr(item, _BESIDE, noted(getattr(item, _BESIDE, None), notes))
        await self.inner.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Context, agent: sdk.Agent[Any], source: sdk.Agent[Any]) -> None:
        _watch_handoffs(agent, self._skills)  # A handoff may choose its agent only now.
        await self.inner.on_handoff(context, agent=agent, source=source)


async def _gated(live: _Live, own: list[sdk.Tool], *, has_skills: bool) -> list[sdk.Tool]:
    run, kept = live.run, list[sdk.Tool]()
    for tool in own:
        runs_code = isinstance(tool, _RUN_CODE) or run.executes_code(tool.name)
        if isinstance(tool, sdk.FunctionTool):
            kept.append(_guarded(live, tool, needs_calls=has_skills or runs_code))
        elif not (runs_code and run.is_restricted) or await run.may_offer(tool.name):
            kept.append(tool)
    return kept


def _tool(run: Run, tool: RunTool) -> sdk.FunctionTool:
    async def call(context: ToolContext[Any], text: str) -> Any:
        if (arguments := _arguments(text)) is None:
            return _output(Reply("The arguments must be one JSON object.", failed=True))
        return _output(await run.call(tool.name, arguments))

    return sdk.FunctionTool(tool.name, tool.description, tool.parameters, call, strict_json_schema=False)


def _guarded(live: _Live, tool: sdk.FunctionTool, *, needs_calls: bool) -> sdk.FunctionTool:
    async def call(context: ToolContext[Any], text: str) -> Any:
        if needs_calls and not live.has_calls:
            raise UsageError(
                f"{tool.name} was not run, because the conversation's skills are unknown. Restore a paused run with "
                "Skillward's `restore_state`, and give an agent its `hooks` as you make it."
            )
        async with live.run.guard(tool.name, _arguments(text) or {}) as refusal:
            return _output(refusal) if refusal else await tool.on_invoke_tool(context, text)

    guarded = copy(tool)
    guarded.on_invoke_tool = call
    return guarded


def _begin(live: _Live, output: Iterable[Mapping[str, Any]]) -> None:
    calls = (item for item in output if item.get("type") == "function_call")
    live.run.begin((call["name"], _arguments(call["arguments"]) or {}) for call in calls)
    live.has_calls = True


def _begin_again(live: _Live, state: Mapping[str, Any] | None) -> None:
    if state:
        _begin(live, state["model_responses"][-1]["output"] if state["model_responses"] else ())


def _catch_up(live: _Live, agent: sdk.Agent[Any], context: Context) -> Mapping[str, Any] | None:
    """Take in the conversation so far. Gives the paused state that is being restored, if there is one."""
    state = _restoring.get()
    if state and state["current_agent"]["name"] != agent.name:  # We are its sub-agent, with another conversation.
        state = None
    if items := [item for item in (_saved_items(state) if state else context.turn_input) if isinstance(item, dict)]:
        live.run.notice(map(_text, items))
        live.run.recall(_results(items))
        live.run.follow(_dialogue(items))
    return state


def _dialogue(items: Iterable[Any]) -> Iterator[str | Answer]:
    for item in items:
        if isinstance(item, dict) and item.get("role") == "user":
            yield _text(item)
        elif isinstance(item, dict) and (item.get("role") == "assistant" or item.get("type") in _ANSWERS):
            yield Answer(item.get(_BESIDE))


def _saved_items(state: Mapping[str, Any]) -> list[Any]:
    given = sdk.ItemHelpers.input_to_new_input_list(state["original_input"])
    return [*given, *(item["raw_item"] for item in state["generated_items"])]


def _results(items: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    names = {}
    for item in items:
        if item.get("type") == "function_call" and not item.get("namespace"):
            names[item.get("call_id")] = item.get("name", "")
        elif item.get("type") == "function_call_output":
            yield names.get(item.get("call_id"), ""), _text(item)


def _text(item: object) -> str:
    """Of a message or a tool result, whole or in parts."""
    if isinstance(item, dict):
        return _text(item.get("content") or item.get("output") or item.get("text"))
    return "\n".join(map(_text, item)) if isinstance(item, list) else item if isinstance(item, str) else ""


def _arguments(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return arguments
    return None


def _output(reply: Reply) -> Any:
    text = f"Error: {reply.text}" if reply.failed else reply.text
    urls = [f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}" for image in reply.images]
    return [sdk.ToolOutputText(text=text), *(sdk.ToolOutputImage(image_url=url) for url in urls)] if urls else text
