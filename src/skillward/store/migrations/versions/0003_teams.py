"""The policy, first approvals, moved sources, joined machines, alerts and notes. No decision or record changes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _texts(*names: str, primary_key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False, primary_key=primary_key) for name in names]


def upgrade() -> None:
    for sums in ("tally_lanes", "tally_hours", "tally_loads"):  # They are rebuilt, now with every route of delivery.
        op.execute(sa.table(sums).delete())
    op.add_column("state", sa.Column("policy", sa.Text))
    op.add_column("servers", sa.Column("recorded", sa.Text))
    op.add_column("servers", sa.Column("moved_from", sa.Text))
    op.add_column("skills", sa.Column("votes", sa.Text))
    op.create_table(
        "machines", *_texts("caller", "id", primary_key=True), *_texts("name", "synced", "knows_of", "copies")
    )
    op.create_table("announced", *_texts("mark", primary_key=True))
    op.create_table(
        "alerts",
        *_texts("id", primary_key=True),
        *_texts("marks"),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
    op.create_table(
        "notes",
        sa.Column("skill_key", sa.Text, sa.ForeignKey("skills.key", ondelete="CASCADE"), primary_key=True),
        *_texts("fingerprint", "scanner", primary_key=True),
        sa.Column("stamp", sa.Integer, nullable=False, index=True),
        *_texts("basis", "risk", "summary", "change", "notes", "body"),
    )
