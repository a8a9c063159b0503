"""Run a server in the foreground until a signal, or the end of its input."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace

import anyio
import uvicorn

from skillward.catalog.catalog import ANYONE, Catalog
from skillward.catalog.search import configured_model
from skillward.catalog.view import View
from skillward.errors import SkillwardError
from skillward.server.address import Address
from skillward.server.endpoint import PATH, Endpoint
from skillward.server.sdk import SkillServer
from skillward.server.stdio import serve_stdio

__all__ = ["Address", "run"]

SHUTDOWN_SECONDS = 5  # LIMIT: requests in flight get this long, within the ten that process supervisors allow.
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Ready = Callable[[View], None]


def run(catalog: Catalog, *, name: str, http: Address | None, ready: Ready | None = None) -> None:
    """Serve `catalog` over HTTP, or else stdio. `ready` gets the first view; failing to get it then ends the run."""
    configured_model()  # A wrong setting is for the operator to meet, not a client.
    gc.freeze()  # What is imported stays, so the collections that a scan sets off need not walk it.
    options = {"use_uvloop": sys.platform != "win32"}
    try:
        if http is None:
            anyio.run(_stdio, catalog, name, ready, backend_options=options)
        else:
            with http.bind() as listener:
                endpoint = Endpoint(catalog, name=name, address=replace(http, port=listener.getsockname()[1]))
                anyio.run(_http, endpoint, listener, ready, backend_options=options)
    except BaseExceptionGroup as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, SkillwardError):
            raise cause from None
        if not isinstance(cause, ConnectionError):  # A client that went away is an ordinary end.
            raise


def _on_signal(stop: Callable[[], None]) -> None:
    """Stop in good order at the first signal. A second one ends the process at once."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, handle)


async def _announce(catalog: Catalog, ready: Ready | None) -> None:
    if ready:
        ready(await catalog.view(ANYONE))


async def _stdio(catalog: Catalog, name: str, ready: Ready | None) -> None:
    serving = anyio.CancelScope()
    _on_signal(serving.cancel)
    async with catalog.running():
        with serving:
            async with anyio.create_task_group() as group:
                group.start_soon(_announce, catalog, ready)
                await serve_stdio(SkillServer(catalog, name=name))
                group.cancel_scope.cancel()


class _HttpServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.app.server.streams.close()  # type: ignore[union-attr]  # Listeners would wait out the time limit.
        await super().shutdown(sockets)


async def _http(endpoint: Endpoint, listener: socket.socket, ready: Ready | None) -> None:
    config = uvicorn.Config(
        endpoint,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than proxies and client pools keep a connection, so they close first.
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = _HttpServer(config)
    # uvicorn takes the signals while it serves, and passes them on to this handler afterwards.
    _on_signal(lambda: setattr(server, "should_exit", True))
    async with endpoint.running(), anyio.create_task_group() as group:
        print(f"Listening on {endpoint.address.url}{PATH}", file=sys.stderr, flush=True)
        group.start_soon(_announce, endpoint.catalog, ready)
        await server.serve([listener])
        group.cancel_scope.cancel()
