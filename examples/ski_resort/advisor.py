"""The ski advisor: one agent, which loads the providers' skills and calls their tools itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from agent_framework import Agent
from agent_framework_openai import OpenAIChatCompletionClient

from skillward import Host
from skillward.agents.agent_framework import Skills

INSTRUCTIONS = "You advise the guests of a ski resort. Look facts up rather than guess, and answer in a few sentences."

GUIDEBOOK = {
    "history": "The first lift opened in 1952, on the meadow behind the mill.",
    "lunch": "The Larch Hut serves lunch until 15:00.",
    "rental": "Rental skis are at the Village station.",
}


def research(topic: str) -> str:
    """Search the guidebook: history, lunch, rental."""
    return " ".join(text for word, text in GUIDEBOOK.items() if word in topic.lower()) or "The guidebook has nothing."


def chat_client(model_url: str) -> OpenAIChatCompletionClient:
    """The endpoint is the example's meter, which puts in the real model's name and key."""
    limits = {"max_iterations": 5}  # A model that goes in circles must not run up a bill.
    return OpenAIChatCompletionClient(
        model="metered", base_url=model_url, api_key="none", function_invocation_configuration=limits
    )


@asynccontextmanager
async def advisor(model_url: str, providers: dict[str, str], *, preload: bool = False) -> AsyncIterator[Agent]:
    with TemporaryDirectory() as home:
        async with Host(home, actor="ski-advisor") as host:
            for label, url in providers.items():
                await host.add(label, url)
            # These are the example's own skills, in a throwaway home. For others', a person runs `skillward review`.
            await host.approve(*await host.list(), unattended=True, reason="The example's own providers.")

            # Skills that are loaded in one turn need no consent. A later load does; here one resort runs every server.
            skills = Skills(
                host, ask_cross_server=lambda read: {*read.active, read.server} <= providers.keys(), preload=preload
            )
            yield Agent(chat_client(model_url), INSTRUCTIONS, tools=[research], context_providers=[skills])
