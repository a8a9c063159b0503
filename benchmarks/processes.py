"""Servers under test. They all share one core, and whatever drives them keeps off it. Linux only."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from typing import Any

from benchmarks.bench import BenchError

Process = subprocess.Popen[bytes]

_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE = str(_CORES[-1])
OTHER_CORES = ",".join(map(str, _CORES[:-1] or _CORES))
LIFETIME_SECONDS = 900


class TooSlow(Exception):
    """A server has not started in the time that it was given."""


@contextmanager
def started(command: Sequence[str], *, cores: str = SERVER_CORE, **options: Any) -> Iterator[Process]:
    """Run `command` until the block ends. A `BenchError` gains the end of what it wrote to stderr."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
    with TemporaryFile() as log, subprocess.Popen(["taskset", "-c", cores, *command], stderr=log, **options) as process:
        watchdog = Timer(LIFETIME_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process
        except BenchError as error:
            log.seek(0)
            raise BenchError(f"{error}\n{log.read()[-1000:].decode(errors='replace')}".rstrip()) from None
        finally:
            watchdog.cancel()
            process.kill()


@contextmanager
def listening(
    command: Callable[[int], Sequence[str]], *, within: float = LIFETIME_SECONDS, **options: Any
) -> Iterator[tuple[int, Process]]:
    """Run `command(port)`, and yield the loopback port and the process once it accepts connections.

    Raises `TooSlow` unless that is `within` so many seconds.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = command(port)
    deadline = time.monotonic() + within
    with started(words, stdout=subprocess.DEVNULL, **options) as process:
        while not _accepts(port):
            if process.poll() is not None:
                raise BenchError(f"{' '.join(words)} exited with {process.returncode}")
            if time.monotonic() > deadline:
                raise TooSlow(" ".join(words))
            time.sleep(0.05)
        yield port, process


@contextmanager
def off_the_server_core() -> Iterator[None]:
    """For processes that inherit the cores of the one that starts them."""
    os.sched_setaffinity(0, map(int, OTHER_CORES.split(",")))
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CORES)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def peak_megabytes(process: Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
