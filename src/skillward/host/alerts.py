"""Tell of each batch of skills that starts to wait: once in the log, and once at the policy's webhook.

Any number of processes may do this on one database. Whichever first marks a skill as announced writes the message,
and any that has the webhook's URL sends it. The URL is a secret, so no message or log line holds it.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from skillward.errors import ServerUnreachable, SkillwardError
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.limits import LIMITS
from skillward.review.alerts import Kind, Waiter, message
from skillward.skill.entry import digest_json
from skillward.sources.pauses import seconds_asked
from skillward.store import alerts

_log = logging.getLogger("skillward.host")

_GATHER_SECONDS = 2  # So that what several sources offer at about one time is one batch.
_SEND_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300


class Alerts:
    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def webhook(self) -> str:
        return os.environ.get(self._state.store.snapshot.policy.notify or "", "").strip()

    async def follow(self, next_change: Callable[[], Awaitable[None]]) -> None:
        """While nothing changes and no message waits, this does nothing at all."""
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            registry = self._state.registry()
            try:
                due = await self.tell()
            except SkillwardError:  # The watch logs a database that is lost.
                due = time.time() + _SEND_SECONDS
            if registry is self._state.registry():
                with suppress(TimeoutError):
                    await asyncio.wait_for(next_change(), due and due - time.time() - _GATHER_SECONDS)

    async def tell(self) -> float | None:
        """Announce what is new, and send what is due. Returns when the next attempt to send is due."""
        await asyncio.to_thread(self._announce)
        while self.webhook and (due := await asyncio.to_thread(self._next_due)) is not None:
            if due > time.time():
                return due
            await self._send_one()
        return None

    def _announce(self) -> None:
        state = self._state
        with state.store.database.reading() as connection:
            if alerts.marks(connection) == _waiters(state.registry()).keys():
                return
        with state.store.database.writing() as connection:
            snapshot = state.store.catch_up(connection)
            waiters = _waiters(state.registry(snapshot))
            if (new := alerts.replace_marks(connection, waiters)) and snapshot.policy.notify:
                alerts.add(connection, new, time.time())
        if new:
            text = message([waiters[mark] for mark in new]).replace("\n", " ")
            _log.info("%s", text, extra={"event": "waiting", "new": len(new), "waiting": len(waiters)})
            if snapshot.policy.notify and not self.webhook:
                variable = snapshot.policy.notify
                _log.warning("%s is not set here, so that alert waits for a process that has it.", variable)

    def _next_due(self) -> float | None:
        with self._state.store.database.reading() as connection:
            return alerts.next_due(connection)

    async def _send_one(self) -> None:
        state = self._state

        def take() -> tuple[alerts.Alert | None, dict[str, Waiter]]:
            with state.store.database.writing() as connection:
                alert = alerts.take(connection, time.time(), until=time.time() + 3 * _SEND_SECONDS)
                return alert, _waiters(state.registry(state.store.catch_up(connection)))

        def settle(alert: alerts.Alert, again: float | None) -> None:
            with state.store.database.writing() as connection:
                alerts.settle(connection, alert, again=again)

        alert, waiters = await asyncio.to_thread(take)
        if not alert:
            return
        again, still = None, [waiters[mark] for mark in alert.marks if mark in waiters]
        if still and (failure := await _post(self.webhook, message(still))):
            cause, pause = failure
            if alert.attempts < LIMITS.alert_attempts:
                again = time.time() + min(max(pause, min(2**alert.attempts, _LONGEST_PAUSE_SECONDS)), 3600)
            outcome = "It will be sent again" if again else "It is given up"
            _log.warning("An alert was not taken: %s. %s.", cause, outcome, extra={"event": "alert-failed"})
        await asyncio.to_thread(settle, alert, again)


async def _post(url: str, text: str) -> tuple[str, float] | None:
    """Why it failed, if it did, and the seconds that the webhook asks us to wait."""
    import httpx2  # Few processes ever need it.

    from skillward.web import new_client

    try:
        async with (
            asyncio.timeout(_SEND_SECONDS),
            new_client(httpx2.AsyncClient, timeout=None) as client,
            client.stream("POST", url, json={"text": text}) as reply,
        ):
            if reply.is_success:
                return None
            return f"the webhook answered HTTP {reply.status_code}", seconds_asked(reply.headers)
    except (httpx2.UnsupportedProtocol, httpx2.InvalidURL, ValueError):
        return "the variable that the policy names holds no http(s) URL", 0
    except ServerUnreachable as error:
        return str(error).rstrip("."), 0
    except Exception as error:  # Such as that of a port past 65535. No alert may end the command that sends it.
        return f"the webhook cannot be reached ({type(error).__name__})", 0


def _waiters(registry: Registry) -> dict[str, Waiter]:
    """By a mark that lasts while a skill waits for the same decision, however often its source changes it meanwhile."""
    found = {}
    for skill in registry.waiting:
        record, kind = skill.standing.record, _kind(skill)
        last = record.last_approval and record.last_approval.fingerprint
        found[digest_json([record.key, kind, last])[-32:]] = Waiter(skill.id, kind)
    return found


def _kind(skill: Skill) -> Kind:
    if skill.votes or skill.candidate.votes:
        return "Needs another reviewer"
    if not skill.approval:
        return "Stopped by a change" if skill.status == "changed" else "New"
    return "Update" if skill.update else "Withdrawn" if skill.withdrawn else "Changed tools"
