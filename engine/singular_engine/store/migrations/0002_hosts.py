"""Hosts, their shares, and what each leaves for the others."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "hosts",
        sa.Column("id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("presence", "life", "version")),
        sa.Column("beats", sa.BigInteger, nullable=False),
        sa.Column("slots", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("serves", "leads", "draining", "disk_full")),
        *(sa.Column(name, sa.Float, nullable=False) for name in ("timeout", "started_at", "seen_at")),
    )
    op.create_table(
        "shares", sa.Column("repo_key", sa.String, primary_key=True), sa.Column("served_at", sa.Float, nullable=False)
    )
    op.create_table(
        "checkpoints",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("commit", sa.String, primary_key=True),
        sa.Column("task_id", sa.String, nullable=False),
        sa.Column("bases", sa.JSON, nullable=False),
        sa.Column("pack", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "logs",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("attempt_id", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("task_id", sa.String, nullable=False),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("omitted", sa.BigInteger, nullable=False),
        sa.Column("begun_at", sa.Float, nullable=False),
        sa.Column("updated_at", sa.Float, nullable=False, index=True),
    )
