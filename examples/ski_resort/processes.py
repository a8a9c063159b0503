"""Start the example's servers on free loopback ports, and end them with their parent."""

import asyncio
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn


def listen() -> tuple[socket.socket, str]:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def web_server(app: Any) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))


def serve(build: Callable[[str], Any]) -> None:
    """In a child: print the URL, and serve `build(url)` until stdin closes."""
    listener, url = listen()
    server = web_server(build(url))

    def follow_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=follow_parent, daemon=True).start()
    print(url, flush=True)
    server.run([listener])


@asynccontextmanager
async def started(commands: list[list[str]]) -> AsyncIterator[list[str]]:
    """Run scripts of this folder side by side, and give their URLs."""
    children, pipe = [], asyncio.subprocess.PIPE
    try:
        for script, *arguments in commands:
            command = sys.executable, Path(__file__).with_name(script), *arguments
            # A session of its own, so that Ctrl-C reaches the parent alone, which then ends things in order.
            child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
            children.append(child)
        urls = [(await child.stdout.readline()).decode().strip() for child in children]
        if not all(urls):
            raise ChildProcessError(f"{' '.join(commands[urls.index('')])} did not start.")
        yield urls
    finally:
        for child in children:
            child.stdin.close()
        await asyncio.gather(*(child.wait() for child in children))
