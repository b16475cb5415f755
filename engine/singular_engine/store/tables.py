"""The engine's tables. Times are seconds since the epoch, and states are strings."""

from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel


class RunRow(SQLModel, table=True):
    """A run's frozen spec, and a summary of its ledger for lists."""

    __tablename__ = "runs"
    __table_args__ = (Index("ix_runs_repo_flaked", "repo_key", "flaked_at"),)

    number: int | None = Field(default=None, primary_key=True)  # orders runs; never shown
    id: str = Field(unique=True)
    kind: str
    repo: str
    repo_key: str
    title: str
    spec: dict[str, Any] | None = Field(default=None, sa_type=JSON)  # None for a run that was declined at once
    status: str
    reason: str | None = None
    message: str
    flaked_at: float | None = None
    changed: bool = Field(default=True, index=True)  # cleared by whoever reports on the run
    created_at: float
    updated_at: float


class TaskRow(SQLModel, table=True):
    """When a task next needs the reconciler. Each column is indexed, so a pass never reads finished work."""

    __tablename__ = "tasks"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    id: str = Field(primary_key=True)
    attempt_id: str | None = Field(default=None, index=True)  # only this attempt's result is accepted
    wake_at: float | None = Field(default=None, index=True)
    queued_at: float | None = Field(default=None, index=True)  # since when it has waited for a slot
    untidy: bool = Field(default=False, index=True)  # finished, with checkouts still on disk


class AttemptRow(SQLModel, table=True):
    __tablename__ = "attempts"

    id: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id")
    task_id: str
    order: dict[str, Any] = Field(sa_type=JSON)
    budget_usd: float
    delivery: int = 0  # counts submissions to the job queue, which never runs one id twice
    created_at: float


class LedgerRow(SQLModel, table=True):
    __tablename__ = "ledger"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    seq: int = Field(primary_key=True)
    task_id: str
    event: dict[str, Any] = Field(sa_type=JSON)
    documents: dict[str, Any] = Field(sa_type=JSON)  # bulky evidence, which decisions do not load


class SpendRow(SQLModel, table=True):
    __tablename__ = "spend"

    day: int = Field(primary_key=True)  # since the epoch, in UTC
    repo_key: str = Field(primary_key=True)
    usd: float = 0
