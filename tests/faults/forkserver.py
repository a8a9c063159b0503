"""A process that has imported Skillward, and forks one real `skillward` command for each request.

A command then starts in milliseconds, so a signal lands in its work and not in its imports. Tests use `forks`.
"""

import functools
import gc
import json
import os
import pkgutil
import resource
import signal
import socket
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import count

from skillward.cli.main import COMMANDS, main
from skillward.limits import LIMITS

_LAZY = (
    "alembic.command",
    "alembic.config",
    "alembic.ddl.sqlite",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.dialects.postgresql.psycopg",
    "psycopg",
    "anyio._backends._asyncio",
)
_OURS = (
    "sources.local",
    "sources.mcp.client",
    "server.runtime.run",
    "server.runtime.connection",
    "server.stdio",
    "host.watch",
    "trust.tool_calls",
    "check.server",
    "check.folder",
    "catalog.search.bm25",
)


def mark(place, events, kill_at):
    """Announce each entry to, and exit from, the function at `place`. The one numbered `kill_at` is fatal."""
    owner, _, name = place.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    work, numbers = getattr(owner, name), count(1)

    def announce(word):
        os.write(events, word)
        if next(numbers) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    @functools.wraps(work)
    def marked(*args, **keywords):
        announce(b"in\n")
        try:
            return work(*args, **keywords)
        finally:
            announce(b"out\n")

    setattr(owner, name, marked)


def become(job, streams, events):
    os.setsid()
    os.write(events, b"%d\n" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115  # A stream remembers what it was open on.
    sys.stderr = sys.__stderr__ = open(2, "w", 1, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(job["env"])
    os.chdir(job["cwd"])
    for name, value in job["caps"].items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))
    for name, value in job["limits"].items():
        object.__setattr__(LIMITS, name, value)
    if job["mark"]:
        mark(job["mark"], events, job["kill_at"])
    if job["user"]:
        os.setgid(job["user"])
        os.setuid(job["user"])
    sys.argv[1:] = job["args"]
    main()


def serve(link):
    for module in (*_LAZY, *(f"skillward.{name}" for name in _OURS)):
        import_module(module)
    for module, _ in (command for section in COMMANDS.values() for command in section.values()):
        if find_spec(f"skillward.cli.{module}"):
            import_module(f"skillward.cli.{module}")
    gc.freeze()
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")  # NumPy's idle pool.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (received := socket.recv_fds(link, 1 << 18, 4))[0]:
        message, (*streams, events) = received[:2]
        if not os.fork():
            link.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if not (command := os.fork()):
                return become(json.loads(message), streams, events)
            list(map(os.close, streams))
            with suppress(BrokenPipeError):  # The test has failed, and no longer listens.
                os.write(events, b"exit %d\n" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
            os._exit(0)
        list(map(os.close, received[1]))
    return None


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
