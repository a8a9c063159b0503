"""Approved skills in LangChain's agents, which are LangGraph graphs: `create_agent(model, middleware=[Skills(host)])`.

Every decision is the run's. This file only carries its tools and replies in and out of the framework's loop.
"""

import base64
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypedDict, Unpack

from skillward.agents.run import Reply, Run, RunOptions
from skillward.agents.run_notes import Answer, noted
from skillward.agents.run_tools import hosted_code_type, names_of
from skillward.host.host import BaseHost

try:
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        ToolCallRequest,
        hook_config,
    )
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain.messages import AIMessage, SystemMessage, ToolCall, ToolMessage
    from langchain_core.messages import BaseMessage
    from langgraph.channels import UntrackedValue
    from langgraph.errors import GraphBubbleUp
    from langgraph.runtime import Runtime
    from langgraph.types import Command
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("This adapter needs Skillward's 'langchain' extra.") from missing

__all__ = ["Skills"]


class _Turn(TypedDict):
    """Of the latest model request."""

    active: list[str]
    """Keeps the gates shut after a summary has taken the place of a skill's text."""
    notes: NotRequired[list[str] | None]
    own: list[str]
    offered: list[str]


class _State(AgentState[Any]):
    skillward_turn: NotRequired[Annotated[_Turn, PrivateStateAttr]]
    skillward_run: NotRequired[Annotated[Run | None, UntrackedValue, PrivateStateAttr]]
    """No checkpoint holds it, so a graph that resumes after an interrupt makes another from the rest."""


class Skills(AgentMiddleware[_State, Any]):
    """Gives each run of an agent a `Host.run(**options)` of its own. Run the agent with `ainvoke` or `astream`."""

    state_schema = _State

    def __init__(self, host: BaseHost, **options: Unpack[RunOptions]) -> None:
        self._host, self._options = host, options
        Run(host, options)  # A wrong option fails on the program's line.

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        state: Mapping[str, Any] = request.state
        run, own = state.get("skillward_run") or self._new_run(state), names_of(request.tools)
        _take_in(run, request.messages, state)
        offered = await run.tools(own)
        kept = [t for t in request.tools if not (kind := hosted_code_type(t)) or await run.may_offer(kind)]
        functions = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in offered)
        request = request.override(tools=[*kept, *({"type": "function", "function": f} for f in functions)])
        if summary := await run.summary():
            request = request.override(system_message=_extended(request.system_message, summary))
        response = await handler(request)
        run.begin(_calls(response.result))
        notes = run.notes()
        for message in response.result:  # For a program that has no checkpointer, and passes the messages on itself.
            if notes is not None and isinstance(message, AIMessage):
                message.response_metadata = noted(message.response_metadata, notes)
        turn = _Turn(active=run.saved(), notes=notes, own=own, offered=[tool.name for tool in offered])
        return ExtendedModelResponse(response, Command(update={"skillward_run": run, "skillward_turn": turn}))

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Arguments that are not JSON would end the run. On its next turn, the model is told what was wrong."""
        last = state["messages"][-1]
        if isinstance(last, AIMessage) and not last.tool_calls and "skillward_turn" in state:
            ours = state["skillward_turn"]["offered"]
            return {"jump_to": "model"} if any(call["name"] in ours for call in last.invalid_tool_calls) else None
        return None

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
    ) -> ToolMessage | Command[Any]:
        call, state = request.tool_call, request.state
        turn = state.get("skillward_turn") or _Turn(active=[], own=[], offered=[])
        if not (run := state.get("skillward_run")):
            _take_in(run := self._new_run(state), state["messages"], state)
            await run.tools(turn["own"])
            run.begin(_calls(state["messages"]))
        if call["name"] in turn["offered"] or (request.tool is None and run.answers(call["name"])):
            return _message(call, await run.call(call["name"], call["args"]))
        async with run.guard(call["name"], call["args"]) as refusal:
            return _message(call, refusal) if refusal else await handler(request)

    def _new_run(self, state: Mapping[str, Any]) -> Run:
        run = Run(self._host, self._options, pauses=(GraphBubbleUp,))
        run.notice(state.get("skillward_turn", {}).get("active", ()))
        return run


def _take_in(run: Run, messages: Sequence[BaseMessage], state: Mapping[str, Any]) -> None:
    run.notice(message.text for message in messages)
    run.recall(_results(messages))
    spoken = (message for message in messages if message.type == "human" or isinstance(message, AIMessage))
    dialogue = (Answer(each.response_metadata) if isinstance(each, AIMessage) else each.text for each in spoken)
    run.follow(dialogue, state.get("skillward_turn", {}).get("notes"))


def _results(messages: Iterable[BaseMessage]) -> Iterator[tuple[str, str]]:
    names: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            names |= {call["id"]: call["name"] for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            yield names.get(message.tool_call_id, ""), message.text


def _calls(messages: Sequence[BaseMessage]) -> list[tuple[str, dict[str, Any]]]:
    """Those of the model's latest answer."""
    calls = next((each.tool_calls for each in reversed(messages) if isinstance(each, AIMessage)), [])
    return [(call["name"], call["args"]) for call in calls]


def _extended(system: SystemMessage | None, summary: str) -> SystemMessage:
    if system is None:
        return SystemMessage(summary)
    given = system.content
    content = f"{given}\n{summary}" if isinstance(given, str) else [*given, {"type": "text", "text": summary}]
    return system.model_copy(update={"content": content})


def _message(call: ToolCall, reply: Reply) -> ToolMessage:
    text = f"Error: {reply.text}" if reply.failed else reply.text  # Not every provider is told the status.
    images = [
        {"type": "image", "base64": base64.b64encode(image.data).decode(), "mime_type": image.media_type}
        for image in reply.images
    ]
    return ToolMessage(
        [{"type": "text", "text": text}, *images] if images else text,
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if reply.failed else "success",
    )
