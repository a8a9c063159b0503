"""Review notes, kept so that a list of thousands can be ranked and searched. They decide nothing.

A row is what our own rules, or one scanner, found in one version. Every function works in its caller's transaction.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skillward.store.schema import notes

OUR_RULES = ""
"""In place of a scanner's name."""
_KEYS_AT_ONCE = 500  # In one statement.
_WORDS_AT_ONCE = 200  # SQLite refuses a thousand conditions.
_KEY, _FINGERPRINT, _SCANNER = (notes.c[name] == sa.bindparam(name) for name in ("skill_key", "fingerprint", "scanner"))


class Row(NamedTuple):
    skill_key: str
    fingerprint: str
    scanner: str
    basis: str
    risk: str
    summary: str
    change: str
    notes: str = ""
    body: str = ""


def stamp(connection: sa.Connection) -> object:
    """Changes whenever a row does."""
    return connection.scalar(sa.select(sa.func.sum(notes.c.stamp)))


def stamps(connection: sa.Connection) -> Counter[int]:
    """How many rows have each. A row gets a new one whenever it is written."""
    joined = connection.scalar(sa.select(sa.func.aggregate_strings(sa.cast(notes.c.stamp, sa.Text), " ")))
    return Counter(map(int, (joined or "").split()))  # One value, since each row that is fetched costs far more.


def summaries(connection: sa.Connection, wanted: Collection[int]) -> Iterator[tuple[int, Row]]:
    """The rows with these stamps, without `notes` and `body`."""
    query, ordered = sa.select(notes.c.stamp, *notes.c[Row._fields[:-2]]), sorted(wanted)
    for start in range(0, len(ordered), _KEYS_AT_ONCE):
        rows = connection.execute(query.where(notes.c.stamp.in_(ordered[start : start + _KEYS_AT_ONCE]))).all()
        yield from ((row[0], Row(*row[1:])) for row in rows)


def of_skill(connection: sa.Connection, key: str) -> list[Row]:
    """Without `body`."""
    query = sa.select(*notes.c[Row._fields[:-1]]).where(notes.c.skill_key == key).order_by(notes.c.scanner)
    return [Row(*row) for row in connection.execute(query)]


def containing(connection: sa.Connection, words: Sequence[str]) -> set[tuple[str, str]]:
    """The key and fingerprint of each version whose body has every one of these texts."""
    has = [notes.c.body.contains(word, autoescape=True) for word in words[:_WORDS_AT_ONCE]]
    query = sa.select(notes.c.skill_key, notes.c.fingerprint).where(*has)
    found = {(key, fingerprint) for key, fingerprint in connection.execute(query).all()}
    rest = words[_WORDS_AT_ONCE:]
    return found & containing(connection, rest) if found and rest else found


def put(connection: sa.Connection, rows: Sequence[Row], live: Mapping[str, Collection[str]]) -> None:
    """`live` has, by key, the fingerprints that each of these skills still has. Rows of any other go."""
    rows = [row for row in rows if row.fingerprint in live.get(row.skill_key, ())]
    keys, stale = [*{row.skill_key for row in rows}], []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        stored = sa.select(*notes.c[Row._fields[:3]]).where(notes.c.skill_key.in_(keys[start : start + _KEYS_AT_ONCE]))
        stale += [tuple(row) for row in connection.execute(stored) if row.fingerprint not in live[row.skill_key]]
    drop(connection, [*stale, *(row[:3] for row in rows)])
    if rows:
        connection.execute(notes.insert(), [row._asdict() | {"stamp": 1 + secrets.randbits(30)} for row in rows])


def drop(connection: sa.Connection, which: Sequence[Sequence[str]]) -> None:
    """Each is a skill's key, a fingerprint and a scanner."""
    if which:
        values = [dict(zip(Row._fields, each, strict=False)) for each in which]
        connection.execute(notes.delete().where(_KEY, _FINGERPRINT, _SCANNER), values)
