"""What lists of runs show and are filtered by, and how long attempts take."""

import json
from contextlib import suppress
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ADDED = {"budget_usd": sa.Float, "pr_url": sa.String, "finalization_error": sa.String}
_LEDGERS = """
    SELECT runs.id, CASE WHEN seq = 1 THEN CAST(spec AS TEXT) END, CAST(event AS TEXT), task_id = root
    FROM runs JOIN ledger ON run_id = runs.id ORDER BY run_id, seq
"""
_SUMMARY = """
    UPDATE runs SET budget_usd = :budget, pr_url = :url, finalization_error = :error, stranded = :stranded
    WHERE id = :id
"""


def upgrade() -> None:
    for name, kind in _ADDED.items():
        op.add_column("runs", sa.Column(name, kind))
    op.add_column("runs", sa.Column("stranded", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_runs_stranded", "runs", ["stranded"])
    op.create_index("ix_runs_by_status", "runs", ["status", "number", "kind", "repo"])
    op.create_index("ix_runs_by_kind", "runs", ["kind", "number", "status", "repo"])
    op.create_index("ix_runs_by_repo", "runs", ["repo", "number", "status", "kind"])
    op.create_index("ix_runs_by_day", "runs", ["created_at", "repo_key", "status", "reason"])
    op.create_table(
        "timings",
        sa.Column("step", sa.String, primary_key=True),
        sa.Column("bucket", sa.Integer, primary_key=True),
        sa.Column("attempts", sa.BigInteger, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
    )
    connection = op.get_bind()
    rows = connection.execute(sa.text(_LEDGERS).execution_options(yield_per=1000))
    if summaries := [_summary(id, list(entries)) for id, entries in groupby(rows, lambda row: row[0])]:
        connection.execute(sa.text(_SUMMARY), summaries)


def _summary(run_id: str, entries: list[Any]) -> dict[str, Any]:
    budget, url, error, spent, granted_at = None, None, None, 0.0, 0.0
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # a damaged run keeps what could be read
        for _, _, stored, of_root in entries:
            event = json.loads(stored)
            spent += event["costUsd"]
            if of_root:
                url, error = event.get("prUrl") or url, event.get("finalizationError")
                if event.get("freshAllowance") or event.get("republish") is False:
                    granted_at = spent
        budget = granted_at + json.loads(entries[0][1])["policy"]["recipe"]["maxCostUsd"]
    return {"id": run_id, "budget": budget, "url": url, "error": error, "stranded": error is not None}
