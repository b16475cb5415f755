"""Advances each task that is due until it starts an attempt, waits or stops. One transaction, and no I/O."""

import secrets
from dataclasses import dataclass, field

from sqlmodel import Session, col, func, select

from singular_engine.model.events import Stopped
from singular_engine.model.orders import Check, Decide, Make, Order, Prepare, Publish, Purpose, RunGate
from singular_engine.model.run import Reason, RunSpec, Status
from singular_engine.policy.advance import advance
from singular_engine.policy.budget import dollars_left
from singular_engine.policy.facts import Cancel, Facts, Limits, Start, Wait
from singular_engine.policy.history import History
from singular_engine.settings import Settings
from singular_engine.store import ledger, runs
from singular_engine.store.tables import AttemptRow, RunRow, TaskRow

_GATING = {
    Purpose.BEFORE: "Running the gate on the untouched code.",
    Purpose.BASE: "Running the gate on the base branch.",
    Purpose.CHANGE: "Running the gate on the change.",
    Purpose.ORIGINAL_TESTS: "Running the original tests on the new code.",
    Purpose.RED_PROOF: "Running the new tests on the old code.",
}


@dataclass
class Effects:
    """What must follow once the transaction has committed. Each is found again if a crash comes between."""

    started: list[AttemptRow] = field(default_factory=list)
    cancelled: list[AttemptRow] = field(default_factory=list)
    changed: bool = False


def dispatch(session: Session, settings: Settings, now: float, first: TaskRow | None = None) -> Effects:
    """`first` has just finished an attempt, and keeps its slot. Then come those that have waited longest for one."""
    effects = Effects()
    if first:
        _settle(session, settings, now, first, effects)
    queue = select(TaskRow).where(col(TaskRow.queued_at).is_not(None)).order_by(col(TaskRow.queued_at)).limit(1)
    while _slot_free(session, settings) and (task := session.exec(queue).first()):
        _settle(session, settings, now, task, effects)
    for task in session.exec(select(TaskRow).where(col(TaskRow.wake_at) <= now).order_by(col(TaskRow.wake_at))).all():
        _settle(session, settings, now, task, effects)
    return effects


def next_wake(session: Session) -> float | None:
    return session.exec(select(func.min(TaskRow.wake_at))).one()


def _settle(session: Session, settings: Settings, now: float, task: TaskRow, effects: Effects) -> None:
    run, history = runs.row(session, task.run_id), ledger.history(session, task.run_id)
    spec, limits = RunSpec.model_validate(run.spec), _limits(session, settings, now, run)
    queued_at, task.wake_at, task.queued_at = task.queued_at, None, None
    effects.changed = True
    while True:
        facts = Facts(spec, history, now, in_flight=task.attempt_id is not None, limits=limits)
        match action := advance(facts):
            case None:
                return
            case Cancel():
                effects.cancelled.append(session.get_one(AttemptRow, task.attempt_id))
                return
            case Start(order):
                effects.started.append(_start(session, task, order, dollars_left(facts), now))
                _show(run, now, *_doing(order, history))
                return
            case Wait(reason, message, until):
                task.wake_at = until
                task.queued_at = (queued_at or now) if reason is Reason.CAPACITY else None
                _show(run, now, Status.QUEUED if reason else Status.RUNNING, message, reason)
                return
            case _:
                history = History((*history.events, ledger.append(session, run, action)))
                task.untidy = isinstance(action, Stopped) and action.status.finished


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


def _show(run: RunRow, now: float, status: Status, message: str, reason: Reason | None = None) -> None:
    if (run.status, run.reason, run.message) != (status, reason, message):
        run.status, run.reason, run.message = status, reason, message
        run.changed, run.updated_at = True, now


def _limits(session: Session, settings: Settings, now: float, run: RunRow) -> Limits:
    spent = ledger.spent_on(session, now)
    left = min(settings.max_daily_usd - sum(spent.values()), settings.max_repo_daily_usd - spent.get(run.repo_key, 0))
    return Limits(settings.max_run_usd, left, _slot_free(session, settings), settings.backoff_seconds)


def _slot_free(session: Session, settings: Settings) -> bool:
    return session.exec(select(func.count()).select_from(AttemptRow)).one() < settings.max_concurrent
