"""What the parts of a host share: the store, the record and the links to servers."""

import asyncio
from functools import partial
from pathlib import Path

from skillward.errors import ServerUnreachable, SkillwardError, StoreError
from skillward.host.audit_records import refusal_record
from skillward.host.links import Link
from skillward.host.news import Allowance
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.limits import Limits
from skillward.sources.kinds import open_upstream
from skillward.store import held
from skillward.store.recorder import Recorder
from skillward.store.snapshot import Snapshot
from skillward.store.store import Store
from skillward.team.folder import TeamFolder
from skillward.team.membership import Membership
from skillward.team.overlay import in_force
from skillward.trust.decisions import check_ours
from skillward.trust.policy import source_refusal
from skillward.trust.records import ServerRecord


class State:
    def __init__(self, home: Path, database_url: str | None, limits: Limits, team: TeamFolder) -> None:
        self.home, self.limits = home, limits
        self.repositories = home / "repositories"
        """By server id, the last fetch of each."""
        self.team = Membership(team, limits)
        self.team.read_files()
        self.store = Store(home, database_url)
        self.recorder = Recorder(self.store)
        self.allowance = Allowance()
        self.held = partial(held.get, self.store.database)
        """The bytes of a file, by its skill's key. Blocks."""
        self.refusals: dict[str, SkillwardError] = {}
        """By id, the servers that refuse our credential. It is replaced, never altered."""
        self._registry: tuple[object, object, object, Registry] | None = None  # After what it was made of.
        self._links: dict[str, Link] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def registry(self, snapshot: Snapshot | None = None) -> Registry:
        """Over `snapshot`, or the latest that this process has seen."""
        snapshot, heard, refusals, last = (
            snapshot or self.store.snapshot,
            self.team.heard,
            self.refusals,
            self._registry,
        )
        if last and last[0] is snapshot and last[1] is heard and last[2] is refusals:
            return last[3]
        team = heard.state if heard else None
        refused: dict[str, SkillwardError] = {}
        if heard and team and heard.refused:
            refused = {each.id: ServerUnreachable(heard.refused, rule="unauthorized") for each in team.servers}
        registry = Registry(in_force(snapshot, team), self.limits, self.held, refusals | refused)
        self._registry = snapshot, heard, refusals, registry
        return registry

    async def sync(self) -> Registry:
        """Catch up with other processes, and let go of servers that they removed or pointed elsewhere."""
        await self.team.keep_fresh()
        snapshot = await asyncio.to_thread(self.store.sync)
        for server_id, link in list(self._links.items()):
            server = self.store.snapshot.servers.get(server_id)
            if not server or server.source != link.source or not self.store.snapshot.policy.allows(server.source):
                self._unlink(server_id)
        if self._closing:
            await asyncio.wait(self._closing)
        return self.registry(snapshot)

    def link(self, server: ServerRecord) -> Link:
        """To the server's source as it was last stored, which may be later than `server`."""
        if server.barred:
            raise source_refusal(f"the source {server.label}")
        check_ours(server, server.label)
        snapshot = self.store.snapshot
        source, link = snapshot.servers.get(server.id, server).source, self._links.get(server.id)
        if not link or (link.source is not source and link.source != source):
            self._unlink(server.id)
            credentials = self.credentials(server.id)
            upstream = open_upstream(
                source,
                limits=self.limits,
                credentials=credentials,
                label=server.label,
                kept=self.repositories / server.id,
            )
            link = self._links[server.id] = Link(
                snapshot.servers.get(server.id, server), upstream, snapshot, self.limits
            )
        return link

    def reached(self, server_id: str) -> str | None:
        return link.reached if (link := self._links.get(server_id)) else None

    def credentials(self, server_id: str) -> Path:
        return self.home / "credentials" / server_id

    async def record_refusal(
        self, event: str, actor: str, subject: Skill | str, error: SkillwardError, **detail: str
    ) -> None:
        """`subject` is the skill, or the reference that led to none."""
        if not isinstance(error, StoreError):
            await self.recorder.record(refusal_record(event, actor, subject, error, detail))
            skill_id = subject.id if isinstance(subject, Skill) else subject
            server = self.registry().servers.get(skill_id.partition(":")[0])
            if server and server.team:
                await self.team.tell_of_refusal(event, skill_id, error)

    async def close(self) -> None:
        self.store.database.stop_waiting()
        try:
            for server_id in list(self._links):
                self._unlink(server_id)
            await asyncio.gather(*self._closing)
            await self.team.close()
            await self.recorder.close()
        finally:
            self.store.database.close()

    def _unlink(self, server_id: str) -> None:
        if link := self._links.pop(server_id, None):
            self._closing.add(task := asyncio.create_task(link.upstream.close()))
            task.add_done_callback(self._closing.discard)
