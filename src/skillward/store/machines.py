"""What each joined machine last said that it has installed. Every function works in its caller's transaction."""

from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from skillward.limits import LIMITS
from skillward.store.changes import to_json
from skillward.store.schema import machines

Copies = list[tuple[str, str]]
_decode = msgspec.json.Decoder(Copies).decode


def replace(
    connection: sa.Connection, caller: str, machine: str, row: dict[str, str] | None, copies: Copies
) -> Copies | None:
    """Without a `row` the machine is forgotten. Returns the copies that it had, if it was known."""
    own = machines.c.caller == caller
    before = connection.scalar(machines.delete().where(own, machines.c.id == machine).returning(machines.c.copies))
    if row:
        # Containers come and go without a word.
        oldest = sa.select(machines.c.id).where(own).order_by(machines.c.synced.desc())
        connection.execute(machines.delete().where(own, machines.c.id.in_(oldest.offset(LIMITS.caller_machines - 1))))
        connection.execute(machines.insert().values(caller=caller, id=machine, copies=to_json(copies), **row))
    return _decode(before) if before else None


def forget(connection: sa.Connection, caller: str) -> int:
    return connection.execute(machines.delete().where(machines.c.caller == caller)).rowcount


def read(connection: sa.Connection, skill_id: str | None = None) -> Iterator[tuple[sa.Row[tuple[str, ...]], Copies]]:
    """With a `skill_id`, only the machines that have a copy of it."""
    query = sa.select(machines)
    if skill_id is not None:
        query = query.where(machines.c.copies.contains(to_json(skill_id), autoescape=True))
    found = ((row, _decode(row.copies)) for row in connection.execute(query).all())
    return (each for each in found if skill_id is None or any(copy[0] == skill_id for copy in each[1]))
