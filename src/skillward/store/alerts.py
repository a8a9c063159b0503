"""Which waiting skills have been told of, and the messages that are still to be sent.

Every function works in its caller's transaction. Those run one at a time, so each mark and message has one owner.
"""

import secrets
from collections.abc import Collection
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from skillward.store.changes import to_json
from skillward.store.schema import alerts, announced


class Alert(NamedTuple):
    id: str
    marks: list[str]
    attempts: int
    """With the one that is about to be made."""


def marks(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(announced.c.mark)))


def replace_marks(connection: sa.Connection, waiting: Collection[str]) -> set[str]:
    """Returns those that are new."""
    known = marks(connection)
    if gone := [{"which": mark} for mark in known.difference(waiting)]:
        connection.execute(announced.delete().where(announced.c.mark == sa.bindparam("which")), gone)
    if new := set(waiting) - known:
        connection.execute(announced.insert(), [{"mark": mark} for mark in new])
    return new


def add(connection: sa.Connection, new: Collection[str], now: float) -> None:
    connection.execute(alerts.insert().values(id=secrets.token_hex(8), marks=to_json([*new]), due=now, attempts=0))


def next_due(connection: sa.Connection) -> float | None:
    due: float | None = connection.scalar(sa.select(sa.func.min(alerts.c.due)))
    return due


def take(connection: sa.Connection, now: float, *, until: float) -> Alert | None:
    """The message that has been due longest. If its taker dies, it is due again at `until`."""
    if not (row := connection.execute(sa.select(alerts).where(alerts.c.due <= now).order_by(alerts.c.due)).first()):
        return None
    connection.execute(alerts.update().where(alerts.c.id == row.id).values(due=until, attempts=row.attempts + 1))
    return Alert(row.id, msgspec.json.decode(row.marks, type=list[str]), row.attempts + 1)


def settle(connection: sa.Connection, alert: Alert, *, again: float | None) -> None:
    """Forget it, or have it sent `again` at that time."""
    which = alerts.c.id == alert.id
    connection.execute(
        alerts.delete().where(which) if again is None else alerts.update().where(which).values(due=again)
    )
