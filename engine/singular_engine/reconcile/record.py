"""Takes an attempt's outcome into the ledger."""

from sqlmodel import Session

from singular_engine.model.events import Gated
from singular_engine.policy.triage import flaked
from singular_engine.steps.site import Outcome
from singular_engine.store import keepsakes, ledger, runs, timings
from singular_engine.store.tables import AttemptRow, TaskRow


def record(session: Session, attempt_id: str, outcome: Outcome) -> TaskRow | None:
    """The task, which is now free to advance. None when the attempt was recorded already, or declared lost."""
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None:
        return None
    task, run = session.get_one(TaskRow, (attempt.run_id, attempt.task_id)), runs.row(session, attempt.run_id)
    keepsakes.put_logs(session, attempt, outcome.logs)
    if outcome.checkpoint:
        keepsakes.put_checkpoint(session, run.id, outcome.checkpoint)
    session.delete(attempt)
    task.attempt_id = None
    event = outcome.event.model_copy(update={"attempt": attempt_id})
    event = ledger.append(session, run, event, outcome.documents, task.id)
    timings.note(session, attempt.step, event.seconds)
    if isinstance(event, Gated) and flaked(ledger.history(session, run.id, task.id)):
        run.flaked_at = event.at
    return task
