"""Several processes on one listening socket. The parent serves nothing: it restarts workers, and stops them.

No worker outlives the parent, however that ends: each watches a pipe that only the parent holds open.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from skillward.errors import SkillwardError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESTART_SECONDS = 1  # Between starts of one worker, which may be failing for as long as the database is down.

_log = logging.getLogger(__name__)


def supervise(work: Callable[[int], None], count: int, listener: socket.socket, *, grace: float) -> None:
    """Run `work(number)` in `count` forks until a signal. Call it with no thread running and no database open."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows cannot fork.")
    watched, lifeline = os.pipe()
    woken, wake = os.pipe()
    workers: dict[int, BaseProcess] = {}
    due = dict.fromkeys(range(count), 0.0)
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            os.write(wake, b".")

    def child(number: int) -> None:
        os.close(lifeline)
        os.setpgid(0, 0)  # A terminal's Ctrl-C is for the parent. A second signal would cut a worker's shutdown short.
        for kind in _SIGNALS:
            signal.signal(kind, signal.SIG_DFL)
        threading.Thread(target=_end_with_parent, args=(watched, grace), daemon=True).start()
        try:
            work(number)
        except SkillwardError as error:
            _log.error("%s", error.for_people(), extra={"event": "worker-failed"})
            sys.exit(error.exit_code)

    for kind in _SIGNALS:
        signal.signal(kind, stop)
    try:
        while not stopping:
            for number in range(count):
                if number in workers and (code := workers[number].exitcode) is not None:
                    _log.error(
                        "Worker %d ended with %d, and is restarted.", number, code, extra={"event": "worker-ended"}
                    )
                    workers.pop(number).close()
                if number not in workers and time.monotonic() >= due[number]:
                    worker = multiprocessing.get_context("fork").Process(target=child, args=(number,))
                    worker.start()
                    workers[number], due[number] = worker, time.monotonic() + _RESTART_SECONDS
            sentinels = [worker.sentinel for worker in workers.values()]
            wait([woken, *sentinels], timeout=None if len(workers) == count else 0.1)
    finally:
        stopping = True
        listener.close()
        for descriptor in (lifeline, watched, woken, wake):
            os.close(descriptor)
        deadline = time.monotonic() + grace
        for process in workers.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


def _end_with_parent(watched: int, grace: float) -> None:
    os.read(watched, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace)
    os._exit(1)
