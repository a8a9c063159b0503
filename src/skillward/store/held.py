"""Skills' bytes in the database, where every replica and reviewer has them. Every method blocks.

Bytes are held for one skill, by digest: a server that lists another's digest gets nothing of that other's. They are
hashed again on every read, and go when their skill no longer refers to them (`Change.put_skills`).
"""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from skillward.skill.entry import File, digest_of
from skillward.store.database import Database
from skillward.store.schema import held
from skillward.trust.records import Version

_KEYS_AT_ONCE = 500
_GET = "SELECT data FROM held WHERE skill_key = ? AND digest = ?"
# Bytes that are held already were found to be damaged, or they would not have been fetched again.
_PUT = (
    "INSERT INTO held (skill_key, digest, data) VALUES (?, ?, ?)"
    " ON CONFLICT (skill_key, digest) DO UPDATE SET data = excluded.data"
)


def get(database: Database, key: str, file: File) -> bytes | None:
    data = database.look_up(_GET + " AND typeof(data) = 'blob'" * database.sqlite, (key, file.digest))
    return data if isinstance(data, bytes) and digest_of(data) == file.digest else None


def put(connection: sa.Connection, rows: list[tuple[str, str, bytes]]) -> None:
    """Each row is a skill's key, a digest and the bytes."""
    if rows:
        connection.exec_driver_sql(_PUT if connection.dialect.name == "sqlite" else _PUT.replace("?", "%s"), rows)


def digests(connection: sa.Connection, keys: Collection[str], *where: sa.ColumnElement[bool]) -> dict[str, set[str]]:
    """What is held for each of these skills."""
    found, wanted = defaultdict(set), list(keys)
    for start in range(0, len(wanted), _KEYS_AT_ONCE):
        chosen = held.c.skill_key.in_(wanted[start : start + _KEYS_AT_ONCE])
        for key, digest in connection.execute(sa.select(held.c.skill_key, held.c.digest).where(chosen, *where)):
            found[key].add(digest)
    return found


def containing(connection: sa.Connection, keys: Collection[str], text: bytes) -> dict[str, set[str]]:
    """`digests`, for the files that have `text` in them."""
    if connection.dialect.name == "sqlite":
        return digests(connection, keys, sa.func.instr(held.c.data, text) > 0)
    return digests(connection, keys, sa.func.pg_catalog.position(held.c.data, sa.literal(text, sa.LargeBinary)) > 0)


def is_whole(version: Version, present: Collection[str]) -> bool:
    return version.entry is not None and all(file.digest in present for file in version.entry.files)
