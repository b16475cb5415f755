"""The engine's tables. Times are seconds since the epoch, and states are strings."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Column, Connection, Index, TextClause, event, false, text
from sqlmodel import Field, SQLModel

_UNPUBLISHED = text("finalization_error IS NOT NULL")


def partial_index(name: str, *columns: str, where: TextClause) -> Index:
    """The option `postgresql_where` would load that dialect into every command, which takes 40 ms and 3 MB."""
    index = Index(name, *columns)

    @event.listens_for(index, "before_create")
    def restrict(_index: Index, connection: Connection, **_more: object) -> None:
        index.dialect_options[connection.dialect.name]["where"] = where

    return index


class RunRow(SQLModel, table=True):
    """A run's frozen spec, and a summary of its ledger for lists."""

    __tablename__ = "runs"
    __table_args__ = (
        Index("ix_runs_repo_flaked", "repo_key", "flaked_at"),
        # Each holds all that its queries read, so no mix of filters visits the rows, which are wide.
        Index("ix_runs_by_status", "status", "number", "kind", "repo"),
        Index("ix_runs_by_kind", "kind", "number", "status", "repo"),
        Index("ix_runs_by_repo", "repo", "number", "status", "kind"),
        Index("ix_runs_by_day", "created_at", "repo_key", "status", "reason"),
        Index("ix_runs_by_update", "status", "updated_at", "number", "kind", "repo", "keywords"),
        partial_index("ix_runs_unpublished", "created_at", where=_UNPUBLISHED),
    )

    number: int | None = Field(default=None, primary_key=True)  # orders runs; never shown
    id: str = Field(unique=True)
    kind: str
    repo: str
    repo_key: str
    title: str
    keywords: str = Field(default="", sa_column_kwargs={"server_default": text("''")})  # see `search.keywords`
    spec: dict[str, Any] | None = Field(default=None, sa_type=JSON)  # None for a run that was declined at once
    root: str  # the root task, whose status is the run's status
    status: str
    reason: str | None = None
    message: str
    turns: int = 0
    cost_usd: float = 0
    ceiling_usd: float | None = None  # the cost limit, for a graph whose tasks share a budget
    budget_usd: float | None = None  # the cost limit until the next retry
    pr_url: str | None = None
    finalization_error: str | None = None
    # It has failed, or is verified but not published, and nobody has dealt with that.
    needs_attention: bool = Field(
        default=False, index=True, sa_column_kwargs={"name": "stranded", "server_default": false()}
    )
    dismissed_by: str | None = None
    dismissed_at: float | None = None
    replaced_by: str | None = None  # the id of the run that took its place
    flaked_at: float | None = None
    changed: bool = Field(default=True, index=True)  # cleared by whoever reports on the run
    created_at: float
    updated_at: float


class TaskRow(SQLModel, table=True):
    """A task's status, and when it next needs the reconciler. Indexes ensure that finished work is never read."""

    __tablename__ = "tasks"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    id: str = Field(primary_key=True)
    spec: dict[str, Any] | None = Field(default=None, sa_type=JSON)  # None for the root, which has the run's
    status: str = "queued"
    reason: str | None = None
    message: str = "Starting."
    host: str | None = None  # the host that has its worktree
    attempt_id: str | None = Field(default=None, index=True)  # only this attempt's result is accepted
    wake_at: float | None = Field(default=None, index=True)
    queued_at: float | None = Field(default=None, index=True)  # since when it has waited for a slot
    needs_cleanup: bool = Field(default=False, index=True, sa_column_kwargs={"name": "untidy"})  # of checkouts


class AttemptRow(SQLModel, table=True):
    __tablename__ = "attempts"

    id: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id")
    task_id: str
    host: str
    step_request: dict[str, Any] = Field(sa_column=Column("order", JSON, nullable=False))
    budget_usd: float
    delivery: int = 0  # counts submissions to the job queue, which never runs one id twice
    begun: bool = False  # a paid step that has started, and is charged if its host is lost
    cancelled: bool = False
    created_at: float

    @property
    def step(self) -> str:
        return self.id.partition("-")[0]


class HostRow(SQLModel, table=True):
    __tablename__ = "hosts"

    id: str = Field(primary_key=True)
    presence: str
    process_token: str = Field(default="", sa_column_kwargs={"name": "life"})  # of the last process with this id
    heartbeats: int = Field(default=0, sa_type=BigInteger, sa_column_kwargs={"name": "beats"})
    timeout: float = 0
    slots: int = 0
    serves: bool = False
    leads: bool = False  # it is the one server that acts on deliveries and writes to GitHub
    draining: bool = False
    disk_full: bool = False
    version: str = ""
    started_at: float = 0
    seen_at: float = 0


class ShareRow(SQLModel, table=True):
    __tablename__ = "shares"

    repo_key: str = Field(primary_key=True)
    served_at: float  # when a task of the repository was last given a slot


class CheckpointRow(SQLModel, table=True):
    __tablename__ = "checkpoints"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    commit: str = Field(primary_key=True)
    task_id: str
    bases: list[str] = Field(sa_type=JSON)
    pack: bytes


class ImageRow(SQLModel, table=True):
    __tablename__ = "images"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    name: str = Field(primary_key=True)
    content: bytes


class LogRow(SQLModel, table=True):
    """The end of one command's output. The whole of it is in the spool, on the attempt's host."""

    __tablename__ = "logs"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    attempt_id: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    task_id: str
    text: str
    omitted: int = Field(sa_type=BigInteger)
    begun_at: float  # of the attempt
    updated_at: float = Field(index=True)


class LedgerRow(SQLModel, table=True):
    __tablename__ = "ledger"
    __table_args__ = (Index("ix_ledger_task", "run_id", "task_id", "seq"),)

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    seq: int = Field(primary_key=True)
    task_id: str
    event: dict[str, Any] = Field(sa_type=JSON)
    documents: dict[str, Any] = Field(sa_type=JSON)  # bulky evidence, which decisions do not load


class FlakeRow(SQLModel, table=True):
    """A test that a run saw both fail and pass on the same code. See `policy.flakes.Flake`."""

    __tablename__ = "flakes"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    name: str = Field(primary_key=True)
    job: str = Field(primary_key=True)
    repo_key: str
    revision: str
    output: str
    seen_at: float = Field(index=True)


class SpendRow(SQLModel, table=True):
    __tablename__ = "spend"

    day: int = Field(primary_key=True)  # since the epoch, in UTC
    repo_key: str = Field(primary_key=True)
    usd: float = 0


class ResultRow(SQLModel, table=True):
    """What a run had achieved when it last stopped. Like the spend, it is kept after the run has expired."""

    __tablename__ = "results"
    __table_args__ = (Index("ix_results_pull", "repo_key", "pull_number"),)

    run_id: str = Field(primary_key=True)
    repo_key: str
    kind: str
    started_at: float = Field(index=True)
    cost_usd: float = 0
    without_model: bool = False
    fix_seconds: float | None = None  # for a failure in CI: until the fix was published
    pull_number: int | None = None  # only for the run that opened it
    pull_state: str | None = None  # "merged" or "closed"; None while it is open, or if that is not known


class TimingRow(SQLModel, table=True):
    """One bucket of a histogram of how long attempts took, on all hosts."""

    __tablename__ = "timings"

    step: str = Field(primary_key=True)
    bucket: int = Field(primary_key=True)
    attempts: int = Field(sa_type=BigInteger)
    seconds: float


class PauseRow(SQLModel, table=True):
    __tablename__ = "pauses"

    provider: str = Field(primary_key=True)
    until: float


class GraphRow(SQLModel, table=True):
    __tablename__ = "graphs"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    due: bool = Field(default=False, index=True)  # a task has stopped since the last schedule
    delegated: bool = False  # a planned run waits for this graph, and so the host schedules it
    stopped: bool = False
    failures: int = 0  # tasks parked in a row, for the breaker
    merge_error: str | None = None  # why the last train could not finish; the next waits for a person or a new task
    train: str | None = None  # the id of the running merge train
    last_task_number: int = Field(default=0, sa_column_kwargs={"name": "helpers"})  # of a planner or a merge train
    merge_count: int = Field(default=0, sa_column_kwargs={"name": "landings"})  # if it grows, `tips` have changed
    tips: dict[str, str] = Field(default_factory=dict, sa_type=JSON)  # by target branch
    gated: dict[str, bool] = Field(default_factory=dict, sa_type=JSON)  # whether the tip that was last gated is green
    problems: list[str] = Field(default_factory=list, sa_type=JSON)  # errors in the repository's files


class GraphTaskRow(SQLModel, table=True):
    """A task of a graph. It gets a `TaskRow` when it first starts, and its files are locked until it is merged."""

    __tablename__ = "cards"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    id: str = Field(primary_key=True)
    definition: dict[str, Any] = Field(sa_column=Column("card", JSON, nullable=False))  # without its text
    text: str = ""
    stamp: str | None = None  # of the file that it was read from; None for a planner's
    state: str
    reason: str | None = None
    message: str = ""
    added_paths: list[str] = Field(default_factory=list, sa_type=JSON, sa_column_kwargs={"name": "granted"})
    landed: bool = False
    redo: dict[str, Any] | None = Field(default=None, sa_type=JSON)  # the rejection that sent it back from a train
    redos: int = 0
    resume: dict[str, Any] | None = Field(default=None, sa_type=JSON)  # a person's entry, for when it next starts


class NodeRow(SQLModel, table=True):
    __tablename__ = "nodes"

    run_id: str = Field(foreign_key="runs.id", primary_key=True)
    id: str = Field(primary_key=True)
    node: dict[str, Any] = Field(sa_type=JSON)
    state: str
    message: str = ""  # while parked: why. After it is unparked: the person's guidance for the next planner
    planner: str | None = None
    approved: bool = False


TABLES = tuple(model for model in SQLModel.__subclasses__() if model.__module__ == __name__)
