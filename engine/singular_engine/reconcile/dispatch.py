"""Advances each task that is due until it starts an attempt, waits or stops. One transaction, and no I/O."""

import secrets
import time
from dataclasses import dataclass, field, replace

from sqlmodel import Session, col, func, select

from singular_engine.model.events import Decided, Stopped
from singular_engine.model.graph import Why
from singular_engine.model.orders import (
    Assemble,
    Check,
    Decide,
    Make,
    Merge,
    Order,
    Plan,
    Prepare,
    Publish,
    Purpose,
    RunGate,
)
from singular_engine.model.run import Duty, Reason, RunSpec, Status
from singular_engine.policy.advance import advance
from singular_engine.policy.budget import dollars_left
from singular_engine.policy.facts import Cancel, Delegate, Facts, Start, Wait
from singular_engine.policy.history import History
from singular_engine.reconcile import conditions, planned
from singular_engine.reconcile.reap import reap
from singular_engine.settings import Settings
from singular_engine.store import ledger, runs
from singular_engine.store.tables import AttemptRow, GraphRow, PauseRow, TaskRow

_GATING = {
    Purpose.BEFORE: "Running the gate on the untouched code.",
    Purpose.BASE: "Running the gate on the base branch.",
    Purpose.CHANGE: "Running the gate on the change.",
    Purpose.ORIGINAL_TESTS: "Running the original tests on the new code.",
    Purpose.RED_PROOF: "Running the new tests on the old code.",
    Purpose.MERGE: "Running the gate on the merged tasks.",
}


@dataclass
class Effects:
    """What must follow once the transaction has committed. Each is found again if a crash comes between."""

    started: list[AttemptRow] = field(default_factory=list)
    cancelled: list[AttemptRow] = field(default_factory=list)
    changed: bool = False


def dispatch(session: Session, settings: Settings, now: float, hold: Why | None, first: TaskRow | None) -> Effects:
    """`first` has just finished an attempt, and keeps its slot. Then come those that have waited longest for one."""
    effects = Effects()
    if first:
        _settle(session, settings, now, first, effects)
    queue = select(TaskRow).where(col(TaskRow.queued_at).is_not(None)).order_by(col(TaskRow.queued_at)).limit(1)
    graphs_due = select(GraphRow).where(col(GraphRow.due).is_(True), col(GraphRow.delegated).is_(True))
    while True:
        while conditions.slot_free(session, settings) and (task := session.exec(queue).first()):
            _settle(session, settings, now, task, effects)
        for graph in session.exec(graphs_due).all():
            planned.cycle(session, settings, runs.row(session, graph.run_id), graph, hold)
            effects.changed = True
        now = max(now, time.time())  # what the scheduler has just told a task is due at once
        due = session.exec(select(TaskRow).where(col(TaskRow.wake_at) <= now).order_by(col(TaskRow.wake_at))).all()
        if not due:
            return effects
        for task in due:
            _settle(session, settings, now, task, effects)


def next_wake(session: Session) -> float | None:
    return session.exec(select(func.min(TaskRow.wake_at))).one()


def _settle(session: Session, settings: Settings, now: float, task: TaskRow, effects: Effects) -> None:
    run, history = runs.row(session, task.run_id), ledger.history(session, task.run_id, task.id)
    spec, graph = RunSpec.model_validate(task.spec or run.spec), session.get(GraphRow, run.id)
    # An aborted run has stopped only once all of its tasks have.
    unwinding = graph and not graph.delegated and task.id == run.root and _attempts_of(session, run.id)
    facts = Facts(
        spec,
        history,
        now,
        in_flight=task.attempt_id is not None or bool(unwinding),
        limits=conditions.limits(session, settings, now, run, graph),
        leased=conditions.leased(session, task) if spec.duty is Duty.WORK else (),
    )
    queued_at, task.wake_at, task.queued_at = task.queued_at, None, None
    while isinstance(action := advance(facts), Decided | Stopped):
        history = History((*history.events, ledger.append(session, run, action, task_id=task.id)))
        facts = replace(facts, history=history)
        task.untidy = isinstance(action, Stopped) and action.status.finished
    match action:
        case Cancel() if task.attempt_id:
            effects.cancelled.append(session.get_one(AttemptRow, task.attempt_id))
        case Start(order):
            effects.started.append(_start(session, task, order, dollars_left(facts), now))
            ledger.show(run, task, *_doing(order, history))
        case Wait(reason, message, until, pauses):
            task.wake_at = until
            task.queued_at = (queued_at or now) if reason is Reason.CAPACITY else None
            ledger.show(run, task, Status.QUEUED if reason else Status.RUNNING, message, reason)
            if pauses and until:
                session.merge(PauseRow(provider=pauses, until=max(until, facts.limits.paused.get(pauses, 0))))
        case Delegate(nodes):
            planned.delegate(session, run, spec, history, nodes)
    effects.changed = True
    if graph and task.spec:
        reap(session, graph, task, spec, history)
        if not graph.delegated and (root := session.get(TaskRow, (run.id, run.root))):
            root.wake_at = now


def _attempts_of(session: Session, run_id: str) -> bool:
    return session.exec(select(AttemptRow.id).where(AttemptRow.run_id == run_id).limit(1)).first() is not None


def _start(session: Session, task: TaskRow, order: Order, budget_usd: float, now: float) -> AttemptRow:
    attempt = AttemptRow(
        id=f"{order.step}-{secrets.token_hex(6)}",
        run_id=task.run_id,
        task_id=task.id,
        order=order.model_dump(mode="json"),
        budget_usd=budget_usd,
        created_at=now,
    )
    session.add(attempt)
    task.attempt_id, task.untidy = attempt.id, False
    return attempt


def _doing(order: Order, history: History) -> tuple[Status, str]:
    match order:
        case Prepare():
            return Status.RUNNING, "Fetching the code."
        case RunGate():
            return Status.VERIFYING, _GATING[order.purpose]
        case Make():
            return Status.RUNNING, f"The maker is working (turn {history.turns + 1})."
        case Check():
            return Status.CHECKING, "The checker is reviewing the change."
        case Decide():
            return Status.RUNNING, "The decider is weighing another turn."
        case Publish():
            return Status.RUNNING, "Verified. Publishing the result."
        case Plan():
            return Status.RUNNING, "Planning."
        case Merge():
            return Status.RUNNING, "Merging accepted tasks."
        case Assemble():
            return Status.RUNNING, "Merging the plan's work with the base branch."
