"""The servers, skills and denials at one revision, in memory. A snapshot never changes; catching up makes another."""

import hashlib
from collections import defaultdict
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.source import Source
from skillward.store.database import damaged, driver_of, revision_of
from skillward.store.schema import approvals, denials, servers, skills, state
from skillward.trust.denials import Denials
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Denial, ServerRecord, SkillRecord, Version

_decode_version = msgspec.json.Decoder(Version).decode
_decode_denial = msgspec.json.Decoder(Denial).decode
_decode_votes = msgspec.json.Decoder(tuple[Approval, ...]).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Snapshot(msgspec.Struct, frozen=True, eq=False):
    revision: int = -1
    servers: dict[str, ServerRecord] = {}
    """By id."""
    skills: dict[str, dict[str, SkillRecord]] = {}
    """By server id, then by URI."""
    denials: Denials = msgspec.field(default_factory=Denials)
    policy: Policy = Policy()
    set_aside: frozenset[str] = frozenset()
    """On a joined machine, the labels of its own servers that give way to the team's. They are not in `servers`."""


def skill_key(server_id: str, uri: str) -> str:
    """A skill's identity: its server and its URI together."""
    return hashlib.sha256(f"{server_id} {uri}".encode()).hexdigest()[:32]


def catch_up(connection: sa.Connection, old: Snapshot, revision: int | None = None) -> Snapshot:
    """`old` with what has been committed since; `old` itself if that is nothing. A writer gives the `revision`."""
    # A change that commits between our statements is seen in part, so we go on until none has.
    while (latest := revision_of(driver_of(connection)) if revision is None else revision) != old.revision:
        try:
            old = _advance(connection, old if latest > old.revision else Snapshot(), latest)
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


def _advance(connection: sa.Connection, old: Snapshot, revision: int) -> Snapshot:
    policy = msgspec.json.decode(connection.scalar(sa.select(state.c.policy)) or "{}", type=Policy)
    new = Snapshot(revision, {}, {}, _denials(connection, old), policy)
    for row in sorted(connection.execute(sa.select(servers)), key=lambda row: row.label):  # Collations differ.
        known = row.id in old.servers and row.revision <= old.revision
        new.servers[row.id] = old.servers[row.id] if known else _server(row)
        records = old.skills.get(row.id, {})
        if records and row.pruned > old.revision:
            kept = set(connection.scalars(sa.select(skills.c.key).where(skills.c.server_id == row.id)))
            records = {uri: record for uri, record in records.items() if record.key in kept}
        new.skills[row.id] = dict(records)

    orphans = sa.select(approvals.c.skill_key).select_from(approvals.outerjoin(skills)).where(skills.c.key.is_(None))
    if old.revision < 0 and connection.scalar(orphans.limit(1)) is not None:
        raise damaged("an approval belongs to no skill")
    changed = skills.c.revision > old.revision
    approved = defaultdict(list)
    query = sa.select(*approvals.c["skill_key", "position", "fingerprint", "version", "terms"])
    for key, *columns in connection.execute(query.select_from(approvals.join(skills)).where(changed)):
        approved[key].append(columns)
    query = sa.select(
        *skills.c["key", "server_id", "offered", "listed", "votes"],
        sa.type_coerce(skills.c.absence_accepted, sa.Integer),
    )
    query = query.where(changed)
    for key, server_id, encoded, listed, votes, accepted in connection.execute(query):
        if server_id in new.skills:
            offered, rows = _checked(_decode_version(encoded)), sorted(approved.pop(key, ()))
            if accepted not in (0, 1) or [row[0] for row in rows] != list(range(len(rows))):
                raise damaged(f"the decisions on {offered.uri!r:.200} are malformed")
            new.skills[server_id][offered.uri] = SkillRecord(
                key=key,
                server_id=server_id,
                offered=offered,
                listed=listed,
                approvals=tuple(_approval(offered, *columns[1:]) for columns in rows),
                absence_accepted=bool(accepted),
                votes=_decode_votes(votes) if votes else (),
            )
    return new


def _server(row: sa.Row[Any]) -> ServerRecord:
    plain = {name: getattr(row, name) for name in ("id", "label", "on_change", "toolset")}
    decoded = {"source": decode_source(row.label, row.source), "toolsets": _decode_object(row.toolsets)}
    server = msgspec.convert(plain | decoded, ServerRecord)
    if server.toolset not in server.toolsets:
        raise damaged(f"the tools of {row.label} are missing")
    return server


def _approval(offered: Version, fingerprint: str, version: str, terms: str) -> Approval:
    """Nearly every approved version is the offered one, and then the two share their memory."""
    approved = offered if fingerprint == offered.fingerprint else _checked(_decode_version(version))
    if not approved.entry:
        raise damaged(f"the approved version of {approved.uri} has no entry")
    return msgspec.convert(_decode_object(terms) | {"version": approved}, Approval)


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
        _checked(denial.version)
    return Denials(sorted([*(known | {d.id: d for d in changed}).values()], key=lambda denial: (denial.at, denial.id)))


def _checked(version: Version) -> Version:
    """A quick look at what all other code takes for granted. An entry was checked in full before it was stored."""
    if entry := version.entry:
        folder, uris = entry.root + "/", [file.uri for file in entry.files]
        inside = not uris or (entry.uri in uris and all(uri.startswith(folder) for uri in uris))
        if not (inside and entry.uri == version.uri and {"name", "description"} <= entry.frontmatter.keys()):
            raise damaged(f"the stored entry of {version.uri!r:.200} is malformed")
    elif not version.rule:
        raise damaged(f"{version.uri!r:.200} has no stored entry")
    return version
