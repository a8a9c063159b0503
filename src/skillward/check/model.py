"""Ask a model at an OpenAI-compatible chat endpoint for text. It gets no tools, and its answer decides nothing."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

import anyio
import httpx2
import msgspec

from skillward.errors import ServerFault, ServerUnreachable, UsageError
from skillward.limits import LIMITS, MIB
from skillward.web import new_client


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message


class _Completion(msgspec.Struct):
    choices: list[_Choice]


@dataclass(frozen=True, kw_only=True)
class Model:
    url: str
    """The base URL, without `/chat/completions`."""
    name: str
    key: str = field(default="", repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        url, name, key = (os.environ.get(f"SKILLWARD_MODEL{end}", "").strip() for end in ("_URL", "", "_KEY"))
        if not url or not name:
            raise UsageError(
                "No model is configured. Set SKILLWARD_MODEL_URL to an OpenAI-compatible endpoint, such as "
                "http://127.0.0.1:8080/v1, SKILLWARD_MODEL to the model's name and, if it needs one, "
                "SKILLWARD_MODEL_KEY to the key."
            )
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
            raise UsageError(
                "SKILLWARD_MODEL_URL must be an http or https URL without a password or query, such as "
                "http://127.0.0.1:8080/v1. A key goes in SKILLWARD_MODEL_KEY."
            )
        if not re.fullmatch(r"[!-~]*", key):
            raise UsageError("SKILLWARD_MODEL_KEY must be ASCII without spaces, to fit in an HTTP header.")
        return cls(url=url.rstrip("/").removesuffix("/chat/completions"), name=name, key=key)

    async def ask(self, system: str, user: str) -> str:
        """The model's answer, which is untrusted text."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        status, body = await self._post({"model": self.name, "messages": messages})
        if status != 200:
            suspect = "SKILLWARD_MODEL_KEY" if status in (401, 403) else "SKILLWARD_MODEL_URL and SKILLWARD_MODEL"
            words = body.decode(errors="replace")
            raise ServerFault(
                f"The model at {self.url} answered HTTP {status}. Check {suspect}.",
                detail=(words.replace(self.key, "[key]") if self.key else words)[:300],
            )
        try:
            choices = msgspec.json.decode(body, type=_Completion).choices
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise ServerFault(f"{self.url} did not answer with a chat completion. Check SKILLWARD_MODEL_URL.") from None
        if not (answer := choices and (choices[0].message.content or "").strip()):
            raise ServerFault(f"The model {self.name} answered with no text.")
        return answer

    async def _post(self, request: dict[str, object]) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        body = bytearray()
        try:
            with anyio.fail_after(LIMITS.model_seconds):
                async with (
                    new_client(httpx2.AsyncClient, timeout=None) as client,
                    client.stream("POST", f"{self.url}/chat/completions", json=request, headers=headers) as response,
                ):
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > LIMITS.model_answer_bytes:
                            break
        except TimeoutError:
            raise ServerUnreachable(f"The model at {self.url} did not answer in {LIMITS.model_seconds} s.") from None
        except httpx2.HTTPError as error:
            message = f"Cannot reach the model at {self.url}. Check SKILLWARD_MODEL_URL."
            raise ServerUnreachable(message, detail=str(error)) from None
        if len(body) > LIMITS.model_answer_bytes:
            raise ServerFault(
                f"The model at {self.url} answered with more than {LIMITS.model_answer_bytes // MIB} MiB."
            )
        return response.status_code, bytes(body)
