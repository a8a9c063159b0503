"""Named sign-in tokens. Only their hashes are stored, and each creation and revocation is in the audit."""

import hashlib
import os
import re
import secrets
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

import msgspec
import sqlalchemy as sa

from skillward.errors import UsageError
from skillward.store.audit import chain as audit
from skillward.store.database import Database, driver_of, revision_of
from skillward.store.home import home_folder
from skillward.store.schema import state, tokens

Role = Literal["agent", "reviewer", "auditor"]
ROLES: tuple[Role, ...] = get_args(Role)
PREFIX = "skw_"

_NAME = re.compile(r"\w[\w.@-]{0,99}")
_BATCH = 500
_ANY = sa.select(tokens.c.name).limit(1)


class Token(msgspec.Struct, frozen=True):
    name: str
    role: Role
    groups: tuple[str, ...]
    created: datetime
    expires: datetime
    revoked: datetime | None

    @property
    def live(self) -> bool:
        return not self.revoked and datetime.now(UTC) < self.expires


def hash_of(secret: str) -> str:
    """A token has 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def home_database() -> Database:
    """The database that the environment names, without the cost of reading its skills."""
    return Database(home_folder(), os.environ.get("SKILLWARD_DATABASE_URL"))


class Tokens:
    """Every method blocks."""

    hash_of = staticmethod(hash_of)

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, *, role: Role, groups: tuple[str, ...], lifetime: timedelta, actor: str) -> str:
        """Returns the secret, which cannot be had again. A name is free once its token is revoked or has expired."""
        for word in (name, *groups):
            if not _NAME.fullmatch(word):
                raise UsageError(f"A name has up to 100 letters, digits and . _ @ -; found {word!r:.120}.")
        if name == "anonymous":
            raise UsageError("In the audit, anonymous is whoever did not sign in. Choose another name.")
        secret, now = PREFIX + secrets.token_urlsafe(32), datetime.now(UTC)
        row = {"role": role, "groups": " ".join(groups), "expires": (now + lifetime).isoformat()}
        with self._database.writing() as connection:
            if any(token.live for token in _select(connection, tokens.c.name == name).values()):
                raise UsageError(f"There is already a token {name}. `skillward token revoke {name}` frees the name.")
            connection.execute(tokens.delete().where(tokens.c.name == name))
            connection.execute(tokens.insert().values(name=name, hash=hash_of(secret), created=now.isoformat(), **row))
            record = audit.Record(actor=actor, event="token", outcome="created", detail={"name": name, **row})
            audit.append(connection, [record])
        return secret

    def revoke(self, name: str, *, actor: str) -> None:
        with self._database.writing() as connection:
            update = tokens.update().where(tokens.c.name == name)
            update = update.values(revoked=sa.func.coalesce(tokens.c.revoked, audit.now()))
            if not _NAME.fullmatch(name) or not connection.execute(update).rowcount:
                raise UsageError(f"There is no token {name!r:.120}. `skillward token list` shows them.")
            connection.execute(state.update().values(revision=state.c.revision + 1))  # Servers watch the `stamp`.
            record = audit.Record(actor=actor, event="token", outcome="revoked", detail={"name": name})
            audit.append(connection, [record])

    def all(self) -> dict[str, Token]:
        """By hash, in order of name."""
        with self._database.reading() as connection:
            return _select(connection)

    def by_hash(self, token_hash: str) -> Token | None:
        """The token with this `hash_of`, if it is live."""
        with self._database.reading() as connection:
            token = _select(connection, tokens.c.hash == token_hash).get(token_hash)
        return token if token and token.live else None

    def live(self, hashes: Collection[str]) -> dict[str, Token]:
        """`by_hash` for many at once."""
        wanted = list(hashes)
        found: dict[str, Token] = {}
        with self._database.reading(urgent=True) as connection:
            for start in range(0, len(wanted), _BATCH):
                found |= _select(connection, tokens.c.hash.in_(wanted[start : start + _BATCH]))
        return {token_hash: token for token_hash, token in found.items() if token.live}

    def stamp(self) -> int | None:
        """Changes with each revocation, and is cheap to ask for. None until there is a first token, live or not."""
        with self._database.reading(urgent=True) as connection:
            revision = revision_of(driver_of(connection))
            return revision if connection.scalar(_ANY) else None


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, Token]:
    rows = connection.execute(sa.select(tokens).where(*conditions).order_by(tokens.c.name))
    fields = ({name: getattr(row, name) for name in ("hash", *Token.__struct_fields__)} for row in rows)
    return {row["hash"]: msgspec.convert(row | {"groups": row["groups"].split()}, Token) for row in fields}
