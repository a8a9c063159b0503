"""Approved skills in Microsoft Agent Framework: `Agent(client, context_providers=[Skills(host)])`.

Every decision is the run's. This file only carries its tools and replies in and out of the framework's loop.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack, cast

from skillward.agents.run import Reply, Run, RunOptions, RunTool
from skillward.agents.run_notes import Answer, noted
from skillward.agents.run_tools import hosted_code_type, names_of
from skillward.host.host import BaseHost

try:
    import agent_framework as framework
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("This adapter needs Skillward's 'agent-framework' extra.") from missing

__all__ = ["Skills"]

Next = Callable[[], Awaitable[None]]


class Skills(framework.ContextProvider):
    """Gives each run of an agent a `Host.run(**options)` of its own."""

    def __init__(self, host: BaseHost, **options: Unpack[RunOptions]) -> None:
        super().__init__("skillward")
        self._host, self._options = host, options
        Run(host, options)  # A wrong option fails on the program's line.

    async def before_run(
        self,
        *,
        agent: framework.SupportsAgentRun,
        session: framework.AgentSession,
        context: framework.SessionContext,
        state: dict[str, Any],
    ) -> None:
        run = Run(self._host, self._options)
        # A run that resumes after a tool approval calls tools before its first model turn.
        run.notice([*state.get("active", ()), *_texts(context.get_messages(include_input=True))])
        run.resume(state.get("latest", ()))
        run.follow(_dialogue(context.get_messages(include_input=True)), state.get("notes"))
        own = [*getattr(agent, "default_options", {}).get("tools", ()), *context.tools]
        context.extend_tools(self.source_id, [_Tool(run, tool) for tool in await _offered(run, own)])
        _save(run, state)
        if summary := await run.summary():
            context.extend_instructions(self.source_id, summary)
        context.extend_middleware(self.source_id, [_Turn(run, summary), _Guard(run, state)])
        context.metadata[self.source_id] = run

    async def after_run(
        self,
        *,
        agent: framework.SupportsAgentRun,
        session: framework.AgentSession,
        context: framework.SessionContext,
        state: dict[str, Any],
    ) -> None:
        """Only now are its loads part of the history. Those of a cancelled run never reach the model."""
        run = context.metadata[self.source_id]
        state["latest"] = run.saved()
        if (notes := run.notes()) is not None and context.response:
            for message in context.response.messages:  # For a program that has no session, and passes them on itself.
                if message.role == "assistant":
                    message.additional_properties = noted(message.additional_properties, notes)


class _Tool(framework.FunctionTool):
    def __init__(self, run: Run, tool: RunTool) -> None:
        async def call(**arguments: Any) -> list[framework.Content]:
            return _contents(await run.call(tool.name, arguments))

        super().__init__(name=tool.name, description=tool.description, func=call, input_model=tool.parameters)

    def _prepare_arguments(self, arguments: Any) -> dict[str, Any]:
        """The run checks them, since the framework would not tell the model what is wrong."""
        return dict(arguments) if isinstance(arguments, dict) else super()._prepare_arguments(arguments)

    def __call__(self, /, *args: Any, **arguments: Any) -> Any:
        """The framework's own method fails on an argument that is named `self`."""
        return cast(Callable[..., Any], self.func)(*args, **arguments)


class _Turn(framework.ChatMiddleware):
    def __init__(self, run: Run, summary: str) -> None:
        self._run, self._summary = run, summary
        self._live: list[Any] = []
        self._withheld: list[Any] = []

    async def process(self, context: framework.ChatContext, call_next: Next) -> None:
        self._run.notice(_texts(context.messages))
        self._run.recall(_results(context.messages))
        # The loop looks calls up in this very list, which belongs to one run.
        self._live = live = cast(dict[str, Any], context.options).get("tools") or []
        own = [*(tool for tool in live if not isinstance(tool, _Tool)), *self._withheld]
        offered = await _offered(self._run, own)
        self._withheld = [t for t in own if (kind := hosted_code_type(t)) and not await self._run.may_offer(kind)]
        live[:] = [*(t for t in own if t not in self._withheld), *(_Tool(self._run, tool) for tool in offered)]
        if live:
            cast(dict[str, Any], context.options)["tools"] = live
        options = context.options or {}
        if (summary := await self._run.summary()) != self._summary:  # The framework asks for instructions only once.
            context.options = {**options, "instructions": _renewed(options.get("instructions"), self._summary, summary)}
        if context.stream:
            context.stream_result_hooks.append(self._begin)
        await call_next()
        if isinstance(context.result, framework.ChatResponse):
            self._begin(context.result)

    def _begin(self, response: framework.ChatResponse[Any]) -> framework.ChatResponse[Any]:
        calls = [item for message in response.messages for item in message.contents if item.type == "function_call"]
        self._run.begin((call.name or "", call.parse_arguments() or {}) for call in calls)
        # For this answer alone. The framework would take every tool away after three calls that it does not know.
        unknown = filter(self._run.answers, {call.name or "" for call in calls} - {*names_of(self._live)})
        self._live += [_Tool(self._run, RunTool(name, "", {"type": "object"})) for name in unknown]
        return response


class _Guard(framework.FunctionMiddleware):
    def __init__(self, run: Run, state: dict[str, Any]) -> None:
        self._run, self._state = run, state

    async def process(self, context: framework.FunctionInvocationContext, call_next: Next) -> None:
        async with self._run.guard(context.function.name, dict(context.arguments)) as refusal:
            if refusal:
                context.result = _contents(refusal)
            else:
                await call_next()
        _save(self._run, self._state)


async def _offered(run: Run, own: list[Any]) -> list[RunTool]:
    shells = [tool for tool in own if isinstance(tool, framework.FunctionTool) and tool.kind == "shell"]
    return await run.tools(names_of(own), code_execution=names_of(shells))


def _save(run: Run, state: dict[str, Any]) -> None:
    """In the session, since a service may keep the history where no later run can read it."""
    state["active"] = sorted({*state.get("active", ()), *run.saved()})
    if (notes := run.notes()) is not None:
        state["notes"] = notes


def _renewed(instructions: Any, old: str, new: str) -> Any:
    """With the `new` summary in place of the `old`. Some clients take a list of blocks."""
    if not instructions:
        return new
    if isinstance(instructions, str):
        return instructions.replace(old, new) if old else f"{instructions}\n{new}"
    blocks = [instructions] if isinstance(instructions, Mapping) else [*instructions]
    return [each.replace(old, new) if isinstance(each, str) else each for each in blocks] if old else [*blocks, new]


def _dialogue(messages: Iterable[framework.Message]) -> Iterator[str | Answer]:
    for message in messages:
        if message.role == "assistant":
            yield Answer(message.additional_properties)
        elif message.role == "user":
            yield message.text


def _contents(reply: Reply) -> list[framework.Content]:
    text = framework.Content.from_text(f"Error: {reply.text}" if reply.failed else reply.text)
    return [text, *(framework.Content.from_data(image.data, image.media_type) for image in reply.images)]


def _results(messages: Iterable[framework.Message]) -> Iterator[tuple[str, str]]:
    names = {}
    for message in messages:
        for content in message.contents:
            if content.type == "function_call" and message.role == "assistant":
                names[content.call_id] = content.name or ""
            elif content.type == "function_result" and message.role == "tool" and isinstance(content.result, str):
                yield names.get(content.call_id, ""), content.result


def _texts(messages: Iterable[framework.Message]) -> Iterator[str]:
    for message in messages:
        for content in message.contents:
            yield from (text for text in (content.text, content.result) if isinstance(text, str))
