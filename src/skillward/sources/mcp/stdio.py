"""A stdio transport for the SDK with bounded lines, whose child cannot outlive this process."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
from anyio.abc import ObjectStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic_core import from_json

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError
from skillward.limits import KIB, Limits
from skillward.programs import Group
from skillward.source import Source
from skillward.sources.mcp.redaction import Secrets
from skillward.sources.mcp.wire import too_large, without_lone_surrogates

EXIT_SECONDS = 0.25  # For each of end of input and SIGTERM; a person is waiting for the command to return.
_TAIL_BYTES = 16 * KIB  # Far more than is shown, so that a secret cut in two at its start stays out of sight.
# This script acts when its input closes, which happens however our process ends. Unlike PR_SET_PDEATHSIG it also
# reaches what `npx` or `uvx` has started.
_WATCHDOG = 'read -r group && { read -r _; kill -s KILL -- "-$group"; }'


class Child(ObjectStream[SessionMessage]):
    """A server process as a stream of messages."""

    def __init__(
        self, process: Process, group: Group, limits: Limits, secrets: Secrets, lost: Callable[[SkillwardError], None]
    ):
        assert process.stdin
        assert process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._limits, self._secrets, self._lost = limits, secrets, lost
        self._group, self._tail = group, b""
        self._stderr = asyncio.create_task(self._drain(process.stderr))

    def recent_output(self) -> str:
        return self._secrets.detail(self._tail.decode(errors="replace"), tail=True)

    async def receive(self) -> SessionMessage:
        try:
            while True:
                line = await self._output.readuntil()
                with suppress(ValueError):
                    raw = from_json(without_lone_surrogates(line))
                    return SessionMessage(jsonrpc_message_adapter.validate_python(raw, by_name=False))
                # Banners and logs on stdout are common and harmless. A broken reply would leave its caller waiting.
                self._remember(line)
                if line.startswith(b"{") and b'"jsonrpc"' in line:
                    message = "the server sent a message that is not valid JSON-RPC"
                    self._lost(ServerFault(message, rule="reply-malformed", detail=self.recent_output()))
                    break
        except asyncio.LimitOverrunError:
            self._lost(too_large(self._limits))
        except asyncio.IncompleteReadError:
            await self._exits()
            code = self._process.returncode
            message = "the server closed its output" if code is None else f"the server exited with code {code}"
            self._lost(ServerUnreachable(message, rule="disconnected", detail=self.recent_output()))
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage) -> None:
        # Never waiting for the pipe lets a cancellation return at once from a server that has stopped reading.
        pipe = self._input.transport
        if pipe.is_closing():
            return  # `receive` reports the exit, with its code.
        if pipe.get_write_buffer_size() > self._limits.reply_bytes:
            self._lost(ServerUnreachable("the server has stopped reading its input"))
            raise anyio.BrokenResourceError
        pipe.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def send_eof(self) -> None:
        self._input.close()

    async def aclose(self) -> None:
        await self.send_eof()

    async def end(self) -> None:
        """End the process and its group, by closing its input, then by SIGTERM, then by SIGKILL."""
        self._input.close()
        output = asyncio.create_task(self._drain(self._output))  # A full pipe would never report its end.
        try:
            if not await self._exits():
                self._group.end(politely=True)
                await self._exits()
        finally:
            self._group.end()
            await self._exits(8 * EXIT_SECONDS)
            output.cancel()
            self._stderr.cancel()

    async def _exits(self, seconds: float = EXIT_SECONDS) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._process.wait()
                await asyncio.wait([self._stderr])
                return True
        return False

    async def _drain(self, pipe: asyncio.StreamReader | None) -> None:
        while pipe and (data := await pipe.read(self._limits.reply_bytes)):
            self._remember(data)

    def _remember(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]


@asynccontextmanager
async def run_child(
    source: Source, limits: Limits, secrets: Secrets, lost: Callable[[SkillwardError], None]
) -> AsyncIterator[Child]:
    """Run the source's command until the block ends. `lost` is told why its stream ended early."""
    env = get_default_environment() | source.settings | {name: secrets.variable(name) for name in source.env}
    async with AsyncExitStack() as stack:
        try:
            watchdog = await stack.enter_async_context(_watchdog()) if sys.platform != "win32" else None
            group = Group(source.command, env)
            process = await asyncio.create_subprocess_exec(
                *group.words,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=source.cwd,
                limit=limits.reply_bytes,
                **group.options,
            )
            group.adopt(process.pid)
        except OSError as error:
            detail = secrets.detail(str(error.filename or source.command[0]))
            raise ServerUnreachable(f"the server's command did not start: {error.strerror}", detail=detail) from None
        except UnicodeEncodeError:
            raise ServerUnreachable("this locale cannot spell the server's command; set PYTHONUTF8=1") from None
        if watchdog:
            watchdog.write(b"%d\n" % process.pid)
        child = Child(process, group, limits, secrets, lost)
        stack.push_async_callback(child.end)
        yield child


@asynccontextmanager
async def _watchdog() -> AsyncIterator[asyncio.StreamWriter | None]:
    process = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", _WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env={}, start_new_session=True
    )
    try:
        yield process.stdin
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
