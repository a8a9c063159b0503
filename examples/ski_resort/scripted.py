"""A stand-in for a model. It sees only a request, keeps nothing, and follows one policy wherever it is asked:

1. Take everything on offer, skill or tool, whose description shares a word with the user's request, once, in one turn.
2. With nothing left to take, answer with the summary of each result.

So it never errs or deliberates, and a specialist's answer is as short as it can be.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]

_COMMON = {
    "about",
    "each",
    "from",
    "given",
    "have",
    "hours",
    "should",
    "that",
    "there",
    "what",
    "when",
    "where",
    "with",
}
_LISTED = re.compile(r"<name>(.+)</name>\s*<description>(.+)</description>|^([a-z-]+:[a-z-]+): (.+)$", re.MULTILINE)


def answer(request: Json) -> Json:
    messages = request["messages"]
    question = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    made = {call["id"]: call["function"] for message in messages for call in message.get("tool_calls") or ()}
    done = [(call["name"], json.loads(call["arguments"])) for call in made.values()]
    offered = _offers(request, question)
    if calls := [call for description, call in offered if _words(description) & _words(question) and call not in done]:
        functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls)
        numbered = enumerate(functions, len(made))
        return {"tool_calls": [{"id": f"call{n}", "type": "function", "function": each} for n, each in numbered]}
    results = (
        m["content"] for m in messages if m["role"] == "tool" and made[m["tool_call_id"]]["name"] != "load_skill"
    )
    return {"content": "\n".join(sorted(line for result in results for line in _gist(result))) or "I cannot say."}


def _offers(request: Json, question: str) -> Iterator[tuple[str, Call]]:
    instructions = "\n".join(message["content"] for message in request["messages"] if message["role"] == "system")
    for tool in (tool["function"] for tool in request.get("tools", ())):
        schema = tool["parameters"]
        if tool["name"] == "load_skill":
            for found in _LISTED.finditer(instructions):
                name, description = filter(None, found.groups())
                yield description, (tool["name"], {schema["required"][0]: name})
        elif "skill" not in tool["name"]:  # These skills have no files to read and no scripts to run.
            arguments = {key: _value(schema["properties"][key], question) for key in schema.get("required", ())}
            yield tool["description"], (tool["name"], arguments)


def _value(schema: Json, question: str) -> object:
    if "enum" in schema:
        return next((choice for choice in schema["enum"] if choice.lower() in question.lower()), schema["enum"][0])
    if schema["type"] == "integer":
        number = next(map(int, re.findall(r"\d+", question)), schema["minimum"])
        return max(schema["minimum"], min(schema["maximum"], number))
    return question


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]{4,}", text.lower()) if word not in _COMMON}


def _gist(result: str) -> list[str]:
    with suppress(ValueError, KeyError, TypeError):
        return [json.loads(result)["summary"]]
    return result.splitlines()
