"""What the parts of a host share: the store, the record, the cache and the connections."""

import asyncio
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from skillward.errors import SkillwardError, StoreError, VerificationFailed
from skillward.host.skills import Registry, Skill
from skillward.limits import Limits
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.sources.upstream import Upstream
from skillward.store.audit.chain import Record
from skillward.store.audit.recorder import Recorder
from skillward.store.cache import ByteCache
from skillward.store.database import damaged
from skillward.store.snapshot import ServerRow, Snapshot
from skillward.store.store import Store

T = TypeVar("T")

_QUOTED_CHARS = 300  # Of a reference that a caller made up, in an audit record.
_actor = lru_cache(maxsize=4096)(one_line)


class State:
    def __init__(self, home: Path, database_url: str | None, limits: Limits) -> None:
        self.home, self.limits = home, limits
        self.store = Store(home, database_url)
        self.recorder = Recorder(self.store)
        self.cache = ByteCache(home / "cache")
        self._registry = Registry(self.store.snapshot, self.cache)
        self._upstreams: dict[str, tuple[dict[str, Any], Upstream]] = {}

    def registry(self, snapshot: Snapshot | None = None) -> Registry:
        """Over `snapshot`, or the latest that this process has seen."""
        snapshot, registry = snapshot or self.store.snapshot, self._registry
        if registry.snapshot is not snapshot:
            registry = self._registry = Registry(snapshot, self.cache)
        return registry

    async def sync(self) -> Registry:
        """Catch up with other processes, and let go of servers that they removed or gave other credentials."""
        snapshot = await asyncio.to_thread(self.store.sync)
        for server_id, (source, _) in list(self._upstreams.items()):
            server = self.store.snapshot.servers.get(server_id)
            if not server or server.source != source:
                await self._disconnect(server_id)
        return self.registry(snapshot)

    def upstream(self, server: ServerRow) -> Upstream:
        if server.id not in self._upstreams:
            from skillward.sources.kinds import open_upstream  # Commands that contact no server skip this import.

            source = stored(server.source, Source)
            upstream = open_upstream(
                source, limits=self.limits, credentials=self.credentials(server.id), label=server.label
            )
            self._upstreams[server.id] = server.source, upstream
        return self._upstreams[server.id][1]

    def credentials(self, server_id: str) -> Path:
        return self.home / "credentials" / server_id

    async def record_refusal(
        self, event: str, actor: str, subject: Skill | str, error: SkillwardError, **detail: str
    ) -> None:
        """`subject` is the skill, or the reference that led to none."""
        if isinstance(error, StoreError):
            return
        quoted = {key: one_line(text[:_QUOTED_CHARS]) for key, text in detail.items()}
        if isinstance(error.__cause__, VerificationFailed):
            quoted["verification"] = error.__cause__.rule
        if isinstance(subject, Skill):
            record = audit_record(subject, event, actor, "refused", quoted, rule=error.rule)
        else:
            uri = one_line(subject[:_QUOTED_CHARS])
            record = Record(
                actor=_actor(actor), event=event, outcome="refused", uri=uri, rule=error.rule, detail=quoted
            )
        await self.recorder.record(record)

    async def close(self) -> None:
        self.store.database.stop_waiting()
        try:
            await asyncio.gather(*map(self._disconnect, list(self._upstreams)))
            await self.recorder.close()
        finally:
            self.store.database.close()

    async def _disconnect(self, server_id: str) -> None:
        if connected := self._upstreams.pop(server_id, None):
            await connected[1].close()


def stored(value: object, kind: type[T]) -> T:
    """What the store keeps as plain JSON, typed."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise damaged(error) from None


def audit_record(
    skill: Skill, event: str, actor: str, outcome: str, detail: dict[str, Any], *, rule: str = ""
) -> Record:
    return Record(
        actor=_actor(actor),
        event=event,
        outcome=outcome,
        server=skill.server,
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        rule=rule,
        detail=detail,
    )
