"""Named sign-in tokens. Only their hashes are stored, and each creation and revocation is in the audit."""

import hashlib
import re
import secrets
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

import msgspec
import sqlalchemy as sa

from skillward.errors import UsageError
from skillward.store import audit
from skillward.store.database import Database
from skillward.store.schema import tokens

Role = Literal["agent", "reviewer", "auditor"]
ROLES: tuple[Role, ...] = get_args(Role)
PREFIX = "skw_"

_NAME = re.compile(r"\w[\w.@-]{0,99}")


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


class Tokens:
    """Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, *, role: Role, groups: tuple[str, ...], lifetime: timedelta, actor: str) -> str:
        """Returns the secret, which cannot be had again. A name is free once its token is revoked or has expired."""
        for word in (name, *groups):
            if not _NAME.fullmatch(word):
                raise UsageError(f"A name has up to 100 letters, digits and . _ @ -; found {word!r:.120}.")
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


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, Token]:
    rows = connection.execute(sa.select(tokens).where(*conditions).order_by(tokens.c.name))
    return {row.hash: msgspec.convert({**row._asdict(), "groups": row.groups.split()}, Token) for row in rows}
