"""Runs, tasks, attempts, the ledger, daily spend and graphs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("repo", sa.String, nullable=False),
        sa.Column("repo_key", sa.String, nullable=False),
        sa.Column("title", sa.String, nullable=False),
        sa.Column("spec", sa.JSON),
        sa.Column("root", sa.String, nullable=False),
        *_state("status"),
        sa.Column("turns", sa.Integer, nullable=False),
        sa.Column("cost_usd", sa.Float, nullable=False),
        sa.Column("ceiling_usd", sa.Float),
        sa.Column("flaked_at", sa.Float),
        sa.Column("changed", sa.Boolean, nullable=False, index=True),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("updated_at", sa.Float, nullable=False),
        sa.Index("ix_runs_repo_flaked", "repo_key", "flaked_at"),
    )
    op.create_table(
        "tasks",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("spec", sa.JSON),
        *_state("status"),
        sa.Column("host", sa.String),
        sa.Column("attempt_id", sa.String, index=True),
        sa.Column("wake_at", sa.Float, index=True),
        sa.Column("queued_at", sa.Float, index=True),
        sa.Column("untidy", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("task_id", sa.String, nullable=False),
        sa.Column("host", sa.String, nullable=False),
        sa.Column("order", sa.JSON, nullable=False),
        sa.Column("budget_usd", sa.Float, nullable=False),
        sa.Column("delivery", sa.Integer, nullable=False),
        sa.Column("begun", sa.Boolean, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
    )
    op.create_table(
        "ledger",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.String, nullable=False),
        sa.Column("event", sa.JSON, nullable=False),
        sa.Column("documents", sa.JSON, nullable=False),
        sa.Index("ix_ledger_task", "run_id", "task_id", "seq"),
    )
    op.create_table(
        "spend",
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("repo_key", sa.String, primary_key=True),
        sa.Column("usd", sa.Float, nullable=False),
    )
    op.create_table(
        "pauses", sa.Column("provider", sa.String, primary_key=True), sa.Column("until", sa.Float, nullable=False)
    )
    op.create_table(
        "graphs",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("due", sa.Boolean, nullable=False, index=True),
        sa.Column("delegated", sa.Boolean, nullable=False),
        sa.Column("stopped", sa.Boolean, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("merge_error", sa.String),
        sa.Column("train", sa.String),
        sa.Column("helpers", sa.Integer, nullable=False),
        sa.Column("landings", sa.Integer, nullable=False),
        sa.Column("tips", sa.JSON, nullable=False),
        sa.Column("gated", sa.JSON, nullable=False),
        sa.Column("problems", sa.JSON, nullable=False),
    )
    op.create_table(
        "cards",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("card", sa.JSON, nullable=False),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("stamp", sa.String),
        *_state("state"),
        sa.Column("granted", sa.JSON, nullable=False),
        sa.Column("landed", sa.Boolean, nullable=False),
        sa.Column("redo", sa.JSON),
        sa.Column("redos", sa.Integer, nullable=False),
        sa.Column("resume", sa.JSON),
    )
    op.create_table(
        "nodes",
        sa.Column("run_id", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("node", sa.JSON, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
        sa.Column("planner", sa.String),
        sa.Column("approved", sa.Boolean, nullable=False),
    )


def _state(name: str) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, sa.String, nullable=False),
        sa.Column("reason", sa.String),
        sa.Column("message", sa.String, nullable=False),
    ]
