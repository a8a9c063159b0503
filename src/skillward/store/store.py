"""Servers, decisions, held bytes and the audit record. Every method blocks, and any thread may call it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from skillward.source import Source
from skillward.store import held
from skillward.store.audit import chain as audit
from skillward.store.changes import Change, to_json
from skillward.store.database import Database, damaged, driver_of, revision_of
from skillward.store.home import REVISION_QUERY
from skillward.store.schema import servers, state
from skillward.store.snapshot import Snapshot, catch_up, decode_source
from skillward.trust.records import SkillRecord
from skillward.trust.verify import Verified

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_NEXT_REVISION = state.update().values(revision=state.c.revision + 1).returning(state.c.revision)


class Store:
    def __init__(self, home: Path, url: str | None = None) -> None:
        self.database = Database(home, url)
        self.snapshot = Snapshot()
        """The latest that this process has seen. A delivery is checked again as it is recorded."""
        self.reads_lazily = True
        """A process that will use every skill needs less memory if it decodes each as it is read."""
        self._replacing = threading.Lock()

    def catch_up(self, connection: sa.Connection, revision: int | None = None) -> Snapshot:
        old = self.snapshot
        new = catch_up(connection, old, revision, lazily=self.reads_lazily)
        with self._replacing:
            if self.snapshot is old or new.revision > self.snapshot.revision:  # Another thread may be further on.
                self.snapshot = new
        return new

    def sync(self) -> Snapshot:
        with self.database.reading(urgent=True) as connection:
            return self.catch_up(connection)

    def is_surely_current(self) -> bool:
        """Whether `sync` would find nothing. Only SQLite can tell without waiting, so elsewhere the answer is no."""
        return self.database.sqlite and self.database.look_up(REVISION_QUERY, ()) == self.snapshot.revision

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

    def servers(self, only: str | None = None) -> list[tuple[str, str, Source, str, dict[str, Any]]]:
        """Each server's id, label, source, `on_change` and last contact, without reading any skill."""
        query = sa.select(*servers.c["id", "label", "source", "on_change", "contact"])
        query = query.where(servers.c.id == only) if only else query
        with self.database.reading() as connection:
            revision_of(driver_of(connection))  # Refuses another format.
            return [
                (r.id, r.label, decode_source(r.label, r.source), r.on_change, _decode_object(r.contact or "{}"))
                for r in sorted(connection.execute(query), key=lambda row: row.label)
            ]

    def recorded(self, server_id: str) -> str | None:
        """What `Change.put_recorded` has stored. `snapshot` is no older afterwards."""
        with self.database.reading() as connection:
            recorded: str | None = connection.scalar(sa.select(servers.c.recorded).where(servers.c.id == server_id))
        self.sync()
        return recorded

    def note_contact(self, server_id: str, contact: object) -> None:
        with self.database.writing() as connection:
            connection.execute(servers.update().where(servers.c.id == server_id).values(contact=to_json(contact)))

    def hold(self, files: Iterable[tuple[SkillRecord, Iterable[Verified]]]) -> None:
        """Keep these skills' files. Those that a skill has ceased to refer to meanwhile would never be collected."""
        with self.database.writing() as connection:
            snapshot, rows = self.catch_up(connection), dict[tuple[str, str], bytes]()
            for record, verified in files:
                latest = snapshot.skills.get(record.server_id, {}).get(record.offered.uri)
                wanted = latest.referenced() if latest else ()
                rows |= {(record.key, v.file.digest): v.data for v in verified if v.file and v.file.digest in wanted}
            held.put(connection, [(*which, data) for which, data in rows.items()])
