"""The decisions that count on this machine: those in its own store, under its team's and under the policy."""

from msgspec.structs import replace

from skillward.store.snapshot import Snapshot, skill_key
from skillward.team.state import TeamState
from skillward.trust.denials import Denials
from skillward.trust.policy import under_team
from skillward.trust.records import SkillRecord, Version


def in_force(own: Snapshot, team: TeamState | None) -> Snapshot:
    """Our own server is set aside if the team has its label or its source. It is as it was once the machine leaves."""
    policy = under_team(own.policy, team.policy) if team else own.policy
    taken = {server.label for server in team.servers} if team else set()
    aside = frozenset(s.label for s in own.servers.values() if s.label in taken or (team and team.claims(s.source)))
    servers = [server for server in own.servers.values() if server.label not in aside]
    servers = [server if policy.allows(server.source) else replace(server, barred=True) for server in servers]
    neighbours = {each.label: each for each in servers if each.on_change == "revoke" and not each.barred}
    servers = [replace(server, neighbours=neighbours) for server in servers]
    skills, denials = {server.id: own.skills[server.id] for server in servers}, own.denials
    if team:
        servers += team.servers
        lifted = _lifted(team)
        skills |= {server.id: _records(server.id, server.label, team, lifted) for server in team.servers}
        denials = Denials([*own.denials.by_id.values(), *team.denials])
    by_id = {server.id: server for server in sorted(servers, key=lambda server: server.label)}
    return Snapshot(own.revision, by_id, skills, denials, policy, aside)


def _lifted(team: TeamState) -> set[str]:
    """The denials that the team has overturned. That frees each copy too, for which a lockfile may have the denial."""
    approvals = (each for skills in team.skills.values() for approvals in skills for each in approvals)
    return {key for each in approvals for key in each.overrides} - {denial.id for denial in team.denials}


def _records(server_id: str, label: str, team: TeamState, lifted: set[str]) -> dict[str, SkillRecord]:
    def record(offered: Version) -> SkillRecord:
        return SkillRecord(key=skill_key(server_id, offered.uri), server_id=server_id, offered=offered)

    records = {each.version.uri: record(each.version) for each in team.denials if each.binds_id and each.label == label}
    for approvals in filter(None, team.skills.get(label, ())):
        if lifted:
            approvals = tuple(replace(each, overrides=tuple(sorted({*each.overrides, *lifted}))) for each in approvals)
        records[approvals[-1].version.uri] = replace(record(approvals[-1].version), approvals=approvals)
    return records
