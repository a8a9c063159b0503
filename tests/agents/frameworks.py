"""Four frameworks behind one face, each in its real loop, with its real OpenAI client, before a scripted model."""

import inspect
import json
import re
import warnings
from itertools import count

import agent_framework
import agents
import httpx2
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from skillward.agents import langchain as for_langchain, openai_agents as for_openai, pydantic_ai as for_pydantic_ai

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The opentelemetry._logs module")  # Agent Framework's own import.
    from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient  # noqa: F401

    from skillward.agents import agent_framework as for_agent_framework

_ids = count()
agents.set_tracing_disabled(True)


class Script:
    """A model that plays `turns[prompt]`: lists of (name, arguments), or async functions that give one."""

    def __init__(self):
        self.turns, self.requests = {}, {}
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        self.client = AsyncOpenAI(base_url="http://model.invalid/v1", api_key="none", http_client=http, max_retries=0)

    async def _answer(self, request):
        body = json.loads(request.content)
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        assert len(set(names)) == len(names) <= 128
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in names)
        said = (message["content"] for message in reversed(body["messages"]) if message["role"] == "user")
        prompt = next(text for text in said if isinstance(text, str) and text in self.turns)
        self.requests.setdefault(prompt, []).append(body)
        turn = self.turns[prompt].pop(0) if self.turns[prompt] else []
        if inspect.iscoroutinefunction(turn):
            turn = await turn()
        calls = [
            {"index": index, "id": f"c{next(_ids)}", "type": "function"}
            | {
                "function": {
                    "name": name,
                    "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
                }
            }
            for index, (name, arguments) in enumerate(turn)
        ]
        message = {"role": "assistant"} | ({"tool_calls": calls} if calls else {"content": "Done."})
        choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        reply = {"id": f"r{next(_ids)}", "created": 1, "model": "script"}
        if not body.get("stream"):
            reply |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
            return httpx2.Response(200, json=reply)
        reply |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return httpx2.Response(200, text=events, headers={"content-type": "text/event-stream"})


class Seen:
    """What the model was sent in one run."""

    def __init__(self, prompt, requests):
        self.requests, self.text = requests, json.dumps(requests)
        self.definitions = [{t["function"]["name"]: t["function"] for t in r.get("tools", [])} for r in requests]
        self.tools = [set(definitions) for definitions in self.definitions]
        messages = requests[-1]["messages"]
        new = messages[[message.get("content") for message in messages].index(prompt) :]
        answers = {message["tool_call_id"]: message["content"] for message in new if message["role"] == "tool"}
        self.results = [answers[call["id"]] for message in new for call in message.get("tool_calls") or []]
        self.results = [each if isinstance(each, str) else json.dumps(each) for each in self.results]


class Framework:
    def __init__(self, host, *, tools=(), stream=False, confirmed=(), **options):
        """`confirmed` are tools that pause the run for the framework's own approval, which is then given."""
        self.script, self.stream = Script(), stream
        self.agent = self._build(host, tools, confirmed, options)

    async def play(self, *turns, conversation=None, saying=""):
        """One run. `conversation` is a dict in which to keep the history."""
        prompt = f"Request {next(_ids)}{saying and ' '}{saying}"
        self.script.turns[prompt] = list(turns)
        await self._run(prompt, {} if conversation is None else conversation)
        return Seen(prompt, self.script.requests[prompt])


class AgentFramework(Framework):
    def _build(self, host, tools, confirmed, options):
        client = OpenAIChatCompletionClient(model="script", async_client=self.script.client)
        tools = [*tools, *(agent_framework.tool(tool, approval_mode="always_require") for tool in confirmed)]
        skills = for_agent_framework.Skills(host, **options)
        return agent_framework.Agent(client, "Help.", tools=tools, context_providers=[skills])

    async def _run(self, prompt, conversation):
        # Through JSON, as a program that stores its sessions would.
        stored = conversation.get("session")
        session = agent_framework.AgentSession.from_dict(json.loads(stored)) if stored else self.agent.create_session()
        while prompt:
            answer = self.agent.run(prompt, session=session, stream=self.stream)
            response = await (answer.get_final_response() if self.stream else answer)
            approvals = [request.to_function_approval_response(True) for request in response.user_input_requests]
            prompt = approvals and agent_framework.Message("user", approvals)
        conversation["session"] = json.dumps(session.to_dict())


class PydanticAI(Framework):
    def _build(self, host, tools, confirmed, options):
        return pydantic_ai.Agent(
            OpenAIChatModel("script", provider=OpenAIProvider(openai_client=self.script.client)),
            instructions="Help.",
            tools=[*tools, *(pydantic_ai.Tool(tool, requires_approval=True) for tool in confirmed)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[for_pydantic_ai.Skills(host, **options)],
        )

    async def _run(self, prompt, conversation):
        async def drain(context, events):
            async for _ in events:
                pass

        approvals = None
        while prompt or approvals:
            result = await self.agent.run(
                prompt,
                message_history=pydantic_ai.ModelMessagesTypeAdapter.validate_json(conversation.get("history", "[]")),
                deferred_tool_results=approvals,
                event_stream_handler=drain if self.stream else None,
            )
            conversation["history"], prompt, approvals = result.all_messages_json(), None, None
            if not isinstance(result.output, str):
                waiting = {call.tool_call_id: True for call in result.output.approvals}
                approvals = pydantic_ai.DeferredToolResults(approvals=waiting)


class OpenAIAgents(Framework):
    CONFIG = agents.RunConfig(tool_not_found_behavior="return_error_to_model")

    def _build(self, host, tools, confirmed, options):
        return for_openai.SkillsAgent(
            name="helper",
            instructions="Help.",
            model=agents.OpenAIChatCompletionsModel("script", self.script.client),
            tools=[
                *map(agents.function_tool, tools),
                *(agents.function_tool(t, needs_approval=True) for t in confirmed),
            ],
            skills=for_openai.Skills(host, **options),
        )

    async def _run(self, prompt, conversation):
        given = [*json.loads(conversation.get("history", "[]")), {"role": "user", "content": prompt}]
        while True:
            if self.stream:
                result = agents.Runner.run_streamed(self.agent, given, run_config=self.CONFIG)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(self.agent, given, run_config=self.CONFIG)
            if not result.interruptions:
                break
            given = await for_openai.restore_state(self.agent, json.loads(result.to_state().to_string()))
            for waiting in given.get_interruptions():
                given.approve(waiting)
        conversation["history"] = json.dumps(result.to_input_list())


class LangChain(Framework):
    def _build(self, host, tools, confirmed, options):
        client = self.script.client
        model = ChatOpenAI(
            model="script",
            api_key="none",
            client=object(),
            async_client=client.chat.completions,
            root_async_client=client,
        )
        pausing = [HumanInTheLoopMiddleware({tool.__name__: True for tool in confirmed})] if confirmed else []
        for tool in tools:
            tool.__doc__ = tool.__doc__ or "A tool."
        middleware = [for_langchain.Skills(host, **options), *pausing]
        return lambda saver: create_agent(
            model, [*tools, *confirmed], system_prompt="Help.", middleware=middleware, checkpointer=saver
        )

    async def _run(self, prompt, conversation):
        graph = self.agent(conversation.setdefault("saver", InMemorySaver()))
        given, thread = {"messages": [("user", prompt)]}, {"configurable": {"thread_id": "1"}}
        while given:
            if self.stream:
                async for _ in graph.astream(given, thread, stream_mode="messages"):
                    pass
            else:
                await graph.ainvoke(given, thread)
            state = await graph.aget_state(thread)
            waiting = [each for pause in state.interrupts for each in pause.value["action_requests"]]
            given = waiting and Command(resume={"decisions": [{"type": "approve"}] * len(waiting)})
        conversation["history"] = str(state.values["messages"])


FRAMEWORKS = [AgentFramework, PydanticAI, OpenAIAgents, LangChain]
