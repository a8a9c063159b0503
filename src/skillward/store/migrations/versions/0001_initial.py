"""The first format."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, Text, text

revision = "0001"
down_revision = None


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def _keys(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in names]


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def upgrade() -> None:
    state = op.create_table("state", Column("revision", BigInteger, nullable=False), *_texts("secret"))
    op.bulk_insert(state, [{"revision": 0, "secret": secrets.token_hex(32)}])
    op.create_table(
        "servers",
        Column("id", Text, primary_key=True),
        Column("label", Text, nullable=False, unique=True),
        *_texts("source", "toolset", "toolsets"),
        Column("revision", BigInteger, nullable=False),
        Column("pruned", BigInteger, nullable=False),
        Column("contact", Text),
    )
    op.create_table(
        "skills",
        Column("key", Text, primary_key=True),
        Column("server_id", Text, ForeignKey("servers.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("listed", Boolean, nullable=False),
        *_texts("decision", "version"),
        Column("approval", Text),
        Column("revision", BigInteger, nullable=False, index=True),
        Column("approved_version", Text),
    )
    op.create_table(
        "shown",
        Column("actor", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("server_id", Text, ForeignKey("servers.id", ondelete="CASCADE"), nullable=False),
        *_texts("seen"),
    )
    op.create_table(
        "audit",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("lane", Integer, nullable=False),
        Column("seq", BigInteger, nullable=False),
        *_texts("time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "detail", "hash"),
    )
    op.create_index("ix_audit_uri", "audit", [text("substr(uri, 1, 200)"), "id"])
    rare = text("outcome <> 'delivered'")
    op.create_index("ix_audit_rare", "audit", ["event", "id", "outcome"], sqlite_where=rare, postgresql_where=rare)
    op.create_table(
        "audit_lanes",
        Column("lane", Integer, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, nullable=False),
        *_texts("hash"),
    )
    op.create_table(
        "tally_lanes", Column("lane", Integer, primary_key=True, autoincrement=False), *_numbers("seq", "record")
    )
    op.create_table("tally_hours", *_keys("hour", "server"), *_numbers("loads", "refusals"))
    op.create_table("tally_loads", *_keys("skill", "fingerprint", "actor"), *_numbers("loads"), *_texts("latest"))
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("hash", Text, nullable=False, unique=True),
        *_texts("role", "groups", "created", "expires"),
        Column("revoked", Text),
    )
