"""Ask often while someone relies on the answer, and seldom while nobody does."""

import asyncio
import time
from contextlib import suppress

BUSY_SECONDS = 0.2  # Between two looks at decisions, tokens or access rules while requests come in.
QUIET_SECONDS = 0.75  # The same without requests: listeners and open requests still hear within a second.


def until_beat(period: float = QUIET_SECONDS) -> float:
    """About `period` seconds or fewer, ending on the clock's own beat, so that the tasks of a process wake together."""
    return period * 1.1 - (time.monotonic() + period / 10) % period


class Demand:
    """Joins a task that asks over and over with the requests that rely on its answers.

    While the task is `resting`, its last answer may be too old. A request then wakes it, and waits for the next one.
    """

    def __init__(self) -> None:
        self.resting = False
        self.wanted = asyncio.Event()
        """Set by each request, and cleared by each answer."""
        self._answer = asyncio.Event()
        self._woken: float | None = None

    async def met(self, patience: float | None = None) -> None:
        """Wait until the answer is recent, or until the task has been awake for `patience` seconds without one."""
        self.wanted.set()
        if self.resting:
            self._woken = self._woken or time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(patience and self._woken + patience - time.monotonic()):
                    await self._answer.wait()

    def answered(self) -> None:
        """The task has an answer, has failed to get one, or ends."""
        self.resting, self._woken = False, None
        self.wanted.clear()
        self._answer.set()
        self._answer = asyncio.Event()

    async def pause(self) -> None:
        """For the task, after each answer: return when it is time to ask again."""
        was_wanted = self.wanted.is_set()
        self.answered()
        if was_wanted:
            await asyncio.sleep(BUSY_SECONDS)
            return
        self.resting = True
        with suppress(TimeoutError):
            async with asyncio.timeout(until_beat()):
                await self.wanted.wait()
