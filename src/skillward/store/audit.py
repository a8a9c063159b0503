"""The audit record: hash chains in which each record covers the one before it.

A record holds identities, digests and rule names; never file contents, tool arguments or secrets. There is one chain
("lane") for each writer that was ever at work at the same moment, so writers do not wait for each other.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from skillward.errors import SkillwardError, UsageError
from skillward.store.schema import audit, lanes

_COLUMNS = ("lane", "seq", "time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "detail")
_HEAD = re.compile(r"([0-9]{1,9}):([0-9]{1,18}):([0-9a-f]{64})")
_GENESIS = "0" * 64
_FREE_LANE = sa.select(lanes).order_by(lanes.c.lane).limit(1).with_for_update(skip_locked=True)
_ADVANCE_LANE = lanes.update().where(lanes.c.lane == sa.bindparam("which"))
_INSERT = audit.insert()
_encode = msgspec.json.Encoder().encode


class Record(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    actor: str
    event: str
    outcome: str
    server: str = ""
    uri: str = ""
    fingerprint: str = ""
    rule: str = ""
    detail: dict[str, Any] = {}


class ChainBroken(SkillwardError):
    rule = "chain-broken"


class Chain(NamedTuple):
    records: int
    head: str
    """Note this elsewhere: a later `verify` can then tell that these records are all still there."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def append(connection: sa.Connection, records: Sequence[Record]) -> None:
    """Add records within the caller's transaction."""
    if not records:
        return
    lane, seq, link = _take_lane(connection)
    time, rows = now(), []
    for r in records:
        seq += 1
        detail = _encode(r.detail).decode()
        values = (lane, seq, time, r.actor, r.event, r.server, r.uri, r.fingerprint, r.outcome, r.rule, detail)
        link = _link(link, values)
        rows.append(dict(zip(_COLUMNS, values, strict=True), hash=link))
    connection.execute(_INSERT, rows)
    connection.execute(_ADVANCE_LANE, {"which": lane, "seq": seq, "hash": link})


def read(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[dict[str, Any]]:
    """Records as they are exported, oldest first."""
    query = sa.select(audit).where(*conditions).order_by(audit.c.id)
    return map(exported, connection.execute(query, execution_options={"yield_per": 2000}))


def exported(row: sa.Row[Any]) -> dict[str, Any]:
    record = row._asdict()
    try:
        record["detail"] = msgspec.json.decode(record["detail"])
    except (msgspec.DecodeError, TypeError):
        raise ChainBroken(f"Record {record['id']} was edited: its detail is not JSON.") from None
    return record


def verify(connection: sa.Connection, noted_head: str | None = None) -> Chain:
    """Recompute every link. Only a head noted earlier, elsewhere, shows a chain that was cut or rewritten whole."""
    noted = {} if noted_head is None else _parse_head(noted_head)
    stored = {(lane, seq): link for lane, seq, link in connection.execute(sa.select(lanes)) if seq}
    ends: dict[int, tuple[int, str]] = {}
    query = sa.select(audit.c.id, audit.c.hash, *audit.c[_COLUMNS]).order_by(audit.c.id)
    with connection.execute(query, execution_options={"yield_per": 5000}) as rows:
        for number, link, *values in rows:
            lane, seq = values[:2]
            last_seq, last_link = ends.get(lane, (0, _GENESIS))
            if seq != last_seq + 1:
                found = f"Record {number} is number {seq} of lane {lane}, where {last_seq + 1} belongs"
                raise ChainBroken(f"{found}: a record was removed or moved.")
            if link != _link(last_link, values):
                raise ChainBroken(f"Record {number} does not match its hash: it was edited or moved.")
            if noted.pop((lane, seq), link) != link or stored.pop((lane, seq), link) != link:
                raise ChainBroken(f"Record {number} is not the one in the head: the chain was recomputed.")
            ends[lane] = seq, link
    for lane, seq in [*noted, *stored]:
        raise ChainBroken(f"Lane {lane} ends before its record {seq}: the end of the chain was cut.")
    head = ",".join(f"{lane}:{seq}:{link}" for lane, (seq, link) in sorted(ends.items()))
    return Chain(sum(seq for seq, _ in ends.values()), head)


def _link(previous: str, values: Sequence[object]) -> str:
    return hashlib.sha256(previous.encode() + _encode(values)).hexdigest()


def _parse_head(head: str) -> dict[tuple[int, int], str]:
    parts = [_HEAD.fullmatch(part.strip()) for part in head.split(",")]
    if not all(parts):
        raise UsageError("A head looks like LANE:NUMBER:HASH, as `skillward audit --verify` prints it.")
    return {(int(part[1]), int(part[2])): part[3] for part in parts if part}


def _take_lane(connection: sa.Connection) -> tuple[int, int, str]:
    """Lock a lane that no other transaction holds, opening one if all are taken."""
    while not (free := connection.execute(_FREE_LANE).first()):
        lane = connection.execute(sa.select(sa.func.coalesce(sa.func.max(lanes.c.lane) + 1, 0))).scalar_one()
        try:
            with connection.begin_nested():
                connection.execute(lanes.insert().values(lane=lane, seq=0, hash=_GENESIS))
        except IntegrityError:
            continue  # Another writer opened the same one.
    return free.lane, free.seq, free.hash
