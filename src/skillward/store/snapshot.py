"""The servers and skills at one revision, in memory. A snapshot never changes; catching up makes another."""

import hashlib
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.errors import StoreError
from skillward.store.schema import servers, skills, state
from skillward.trust.approval import Approval
from skillward.trust.status import Decision
from skillward.trust.tools import Toolset
from skillward.trust.versions import Version

decode_version = msgspec.json.Decoder(Version).decode
_decode_approval = msgspec.json.Decoder(Approval).decode
_REVISION = sa.select(state.c.revision)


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


def catch_up(connection: sa.Connection, old: Snapshot, revision: int | None = None) -> Snapshot:
    """`old` with what has been committed since; `old` itself if that is nothing."""
    revision = connection.execute(_REVISION).scalar_one() if revision is None else revision
    if revision == old.revision:
        return old
    try:
        return _advance(connection, old if revision > old.revision else Snapshot(), revision)
    except msgspec.DecodeError as error:
        raise StoreError("The database is damaged. Restore it from a backup.", detail=str(error)) from None


def _advance(connection: sa.Connection, old: Snapshot, revision: int) -> Snapshot:
    # Rows newer than `revision` may slip in between these statements. They are simply read again next time.
    new = Snapshot(revision, {}, {})
    for row in connection.execute(sa.select(servers).order_by(servers.c.label)).all():
        if row.id in old.servers and row.revision <= old.revision:
            new.servers[row.id] = old.servers[row.id]
        else:
            source, toolsets = msgspec.json.decode(row.source), msgspec.json.decode(row.toolsets)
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
