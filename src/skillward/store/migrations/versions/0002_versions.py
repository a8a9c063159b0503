"""Approvals and denials become rows of their own, and the database takes over the bytes of the home's cache.

Tables are altered in place. Alembic's batch mode would drop `servers`, and with it every row that refers to one.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from skillward.skill.frontmatter import FrontmatterError
from skillward.trust.versions import body_digest

revision = "0002"
down_revision = "0001"

_ROWS_AT_ONCE = 1000
_LARGEST_FILE = 16 * 1024 * 1024
_STATES = {"approved": "valid", "changed": "lapsed", "pending": "ended", "denied": "ended"}


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _skill_key() -> sa.Column[str]:
    return sa.Column("skill_key", sa.Text, sa.ForeignKey("skills.key", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    connection = op.get_bind()
    approvals = op.create_table(
        "approvals",
        _skill_key(),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        *_texts("fingerprint", "version", "terms"),
    )
    denials = op.create_table(
        "denials",
        sa.Column("id", sa.Text, primary_key=True),
        *_texts("denial"),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    held = op.create_table(
        "held",
        _skill_key(),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.add_column("servers", sa.Column("on_change", sa.Text, nullable=False, server_default="stop"))
    op.add_column("skills", sa.Column("absence_accepted", sa.Boolean, nullable=False, server_default=sa.false()))

    labels, mcp = {}, set()
    for server_id, label, source in connection.execute(sa.text("SELECT id, label, source FROM servers")).all():
        labels[server_id] = label
        if json.loads(source)["kind"] in ("http", "stdio"):
            mcp.add(server_id)
            connection.execute(sa.text("UPDATE servers SET on_change = 'revoke' WHERE id = :id"), {"id": server_id})
    decided = _decisions(connection)
    cache = Path(context.config.attributes["home"], "cache")
    for rows in _skills(connection):
        new_approvals, new_denials = [], []
        for row in rows:
            label, offered = labels[row.server_id], json.loads(row.version)
            versions = [offered]
            if row.approval:
                versions.append(approved := json.loads(row.approved_version))
                record = decided.get(("approve", label, offered["uri"]), {})
                terms = _terms(json.loads(row.approval), row.decision, record, migrated=row.server_id not in mcp)
                columns = {"fingerprint": approved["fingerprint"], "version": row.approved_version, "terms": terms}
                new_approvals.append({"skill_key": row.key, "position": 0, **columns})
            cached = dict(_cached(cache / f"{label}-{row.server_id}" / row.key, versions))
            if row.decision == "denied":
                record = decided.get(("deny", label, offered["uri"]), {})
                new_denials.append(_denial(label, _with_body(offered, cached), record))
            for digest, data in cached.items():
                connection.execute(held.insert(), {"skill_key": row.key, "digest": digest, "data": data})
        for table, values in ((approvals, new_approvals), (denials, new_denials)):
            if values:
                connection.execute(table.insert(), values)

    for column in ("decision", "approval", "approved_version"):
        op.execute(f"ALTER TABLE skills DROP COLUMN {column}")
    op.execute("ALTER TABLE skills RENAME COLUMN version TO offered")
    _forget_listed_tools(connection)


def _skills(connection: sa.Connection) -> Iterator[list[sa.Row[Any]]]:
    query = sa.text(
        "SELECT key, server_id, version, decision, approval, approved_version FROM skills"
        f" WHERE key > :after ORDER BY key LIMIT {_ROWS_AT_ONCE}"
    )
    after = ""
    while rows := list(connection.execute(query, {"after": after})):
        yield rows
        after = rows[-1].key


def _decisions(connection: sa.Connection) -> dict[tuple[str, str, str], dict[str, Any]]:
    """The last approval and denial of each skill in the audit, which alone knows who denied it and why."""
    query = (
        "SELECT event, server, uri, actor, time, detail FROM audit"
        " WHERE event IN ('approve', 'deny') AND outcome <> 'delivered' AND outcome <> 'refused' ORDER BY id"
    )
    found = {}
    for event, label, uri, actor, time, detail in connection.execute(sa.text(query)):
        with suppress(ValueError, TypeError):  # An edited record is for `audit --verify` to report.
            found[event, label, uri] = {**json.loads(detail), "by": str(actor), "at": str(time)}
    return found


def _terms(old: dict[str, Any], decision: str, record: dict[str, Any], *, migrated: bool) -> str:
    approver = {key: old[key] for key in ("by", "at", "reason")} | {"unattended": record.get("unattended") is True}
    kept = {key: old[key] for key in ("token", "grants", "tools", "toolset")}
    return json.dumps(kept | {"approvers": [approver], "state": _STATES[decision], "migrated": migrated})


def _denial(label: str, version: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    denial_id = secrets.token_hex(8)
    about = {key: str(record.get(key, "")) for key in ("by", "at", "reason")}
    return {
        "id": denial_id,
        "denial": json.dumps({"id": denial_id, "label": label, "version": version, **about}),
        "revision": 0,
    }


def _with_body(version: dict[str, Any], cached: dict[str, bytes]) -> dict[str, Any]:
    """So that a denial knows its text under another name and description."""
    for file in version["entry"]["resources"] if cached and "entry" in version else ():
        with suppress(KeyError, TypeError, ValueError, FrontmatterError):
            if file["uri"] == version["uri"]:
                return version | {"traits": {"body": body_digest(cached[file["digest"]])}}
    return version


def _cached(folder: Path, versions: list[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
    """The intact files in one skill's cache. The rest can be fetched again."""
    lists = (version["entry"]["resources"] for version in versions if "entry" in version)
    digests = {file["digest"] for files in lists if files != "dynamic" for file in files} if folder.is_dir() else ()
    for digest in digests:
        path = folder / digest.removeprefix("sha256:")
        if path.is_file() and path.stat().st_size <= _LARGEST_FILE:
            data = path.read_bytes()
            if hashlib.sha256(data).hexdigest() == path.name:
                yield digest, data


def _forget_listed_tools(connection: sa.Connection) -> None:
    """Format 0001 cannot tell a listing from a view of the tools, so no stored view stands for a tool any more."""
    rows = connection.execute(sa.text("SELECT actor, key, seen FROM shown")).all()
    values = [
        {"actor": r.actor, "key": r.key, "seen": json.dumps(json.loads(r.seen) | {"toolset": None})} for r in rows
    ]
    if values:
        connection.execute(sa.text("UPDATE shown SET seen = :seen WHERE actor = :actor AND key = :key"), values)
