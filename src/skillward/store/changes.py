"""One transaction that changes servers or skills, together with its audit records."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.store.audit import chain as audit
from skillward.store.schema import servers, skills
from skillward.store.snapshot import ServerRow, SkillRow, Snapshot

_THIS_SKILL = skills.c.key == sa.bindparam("which")


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Change:
    """`before` is the latest state, and nobody else can change it until this commits."""

    def __init__(self, connection: sa.Connection, before: Snapshot) -> None:
        self.connection = connection
        self.before = before
        self.records: list[audit.Row] = []
        self._revision = before.revision + 1

    def record(self, records: Iterable[audit.Record]) -> None:
        self.records += map(audit.row_of, records)

    def put_server(self, server: ServerRow) -> None:
        values = {
            "source": to_json(server.source),
            "toolset": server.toolset,
            "toolsets": to_json(server.toolsets),
            "revision": self._revision,
        }
        if server.id in self.before.servers:
            self.connection.execute(servers.update().where(servers.c.id == server.id).values(values))
        else:
            self.connection.execute(servers.insert().values(id=server.id, label=server.label, pruned=0, **values))

    def drop_server(self, server: ServerRow) -> None:
        self.connection.execute(servers.delete().where(servers.c.id == server.id))

    def put_skills(self, rows: Iterable[SkillRow]) -> None:
        new: list[dict[str, Any]] = []
        changed: list[dict[str, Any]] = []
        approved: list[dict[str, Any]] = []
        for row in rows:
            values = {
                "version": to_json(row.version),
                "listed": row.listed,
                "decision": row.decision,
                "approval": row.approval and to_json(row.approval),
                "revision": self._revision,
            }
            if row.version.uri not in self.before.skills[row.server_id]:
                new.append({"key": row.key, "server_id": row.server_id, **values})
            elif row.decision == "approved":
                approved.append({"which": row.key, "approved_version": values["version"], **values})
            else:
                changed.append({"which": row.key, **values})
        update = skills.update().where(_THIS_SKILL)
        for statement, batch in ((skills.insert(), new), (update, changed), (update, approved)):
            if batch:
                self.connection.execute(statement, batch)

    def drop_skills(self, server: ServerRow, rows: Sequence[SkillRow]) -> None:
        if rows:
            self.connection.execute(skills.delete().where(_THIS_SKILL), [{"which": row.key} for row in rows])
            self.connection.execute(servers.update().where(servers.c.id == server.id).values(pruned=self._revision))
