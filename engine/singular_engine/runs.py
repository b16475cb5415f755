"""Loads runs and ledger entries from the database, for reading."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy import String, bindparam, cast, literal
from sqlalchemy.orm import defer
from sqlmodel import Session, col, select, update

from singular_engine.errors import NotFoundError
from singular_engine.graph import storage
from singular_engine.model.events import CiAsked, Delivered, Event, Made, Proposed, Pushed, Stopped
from singular_engine.model.graph import Board, Node, TaskState
from singular_engine.model.receipt import Receipt
from singular_engine.model.run import APPROVABLE, GOAL_TASK, Reason, Repo, RunSpec, Status
from singular_engine.policy.history import History
from singular_engine.policy.receipt import receipt
from singular_engine.store import ledger, search
from singular_engine.store.tables import LedgerRow, RunRow, TaskRow

_TASKS_TO_APPROVE = 10
_HAS_CHANGED = col(RunRow.changed).is_(True)
_CHANGED = select(RunRow.updated_at, RunRow.id, RunRow.repo_key).where(_HAS_CHANGED)
_TAKE_CHANGE = update(RunRow).where(col(RunRow.id) == bindparam("run"), _HAS_CHANGED).values(changed=False)


@dataclass(frozen=True)
class Run:
    id: str
    kind: str
    repo: Repo
    title: str
    status: Status
    reason: Reason | None
    message: str
    created_at: float
    spec: RunSpec | None  # None for a run that was declined at once
    history: History  # the root task's
    root: str
    turns: int  # of all its tasks, like the cost
    cost_usd: float
    board: Board | None = None  # for a run that has a graph
    diff: str = ""  # the whole change, while it waits for approval
    tasks_to_approve: tuple["Run", ...] = ()  # the first few of its graph's tasks that wait for approval

    @cached_property
    def receipt(self) -> Receipt | None:
        try:
            found = receipt(self.spec, self.history) if self.spec else None
        except LookupError:  # an entry that it needs is damaged
            return None
        return found and found.model_copy(update={"turns": self.turns, "cost_usd": self.cost_usd})

    @property
    def plan(self) -> tuple[Node, ...]:
        """The architect's latest usable graph."""
        return next((each.nodes for each in reversed(self.history.all(Proposed)) if each.nodes), ())

    @property
    def has_work(self) -> bool:
        """Whether a maker or a planner has produced something that a new run would lose."""
        return bool(self.turns or self.plan)

    @property
    def stop(self) -> Stopped | None:
        """Why the run has stopped, with the evidence."""
        return None if self.status.active else self.history.last(Stopped)

    @property
    def finalization_error(self) -> str | None:
        return self.stop.finalization_error if self.stop else None

    @property
    def pr_url(self) -> str | None:
        return next((each.pr_url for each in reversed(self.history.all(Delivered)) if each.pr_url), None)

    @property
    def pushed(self) -> Pushed | None:
        """The last commit that reached the branch."""
        return next((each for each in reversed(self.history.all(Pushed)) if not each.error), None)

    @property
    def can_follow_up(self) -> bool:
        """A change is published, and no request for more work on it is unfinished."""
        changed_nothing = self.reason in (Reason.REVIEW_ANSWERED, Reason.ALREADY_FAILING)
        return self.pushed is not None and (self.status is Status.SUCCEEDED or changed_nothing)

    @property
    def awaits_delivery(self) -> bool:
        """A push has just succeeded, and the run waits for `control.deliver`."""
        last = self.history.events[-1]
        return isinstance(last, Pushed) and not last.error and self.spec is not None and self.spec.destination.handover

    @property
    def is_delivering(self) -> bool:
        """It awaits delivery, and no try has failed. So the delivery may be under way, and must not be disturbed."""
        return self.awaits_delivery and self.reason is None

    @property
    def ci_question(self) -> CiAsked | None:
        """What the run has asked, while it waits for `control.answer_ci`."""
        last = self.history.events[-1]
        return last if isinstance(last, CiAsked) else None

    @property
    def summary(self) -> str:
        """What the maker last said. Untrusted text."""
        made = self.history.last(Made)
        return made.summary if made else ""


def load(session: Session, run_id: str) -> Run:
    return _run(session, ledger.run_row(session, run_id))


def load_task(session: Session, run_id: str, task_id: str) -> Run:
    """One task of a graph, as a `Run`."""
    run, task = ledger.run_row(session, run_id), session.get(TaskRow, (run_id, task_id))
    if task is None:
        raise NotFoundError(f"{task_id} has not been started. `singular status` lists the tasks.")
    if task.spec is None:
        return _run(session, run)
    spec, history = RunSpec.model_validate(task.spec), ledger.history(session, run_id, task_id)
    found = replace(
        _of_row(run, spec, history, None),
        title=spec.title,
        status=Status(task.status),
        reason=Reason(task.reason) if task.reason else None,
        message=task.message,
        created_at=history.events[0].at,
        root=task_id,
        turns=history.turns,
        cost_usd=history.cost_usd,
    )
    return _with_changes_to_approve(session, found)


def newest(session: Session, limit: int, text: str = "") -> list[Run]:
    rows = select(RunRow).where(*search.matching(text)).order_by(col(RunRow.number).desc()).limit(limit)
    return [_run(session, row) for row in session.exec(rows)]


def changed(session: Session, limit: int) -> list[tuple[str, str]]:
    """The id and the repository key of the runs that have waited longest to be reported."""
    return [(id, repo_key) for _, id, repo_key in heapq.nsmallest(limit, session.exec(_CHANGED))]


def take_change(session: Session, run_id: str) -> bool:
    """Whether the run has changed since it was last taken. Act on that in the same transaction."""
    return bool(session.connection().execute(_TAKE_CHANGE, {"run": run_id}).rowcount)


def _run(session: Session, run: RunRow) -> Run:
    spec, history = None, ledger.history(session, run.id, run.root)
    with suppress(ValidationError):  # a run whose spec is damaged can still be listed and aborted
        spec = RunSpec.model_validate(run.spec)
    board = storage.board(session, run) if spec and run.root == GOAL_TASK else None
    return _with_changes_to_approve(session, _of_row(run, spec, history, board))


def _with_changes_to_approve(session: Session, run: Run) -> Run:
    if run.status is not Status.AWAITING_HUMAN:
        return run
    if run.reason in APPROVABLE:
        return replace(run, diff=ledger.whole_diff(session, run.id, run.history))
    tasks = run.board.tasks if run.board else ()
    waiting = [task.id for task in tasks if task.status is TaskState.PARKED and task.reason in APPROVABLE]
    return replace(run, tasks_to_approve=tuple(load_task(session, run.id, id) for id in waiting[:_TASKS_TO_APPROVE]))


def _of_row(run: RunRow, spec: RunSpec | None, history: History, board: Board | None) -> Run:
    return Run(
        id=run.id,
        kind=run.kind,
        repo=Repo(key=run.repo_key, name=run.repo),
        title=run.title,
        status=Status(run.status),
        reason=Reason(run.reason) if run.reason else None,
        message=run.message,
        created_at=run.created_at,
        spec=spec,
        history=history,
        root=run.root,
        turns=run.turns,
        cost_usd=run.cost_usd,
        board=board,
    )


_EVENT = cast(col(LedgerRow.event), String)  # as text, since the driver would fail on one that is not JSON


@dataclass(frozen=True)
class StoredEntry:
    task_id: str
    event: Event
    documents: dict[str, Any]


def load_many(session: Session, numbers: Sequence[int], with_boards: bool = False) -> list[Run]:
    """Newest first."""
    wanted = col(RunRow.number).in_(numbers)
    ledgers: defaultdict[str, list[Event]] = defaultdict(list)
    query = select(col(LedgerRow.run_id), col(LedgerRow.seq), _EVENT).join(RunRow)
    query = query.where(wanted, col(LedgerRow.task_id) == RunRow.root)
    for run_id, seq, stored in sorted(session.connection().execute(query).all(), key=itemgetter(1)):
        ledgers[run_id].append(_event(seq, stored))
    rows = select(RunRow, cast(col(RunRow.spec), String)).options(defer(RunRow.spec))  # type: ignore[arg-type]
    found = session.execute(rows.where(wanted).order_by(col(RunRow.number).desc()))
    return [_listed_run(session, row, spec, ledgers[row.id], with_boards) for row, spec in found.all()]


def entries(
    session: Session,
    run_id: str,
    task_id: str | None = None,
    *,
    with_documents: bool = False,
    before: int | None = None,
    last: int | None = None,
) -> list[StoredEntry]:
    """Oldest first."""
    documents = cast(col(LedgerRow.documents), String) if with_documents else literal("{}")
    rows = select(col(LedgerRow.task_id), col(LedgerRow.seq), _EVENT, documents).where(col(LedgerRow.run_id) == run_id)
    if task_id:
        rows = rows.where(col(LedgerRow.task_id) == task_id)
    if before:
        rows = rows.where(col(LedgerRow.seq) < before)
    found = session.connection().execute(rows.order_by(col(LedgerRow.seq).desc()).limit(last)).all()
    return [StoredEntry(task, _event(seq, event), _object(stored)) for task, seq, event, stored in reversed(found)]


def _listed_run(session: Session, row: RunRow, stored: str | None, events: list[Event], with_board: bool) -> Run:
    spec, board = None, None
    with suppress(ValueError):
        spec = RunSpec.model_validate_json(stored or "null")
        board = storage.board(session, row) if with_board and row.root == GOAL_TASK else None
    run = _of_row(row, spec, History(tuple(events)), board)
    return _with_changes_to_approve(session, run) if with_board else run


def _event(seq: int, stored: str) -> Event:
    event = ledger.parse(_object(stored))
    return event if event.seq == seq else event.model_copy(update={"seq": seq})


def _object(stored: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := from_json(stored), dict):
            return found
    return {}
