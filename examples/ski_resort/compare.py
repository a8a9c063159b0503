"""Ask the same questions along four paths, each in a fresh conversation, and report what each path costs."""

import argparse
import json
import sys
import time
from contextlib import AsyncExitStack
from itertools import product
from statistics import fmean

from advisor import advisor
from agent_framework import Agent
from agent_framework.exceptions import ChatClientException
from baselines import a2a_advisor, stock_advisor
from meter import PARTS, Meter
from scripted import Json
from start import resort, run

from skillward.skill.inert import one_line

QUESTIONS = [
    "Given the weather and the waiting times, where should I start?",
    "How much snow will fall in the next 6 hours?",
    "Is it safe to go off-piste, and which slopes are closed?",
    "I am a beginner. Which runs and lessons suit me, and where can I get lunch?",
    "Plan for an expert: the weather, the avalanche danger, good runs and the waiting times.",
]
COUNTS = ("model_calls", "tool_calls", "input_tokens", "output_tokens")
MEASURES = (*COUNTS, "seconds")
SCRIPTED = "A scripted model measures protocol overhead, not answer quality or model time."


async def converse(agent: Agent, meter: Meter, question: str) -> Json:
    meter.counts.clear()
    began = time.perf_counter()
    try:
        outcome = {"answer": (await agent.run(question)).text}
    except ChatClientException as error:
        outcome = {"error": str(error)}
    seconds = time.perf_counter() - began
    if meter.counts["failed_model_calls"]:  # A specialist's failure reaches the advisor only as a tool result.
        outcome.setdefault("error", "A specialist's model call failed.")
    counts = {name: meter.counts[name] for name in (*COUNTS, *(() if meter.model else PARTS))}
    return {"question": question, **counts, "seconds": round(seconds, 4), **outcome}


async def compare(meter: Meter, questions: list[str], rounds: int) -> Json:
    async with resort(meter) as up, AsyncExitStack() as stack:
        agents = {
            "a2a": await stack.enter_async_context(a2a_advisor(up.model_url, up.specialists)),
            "stock": await stack.enter_async_context(stock_advisor(up.model_url, up.providers)),
            "skillward": await stack.enter_async_context(advisor(up.model_url, up.providers)),
            "preload": await stack.enter_async_context(advisor(up.model_url, up.providers, preload=True)),
        }
        if not meter.model:  # Or first-use imports would dwarf all else.
            for agent in agents.values():
                await converse(agent, meter, QUESTIONS[-1])
        paths, runs = list(agents), {path: [] for path in agents}
        for turn, question in enumerate(questions * rounds):
            for path in paths[turn % len(paths) :] + paths[: turn % len(paths)]:  # No path always goes first.
                runs[path].append(await converse(agents[path], meter, question))
                if meter.model:  # Slow or paid for, so an interruption must not lose it.
                    print(json.dumps({"path": path} | runs[path][-1]), file=sys.stderr, flush=True)
    about = {"model": meter.label} | ({} if meter.model else {"note": SCRIPTED})
    measures = (*MEASURES, *(() if meter.model else PARTS))
    return {
        path: {name: round(fmean(run[name] for run in done), 4) for name in measures} | about | {"conversations": done}
        for path, done in runs.items()
    }


def report(results: Json) -> None:
    def table(title: str, columns: tuple[str, ...]) -> None:
        print(f"\n{title}\n{'':10}" + "".join(f"{name:>18}" for name in columns))
        for path, result in results.items():
            print(f"{path:10}" + "".join(f"{result[name]:>18,.{3 if name == 'seconds' else 1}f}" for name in columns))

    ours = results["skillward"]
    print(f"Model: {ours['model']}. {ours.get('note', '')}".strip())
    table(f"Mean of {len(ours['conversations'])} conversations a path", MEASURES)
    if PARTS[0] in ours:
        table("Where the input tokens go", PARTS)
    tokens = {path: result["input_tokens"] + result["output_tokens"] for path, result in results.items()}
    for title, values in (("Model calls", {path: r["model_calls"] for path, r in results.items()}), ("Tokens", tokens)):
        print(f"\n{title}")
        for path, value in values.items():
            print(f"{path:10}{'#' * round(50 * value / (max(values.values()) or 1))} {value:,.1f}")
    print()
    for path, baseline in product(("skillward", "preload"), ("a2a", "stock")):
        if tokens[baseline]:
            print(f"Tokens of {path} against {baseline}: {tokens[path] / tokens[baseline] - 1:+.1%}")


async def main(options: argparse.Namespace, meter: Meter) -> None:
    results = await compare(meter, options.question or QUESTIONS, options.rounds)
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        report(results)
    errors = [f"{path}: {c['error']}" for path, r in results.items() for c in r["conversations"] if "error" in c]
    if errors:
        raise ChildProcessError(f"{len(errors)} conversations failed, so the means are void. {one_line(errors[0])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print an object keyed by path")
    parser.add_argument("--question", action="append", help="ask this in place of the built-in questions")
    parser.add_argument("--rounds", type=int, default=1, choices=range(1, 101), metavar="1-100")
    run(parser, main)
