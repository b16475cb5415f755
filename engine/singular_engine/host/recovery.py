"""Records the outcomes of attempts, and recovers from a crash, a lost host, a dead job or an internal error."""

from sqlalchemy import bindparam
from sqlmodel import Session, select

from singular_engine import runs
from singular_engine.agents.turn import Cost, unmetered
from singular_engine.graph import storage
from singular_engine.model.agent import Fault
from singular_engine.model.events import Aborted, Gated, Interrupted, Stopped
from singular_engine.model.graph import NodeState, TaskState
from singular_engine.model.run import Reason, Status
from singular_engine.model.step_requests import PAID_STEPS
from singular_engine.policy import flakes
from singular_engine.policy.triage import flaked
from singular_engine.steps.context import AttemptOutcome
from singular_engine.store import flaky_tests, ledger, statistics
from singular_engine.store.hosts import NOWHERE, release_tasks
from singular_engine.store.tables import AttemptRow, GraphRow, GraphTaskRow, RunRow, TaskRow

MESSAGE = (
    "Internal error. This run is paused. The server's log has the cause. Retry the run once that is fixed, or abort it."
)
_OF_HOST = select(AttemptRow).where(AttemptRow.host == bindparam("host"))


def open_attempts(session: Session, host_id: str) -> list[AttemptRow]:
    return list(session.exec(_OF_HOST, params={"host": host_id}))


def discard_attempts(session: Session, host_id: str, what: str = "stopped answering") -> None:
    """Records a host's attempts as lost, so that late results are ignored. Their cost is unknown, and is estimated."""
    for attempt in open_attempts(session, host_id):
        cost = unmetered(attempt.budget_usd) if attempt.begun else Cost()
        lost = Interrupted(
            step=attempt.step,
            fault=Fault.LOST,
            message=f"The host {what} during the {attempt.step} step.",
            cost_usd=cost.usd,
            cost_estimated=cost.estimated,
        )
        if task := record_outcome(session, attempt.id, AttemptOutcome(lost)):
            task.wake_at = attempt.created_at


def forget_files(session: Session, host_id: str, shared: bool) -> None:
    """For a host that has restarted without its work folder. Its tasks continue from their checkpoints."""
    for attempt in () if shared else open_attempts(session, host_id):  # only a shared database records `begun`
        attempt.begun = attempt.step in PAID_STEPS
    discard_attempts(session, host_id, "lost its files")
    release_tasks(session, host_id)


def release_task(session: Session, attempt_id: str) -> None:
    """For one task whose files are lost. After this attempt, it continues from its checkpoints."""
    if attempt := session.get(AttemptRow, attempt_id):
        session.get_one(TaskRow, (attempt.run_id, attempt.task_id)).host = NOWHERE


def record_outcome(session: Session, attempt_id: str, outcome: AttemptOutcome) -> TaskRow | None:
    """Stores an outcome and returns its task. Returns None if the attempt was already recorded or declared lost."""
    session.flush()
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None:
        return None
    task, run = session.get_one(TaskRow, (attempt.run_id, attempt.task_id)), ledger.run_row(session, attempt.run_id)
    ledger.put_logs(session, attempt, outcome.logs)
    if outcome.checkpoint:
        ledger.put_checkpoint(session, run.id, outcome.checkpoint)
    session.delete(attempt)
    task.attempt_id = None
    event = outcome.event.model_copy(update={"attempt": attempt_id})
    with session.no_autoflush:  # it reads nothing that has changed since the flush above, and each flush is slow
        event = ledger.append(session, run, event, outcome.documents, task.id)
    statistics.note_timing(session, attempt.step, event.seconds)
    from_fork = run.spec and run.spec.get("fromFork")  # a stranger's tests say nothing about the repository's
    if isinstance(event, Gated) and not from_fork and flaked(history := ledger.history(session, run.id, task.id)):
        run.flaked_at = event.at
        flaky_tests.remember(session, run, flakes.here(history), event.at)
    return task


def quarantine_task(session: Session, run: RunRow, task: TaskRow) -> None:
    """Pauses a task that cannot be advanced, because of a bug or a damaged row, so that other tasks can continue.

    The task's spec or ledger may be the cause, so this reads only the last entry, and tolerates damage.
    """
    task.wake_at = task.queued_at = None
    if any(isinstance(last.event, Aborted) for last in runs.entries(session, run.id, task.id, last=1)):
        ledger.append(session, run, Stopped(status=Status.ABORTED, message="Aborted."), task_id=task.id)
    elif Status(task.status).active:
        stop = Stopped(status=Status.AWAITING_HUMAN, reason=Reason.INFRASTRUCTURE, message=MESSAGE, internal_error=True)
        ledger.append(session, run, stop, task_id=task.id)
    if graph := session.get(GraphRow, run.id):
        _update_graph(session, graph, task, is_root=task.id == run.root)


def _update_graph(session: Session, graph: GraphRow, task: TaskRow, is_root: bool) -> None:
    graph.due, graph.delegated = True, graph.delegated and not is_root
    if graph.train == task.id:
        graph.train, graph.merge_error = None, MESSAGE
    if row := session.get(GraphTaskRow, (graph.run_id, task.id)):
        storage.move(row, TaskState.PARKED, MESSAGE, Reason.INFRASTRUCTURE)
    for node in storage.nodes(session, graph.run_id, NodeState.PLANNING):
        if node.planner == task.id:
            node.state, node.message = NodeState.PARKED, MESSAGE
