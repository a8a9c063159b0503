"""Store what a source offers. `trust.changes` says what that does to approvals."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from skillward.host.audit_records import offered_files
from skillward.host.news import News
from skillward.host.state import State
from skillward.skill.entry import digest_json
from skillward.source import Source
from skillward.store.audit.chain import Record
from skillward.store.snapshot import Snapshot, skill_key
from skillward.trust.changes import follow, merge_alias
from skillward.trust.records import ServerRecord, SkillRecord, Toolset, Version
from skillward.trust.standing import standing_of
from skillward.trust.tools import same_tool
from skillward.trust.versions import with_traits_of


class Recorded(msgspec.Struct, frozen=True):
    """A whole listing that the store is known to equal, so that it need not be made again while the source is at it."""

    edition: str
    ttl_ms: int | None
    notes: tuple[str, ...]


class Observation(NamedTuple):
    known: Mapping[str, SkillRecord]
    """What the store held, by URI, before the source was asked."""
    versions: Mapping[str, Version]
    listed: Container[str] | None = None
    """The URIs in the source's listing, if that was read."""
    tools: Toolset | None = None
    recorded: Recorded | None = None
    """What to remember of the listing, if all of it gets stored."""


class _Plan:
    """What an observation changes in one snapshot."""

    def __init__(self, snapshot: Snapshot, server: ServerRecord, actor: str) -> None:
        self._snapshot, self._actor, self.server = snapshot, actor, server
        self._stored = snapshot.skills[server.id]
        self.put: list[SkillRecord] = []
        self.drop: list[SkillRecord] = []
        self.merged: list[tuple[SkillRecord, SkillRecord]] = []
        self.news: list[News] = []
        self.is_overtaken = False

    def observe(self, seen: Observation) -> "_Plan":
        absorbed = {
            alias
            for version in seen.versions.values()
            for alias in (() if version.rule else version.traits.aliases)
            if seen.listed is not None and alias not in seen.listed
        }
        for uri, version in seen.versions.items():
            if uri not in absorbed:
                aliases = [
                    self._stored[each] for each in version.traits.aliases if each in absorbed and each in self._stored
                ]
                self._observe_skill(version, aliases, seen)
        if seen.tools is not None and digest_json(seen.tools) != self.server.toolset:
            self._observe_tools(seen.tools)
        return self

    def _observe_skill(self, version: Version, aliases: list[SkillRecord], seen: Observation) -> None:
        uri, server = version.uri, self.server
        old, known, gone = self._stored.get(uri), seen.known.get(uri), version.rule == "withdrawn"
        if not old and gone:
            return
        record = old or SkillRecord(key=skill_key(server.id, uri), server_id=server.id, offered=version, listed=False)
        listed = record.listed if seen.listed is None or gone else uri in seen.listed
        is_news = not old or old.offered.fingerprint != version.fingerprint
        if not is_news:
            version = with_traits_of(record.offered, version)
            if version is record.offered and listed == record.listed and not aliases:
                return
        elif old and not (known and known.offered.fingerprint == old.offered.fingerprint):
            self.is_overtaken = True  # Another process has later news.
            return
        for alias in aliases:
            record = merge_alias(record, alias)
        record = follow(replace(record, listed=listed), version, server.on_change)
        self.drop += aliases
        self.merged += ((alias, record) for alias in aliases)
        records = [self._record("merge", "merged", version, {"from": each.offered.uri}) for each in aliases]
        if is_news:
            records.append(self._offer(old, record))
        last, denials = record.last_approval, self._snapshot.denials.of_id(server.label, version)
        undecided = (not last or last.state == "ended") and not denials
        (self.drop if gone and undecided else self.put).append(record)
        # A decision makes a new topic. Skills that come and go undecided share one, or ever new names would escape.
        decisions = frozenset([*(each.token for each in record.approvals), *(each.id for each in denials)])
        turnover = (server.id, "turnover") if undecided else None
        for each in records:
            topic = turnover if gone and undecided else (record.key, decisions, each.event, each.outcome)
            self.news.append(News(each, (topic,), needs=turnover))

    def _offer(self, old: SkillRecord | None, new: SkillRecord) -> Record:
        before, after = (each and standing_of(self.server, each, self._snapshot.denials) for each in (old, new))
        assert after
        version, outcome = new.offered, str(after.status)
        if after.approval and after.superseded:
            outcome = "update" if after.has_update else "kept"
        elif before and before.approval and not after.approval:
            outcome = "lapsed"
        if version.rule == "withdrawn":
            return self._record("withdraw", outcome, version, {})
        return self._record("offer", outcome, version, offered_files(version, old.offered if old else None))

    def _observe_tools(self, tools: Toolset) -> None:
        server, digest = self.server, digest_json(tools)
        changed = {
            name: tools.get(name) and digest_json(tools[name])
            for name in sorted(server.tools.keys() | tools.keys())
            if not same_tool(server.tools.get(name), tools.get(name))
        }
        pinned = {toolset for record in self._stored.values() for toolset in record.pinned_toolsets}
        kept = {key: toolset for key, toolset in server.toolsets.items() if key in pinned}
        # Each pinned tool is a topic of its own, so that a restless one cannot hide a change to another.
        pins, names = frozenset(kept), {name for toolset in kept.values() for name in toolset}
        topics = {(server.id, "tools", pins, name if name in names else None) for name in changed or [""]}
        record = Record(
            actor=self._actor, event="tools", outcome="changed", server=server.label, detail={"tools": changed}
        )
        self.news.append(News(record, tuple(topics)))
        self.server = replace(server, toolset=digest, toolsets={**kept, digest: tools})

    def _record(self, event: str, outcome: str, version: Version, detail: Mapping[str, object]) -> Record:
        return Record(
            actor=self._actor,
            event=event,
            outcome=outcome,
            server=self.server.label,
            uri=version.uri,
            fingerprint=version.fingerprint,
            rule=version.rule or "",
            detail=dict(detail),
        )


def record_observation(state: State, actor: str, server_id: str, source: Source, seen: Observation) -> None:
    """Blocks. An observation that changes nothing, and has no new edition, takes no lock and writes nothing."""

    def plan_for(snapshot: Snapshot) -> _Plan | None:
        server = snapshot.servers.get(server_id)
        if not server or server.source.identity != source.identity:  # It was removed, or pinned to another ref.
            return None
        plan = _Plan(snapshot, server, actor).observe(seen)
        return plan if plan.put or plan.news or seen.recorded else None

    if not (plan := plan_for(snapshot := state.store.sync())):
        return
    recorded = []
    with state.store.changing() as change:
        if plan := plan if change.before is snapshot else plan_for(change.before):
            if plan.server is not change.before.servers[server_id]:
                change.put_server(plan.server)
            change.put_skills(plan.put)
            for alias, record in plan.merged:
                change.copy_held(alias, record)
            change.drop_skills(plan.server, plan.drop)
            # A skill that another process added meanwhile was not looked for.
            if (
                seen.recorded
                and not plan.is_overtaken
                and all(uri in seen.versions for uri in change.before.skills[server_id])
            ):
                change.put_recorded(server_id, seen.recorded)
            recorded = state.allowance.choose(plan.news)
            change.record(news.record for news in recorded)
    state.allowance.spend(recorded)


def recorded_listing(state: State, server_id: str) -> Recorded | None:
    """Blocks."""
    try:
        return msgspec.json.decode(state.store.recorded(server_id) or "null", type=Recorded | None)
    except (msgspec.DecodeError, TypeError):  # Without it the source is listed.
        return None


def record_traits(state: State, learned: Iterable[tuple[SkillRecord, Version]]) -> None:
    """Store what was learned by reading these versions, wherever their skills still have them. Blocks."""
    with state.store.changing() as change:
        records = []
        for known, version in learned:
            if record := change.before.skills.get(known.server_id, {}).get(version.uri):
                approvals = tuple(replace(each, version=_informed(each.version, version)) for each in record.approvals)
                records.append(replace(record, offered=_informed(record.offered, version), approvals=approvals))
        change.put_skills(records)


def _informed(stored: Version, learned: Version) -> Version:
    return (
        replace(stored, traits=with_traits_of(learned, stored).traits)
        if stored.fingerprint == learned.fingerprint
        else stored
    )
