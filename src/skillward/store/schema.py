"""The tables. A change here needs a migration in `migrations/versions`, and its name in `VERSION`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

from skillward.store.home import DATABASE_FORMAT

VERSION = DATABASE_FORMAT

# A query has to spell these exactly as the audit's indexes do.
URI_START = "substr(uri, 1, 200)"
RARE = "outcome <> 'delivered'"

metadata = MetaData()

# One row. Each change to servers, skills, denials, tokens or the policy raises `revision`, which stamps changed rows.
state = Table(
    "state",
    metadata,
    Column("revision", BigInteger, nullable=False),
    Column("secret", Text, nullable=False),
    Column("policy", Text),
)

servers = Table(
    "servers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("label", Text, nullable=False, unique=True),
    Column("source", Text, nullable=False),
    Column("toolset", Text, nullable=False),
    Column("toolsets", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("pruned", BigInteger, nullable=False),  # The revision that last deleted one of its skills.
    Column("contact", Text),  # How the last refresh went. Not part of any revision.
    Column("on_change", Text, nullable=False, server_default="stop"),
    Column("recorded", Text),  # The listing that its skills' offered versions are known to equal, until one changes.
    Column("moved_from", Text),
)

skills = Table(
    "skills",
    metadata,
    Column("key", Text, primary_key=True),
    Column("server_id", Text, ForeignKey("servers.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("offered", Text, nullable=False),
    Column("listed", Boolean, nullable=False),
    Column("absence_accepted", Boolean, nullable=False, server_default=false()),
    Column("revision", BigInteger, nullable=False, index=True),  # Its approvals change with it.
    Column("votes", Text),  # Approvals that wait for another reviewer.
)

approvals = Table(
    "approvals",
    metadata,
    Column("skill_key", Text, ForeignKey("skills.key", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("fingerprint", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("terms", Text, nullable=False),  # Who approved it, its grants and its tool pins.
)

# A denial refers to no other row, so that it outlives its skill and its server.
denials = Table(
    "denials",
    metadata,
    Column("id", Text, primary_key=True),
    Column("denial", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
)

held = Table(
    "held",
    metadata,
    Column("skill_key", Text, ForeignKey("skills.key", ondelete="CASCADE"), primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

shown = Table(
    "shown",
    metadata,
    Column("actor", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("server_id", Text, ForeignKey("servers.id", ondelete="CASCADE"), nullable=False),
    Column("seen", Text, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("lane", Integer, nullable=False),
    Column("seq", BigInteger, nullable=False),
    *(
        Column(name, Text, nullable=False)
        for name in ("time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "detail", "hash")
    ),
    # Deliveries are the hot path, and pay for the first index alone. PostgreSQL cannot index the longest URIs whole.
    Index("ix_audit_uri", text(URI_START), "id"),
    # Migrations make this partial on PostgreSQL too. Saying so here would import that dialect into every command.
    Index("ix_audit_rare", "event", "id", "outcome", sqlite_where=text(RARE)),
)

# The end of each hash chain. Writers that work at the same time take different lanes.
lanes = Table(
    "audit_lanes",
    metadata,
    Column("lane", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
)

# Sums over the audit, which `audit_tally` keeps off the write path. Emptied together, all three are rebuilt.
tallied = Table(
    "tally_lanes",
    metadata,
    Column("lane", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("record", BigInteger, nullable=False),
)

tally_hours = Table(
    "tally_hours",
    metadata,
    Column("hour", Text, primary_key=True),
    Column("server", Text, primary_key=True),
    Column("loads", BigInteger, nullable=False),
    Column("refusals", BigInteger, nullable=False),
)

tally_loads = Table(
    "tally_loads",
    metadata,
    Column("skill", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("actor", Text, primary_key=True),
    Column("loads", BigInteger, nullable=False),
    Column("latest", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("groups", Text, nullable=False),
    Column("created", Text, nullable=False),
    Column("expires", Text, nullable=False),
    Column("revoked", Text),
)

# What each joined machine last said that it has installed.
machines = Table(
    "machines",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("synced", Text, nullable=False),
    Column("knows_of", Text, nullable=False),  # The time of the latest denial that it had heard of.
    Column("copies", Text, nullable=False),
)

# A mark for each skill that waits, and that some process has already told of.
announced = Table("announced", metadata, Column("mark", Text, primary_key=True))

# Messages that the webhook has yet to take.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("marks", Text, nullable=False),
    Column("due", Double, nullable=False),  # In seconds since 1970. A process that sends it moves this on first.
    Column("attempts", Integer, nullable=False),
)

# What our own rules, whose `scanner` is empty, and each outside scanner found in one version.
notes = Table(
    "notes",
    metadata,
    Column("skill_key", Text, ForeignKey("skills.key", ondelete="CASCADE"), primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("scanner", Text, primary_key=True),
    Column("stamp", Integer, nullable=False, index=True),  # Random, so that the sum changes with any row.
    Column("basis", Text, nullable=False),  # The rules, and the approved version that it was compared with.
    Column("risk", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("change", Text, nullable=False),  # Equal for updates that change the same lines.
    Column("notes", Text, nullable=False),
    Column("body", Text, nullable=False),  # The id, the description and `SKILL.md`, folded for searching.
)
