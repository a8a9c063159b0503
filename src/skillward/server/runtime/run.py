"""Run a server in the foreground until a signal, or the end of its input."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, cast

import anyio
import uvicorn

from skillward.catalog.catalog import ANYONE, Caller, Catalog
from skillward.catalog.search.finding import configured_model
from skillward.catalog.view import View
from skillward.demand import until_beat
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.server.address import Address
from skillward.server.settings import Settings
from skillward.startup import prepare_sdk

if TYPE_CHECKING:
    from skillward.server.auth.authenticator import TokenStore
    from skillward.server.endpoint import Endpoint

__all__ = ["Address", "Service", "run", "run_http"]

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_log = logging.getLogger(__name__)

Ready = Callable[[View], None]


class Service(NamedTuple):
    """What one process serves."""

    catalog: Catalog
    tokens: "TokenStore | None" = None
    ready: Ready | None = None
    """Gets the catalog's first view, before any access rule. Failing to get it then ends the run."""


def run(
    catalog: Catalog, *, name: str, http: Address | None, ready: Ready | None = None, caller: Caller = ANYONE
) -> None:
    """Serve `catalog` over HTTP without sign-in, or else to `caller` over stdio."""
    if http:
        run_http(lambda _: Service(catalog, ready=ready), name=name, http=http, settings=Settings())
    else:
        _prepare("skillward.server.stdio")
        _run_loop(partial(_stdio, catalog, name, ready, caller))


def run_http(service: Callable[[int], Service], *, name: str, http: Address, settings: Settings) -> None:
    """`service(number)` is called in each worker, so that they share no connection or thread."""
    _prepare("skillward.server.runtime.connection")
    from skillward.server.endpoint import PATH, Endpoint
    from skillward.server.metrics import Metrics

    metrics = Metrics(settings.workers)
    with http.bind() as listener:
        address = replace(http, port=listener.getsockname()[1])

        def work(number: int) -> None:
            metrics.work_as(number)
            mine = service(number)
            endpoint = Endpoint(
                mine.catalog, name=name, address=address, settings=settings, tokens=mine.tokens, metrics=metrics
            )
            if number == 0:
                who = " (sign-in required)" if settings.sign_in else ""
                _log.info("Listening on %s%s%s", address.url, PATH, who, extra={"event": "listening"})
            _run_loop(partial(_http, endpoint, listener, mine, settings.workers > 1))

        if settings.workers == 1:
            work(0)
        else:
            from skillward.server.runtime.workers import supervise

            supervise(work, settings.workers, listener, grace=LIMITS.shutdown_seconds + 3)


def _prepare(transport: str) -> None:
    """Import the module of one transport. An editor starts a server on stdio for each window."""
    configured_model()  # A wrong setting is for the operator to meet, not a client.
    prepare_sdk()
    import_module(transport)
    gc.freeze()  # What is imported stays, so the collections that a scan sets off need not walk it.


def _run_loop(main: Callable[[], Awaitable[None]]) -> None:
    try:
        anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})
    except BaseExceptionGroup as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, SkillwardError):
            raise cause from None
        if not isinstance(cause, ConnectionError):  # A client that went away is an ordinary end.
            raise


def _on_signal(stop: Callable[[], None], *, supervised: bool = False) -> None:
    """Stop in good order at the first signal. A second one ends the process at once, unless it is `supervised`.

    A service manager signals every process, so a worker hears from it and from its parent.
    """
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        for number in () if supervised else _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, handle)


async def _announce(catalog: Catalog, ready: Ready | None) -> None:
    if ready:
        ready(await catalog.view(ANYONE))


async def _stdio(catalog: Catalog, name: str, ready: Ready | None, caller: Caller) -> None:
    from skillward.server.sdk import SkillServer
    from skillward.server.stdio import serve_stdio

    serving = anyio.CancelScope()
    _on_signal(serving.cancel)
    async with catalog.running():
        with serving:
            async with anyio.create_task_group() as group:
                group.start_soon(_announce, catalog, ready)
                await serve_stdio(SkillServer(catalog, name=name, local=caller))
                group.cancel_scope.cancel()


class _HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(self) -> None:
        self.should_exit = True
        self._stopping.set()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._loop.call_soon_threadsafe(self.stop)

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second to see whether it should stop. Only its `Date` header needs a tick."""
        while not await self.on_tick(0):
            with anyio.move_on_after(until_beat()):
                await self._stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cast("Endpoint", self.config.app).end_waiting()
        await super().shutdown(sockets)


async def _http(endpoint: "Endpoint", listener: socket.socket, service: Service, supervised: bool) -> None:
    from skillward.server.runtime.connection import Connection

    config = uvicorn.Config(
        endpoint,
        http=Connection,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than proxies and client pools keep a connection, so they close first.
        timeout_graceful_shutdown=LIMITS.shutdown_seconds,
    )
    server = _HttpServer(config)
    # uvicorn takes the signals while it serves, and passes them on to this handler afterwards.
    _on_signal(server.stop, supervised=supervised)
    async with endpoint.running(), anyio.create_task_group() as group:
        group.start_soon(_announce, service.catalog, service.ready)
        await server.serve([listener])
        group.cancel_scope.cancel()
