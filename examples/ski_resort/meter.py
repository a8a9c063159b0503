"""The one chat endpoint that every agent of the example talks to, so that no model call goes uncounted."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import scripted
from processes import listen, web_server
from scripted import Json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from skillward import UsageError
from skillward.check.model import Model

TOKENIZER = "openai-community/gpt2"
PARTS = ("instructions", "tool_definitions", "skill_text", "conversation")


class Meter:
    """With a `model`, it forwards requests and takes that endpoint's word on tokens. Without, the script answers."""

    def __init__(self, model: Model | None, tokenizer: str = TOKENIZER) -> None:
        self.model, self.counts = model, Counter[str]()
        self.label = model.name if model else f"scripted, with tokens by {tokenizer}"
        self._tokenizer = None if model else _tokenizer(tokenizer)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        listener, url = listen()
        server = web_server(Starlette(routes=[Route("/chat/completions", self._complete, methods=["POST"])]))
        # In a thread, where uvicorn leaves Ctrl-C alone.
        serving = asyncio.create_task(asyncio.to_thread(server.run, [listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await serving

    async def _complete(self, request: Request) -> Response:
        body = await request.json()
        try:
            completion = await self._forward(body, self.model) if self.model else self._script(body)
            usage, message = completion["usage"], completion["choices"][0]["message"]
            tokens = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        except asyncio.CancelledError:  # Ctrl-C while the model was writing, which uvicorn would log as a crash.
            return Response(status_code=503)
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            self.counts["failed_model_calls"] += 1
            # A status that clients do not retry, since a retry would distort the counts.
            return JSONResponse({"error": {"message": f"No completion with token counts: {error!r:.300}"}}, 400)
        self.counts.update(tokens, model_calls=1, tool_calls=len(message.get("tool_calls") or ()))
        return JSONResponse(completion)

    async def _forward(self, body: Json, model: Model) -> Json:
        headers = {"Authorization": f"Bearer {model.key}"} if model.key else {}
        async with httpx2.AsyncClient(timeout=600, headers=headers) as http:
            response = await http.post(f"{model.url}/chat/completions", json=body | {"model": model.name})
        return response.raise_for_status().json()

    def _script(self, body: Json) -> Json:
        parts = Counter(tool_definitions=sum(self._tokens(_compact(t["function"])) for t in body.get("tools", ())))
        calls = (call for message in body["messages"] for call in message.get("tool_calls") or ())
        loads = {call["id"] for call in calls if call["function"]["name"] == "load_skill"}
        for message in body["messages"]:
            part = "skill_text" if message.get("tool_call_id") in loads else "conversation"
            parts["instructions" if message["role"] == "system" else part] += self._message_tokens(message)
        self.counts.update(parts)
        message = {"role": "assistant", **scripted.answer(body)}
        sent, written = parts.total(), self._message_tokens(message)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
        return {"id": "s", "object": "chat.completion", "created": 0, "model": "s", "choices": [choice], "usage": usage}

    def _message_tokens(self, message: Json) -> int:
        calls = (call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or ())
        return self._tokens("\n".join([message["role"], message.get("content") or "", *calls]))

    def _tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _tokenizer(name: str):
    from tokenizers import Tokenizer

    try:
        return (Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)).compile()
    except Exception as error:  # The library raises nothing narrower.
        message = f"Cannot load the tokenizer {name}. Give --tokenizer a model on the hub, or a tokenizer.json."
        raise UsageError(message, detail=str(error)[:200]) from None
