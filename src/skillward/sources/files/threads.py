"""Run blocking work in threads that hold up neither a cancelled caller nor the end of the process."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio

T = TypeVar("T")


async def in_thread(work: Callable[[Callable[[], None]], T]) -> T:
    """`work` gets a checkpoint to call often, which raises once nobody waits for the result."""
    abandoned = threading.Event()

    def checkpoint() -> None:
        if abandoned.is_set():  # anyio's own check misses a cancellation by asyncio, as on Ctrl-C.
            raise asyncio.CancelledError

    try:
        return await anyio.to_thread.run_sync(work, checkpoint, abandon_on_cancel=True)
    finally:
        abandoned.set()


@contextmanager
def side_by_side(jobs: Sequence[Callable[[], T]], at_once: int) -> Iterator[list[Future[T]]]:
    """The outcome of each job. No job starts once the block is left.

    Python would wait at exit for the threads of a `ThreadPoolExecutor`, so a silent server would outlast Ctrl-C.
    """
    outcomes = [Future[T]() for _ in jobs]
    waiting = deque(zip(jobs, outcomes, strict=True))

    def work() -> None:
        with suppress(IndexError):
            while True:
                job, outcome = waiting.popleft()
                try:
                    outcome.set_result(job())
                except BaseException as error:
                    outcome.set_exception(error)

    try:
        for _ in range(min(at_once, len(jobs))):
            threading.Thread(target=work, daemon=True).start()
        yield outcomes
    finally:
        waiting.clear()
