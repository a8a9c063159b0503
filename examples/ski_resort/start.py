"""Start the four providers, the four A2A agents and the advisor. Ask it the given question, or one for each line."""

import argparse
import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from advisor import advisor
from agent_framework.exceptions import ChatClientException
from meter import TOKENIZER, Meter
from processes import started
from resort import PROVIDERS

from skillward import SkillwardError
from skillward.check.model import Model
from skillward.skill.inert import one_line, visible


class Resort(NamedTuple):
    model_url: str
    providers: dict[str, str]
    specialists: dict[str, str]


@asynccontextmanager
async def resort(meter: Meter) -> AsyncIterator[Resort]:
    async with meter.running() as model_url:
        commands = [["provider.py", name] for name in PROVIDERS]
        commands += [["specialist.py", name, model_url] for name in PROVIDERS]
        async with started(commands) as urls:
            providers = {name: f"{url}/mcp" for name, url in zip(PROVIDERS, urls, strict=False)}
            yield Resort(model_url, providers, dict(zip(PROVIDERS, urls[len(PROVIDERS) :], strict=True)))


def run(parser: argparse.ArgumentParser, main: Callable[[argparse.Namespace, Meter], Awaitable[None]]) -> None:
    """Add the options that choose a model, and run a command."""
    parser.add_argument(
        "--real",
        action="store_true",
        help="use the OpenAI-compatible endpoint in SKILLWARD_MODEL_URL, SKILLWARD_MODEL and SKILLWARD_MODEL_KEY",
    )
    parser.add_argument("--tokenizer", default=TOKENIZER, help="for the scripted model: a hub name or tokenizer.json")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        asyncio.run(main(options, Meter(Model.from_environment() if options.real else None, options.tokenizer)))
    except SkillwardError as error:
        print(f"error: {one_line(error.for_people())}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (ChatClientException, ChildProcessError) as error:
        sys.exit(f"error: {one_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


async def main(options: argparse.Namespace, meter: Meter) -> None:
    async with resort(meter) as up, advisor(up.model_url, up.providers) as agent:
        for name in PROVIDERS:
            print(f"{name:12} MCP {up.providers[name]}  A2A {up.specialists[name]}", file=sys.stderr)
        print(f"Model: {meter.label}. Ask a question; Ctrl-D ends.", file=sys.stderr)
        for question in [options.question] if options.question else sys.stdin:
            if question.strip():
                print(visible((await agent.run(question.strip())).text), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?")
    run(parser, main)
