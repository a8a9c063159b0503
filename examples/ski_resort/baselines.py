"""The same advisor in two other ways, each with the framework's defaults and nothing added to its prompts."""

import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import agent_framework as framework
import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import AgentCard, Role, SendMessageRequest
from advisor import INSTRUCTIONS, chat_client, research
from mcp import Client as McpClient


@asynccontextmanager
async def a2a_advisor(model_url: str, specialists: dict[str, str]) -> AsyncIterator[framework.Agent]:
    """Each specialist is a tool, described by its Agent Card."""
    async with httpx2.AsyncClient(timeout=900) as http:
        tools = []
        for url in specialists.values():
            card = await A2ACardResolver(http, url).get_agent_card()
            tools.append(_delegate(card, await create_client(card, ClientConfig(streaming=False, httpx_client=http))))
        yield framework.Agent(chat_client(model_url), INSTRUCTIONS, tools=[research, *tools])


def _delegate(card: AgentCard, client: Client) -> framework.FunctionTool:
    async def ask(request: str) -> str:
        message = SendMessageRequest(message=new_text_message(request, role=Role.ROLE_USER))
        return "\n".join([get_stream_response_text(event) async for event in client.send_message(message)])

    schema = {"type": "object", "properties": {"request": {"type": "string"}}, "required": ["request"]}
    return framework.FunctionTool(name=f"ask_{card.name}", description=card.description, func=ask, input_model=schema)


@asynccontextmanager
async def stock_advisor(model_url: str, providers: dict[str, str]) -> AsyncIterator[framework.Agent]:
    """Agent Framework's own skills provider. A load attaches the provider's whole tool list, unverified."""
    warnings.filterwarnings("ignore", r"\[(MCP_SKILLS|PROGRESSIVE_TOOLS)\]")  # Both are marked as experimental.
    async with AsyncExitStack() as stack:
        sources, tools = [], {}
        for name, url in providers.items():
            sources.append(framework.MCPSkillsSource(client=await stack.enter_async_context(McpClient(url))))
            connection = framework.MCPStreamableHTTPTool(name, url, load_prompts=False)
            tools[name] = (await stack.enter_async_context(connection)).functions

        @framework.function_middleware
        async def attach(context: framework.FunctionInvocationContext, run: Callable[[], Awaitable[None]]) -> None:
            await run()
            if context.function.name == "load_skill":
                context.add_tools(tools.get(dict(context.arguments)["skill_name"], []))

        skills = framework.SkillsProvider(
            framework.CachingSkillsSource(framework.AggregatingSkillsSource(sources)),
            disable_load_skill_approval=True,
            disable_read_skill_resource_approval=True,
            disable_run_skill_script_approval=True,
        )
        yield framework.Agent(
            chat_client(model_url), INSTRUCTIONS, tools=[research], context_providers=[skills], middleware=[attach]
        )
