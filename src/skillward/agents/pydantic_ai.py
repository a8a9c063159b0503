"""Approved skills in Pydantic AI: `Agent(model, capabilities=[Skills(host)])`.

Every decision is the run's. This file only carries its tools and replies in and out of the framework's loop.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

from pydantic_core import SchemaValidator, core_schema

from skillward.agents.run import Run, RunOptions
from skillward.agents.run_notes import Answer, noted
from skillward.host.host import BaseHost

try:
    from pydantic_ai import (
        BinaryContent,
        ModelMessage,
        ModelResponse,
        RunContext,
        ToolDefinition,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("This adapter needs Skillward's 'pydantic-ai' extra.") from missing

__all__ = ["Skills"]

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # The host checks arguments against the approved schema.
_RUN_CODE = ("code_execution", "computer")
_CONTINUING = ("_previous_response_id", "_conversation_id", "_previous_interaction_id")  # After the provider's name.
_OUTPUT_TOOL = "final_result"  # A toolset does not see the output tools, whose names it must not take either.


class Skills(AbstractCapability[Any]):
    """Gives each run of an agent a `Host.run(**options)` of its own."""

    def __init__(self, host: BaseHost, **options: Unpack[RunOptions]) -> None:
        self._host, self._options = host, options
        self._run = Run(host, options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A live host cannot come from an agent spec."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        fresh = copy(self)
        fresh._run = Run(self._host, self._options, pauses=(ApprovalRequired, CallDeferred))
        return fresh

    def get_instructions(self) -> Callable[[], Awaitable[str]]:
        return self._run.summary

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self._run)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        settings = {**(request_context.model.settings or {}), **(request_context.model_settings or {})}
        # With "auto" the id comes from the messages, which we have.
        if any(key.endswith(_CONTINUING) and value not in (None, "auto") for key, value in settings.items()):
            self._run.notice_unseen()
        if (notes := self._run.notes()) is not None:  # `run_stream` gives its last answer to no hook.
            ctx.messages[-1].metadata = noted(ctx.messages[-1].metadata, notes)
        given = request_context.model_request_parameters
        kept = [
            tool for tool in given.native_tools if tool.kind not in _RUN_CODE or await self._run.may_offer(tool.kind)
        ]
        return replace(request_context, model_request_parameters=replace(given, native_tools=kept))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._run.notice(_texts(request_context.messages))
        self._run.begin((call.tool_name, call.args_as_dict()) for call in response.tool_calls)
        if (notes := self._run.notes()) is not None:
            response.metadata = noted(response.metadata, notes)
        if (manager := ctx.tool_manager) and manager.tools is not None:
            # For this answer alone. The framework would end the run on a second call of a tool that it does not know.
            for name in {call.tool_name for call in response.tool_calls} - manager.tools.keys():
                if self._run.answers(name) and name != _OUTPUT_TOOL:
                    manager.tools[name] = _tool(_Toolset(FunctionToolset(), self._run), ToolDefinition(name=name))
        return response


@dataclass
class _Toolset(WrapperToolset[Any]):
    run: Run

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        self.run.notice(_texts(ctx.messages))  # A run that resumes deferred calls makes them before any model turn.
        self.run.recall(_results(ctx.messages))
        self.run.follow([*_dialogue(ctx.messages), _said(ctx.prompt or "")])
        tools = dict(await self.wrapped.get_tools(ctx))
        for tool in await self.run.tools([*tools, _OUTPUT_TOOL]):
            definition = ToolDefinition(
                name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
            )
            tools[tool.name] = _tool(self, definition)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if isinstance(tool, _Tool):
            reply = await self.run.call(name, tool_args)
        else:
            async with self.run.guard(name, tool_args) as refusal:
                if not refusal:
                    return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            reply = refusal
        if reply.failed:
            raise ToolFailed(reply.text)
        images = [BinaryContent(image.data, media_type=image.media_type) for image in reply.images]
        return [reply.text, *images] if images else reply.text


class _Tool(ToolsetTool[Any]):
    """One of the run's tools."""


def _tool(toolset: _Toolset, definition: ToolDefinition) -> _Tool:
    return _Tool(toolset=toolset, tool_def=definition, max_retries=3, args_validator=_ANY_OBJECT)


def _results(messages: Iterable[ModelMessage]) -> Iterator[tuple[str, str]]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and isinstance(part.content, str):
                yield part.tool_name, part.content


def _dialogue(messages: Iterable[ModelMessage]) -> Iterator[str | Answer]:
    """A tool can add a user's part to the message that has its result."""
    for message in messages:
        if not any(isinstance(part, ToolReturnPart) for part in message.parts):
            yield from (_said(part.content) for part in message.parts if isinstance(part, UserPromptPart))
        if (answer := Answer(message.metadata)).notes is not None or isinstance(message, ModelResponse):
            yield answer


def _said(content: str | Iterable[object]) -> str:
    return content if isinstance(content, str) else " ".join(each for each in content if isinstance(each, str))


def _texts(messages: Iterable[ModelMessage]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            content = getattr(part, "content", None)
            yield from (text for text in (content if isinstance(content, list) else [content]) if isinstance(text, str))
