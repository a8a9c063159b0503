"""Serve the console on a socket."""

import socket
from collections.abc import Callable
from dataclasses import replace

import uvicorn

from skillward.console.app import Console
from skillward.console.page_request import templates
from skillward.host.host import BaseHost
from skillward.limits import LIMITS
from skillward.server.address import Address


class ConsoleServer(uvicorn.Server):
    """`until_stopped` returns at a signal, or once `should_exit` is set."""

    def __init__(
        self, host: BaseHost, address: Address, listener: socket.socket, *, announce: Callable[[str], None] | None
    ) -> None:
        self.address = replace(address, port=listener.getsockname()[1])
        self.console = Console(host, self.address, announce=announce)
        self._listener = listener
        config = uvicorn.Config(
            self.console,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # A sign-in URL and a session's path are secrets.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=LIMITS.shutdown_seconds,
        )
        super().__init__(config)

    async def until_stopped(self) -> None:
        for name in templates.list_templates():
            templates.get_template(name)
        await self.console.state.queue()
        async with self.console.state.running():
            self.console.offer_link()
            await self.serve([self._listener])
