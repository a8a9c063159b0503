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
from skillward.errors import UsageError
from skillward.host.host import BaseHost

try:
    import agents as sdk
    from agents.lifecycle import AgentHooksBase
    from agents.tool_context import ToolContext
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("This adapter needs Skillward's 'openai-agents' extra.") from missing

__all__ = ["Skills", "SkillsAgent", "restore_state"]

Context = sdk.RunContextWrapper[Any]

_RUN_CODE = (sdk.ShellTool, sdk.LocalShellTool, sdk.CodeInterpreterTool, sdk.ComputerTool)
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
        runs: dict[Skills, _Live] = vars(context).setdefault("_skillward_runs", {})
        if self not in runs:
            runs[self] = _Live(Run(self._host, self._options))
        return runs[self]


@dataclass
class SkillsAgent(sdk.Agent[Any]):
    """An `Agent` with `skills`. The SDK has no other place from which tools can arrive in mid-run."""

    skills: Skills = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        self.hooks = _Hooks(self.skills, self.hooks.inner if isinstance(self.hooks, _Hooks) else self.hooks)

    async def get_all_tools(self, run_context: Context) -> list[sdk.Tool]:
        live, own = self.skills._live(run_context), await super().get_all_tools(run_context)
        run, state = live.run, _restoring.get()
        if state and state["current_agent"]["name"] != self.name:  # We are its sub-agent, with another conversation.
            state = None
        _take_in(run, _saved_items(state) if state else run_context.turn_input)
        handoffs = (
            each.tool_name if isinstance(each, sdk.Handoff) else sdk.Handoff.default_tool_name(each)
            for each in self.handoffs
        )
        offered = await run.tools([*(tool.name for tool in own), *handoffs])
        if state:
            _begin(live, state["model_responses"][-1]["output"] if state["model_responses"] else ())
        kept: list[sdk.Tool] = []
        for tool in own:
            if isinstance(tool, sdk.FunctionTool):
                kept.append(_guarded(live, tool))
            elif not (isinstance(tool, _RUN_CODE) or run.executes_code(tool.name)) or await run.may_offer(tool.name):
                kept.append(tool)
        return [*kept, *(_tool(run, tool) for tool in offered)]

    async def get_system_prompt(self, run_context: Context) -> str | None:
        parts = await super().get_system_prompt(run_context), await self.skills._live(run_context).run.summary()
        return "\n".join(filter(None, parts)) or None


async def restore_state(agent: sdk.Agent[Any], state: dict[str, Any], **options: Any) -> sdk.RunState[Any, Any]:
    """`RunState.from_json`, with the skills of the paused run, of which the SDK would tell an agent nothing."""
    token = _restoring.set(state)
    try:
        return await sdk.RunState.from_json(agent, state, **options)
    finally:
        _restoring.reset(token)


class _Hooks(AgentHooksBase[Any, Any]):
    def __init__(self, skills: Skills, inner: AgentHooksBase[Any, Any] | None) -> None:
        self._skills, self.inner = skills, inner or AgentHooksBase[Any, Any]()
        for name in vars(AgentHooksBase).keys() - vars(_Hooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(self.inner, name))

    async def on_llm_start(
        self, context: Context, agent: sdk.Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self._skills._live(context).run.notice(map(_text, input_items))  # With what other agents have added.
        await self.inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: sdk.Agent[Any], response: sdk.ModelResponse) -> None:
        _begin(self._skills._live(context), (item.model_dump() for item in response.output))
        await self.inner.on_llm_end(context, agent, response)


def _tool(run: Run, tool: RunTool) -> sdk.FunctionTool:
    async def call(context: ToolContext[Any], text: str) -> Any:
        if (arguments := _arguments(text)) is None:
            return _output(Reply("The arguments must be one JSON object.", failed=True))
        return _output(await run.call(tool.name, arguments))

    return sdk.FunctionTool(tool.name, tool.description, tool.parameters, call, strict_json_schema=False)


def _guarded(live: _Live, tool: sdk.FunctionTool) -> sdk.FunctionTool:
    async def call(context: ToolContext[Any], text: str) -> Any:
        if not live.has_calls:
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


def _take_in(run: Run, items: Iterable[Any]) -> None:
    items = [item for item in items if isinstance(item, dict)]
    run.notice(map(_text, items))
    run.recall(_results(items))
    run.asked(_text(item) for item in items if item.get("role") == "user")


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
