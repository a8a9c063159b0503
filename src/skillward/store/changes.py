"""One transaction that changes servers, skills or denials, together with its audit records."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.store.audit import chain
from skillward.store.schema import approvals, denials, held, servers, skills, state
from skillward.store.snapshot import Snapshot
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Denial, ServerRecord, SkillRecord

_WHICH: sa.BindParameter[str] = sa.bindparam("which")
_COPY_HELD = sa.text(
    "INSERT INTO held (skill_key, digest, data) SELECT :target, digest, data FROM held"
    " WHERE skill_key = :source AND digest = :digest ON CONFLICT DO NOTHING"
)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Change:
    """`before` is the latest state, and nobody else can change it until this commits."""

    def __init__(self, connection: sa.Connection, before: Snapshot) -> None:
        self.connection = connection
        self.before = before
        self.records: list[chain.Row] = []
        self._revision = before.revision + 1

    def record(self, records: Iterable[chain.Record]) -> None:
        self.records += map(chain.row_of, records)

    def put_policy(self, policy: Policy) -> None:
        self.connection.execute(state.update().values(policy=to_json(policy)))

    def put_server(self, server: ServerRecord) -> None:
        values = {
            "source": to_json(server.source),
            "moved_from": to_json(server.moved_from) if server.moved_from else None,
            "on_change": server.on_change,
            "toolset": server.toolset,
            "toolsets": to_json(server.toolsets),
            "revision": self._revision,
        }
        if server.id in self.before.servers:
            self.connection.execute(servers.update().where(servers.c.id == server.id).values(values))
        else:
            self.connection.execute(servers.insert().values(id=server.id, label=server.label, pruned=0, **values))

    def put_recorded(self, server_id: str, listing: object) -> None:
        """Say which listing a server's stored skills equal. Any change to what they offer takes that back."""
        recorded = None if listing is None else to_json(listing)
        self.connection.execute(servers.update().where(servers.c.id == server_id).values(recorded=recorded))

    def drop_server(self, server: ServerRecord) -> None:
        """With its skills, approvals and held bytes. Denials stay."""
        self.connection.execute(servers.delete().where(servers.c.id == server.id))

    def put_skills(self, records: Iterable[SkillRecord]) -> None:
        """Store each once. Held bytes that a skill no longer refers to are collected."""
        new: list[dict[str, Any]] = []
        changed: list[dict[str, Any]] = []
        outdated, approved, unreferenced = list[dict[str, Any]](), list[dict[str, Any]](), list[dict[str, Any]]()
        reoffered = set[str]()
        for record in records:
            old, which = self.before.skills[record.server_id].get(record.offered.uri), {"which": record.key}
            values = {
                "offered": to_json(record.offered),
                "listed": record.listed,
                "absence_accepted": record.absence_accepted,
                "votes": to_json(record.votes) if record.votes else None,
                "revision": self._revision,
            }
            if not old or (old.offered, old.listed) != (record.offered, record.listed):
                reoffered.add(record.server_id)
            if old:
                changed.append(which | values)
                unreferenced += (which | {"unused": digest} for digest in old.referenced() - record.referenced())
            else:
                new.append({"key": record.key, "server_id": record.server_id, **values})
            if record.approvals != (old.approvals if old else ()):
                outdated += [which] if old and old.approvals else []
                approved += (_approval_row(record.key, *each) for each in enumerate(record.approvals))
        for server_id in reoffered:
            self.put_recorded(server_id, None)
        self._execute(skills.insert(), new)
        self._execute(skills.update().where(skills.c.key == _WHICH), changed)
        self._execute(approvals.delete().where(approvals.c.skill_key == _WHICH), outdated)
        self._execute(approvals.insert(), approved)
        unused = held.c.skill_key == _WHICH, held.c.digest == sa.bindparam("unused")
        self._execute(held.delete().where(*unused), unreferenced)

    def copy_held(self, source: SkillRecord, target: SkillRecord) -> None:
        """Give `target` what it refers to of the bytes that are held for `source`."""
        shared = source.referenced() & target.referenced()
        self._execute(_COPY_HELD, [{"source": source.key, "target": target.key, "digest": each} for each in shared])

    def drop_skills(self, server: ServerRecord, records: Sequence[SkillRecord]) -> None:
        if records:
            self._execute(skills.delete().where(skills.c.key == _WHICH), [{"which": record.key} for record in records])
            self.connection.execute(servers.update().where(servers.c.id == server.id).values(pruned=self._revision))
            self.put_recorded(server.id, None)

    def put_denials(self, put: Iterable[Denial], lifted: Iterable[Denial]) -> None:
        rows = {each.id: {"id": each.id, "denial": to_json(each), "revision": self._revision} for each in put}
        gone = {*(each.id for each in lifted), *rows.keys() & self.before.denials.by_id.keys()}
        self._execute(denials.delete().where(denials.c.id == _WHICH), [{"which": key} for key in gone])
        self._execute(denials.insert(), list(rows.values()))

    def _execute(self, statement: sa.Executable, rows: list[dict[str, Any]]) -> None:
        if rows:
            self.connection.execute(statement, rows)


def _approval_row(key: str, position: int, approval: Approval) -> dict[str, Any]:
    terms = msgspec.structs.asdict(approval)
    version = to_json(terms.pop("version"))
    columns = {"fingerprint": approval.fingerprint, "version": version, "terms": to_json(terms)}
    return {"skill_key": key, "position": position, **columns}
