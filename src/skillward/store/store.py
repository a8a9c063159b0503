"""Servers, decisions and the audit record. Every method blocks, and any thread may call it."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.store.audit import chain as audit
from skillward.store.changes import Change, to_json
from skillward.store.database import Database, damaged, driver_of
from skillward.store.schema import servers, shown, skills, state
from skillward.store.snapshot import Snapshot, catch_up, decode_version
from skillward.trust.approval import Seen
from skillward.trust.versions import Version

_FEW = 100  # More skills than this are found by reading all that a person was shown.
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_NEXT_REVISION = state.update().values(revision=state.c.revision + 1).returning(state.c.revision)


class Store:
    def __init__(self, home: Path, url: str | None = None) -> None:
        self.database = Database(home, url)
        self.snapshot = Snapshot()
        """The latest that this process has seen. A delivery is checked again as it is recorded."""
        self._replacing = threading.Lock()

    def catch_up(self, connection: sa.Connection, revision: int | None = None) -> Snapshot:
        old = self.snapshot
        new = catch_up(connection, old, revision)
        with self._replacing:
            if self.snapshot is old or new.revision > self.snapshot.revision:  # Another thread may be further on.
                self.snapshot = new
        return new

    def sync(self) -> Snapshot:
        with self.database.reading(urgent=True) as connection:
            return self.catch_up(connection)

    @contextmanager
    def changing(self) -> Iterator[Change]:
        with self.database.writing() as connection:
            revision = connection.execute(_NEXT_REVISION).scalar_one()
            change = Change(connection, self.catch_up(connection, revision - 1))
            yield change
            self.database.stop_recorders(connection)  # Last, so that a long change holds up no delivery.
            audit.append_rows(driver_of(connection), change.records)
        self.sync()

    def secret(self) -> bytes:
        """A key that every process on this database shares."""
        with self.database.reading() as connection:
            secret = connection.execute(sa.select(state.c.secret)).scalar_one()
        try:
            return bytes.fromhex(secret)
        except (TypeError, ValueError):
            raise damaged("its secret is not hexadecimal") from None

    def approved_version(self, key: str) -> Version | None:
        """The version that was last approved, whether or not the approval still holds."""
        with self.database.reading() as connection:
            encoded = connection.scalar(sa.select(skills.c.approved_version).where(skills.c.key == key))
            return decode_version(encoded) if encoded else None

    def servers(self) -> list[tuple[str, str, Any, Any]]:
        """Each server's id, label, source and last contact, without reading any skill."""
        query = sa.select(*servers.c["id", "label", "source", "contact"])
        with self.database.reading() as connection:
            rows = sorted(connection.execute(query), key=lambda row: row.label)
            return [(r.id, r.label, _decode_object(r.source), _decode_object(r.contact or "{}")) for r in rows]

    def note_contact(self, server_id: str, contact: object) -> None:
        with self.database.writing() as connection:
            connection.execute(servers.update().where(servers.c.id == server_id).values(contact=to_json(contact)))

    def shown(self, actor: str, server_id: str, keys: Collection[str] | None = None) -> dict[str, Seen]:
        """What was last displayed to `actor`, by skill key: of every skill, or at least of `keys`."""
        with self.database.reading() as connection:
            rows = _shown(connection, actor, server_id, keys)
            return {key: msgspec.json.decode(seen, type=Seen) for key, seen in rows}

    def note_shown(self, actor: str, server_id: str, versions: Mapping[str, Seen]) -> None:
        with self.database.writing() as connection:
            if not connection.scalar(sa.select(servers.c.id).where(servers.c.id == server_id)):
                return
            old = dict(_shown(connection, actor, server_id, versions))
            new = {key: encoded for key, seen in versions.items() if old.get(key) != (encoded := to_json(seen))}
            if stale := [{"which": key} for key in new if key in old]:
                mine = shown.c.actor == actor, shown.c.key == sa.bindparam("which")
                connection.execute(shown.delete().where(*mine), stale)
            if rows := [{"actor": actor, "key": key, "server_id": server_id, "seen": new[key]} for key in new]:
                connection.execute(shown.insert(), rows)


def _shown(
    connection: sa.Connection, actor: str, server_id: str, keys: Collection[str] | None
) -> list[tuple[str, str]]:
    query = sa.select(shown.c.key, shown.c.seen).where(shown.c.actor == actor, shown.c.server_id == server_id)
    if keys is not None and len(keys) <= _FEW:
        query = query.where(shown.c.key.in_(list(keys)))
    return [(key, seen) for key, seen in connection.execute(query)]
