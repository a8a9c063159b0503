"""The servers, skills and denials at one revision, in memory. A snapshot never changes; catching up makes another."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.source import Source
from skillward.store.database import damaged, driver_of, revision_of
from skillward.store.records import Records, Row, checked, decode_head
from skillward.store.schema import approvals, denials, servers, skills, state
from skillward.trust.denials import Denials
from skillward.trust.policy import Policy
from skillward.trust.records import Denial, ServerRecord, SkillRecord

_decode_denial = msgspec.json.Decoder(Denial).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Snapshot(msgspec.Struct, frozen=True, eq=False):
    revision: int = -1
    servers: dict[str, ServerRecord] = {}
    """By id."""
    skills: dict[str, Mapping[str, SkillRecord]] = {}
    """By server id, then by URI."""
    denials: Denials = msgspec.field(default_factory=Denials)
    policy: Policy = Policy()
    set_aside: frozenset[str] = frozenset()
    """On a joined machine, the labels of its own servers that give way to the team's. They are not in `servers`."""


def skill_key(server_id: str, uri: str) -> str:
    """A skill's identity: its server and its URI together."""
    return hashlib.sha256(f"{server_id} {uri}".encode()).hexdigest()[:32]


def catch_up(connection: sa.Connection, old: Snapshot, revision: int | None = None, *, lazily: bool = True) -> Snapshot:
    """`old` with what has been committed since; `old` itself if that is nothing. A writer gives the `revision`.

    Skills that are read `lazily` are decoded, and found to be damaged, only when they are used.
    """
    # A change that commits between our statements is seen in part, so we go on until none has.
    while (latest := revision_of(driver_of(connection)) if revision is None else revision) != old.revision:
        try:
            old = _advance(connection, old if latest > old.revision else Snapshot(), latest, lazily)
        except (msgspec.DecodeError, TypeError) as error:
            raise damaged(error) from None
    return old


def decode_source(label: str, text: str) -> Source:
    try:
        source = msgspec.json.decode(text, type=Source)
    except (msgspec.DecodeError, TypeError) as error:
        raise damaged(f"the source of {label}: {error}") from None
    if not (source.command if source.kind == "stdio" else source.location) or "\0" in f"{source.address}{source.cwd}":
        raise damaged(f"the source of {label} has no usable address")
    return source


def _advance(connection: sa.Connection, old: Snapshot, revision: int, lazily: bool) -> Snapshot:
    policy = msgspec.json.decode(connection.scalar(sa.select(state.c.policy)) or "{}", type=Policy)
    new = Snapshot(revision, {}, {}, _denials(connection, old), policy)
    by_server: dict[str, dict[str, SkillRecord | Row]] = {}
    for row in sorted(connection.execute(sa.select(servers)), key=lambda row: row.label):  # Collations differ.
        known = row.id in old.servers and row.revision <= old.revision
        new.servers[row.id] = old.servers[row.id] if known else _server(row)
        records = before.by_uri if isinstance(before := old.skills.get(row.id), Records) else {}
        if records and row.pruned > old.revision:
            kept = set(connection.scalars(sa.select(skills.c.key).where(skills.c.server_id == row.id)))
            records = {uri: record for uri, record in records.items() if record.key in kept}
        by_server[row.id] = dict(records)
        new.skills[row.id] = Records(by_server[row.id])

    approved = defaultdict(list)
    query = sa.select(*approvals.c["skill_key", "position", "fingerprint", "version", "terms"])
    changed = skills.c.revision > old.revision
    is_whole = old.revision < 0  # Reading a table through is far quicker than looking up each of its rows.
    for each in connection.execute(query if is_whole else query.select_from(approvals.join(skills)).where(changed)):
        approved[each[0]].append(each)
    query = sa.select(
        *skills.c["key", "server_id", "offered", "listed", "votes"],
        sa.type_coerce(skills.c.absence_accepted, sa.Integer),
    )
    for key, server_id, offered, listed, votes, accepted in connection.execute(
        query if is_whole else query.where(changed)
    ):
        head, rows = decode_head(offered), approved.pop(key, ())
        if server_id in by_server:
            its = [(at, None if mark == head.fingerprint else version, terms) for _, at, mark, version, terms in rows]
            stored = Row(key, server_id, offered, listed, votes, accepted, its)
            by_server[server_id][head.uri] = stored if lazily else stored.decoded()
    if is_whole and approved:  # Or their skills were removed between the two statements.
        orphans = (
            sa.select(approvals.c.skill_key).select_from(approvals.outerjoin(skills)).where(skills.c.key.is_(None))
        )
        if connection.scalar(orphans.limit(1)) is not None:
            raise damaged("an approval belongs to no skill")
    return new


def _server(row: sa.Row[Any]) -> ServerRecord:
    plain = {name: getattr(row, name) for name in ("id", "label", "on_change", "toolset")}
    decoded = {"source": decode_source(row.label, row.source), "toolsets": _decode_object(row.toolsets)}
    decoded["moved_from"] = msgspec.json.decode(row.moved_from or "[]")
    server = msgspec.convert(plain | decoded, ServerRecord)
    if server.toolset not in server.toolsets:
        raise damaged(f"the tools of {row.label} are missing")
    return server


def _denials(connection: sa.Connection, old: Snapshot) -> Denials:
    stamps = connection.execute(sa.select(denials.c.id, denials.c.revision)).all()
    known = {key: old.denials.by_id[key] for key, stamp in stamps if stamp <= old.revision and key in old.denials.by_id}
    if len(known) == len(stamps) == len(old.denials.by_id):
        return old.denials
    changed = list(
        map(_decode_denial, connection.scalars(sa.select(denials.c.denial).where(denials.c.revision > old.revision)))
    )
    if len(known) + len(changed) < len(stamps):
        raise damaged("a denial has no valid revision number")
    for denial in changed:
        checked(denial.version)
    return Denials(sorted([*(known | {d.id: d for d in changed}).values()], key=lambda denial: (denial.at, denial.id)))
