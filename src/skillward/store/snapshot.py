"""The servers and skills at one revision, in memory. A snapshot never changes; catching up makes another."""

import hashlib
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.store.database import Driver, damaged, driver_of
from skillward.store.schema import servers, skills
from skillward.trust.approval import Approval
from skillward.trust.status import TRANSITIONS, Decision
from skillward.trust.tools import Toolset
from skillward.trust.versions import Version

decode_version = msgspec.json.Decoder(Version).decode
_decode_approval = msgspec.json.Decoder(Approval).decode


class ServerRow(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """New each time a label is added, so that nothing passes from one server to the next of that label."""
    label: str
    source: dict[str, Any]
    toolset: str
    """The digest of its current tools."""
    toolsets: dict[str, Toolset]
    """Its current tools, and those that approvals pin, by digest."""


class SkillRow(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    key: str
    server_id: str
    version: Version
    listed: bool
    decision: Decision = "pending"
    approval: Approval | None = None
    """The last approval. It is in force only while `decision` is "approved"."""


class Snapshot(msgspec.Struct, frozen=True, eq=False):
    revision: int = -1
    servers: dict[str, ServerRow] = {}
    """By id."""
    skills: dict[str, dict[str, SkillRow]] = {}
    """By server id, then by URI."""


def skill_key(server_id: str, uri: str) -> str:
    """A skill's identity: its server and its URI together."""
    return hashlib.sha256(f"{server_id} {uri}".encode()).hexdigest()[:32]


def revision_of(driver: Driver) -> int:
    row = driver.execute("SELECT revision FROM state").fetchone()
    if not row or not isinstance(row[0], int):
        raise damaged("it has no revision number")
    return row[0]


def catch_up(connection: sa.Connection, old: Snapshot, revision: int | None = None) -> Snapshot:
    """`old` with what has been committed since; `old` itself if that is nothing. A writer gives the `revision`."""
    # A change that commits between our statements is seen in part, so we go on until none has.
    while (latest := revision_of(driver_of(connection)) if revision is None else revision) != old.revision:
        try:
            old = _advance(connection, old if latest > old.revision else Snapshot(), latest)
        except (msgspec.DecodeError, TypeError) as error:
            raise damaged(error) from None
    return old


def _advance(connection: sa.Connection, old: Snapshot, revision: int) -> Snapshot:
    new = Snapshot(revision, {}, {})
    for row in sorted(connection.execute(sa.select(servers)), key=lambda row: row.label):  # Collations differ.
        if row.id in old.servers and row.revision <= old.revision:
            new.servers[row.id] = old.servers[row.id]
        else:
            source = msgspec.json.decode(row.source, type=dict[str, Any])
            toolsets = msgspec.json.decode(row.toolsets, type=dict[str, Toolset])
            if row.toolset not in toolsets:
                raise damaged(f"the tools of {row.label} are missing")
            new.servers[row.id] = ServerRow(
                id=row.id, label=row.label, source=source, toolset=row.toolset, toolsets=toolsets
            )
        rows = old.skills.get(row.id, {})
        if rows and row.pruned > old.revision:
            kept = set(connection.scalars(sa.select(skills.c.key).where(skills.c.server_id == row.id)))
            rows = {uri: skill for uri, skill in rows.items() if skill.key in kept}
        new.skills[row.id] = dict(rows)
    columns = skills.c["key", "server_id", "version", "listed", "decision", "approval"]
    changed = connection.execute(sa.select(*columns).where(skills.c.revision > old.revision))
    for key, server_id, encoded, listed, decision, approval in changed:
        if server_id in new.skills:
            if decision not in TRANSITIONS:
                raise damaged(f"a skill has the decision {decision!r:.40}")
            version = decode_version(encoded)
            new.skills[server_id][version.uri] = SkillRow(
                key=key,
                server_id=server_id,
                version=version,
                listed=listed,
                decision=decision,
                approval=_decode_approval(approval) if approval else None,
            )
    return new
