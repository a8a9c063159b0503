"""Recompute the chains of the database and of archives, and check that they are parts of one audit.

The database's chains start where its newest `prune` record says. That record is in the chain itself, and commits with
the deletion that it describes, so rows that anything else deleted are missed.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from skillward.errors import UsageError
from skillward.store.audit.archive import FIELDS, Archive
from skillward.store.audit.chain import (
    AT_ONCE,
    TYPES,
    Chain,
    ChainBroken,
    Ends,
    any_text,
    exported,
    link_of,
    stored_ends,
)
from skillward.store.audit.heads import BEGINNING, count, ends_of, furthest, head_of, places
from skillward.store.database import is_corruption
from skillward.store.schema import RARE, audit

_ROWS = sa.select(*audit.c[FIELDS]).order_by(audit.c.id)
_PRUNES = sa.select(audit).where(audit.c.event == "prune", audit.c.outcome == "archived", sa.text(RARE))


class Expected:
    """The hashes that records must have, wherever they are read, because a head or another part names them."""

    def __init__(self) -> None:
        self.links: dict[tuple[int, int], str] = {}

    def add(self, lane: int, seq: int, link: str) -> None:
        if self.links.setdefault((lane, seq), link) != link:
            found = f"Number {seq} of lane {lane} has two different hashes"
            raise ChainBroken(f"{found}: the chain was recomputed, or a head or an archive is of another audit.")

    def add_ends(self, *given: Ends) -> None:
        for ends in given:
            for lane, (seq, link) in ends.items():
                self.add(lane, seq, link)


class Walk:
    """Along the chains of one part. `ends` is as far as they have been verified."""

    def __init__(self, start: Ends, expected: Expected, archive: Archive | None = None) -> None:
        self.start, self.ends = start, dict(start)
        self._expected, self._archive = expected.links, archive

    def over(self, rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        ends, expected = self.ends, self._expected
        for row in rows:
            number, *values, link = row
            # As JSON, bytes would pass for their base64.
            if tuple(map(type, values)) != TYPES or type(number) is not int:
                raise self._broken(number, "was edited: it has a value of the wrong type")
            lane, seq = values[:2]
            last_seq, last_link = ends.get(lane, BEGINNING)
            if seq != last_seq + 1:
                found = f"is number {seq} of lane {lane}, where {last_seq + 1} belongs"
                raise self._broken(number, f"{found}: a record was removed or moved")
            try:
                if link != link_of(last_link, values):
                    raise self._broken(number, "does not match its hash: it was edited or moved")
            except UnicodeError:
                raise self._broken(number, "was edited: it has text that is not UTF-8") from None
            if expected.get((lane, seq), link) != link:
                raise self._broken(number, "is not the one that a head or an archive names: the chain was recomputed")
            ends[lane] = seq, link
            yield row
        if self._archive and ends != self._archive.end:
            raise ChainBroken(f"{self._archive.path} does not end where its last line says: a record was removed.")

    def _broken(self, number: Any, how: str) -> ChainBroken:
        if self._archive:
            return ChainBroken(f"Record {number!r:.20} in {self._archive.path} {how}.")
        return ChainBroken(f"Record {number} {how}.", record=number)


def verify(connection: sa.Connection | None, noted_head: str | None = None, archives: Sequence[Archive] = ()) -> Chain:
    """Recompute every link. Only a head noted earlier, elsewhere, shows a chain that was cut or rewritten whole.

    Archives may come in any order and overlap, but no record between the oldest and the database may be missing.
    """
    noted, expected, walks = _noted(noted_head), Expected(), []
    for place in noted:
        expected.add(*place)
    for archive in archives:
        expected.add_ends(archive.start, archive.end)
    if connection is not None:  # First, since that tells where it starts.
        with walking(connection, expected) as (walk, rows):
            _exhaust(rows)
        walks.append(walk)
    for archive in archives:
        walks.append(walk := Walk(archive.start, expected, archive))
        _exhaust(walk.over(archive.rows()))
    start, ends = _joined(walks)
    for lane, seq, _ in noted:
        found = f"The head names number {seq} of lane {lane}"
        if seq < start.get(lane, BEGINNING)[0]:
            raise UsageError(f"{found}, which was pruned. Name the archives from then on, or the head proves nothing.")
        if seq > ends.get(lane, BEGINNING)[0]:
            raise UsageError(f"{found}, which is past these archives. Verify them with the database.")
    return Chain(count(ends) - count(start), head_of(ends))


@contextmanager
def walking(connection: sa.Connection, expected: Expected) -> Iterator[tuple[Walk, Iterator[Sequence[Any]]]]:
    """The database's rows, each verified as it comes. The whole is verified once they have run out."""

    def checked() -> Generator[Sequence[Any], None, None]:
        yield from walk.over(rows)
        for lane, seq in expected.links:
            if seq > walk.ends.get(lane, BEGINNING)[0]:
                raise ChainBroken(f"Lane {lane} ends before its record {seq}: the end of the chain was cut.")
        later = stored_ends(connection)
        for lane, (seq, _) in walk.ends.items():
            if seq > later.get(lane, BEGINNING)[0]:
                found = f"Lane {lane} has records past its end"
                raise ChainBroken(f"{found}: they were added by hand, or its end was moved.")

    # Others may write and prune meanwhile. So what is read before the rows is read again after, and brackets them.
    walk = Walk({}, expected)
    try:
        while True:
            start, stored = start_of(connection), stored_ends(connection)
            with any_text(connection), connection.execute(_ROWS, execution_options={"yield_per": AT_ONCE}) as rows:
                if start_of(connection) == start:
                    expected.add_ends(start, stored)
                    walk = Walk(start, expected)
                    with closing(checked()) as verified:
                        yield walk, verified
                    return
    except DBAPIError as error:
        if not is_corruption(error.orig):
            raise
        found = f"The database is damaged: a record after the first {count(walk.ends):,} cannot be read at all"
        raise ChainBroken(f"{found}. Restore it from a backup.") from None


def start_of(connection: sa.Connection) -> Ends:
    """The last pruned record of each lane."""
    with any_text(connection):
        row = connection.execute(_PRUNES.order_by(audit.c.id.desc()).limit(1)).first()
    if row is None:
        return {}
    try:
        return ends_of(exported(row._asdict())["detail"]["through"])
    except (KeyError, AttributeError, ValueError):
        raise ChainBroken(f"Record {row.id} was edited: it does not say what was pruned.", record=row.id) from None


def _joined(walks: list[Walk]) -> tuple[Ends, Ends]:
    """Where the parts start and end together."""
    first, *others = sorted(walks, key=lambda walk: count(walk.start))
    ends = first.ends
    for walk in others:
        for lane, (seq, _) in walk.start.items():
            if seq > (reached := ends.get(lane, BEGINNING)[0]):
                found = f"Numbers {reached + 1} to {seq} of lane {lane} are in none of these parts"
                raise ChainBroken(f"{found}: an archive is missing, or one is of another audit.")
        ends = furthest(ends, walk.ends)
    return first.start, ends


def _noted(head: str | None) -> list[tuple[int, int, str]]:
    try:
        return [] if head is None else places(head or " ")
    except ValueError:
        raise UsageError("A head looks like LANE:NUMBER:HASH, as `skillward audit --verify` prints it.") from None


def _exhaust(rows: Iterable[object]) -> None:
    for _ in rows:
        pass
