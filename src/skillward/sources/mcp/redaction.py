"""Keeps our secrets out of error details, and a server's words out of the logs."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import quote

from skillward.errors import ServerUnreachable
from skillward.skill.inert import one_line

DETAIL_CHARS = 600  # The last lines of a traceback, and still one paragraph in a terminal.
_SHORTEST_SECRET = 4  # Removing a value such as "1" would garble the text and hide nothing.
_LOGGERS = (
    *("client", "mcp.client.streamable_http", "mcp.client.subscriptions", "mcp.client.oauth"),
    *("mcp.shared.dispatcher", "mcp.shared.jsonrpc_dispatcher"),
    *("httpx2", "httpcore2.connection", "httpcore2.http11", "httpcore2.proxy"),
)
_quiet = ContextVar("quiet", default=False)

for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not _quiet.get())


@contextmanager
def quietly() -> Iterator[None]:
    """Drop what the SDK and httpx log in this block and in tasks begun in it. A program's own clients still log."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


class Secrets:
    """The values that one connection has given to its server."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def add(self, value: str) -> None:
        # A server may echo "Bearer TOKEN" without its first word.
        self._values.update((value, value.strip().rpartition(" ")[2]))

    def variable(self, name: str) -> str:
        value = os.environ.get(name, "")
        if not value.strip():
            message = f"the server needs the environment variable {name}, which is empty or not set"
            raise ServerUnreachable(message, rule="variable-missing")
        self.add(value)
        return value

    def hide(self, words: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET:
                words = words.replace(value, "[secret]").replace(quote(value, safe="", errors="replace"), "[secret]")
        return words

    def detail(self, words: str, *, tail: bool = False) -> str:
        """The start or the end of a server's words, as one inert line without our secrets."""
        words = self.hide(words).strip()
        return one_line(" ".join((words[-DETAIL_CHARS:] if tail else words[:DETAIL_CHARS]).split()))
