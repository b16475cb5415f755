"""Finds the work that a crash, or a job that died, left with nobody attending to it."""

from collections.abc import Collection

from sqlmodel import Session, col, or_, select, update

from singular_engine.store.tables import AttemptRow, TaskRow


def wake_all(session: Session, now: float) -> None:
    """For a host that is starting: its limits may differ from the last one's, and a cancel may not have been sent."""
    waiting = or_(col(TaskRow.wake_at).is_not(None), col(TaskRow.attempt_id).is_not(None))
    session.exec(update(TaskRow).where(waiting).values(wake_at=now))


def open_attempts(session: Session) -> list[AttemptRow]:
    return list(session.exec(select(AttemptRow)))


def redeliver(session: Session, attempt_ids: Collection[str]) -> list[AttemptRow]:
    """Those that are still open, each under a new delivery number, since the queue never runs one id twice."""
    attempts = list(session.exec(select(AttemptRow).where(col(AttemptRow.id).in_(attempt_ids))))
    for attempt in attempts:
        attempt.delivery += 1
    return attempts


def has_work(session: Session) -> bool:
    columns = (TaskRow.attempt_id, TaskRow.wake_at, TaskRow.queued_at)
    pending = or_(*(col(column).is_not(None) for column in columns), col(TaskRow.untidy).is_(True))
    return session.exec(select(TaskRow.run_id).where(pending).limit(1)).first() is not None
