"""Bring the store in line with what a server offers. This is the only place where an approval lapses."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from skillward.host.state import State
from skillward.skill.entry import digest_json
from skillward.store.audit.chain import Record
from skillward.store.snapshot import ServerRow, SkillRow, Snapshot, skill_key
from skillward.trust.status import TRANSITIONS
from skillward.trust.tools import Toolset, same_tool
from skillward.trust.versions import WITHDRAWN, Version


class Observation(NamedTuple):
    server: ServerRow
    known: Mapping[str, Version]
    """What the store held, by URI, before the server was asked."""
    versions: Mapping[str, Version]
    listed: Container[str] | None = None
    """The URIs in the server's listing, if that was read."""
    tools: Toolset | None = None


class _Plan(NamedTuple):
    put: list[SkillRow]
    drop: list[SkillRow]
    records: list[Record]
    server: ServerRow | None


def record_observation(state: State, actor: str, seen: Observation) -> None:
    """Blocks. An observation that changes nothing takes no lock and writes nothing."""
    if not any(_plan(state.store.sync(), actor, seen)):
        return
    with state.store.changing() as change:
        plan = _plan(change.before, actor, seen)
        if plan.server:
            change.put_server(plan.server)
        change.put_skills(plan.put)
        change.drop_skills(seen.server, plan.drop)
        change.record(plan.records)
    for row in plan.drop:
        state.cache.keep_only(seen.server, row.key, ())


def _plan(snapshot: Snapshot, actor: str, seen: Observation) -> _Plan:
    plan = _Plan([], [], [], None)
    if not (server := snapshot.servers.get(seen.server.id)):
        return plan
    rows = snapshot.skills[server.id]
    for uri, version in seen.versions.items():
        row, known = rows.get(uri), seen.known.get(uri)
        listed = bool(row and row.listed) if seen.listed is None else uri in seen.listed
        if not row:
            if version.rule != WITHDRAWN:
                new = SkillRow(key=skill_key(server.id, uri), server_id=server.id, version=version, listed=listed)
                plan.put.append(new)
                plan.records.append(_offer(actor, server, new, lapsed=False))
        elif row.version.fingerprint == version.fingerprint:
            if row.listed != listed:
                plan.put.append(replace(row, listed=listed))
        elif known and known.fingerprint == row.version.fingerprint:  # Else another process has later news.
            new = replace(row, version=version, listed=listed, decision=TRANSITIONS[row.decision]["change"])
            forget = version.rule == WITHDRAWN and row.decision == "pending"
            (plan.drop if forget else plan.put).append(new)
            plan.records.append(_offer(actor, server, new, lapsed=row.decision == "approved"))
    if seen.tools is None or (digest := digest_json(seen.tools)) == server.toolset:
        return plan
    old = server.toolsets[server.toolset]
    changed = {
        name: seen.tools.get(name) and digest_json(seen.tools[name])
        for name in sorted(old.keys() | seen.tools.keys())
        if not same_tool(old.get(name), seen.tools.get(name))
    }
    record = Record(actor=actor, event="tools", outcome="changed", server=server.label, detail={"tools": changed})
    plan.records.append(record)
    pinned = {row.approval.toolset for row in rows.values() if row.approval}
    toolsets = {key: toolset for key, toolset in server.toolsets.items() if key in pinned}
    return plan._replace(server=replace(server, toolset=digest, toolsets={**toolsets, digest: seen.tools}))


def _offer(actor: str, server: ServerRow, row: SkillRow, *, lapsed: bool) -> Record:
    version = row.version
    return Record(
        actor=actor,
        event="withdraw" if version.rule == WITHDRAWN else "offer",
        outcome="lapsed" if lapsed else "unusable" if version.rule else row.decision,
        server=server.label,
        uri=version.uri,
        fingerprint=version.fingerprint,
        rule=version.rule or "",
        detail={"name": version.entry.name, "resources": version.entry.resources}
        if version.entry and version.rule != WITHDRAWN
        else {},
    )
