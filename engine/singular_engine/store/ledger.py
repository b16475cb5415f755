"""Reads and appends to a run's ledger, and stores the logs and checkpoints that its attempts leave."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from singular_engine.errors import NotFoundError
from singular_engine.model.base import compact
from singular_engine.model.events import Blocked, CiAnswered, Delivered, Event, Made, Started, Stopped
from singular_engine.model.host import Checkpoint, LogTail
from singular_engine.model.run import FIRST_TASK, Reason, Repo, RunSpec, Status
from singular_engine.model.step_requests import PAID_STEPS
from singular_engine.policy.budget import DAY
from singular_engine.policy.history import History, grants_allowance
from singular_engine.store import journal, results, search
from singular_engine.store.database import upsert
from singular_engine.store.tables import AttemptRow, CheckpointRow, LedgerRow, LogRow, RunRow, SpendRow, TaskRow

_DAMAGED = "An entry of the run's ledger cannot be read. Retry the run to continue without it, or abort it."

# These run at every step of every task, and building a statement costs more than running it.
_OF_RUN = col(LedgerRow.run_id) == bindparam("run")
_HISTORY = select(LedgerRow.event).where(_OF_RUN, LedgerRow.task_id == bindparam("task")).order_by(col(LedgerRow.seq))
_LAST_SEQ = select(func.max(LedgerRow.seq)).where(_OF_RUN)
_BY_ID = select(RunRow).where(RunRow.id == bindparam("id"))
_REPO_KEY = select(RunRow.repo_key).where(RunRow.id == bindparam("id"))
_SPENT = select(SpendRow.repo_key, SpendRow.usd).where(SpendRow.day == bindparam("day"))
_IN_FLIGHT = select(AttemptRow.id, AttemptRow.budget_usd, RunRow.repo_key).join(RunRow)
_CHECKPOINT = select(CheckpointRow.commit).filter_by(run_id=bindparam("run"), commit=bindparam("commit"))
TURN_DIFF = "turn.diff"
"""The name of the log that has the diff of one maker's turn."""
WHOLE_DIFF = "change.diff"
"""The name of the log that has the whole change after a turn. For a round's first turn, `TURN_DIFF` is that."""


@cache
def event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def parse(entry: Mapping[str, Any]) -> Event:
    """Parses a stored entry. A damaged one becomes `Blocked`, so its run stops but can still be shown."""
    try:
        return event_adapter().validate_python(entry)
    except ValidationError:
        return Blocked(reason=Reason.INFRASTRUCTURE, message=_DAMAGED)


def history(session: Session, run_id: str, task_id: str | None = None) -> History:
    """One task's entries: by default the root's, which in a simple run are all of them."""
    task_id = task_id or session.exec(select(RunRow.root).where(RunRow.id == run_id)).first()
    return History(tuple(map(parse, session.exec(_HISTORY, params={"run": run_id, "task": task_id}))))


def entries(session: Session, run_id: str, after: int = 0) -> list[tuple[str, Event]]:
    """The entries of all of a run's tasks, each with its task's id."""
    rows = select(LedgerRow.task_id, LedgerRow.event).where(LedgerRow.run_id == run_id, LedgerRow.seq > after)
    return [(task_id, parse(event)) for task_id, event in session.exec(rows.order_by(col(LedgerRow.seq)))]


def documents(session: Session, run_id: str, seq: int) -> dict[str, Any]:
    return session.get_one(LedgerRow, (run_id, seq)).documents


def append(
    session: Session, run: RunRow, event: Event, documents: Mapping[str, Any] | None = None, task_id: str | None = None
) -> Event:
    """Adds an entry, updates the run's summary and the day's spend, and returns the entry as stored."""
    last = session.exec(_LAST_SEQ, params={"run": run.id}).one()
    event = event.model_copy(update={"seq": (last or 0) + 1, "at": time.time()})
    entry, task_id = compact(event), task_id or run.root
    session.add(LedgerRow(run_id=run.id, seq=event.seq, task_id=task_id, event=entry, documents=dict(documents or {})))
    journal.note_entry(session, run.id, task_id, event)
    run.changed, run.updated_at = True, event.at
    run.turns += History((event,)).turns
    run.cost_usd = round(run.cost_usd + event.cost_usd, 6)
    if task_id == run.root:
        _update_summary(run, event)
        if isinstance(event, Stopped) or (isinstance(event, Delivered) and event.pr_url):
            results.record(session, run, event)
    if isinstance(event, Stopped):
        show(run, session.get(TaskRow, (run.id, task_id)), event.status, event.message, event.reason)
    if event.cost_usd:
        spend(session, run.repo_key, event.cost_usd, event.at)
    return event


def spend(session: Session, repo_key: str, usd: float, now: float) -> None:
    """Adds to what counts against that day's caps."""
    day = int(now // DAY)
    row = session.get(SpendRow, (day, repo_key)) or SpendRow(day=day, repo_key=repo_key)
    row.usd += usd
    session.add(row)


def _update_summary(run: RunRow, event: Event) -> None:
    """Updates the summary columns, so that lists of runs do not need to read ledgers."""
    if isinstance(event, CiAnswered) and Status(run.status).finished:  # it only completes the receipt
        return
    stop = event if isinstance(event, Stopped) else None
    run.finalization_error = stop.finalization_error if stop else None
    unsettled = stop is not None and (stop.status is Status.FAILED or stop.finalization_error is not None)
    run.needs_attention, run.dismissed_by, run.dismissed_at = unsettled and not run.replaced_by, None, None
    if isinstance(event, Delivered) and event.pr_url:
        run.pr_url = event.pr_url
        search.add_number(run, event.pr_url.rpartition("/")[2])
    if run.spec and (isinstance(event, Started) or grants_allowance(event)):
        with suppress(ValidationError):  # a damaged spec
            run.budget_usd = run.cost_usd + RunSpec.model_validate(run.spec).policy.recipe.max_cost_usd


def tell(session: Session, run: RunRow, task: TaskRow, event: Event) -> None:
    """Appends an entry that a task must act on, and makes the task due."""
    if not Status(task.status).active:
        show(run, task, Status.QUEUED, "Resuming.")
    task.wake_at = append(session, run, event, task_id=task.id).at


def show(run: RunRow, task: TaskRow | None, status: Status, message: str, reason: Reason | None = None) -> None:
    """Sets the status and message of a task, and of its run if it is the root. A declined run has no task."""
    for row in (task, run) if task is None or task.id == run.root else (task,):
        if row and (row.status, row.reason, row.message) != (status, reason, message):
            row.status, row.reason, row.message = status, reason, message
            run.changed, run.updated_at = True, time.time()


def spent_on(session: Session, now: float) -> dict[str, float]:
    """That day's spend, by repository key."""
    return dict(session.exec(_SPENT, params={"day": int(now // DAY)}).all())


def spent_or_reserved(session: Session, now: float) -> dict[str, float]:
    """That day's spend plus the budgets of the turns that are running, by repository key."""
    # In this order, a turn that ends between the two queries is counted twice, and is never missed.
    in_flight = session.exec(_IN_FLIGHT).all()
    total = defaultdict(float, spent_on(session, now))
    for attempt_id, budget_usd, repo_key in in_flight:
        total[repo_key] += budget_usd if attempt_id.partition("-")[0] in PAID_STEPS else 0
    return total


def run_row(session: Session, run_id: str) -> RunRow:
    known: dict[str, RunRow] = session.info.setdefault("runs", {})  # the session caches only by primary key
    if run_id in known and known[run_id] in session:
        return known[run_id]
    if found := session.exec(_BY_ID, params={"id": run_id}).first():
        known[run_id] = found
        return found
    raise NotFoundError(f"There is no run {run_id!r}. `singular runs` lists them.")


def repo_key_of(session: Session, run_id: str) -> str:
    return session.exec(_REPO_KEY, params={"id": run_id}).one()


def create_run(session: Session, run_id: str, kind: str, repo: Repo, title: str) -> RunRow:
    now = time.time()
    run = RunRow(
        id=run_id,
        kind=kind,
        repo=repo.name,
        repo_key=repo.key,
        title=title,
        keywords=search.keywords(run_id, title),
        root=FIRST_TASK,
        status=Status.QUEUED,
        message="Starting.",
        created_at=now,
        updated_at=now,
    )
    session.add(run)
    session.flush()
    return run


def put_logs(session: Session, attempt: AttemptRow, logs: Mapping[str, LogTail], read_at: float = math.inf) -> None:
    """Needs no lock. `read_at` is for logs that are still growing: they do not replace what was stored since then."""
    if not logs:
        return
    same = {"run_id": attempt.run_id, "attempt_id": attempt.id, "task_id": attempt.task_id}
    times = {"begun_at": attempt.created_at, "updated_at": time.time(), "read_at": read_at}
    # In order, so that two writers cannot deadlock.
    rows = [
        {"name": name, "text": logs[name].text, "omitted": logs[name].omitted, **same, **times} for name in sorted(logs)
    ]
    session.connection().execute(upsert(session, LogRow, _replace_older_log), rows)


def _replace_older_log(insert: Any) -> Any:
    return insert.on_conflict_do_update(
        index_elements=("run_id", "attempt_id", "name"),
        set_={name: insert.excluded[name] for name in ("text", "omitted", "updated_at")},
        where=col(LogRow.updated_at) <= bindparam("read_at"),
    )


def logs(session: Session, run_id: str, task_id: str | None = None) -> list[LogRow]:
    """Oldest attempt first."""
    rows = select(LogRow).where(LogRow.run_id == run_id, *((LogRow.task_id == task_id,) if task_id else ()))
    return list(session.exec(rows.order_by(col(LogRow.begun_at), col(LogRow.attempt_id), col(LogRow.name))))


def whole_diff(session: Session, run_id: str, history: History) -> str:
    """The patch of a task's latest change. Empty if it was not stored, or has expired."""
    turns = history.round.all(Made)
    name = TURN_DIFF if len(turns) == 1 else WHOLE_DIFF
    found = session.get(LogRow, (run_id, turns[-1].attempt, name)) if turns and turns[-1].attempt else None
    return found.text if found else ""


def put_checkpoint(session: Session, run_id: str, saved: Checkpoint) -> None:
    """Needs no lock: if two attempts store the same commit at once, the first is kept."""
    row = {"run_id": run_id, "commit": saved.commit, "task_id": saved.task_id, "bases": list(saved.bases)}
    session.connection().execute(upsert(session, CheckpointRow, _keep_first), {**row, "pack": saved.pack})


def _keep_first(insert: Any) -> Any:
    return insert.on_conflict_do_nothing()


def has_checkpoint(session: Session, run_id: str, commit: str) -> bool:
    return session.exec(_CHECKPOINT, params={"run": run_id, "commit": commit}).first() is not None


def checkpoint(session: Session, run_id: str, commit: str) -> Checkpoint | None:
    row = session.get(CheckpointRow, (run_id, commit))
    return Checkpoint(row.task_id, row.commit, tuple(row.bases), row.pack) if row else None
