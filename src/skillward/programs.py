"""Run an outside program in a process group of its own, within limits on its time and its output."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import IO

# This script acts when its input closes, which happens however our process ends.
_WATCHDOG = (
    'while read -r line; do group=$line; done; [ -z "$group" ] || kill -s KILL -- "-$group"; '
    '[ -z "$1" ] || rm -rf -- "$1"'
)


class TooMuchOutput(Exception):
    pass


@contextmanager
def watchdog(folder: str = "") -> Iterator[Callable[[int | None], object]]:
    """Should this process be killed, end the group that was last reported as running, and remove `folder`."""
    if sys.platform == "win32":
        yield lambda group: None
        return
    command = ["/bin/sh", "-c", _WATCHDOG, "sh", folder]
    with subprocess.Popen(command, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe
        try:
            yield lambda group: pipe.write(f"{group or ''}\n".encode())
        finally:
            process.kill()


def wait_within(
    process: subprocess.Popen[bytes],
    outputs: Sequence[IO[bytes]],
    limit: int,
    deadline: float,
    checkpoint: Callable[[], None],
) -> None:
    """Raises `TooMuchOutput` once the files pass `limit` bytes, and `TimeoutError` at the monotonic `deadline`."""
    # `wait` with a timeout sleeps between polls, whereas a thread is joined the moment that the program ends.
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    while True:
        has_ended = not waiter.is_alive()
        if sum(os.fstat(file.fileno()).st_size for file in outputs) > limit:
            raise TooMuchOutput
        if has_ended:
            return
        checkpoint()
        if time.monotonic() > deadline:
            raise TimeoutError
        waiter.join(0.05)


def end_group(process: subprocess.Popen[bytes]) -> None:
    """End a program that was started in a new session, with the processes that it started there."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group that has just ended.
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    process.wait()
