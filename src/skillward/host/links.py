"""One process's link to one server: the upstream, and what this process has last heard through it."""

import math
import time
from collections.abc import Mapping

from skillward.demand import Demand
from skillward.limits import Limits
from skillward.sources.kinds import KINDS
from skillward.sources.upstream import Upstream
from skillward.store.snapshot import Snapshot
from skillward.trust.changes import is_stale_word
from skillward.trust.records import ServerRecord, Version


class Link:
    """It lasts until the server is removed or its source changes."""

    def __init__(self, server: ServerRecord, upstream: Upstream, snapshot: Snapshot, limits: Limits) -> None:
        self.source, self.kind, self.upstream = server.source, KINDS[server.source.kind], upstream
        self.hint_seconds = 0.0
        """The server's last cache hint."""
        self.asked = False
        """Whether the server has been asked, with or without success."""
        self.restarts = 0
        self.demand: Demand | None = None
        """Set while a background task follows the server. It keeps every skill fresh, unless it is resting."""
        self.listing_seconds = 0.0
        """How long that task's last listing took."""
        self.reached: str | None = None
        """When this process last had its listing, or saw that it still holds. The store is not told each time."""
        self._server_id, self._limits = server.id, limits
        self._fresh_until: dict[str | None, float] = {}  # By skill key, and under None for every skill.
        self._heard: dict[str, str] = {}
        self._heard_tools = ""
        self._start_hearing(snapshot)

    @property
    def lifetime(self) -> float:
        """For how many seconds an answer holds: the cache hint, within our bounds."""
        return min(max(self.hint_seconds, self._limits.fresh_min_seconds), self._limits.fresh_max_seconds)

    def is_fresh(self, key: str) -> bool:
        """Asking counts as a sign that the server's skills are in use."""
        if self.demand:
            self.demand.wanted.set()
            if not self.demand.resting:
                return True
        return time.monotonic() < max(self._fresh_until.get(each, -math.inf) for each in (None, key))

    def mark_fresh(self, key: str | None = None) -> None:
        self._fresh_until[key] = time.monotonic() + self.lifetime

    def restart_if_stale(self, snapshot: Snapshot, versions: Mapping[str, Version], toolset: str | None) -> bool:
        """Whether this answer came from a child process that is behind another process's news, and is replaced."""
        if not (server := snapshot.servers.get(self._server_id)):
            return False
        records = snapshot.skills[server.id]
        words = [(toolset or server.toolset, server.toolset, self._heard_tools)]
        words += (
            (version.fingerprint, records[uri].offered.fingerprint, self._heard.get(uri, ""))
            for uri, version in versions.items()
            if uri in records
        )
        if not any(is_stale_word(answer, stored=stored, last_heard=heard) for answer, stored, heard in words):
            return False
        self.upstream.restart()
        self.restarts += 1
        self._start_hearing(snapshot)
        return True

    def hear(self, versions: Mapping[str, Version], toolset: str | None) -> None:
        self._heard |= {uri: version.fingerprint for uri, version in versions.items()}
        self._heard_tools = toolset or self._heard_tools

    def _start_hearing(self, snapshot: Snapshot) -> None:
        """A child that starts now is at least as recent as all that is stored now."""
        if self.kind.child_process and (server := snapshot.servers.get(self._server_id)):
            self._heard = {uri: record.offered.fingerprint for uri, record in snapshot.skills[server.id].items()}
            self._heard_tools = server.toolset
