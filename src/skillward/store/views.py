"""What was last displayed to each person, by skill key. Every function works in its caller's transaction."""

from collections.abc import Collection, Mapping

import msgspec
import sqlalchemy as sa

from skillward.store.changes import to_json
from skillward.store.schema import shown
from skillward.trust.seen import Seen

_FEW = 100  # More skills than this are found by reading all that a person was shown.
_decode = msgspec.json.Decoder(Seen).decode


def read(connection: sa.Connection, actor: str, server_id: str, keys: Collection[str] | None = None) -> dict[str, Seen]:
    """Of every skill of a server, or at least of `keys`."""
    query = sa.select(shown.c.key, shown.c.seen).where(shown.c.actor == actor, shown.c.server_id == server_id)
    if keys is not None and len(keys) <= _FEW:
        query = query.where(shown.c.key.in_(list(keys)))
    return {key: _decode(seen) for key, seen in connection.execute(query)}


def write(
    connection: sa.Connection, actor: str, server_id: str, old: Mapping[str, Seen], new: Mapping[str, Seen]
) -> None:
    """`old` is what `read` gave in this transaction."""
    changed = {key: seen for key, seen in new.items() if old.get(key) != seen}
    if stale := [{"which": key} for key in changed if key in old]:
        connection.execute(shown.delete().where(shown.c.actor == actor, shown.c.key == sa.bindparam("which")), stale)
    if changed:
        mine = {"actor": actor, "server_id": server_id}
        connection.execute(
            shown.insert(), [mine | {"key": key, "seen": to_json(each)} for key, each in changed.items()]
        )
