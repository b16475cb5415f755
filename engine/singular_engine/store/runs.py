"""Runs as their readers see them."""

import heapq
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from sqlalchemy import bindparam
from sqlmodel import Session, col, select, update

from singular_engine.errors import NotFoundError
from singular_engine.model.events import Delivered, Made, Proposed, Pushed, Stopped
from singular_engine.model.graph import Board, Node
from singular_engine.model.receipt import Receipt
from singular_engine.model.run import GOAL_TASK, Reason, Repo, RunSpec, Status
from singular_engine.policy.history import History
from singular_engine.policy.receipt import receipt
from singular_engine.store import graphs, ledger
from singular_engine.store.tables import RunRow, TaskRow

_BY_ID = select(RunRow).where(RunRow.id == bindparam("id"))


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
    turns: int  # of all its tasks, as is the cost
    cost_usd: float
    board: Board | None = None  # for a run that has a graph

    @cached_property
    def receipt(self) -> Receipt | None:
        try:
            summed = receipt(self.spec, self.history) if self.spec else None
        except LookupError:  # an entry that it rests on is damaged
            return None
        return summed and summed.model_copy(update={"turns": self.turns, "cost_usd": self.cost_usd})

    @property
    def plan(self) -> tuple[Node, ...]:
        """The architect's latest usable graph."""
        return next((each.nodes for each in reversed(self.history.all(Proposed)) if each.nodes), ())

    @property
    def stop(self) -> Stopped | None:
        """Why the run is not moving, with the evidence."""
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
    def awaits_delivery(self) -> bool:
        """A push has just succeeded, and the run waits for `control.deliver`."""
        last = self.history.events[-1]
        return isinstance(last, Pushed) and not last.error and self.spec is not None and self.spec.destination.handover

    @property
    def summary(self) -> str:
        """What the maker last said. Untrusted text."""
        made = self.history.last(Made)
        return made.summary if made else ""


def row(session: Session, run_id: str) -> RunRow:
    known: dict[str, RunRow] = session.info.setdefault("runs", {})  # the session itself knows rows only by number
    if run_id in known and known[run_id] in session:
        return known[run_id]
    if found := session.exec(_BY_ID, params={"id": run_id}).first():
        known[run_id] = found
        return found
    raise NotFoundError(f"There is no run {run_id!r}. `singular runs` lists them.")


def load(session: Session, run_id: str) -> Run:
    return _run(session, row(session, run_id))


def load_task(session: Session, run_id: str, task_id: str) -> Run:
    """One task of a graph, in the shape of a run."""
    run, task = row(session, run_id), session.get(TaskRow, (run_id, task_id))
    if task is None:
        raise NotFoundError(f"{task_id} has not been started. `singular status` lists the tasks.")
    if task.spec is None:
        return _run(session, run)
    spec, history = RunSpec.model_validate(task.spec), ledger.history(session, run_id, task_id)
    return Run(
        id=run.id,
        kind=run.kind,
        repo=Repo(key=run.repo_key, name=run.repo),
        title=spec.title,
        status=Status(task.status),
        reason=Reason(task.reason) if task.reason else None,
        message=task.message,
        created_at=history.events[0].at,
        spec=spec,
        history=history,
        root=task_id,
        turns=history.turns,
        cost_usd=history.cost_usd,
    )


def newest(session: Session, limit: int) -> list[Run]:
    return [
        _run(session, each) for each in session.exec(select(RunRow).order_by(col(RunRow.number).desc()).limit(limit))
    ]


def any_changed(session: Session) -> bool:
    return session.exec(select(RunRow.id).where(col(RunRow.changed).is_(True)).limit(1)).first() is not None


def take_changed(session: Session, limit: int) -> list[str]:
    """Runs that have changed since they were last taken. Act on them in the same transaction."""
    changed = session.exec(select(RunRow.updated_at, RunRow.id).where(col(RunRow.changed).is_(True)))
    ids = [id for _, id in heapq.nsmallest(limit, changed)]
    if ids:
        session.exec(update(RunRow).where(col(RunRow.id).in_(ids)).values(changed=False))
    return ids


def _spec(stored: dict[str, Any] | None) -> RunSpec | None:
    """A run whose spec is damaged can still be listed and aborted."""
    try:
        return RunSpec.model_validate(stored)
    except ValidationError:
        return None


def _run(session: Session, run: RunRow) -> Run:
    spec, history = _spec(run.spec), ledger.history(session, run.id, run.root)
    return of_row(run, spec, history, graphs.board(session, run) if spec and run.root == GOAL_TASK else None)


def of_row(run: RunRow, spec: RunSpec | None, history: History, board: Board | None) -> Run:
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
