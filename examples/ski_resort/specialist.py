"""The same service as an A2A agent, with a model loop of its own and the skill's text as its instructions."""

import sys

import yaml
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from advisor import chat_client
from agent_framework import Agent
from processes import serve
from resort import PROVIDERS, SKILLS
from starlette.applications import Starlette


class Specialist(AgentExecutor):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        answer = await self.agent.run(context.get_user_input())
        await event_queue.enqueue_event(new_text_message(answer.text or "No answer."))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """An answer is one message, so there is no task to cancel."""


def specialist(name: str, model_url: str, url: str) -> Starlette:
    _, fields, instructions = (SKILLS / name / "SKILL.md").read_text("utf-8").split("---\n", 2)
    description = yaml.safe_load(fields)["description"]
    card = AgentCard(
        name=name,
        description=description,
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id=name, name=name, description=description, tags=["skiing"])],
    )
    agent = Agent(chat_client(model_url), instructions, tools=PROVIDERS[name])
    handler = DefaultRequestHandler(Specialist(agent), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


if __name__ == "__main__":
    serve(lambda url: specialist(sys.argv[1], sys.argv[2], url))
