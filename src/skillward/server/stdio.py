"""MCP over standard input and output. The SDK frames the messages; this adds a size limit and a prompt exit."""

import asyncio
import io
import os
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import anyio
from mcp.server import CallNext, HandlerResult, ServerRequestContext
from mcp.server.stdio import stdio_server

from skillward.errors import UsageError
from skillward.limits import LIMITS, MIB
from skillward.server.sdk import SkillServer

DRAIN_SECONDS = 5  # Lets `echo REQUEST | skillward serve` get its answer, without outliving a client for long.
_SETTLE_SECONDS = 0.02


class _Input(anyio.AsyncFile[str]):
    """Standard input, read by a daemon thread: the SDK's reader cannot be cancelled, so a signal would not end it."""

    def __init__(self, server: SkillServer) -> None:
        super().__init__(io.StringIO())
        self._lines: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._server = server
        self._busy = 0
        server.middleware.append(self._count)
        # Child processes inherit descriptor 0, and must not eat the client's messages.
        wire = os.dup(0)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        threading.Thread(target=self._pump, args=(wire, asyncio.get_running_loop()), daemon=True).start()

    def _pump(self, wire: int, loop: asyncio.AbstractEventLoop) -> None:
        with open(wire, "rb") as stream, suppress(RuntimeError, CancelledError):  # The loop has closed.
            line = b"\n"
            while line:
                try:
                    line = stream.readline(LIMITS.request_bytes + 1)
                except OSError:
                    line = b""
                asyncio.run_coroutine_threadsafe(self._lines.put(line), loop).result()

    async def _count(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        is_request = ctx.request_id is not None
        self._busy += is_request
        try:
            return await call_next(ctx)
        finally:
            self._busy -= is_request

    async def readline(self) -> str:
        line = await self._lines.get()
        if len(line) > LIMITS.request_bytes:
            raise UsageError(f"The client sent a message of over {LIMITS.request_bytes // MIB} MiB.")
        if not line:
            await self._drain()
        return line.decode(errors="replace")

    async def _drain(self) -> None:
        """Let the requests that were read finish, since the SDK drops them at the end of input."""
        with anyio.move_on_after(DRAIN_SECONDS):
            while True:
                await anyio.sleep(_SETTLE_SECONDS)
                self._server.streams.close()
                if not self._busy:
                    break
            await anyio.sleep(_SETTLE_SECONDS)


async def serve_stdio(server: SkillServer) -> None:
    async with stdio_server(stdin=_Input(server)) as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
