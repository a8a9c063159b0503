"""Make the missing review notes while the console runs. Only a page starts that, and every page goes before it."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.skill.inert import one_line

_log = logging.getLogger("skillward.console")

_RETRY_SECONDS = 60  # Before a page has a version read again that could not be read.
_YIELD_SECONDS = 1  # Before each skill, at most, so that a request that takes minutes does not stop the work.
_FEW = 50  # A page waits a moment for so many.


class BackgroundNotes:
    def __init__(self, host: BaseHost) -> None:
        self.task: asyncio.Task[None] | None = None
        self._host, self._requests, self._no_request = host, 0, threading.Event()
        self._no_request.set()
        self._failed: dict[tuple[str, str], float] = {}
        """By id and fingerprint, when to try again."""

    @property
    def is_reading(self) -> bool:
        return bool(self.task and not self.task.done())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Threads share one interpreter, so a page that ran beside the work would take many times as long."""
        self._requests += 1
        self._no_request.clear()
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests:
                self._no_request.set()

    async def start(self, missing: Sequence[Skill], patience: float) -> bool:
        """Returns whether it has waited for them."""
        if self.is_reading:
            return False
        now = time.monotonic()
        self._failed = {version: retry for version, retry in self._failed.items() if retry > now}
        if not (due := [skill for skill in missing if _version(skill) not in self._failed]):
            return False
        self.task = asyncio.create_task(self._read(due))
        if len(due) <= _FEW:
            await asyncio.wait([self.task], timeout=patience)
        return self.task.done()

    async def _read(self, skills: list[Skill]) -> None:
        pause = partial(self._no_request.wait, _YIELD_SECONDS) if len(skills) > _FEW else None
        try:
            down = [server.label for server in await asyncio.to_thread(self._host.servers) if server.contact.error]
            await self._host.notes.make(skills, down=down, pause=pause)
            skills = await self._host.notes.missing(skills)
        except SkillwardError as error:
            _log.error("Review notes were not made: %s", one_line(error.for_people()))
        finally:
            self._failed |= dict.fromkeys(map(_version, skills), time.monotonic() + _RETRY_SECONDS)


def _version(skill: Skill) -> tuple[str, str]:
    return skill.id, skill.candidate.fingerprint
