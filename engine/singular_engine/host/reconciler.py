"""The reconciler: advances due tasks in a transaction, then applies the effects. Any host may advance any task."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

import structlog
from sqlmodel import Session, col, or_, select

from singular_engine.config.settings import Settings
from singular_engine.git.workspace import spool_folder, task_folder
from singular_engine.graph import task_file_run
from singular_engine.host import recovery, trash
from singular_engine.host.dispatch import (
    Dispatcher,
    Effects,
    NeedsWriteLockError,
    TaskAdvanceError,
    TaskKey,
    due,
    next_wake,
    woken_midway,
)
from singular_engine.host.queue import JobQueue
from singular_engine.host.recovery import record_outcome
from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.model.step_requests import PAID_STEPS
from singular_engine.sandbox.spool import Spool
from singular_engine.steps.context import AttemptOutcome
from singular_engine.store import hosts, ledger, state_folder
from singular_engine.store.database import Database, DatabaseDownError
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import AttemptRow, TaskRow

log = structlog.get_logger()


class Reconciler:
    def __init__(self, database: Database, settings: Settings, state: StateFolder, queue: JobQueue) -> None:
        self._database, self._settings, self._queue = database, settings, queue
        self._work, self._host_id, self._wake = state.work, state.host_id, state.wake
        self._lock = threading.Lock()  # a decision and its effects are never interleaved with another's
        self._undelivered: set[tuple[str, int]] = set()
        here = or_(col(TaskRow.host) == self._host_id, col(TaskRow.host).is_(None), col(TaskRow.host) == hosts.NOWHERE)
        self._needs_cleanup = select(TaskRow).where(col(TaskRow.needs_cleanup).is_(True), here)

    def advance(self) -> float | None:
        """Advances every task that is due. Returns the time when the next one is due."""
        full = state_folder.disk_full(self._settings, state_folder.free_mb(self._settings))
        if self._database.shared:
            self._advance_without_write_lock()
        with self._database.read() as session:
            wanted = due(session, self._host_id, full)
        if wanted:
            self._pass(lambda session: None)
        with self._database.read() as session:
            cancelled = [each for each in recovery.open_attempts(session, self._host_id) if each.cancelled]
            wake_at = next_wake(session)
        for attempt in cancelled:
            Spool(spool_folder(task_folder(self._work, attempt.run_id, attempt.task_id), attempt.id)).cancel()
        return wake_at

    def finish(self, attempt_id: str, outcome: AttemptOutcome) -> str | None:
        """The outcome and the next step commit together, so no crash can fall between them.

        If that step is on this host, its attempt is returned and not queued. If the caller dies, `recover` finds it.
        """
        paid = attempt_id.partition("-")[0] in PAID_STEPS
        try:
            if self._database.shared:  # SQLite has one lock for everything, so more transactions would only cost time
                if (repo_key := self._store_artifacts(attempt_id, outcome)) is None:
                    return None
                outcome = replace(outcome, logs={}, checkpoint=None)
                with suppress(NeedsWriteLockError, TaskAdvanceError):
                    return self._finish_in_slot(repo_key, attempt_id, outcome, paid)
            return self._pass(lambda session: record_outcome(session, attempt_id, outcome), paid)
        except DatabaseDownError:
            raise
        except Exception:
            with self._database.read() as session:
                row = session.get(AttemptRow, attempt_id)
            log.exception("outcome not stored", run=row and row.run_id, task=row and row.task_id, attempt=attempt_id)
            fault = Interrupted(
                step=row.step if row else "",
                fault=Fault.INFRASTRUCTURE,
                message="The step's result could not be stored. The server's log has the cause.",
                cost_usd=outcome.event.cost_usd,
                cost_estimated=outcome.event.cost_estimated,
            )
            return self._pass(lambda session: record_outcome(session, attempt_id, AttemptOutcome(fault)), paid)

    def recover(self, running: Collection[str]) -> None:
        """Resubmits this host's attempts that the queue has lost, or has not delivered since the last call."""
        with self._lock:
            with self._database.read() as session:
                attempts = recovery.open_attempts(session, self._host_id)
            undelivered = {(each.id, each.delivery) for each in attempts if each.id not in running}
            orphans = [job[0] for job in undelivered if job in self._undelivered or not self._queue.is_open(*job)]
            self._undelivered = undelivered
            if orphans:
                with self._database.write() as session:
                    attempts = list(session.exec(select(AttemptRow).where(col(AttemptRow.id).in_(orphans))))
                    for attempt in attempts:
                        attempt.delivery += 1  # the queue never runs an id twice
                self._apply(Effects(started=attempts))
        self._queue.prune()

    def tidy(self) -> None:
        """Removes finished runs' checkouts, and their agents' caches. Commits, logs and conversations stay."""
        with self._database.read() as session:
            tasks = [(task.run_id, task.id) for task in session.exec(self._needs_cleanup)]
        folders = {task: trash.disposable(task_folder(self._work, *task)) for task in tasks}
        try:
            if folders:
                with self._database.write() as session:  # renaming is quick, and meanwhile no retry can start the task
                    for task in session.exec(self._needs_cleanup):
                        if (task.run_id, task.id) in folders:
                            trash.discard(self._work / "trash", folders[task.run_id, task.id])
                            task.needs_cleanup = False
        finally:  # the error may be a full disk. A crash can leave the trash too
            trash.empty(self._work / "trash")

    def _advance_without_write_lock(self) -> None:
        with self._database.read() as session:
            woken = woken_midway(session)
        for run_id, task_id, repo_key in woken:
            with self._lock, suppress(NeedsWriteLockError, TaskAdvanceError):  # the task stays due
                with self._database.write_repository(repo_key) as session:
                    if (task := session.get(TaskRow, (run_id, task_id))) is None or task.wake_at is None:
                        continue
                    effects = Dispatcher(session, self._settings, None, ()).run_alone(task)
                self._apply(effects)

    def _store_artifacts(self, attempt_id: str, outcome: AttemptOutcome) -> str | None:
        """Stores the logs and the checkpoint, with no lock. Returns the repository's key, or None for a lost attempt.

        They commit before the outcome that refers to them. After a crash in between, they are only stored again.
        """
        with self._database.write_unlocked() as session:
            if (attempt := session.get(AttemptRow, attempt_id)) is None:
                return None
            ledger.put_logs(session, attempt, outcome.logs)
            if outcome.checkpoint:
                ledger.put_checkpoint(session, attempt.run_id, outcome.checkpoint)
            return ledger.repo_key_of(session, attempt.run_id)

    def _finish_in_slot(self, repo_key: str, attempt_id: str, outcome: AttemptOutcome, paid: bool) -> str | None:
        full = state_folder.disk_full(self._settings, state_folder.free_mb(self._settings))
        with self._lock:
            with self._database.write_repository(repo_key) as session:
                if (task := record_outcome(session, attempt_id, outcome)) is None:
                    return None
                effects = Dispatcher(session, self._settings, None, ()).run_in_slot(task, paid, full)
            return self._apply_except_next(effects, task)

    def _pass(self, begin: Callable[[Session], TaskRow | None], freed_budget: bool = False) -> str | None:
        free_mb = state_folder.free_mb(self._settings)
        hold = None if self._database.shared else task_file_run.low_disk_reason(self._settings, free_mb)
        poisoned: set[TaskKey] = set()
        with self._lock:
            while True:
                try:
                    with self._database.write() as session:
                        first = begin(session)
                        dispatch = Dispatcher(session, self._settings, hold, poisoned)
                        dispatch.note_disk(self._host_id, state_folder.disk_full(self._settings, free_mb))
                        effects = dispatch.run(first, freed_budget)
                    break
                except TaskAdvanceError as error:
                    if error.args in poisoned:
                        raise
                    log.exception("run set aside", run=error.args[0], task=error.args[1])
                    poisoned.add(error.args)
            return self._apply_except_next(effects, first)

    def _apply_except_next(self, effects: Effects, first: TaskRow | None) -> str | None:
        """Returns the next attempt of `first` if it is on this host, and does not queue it."""
        own = (each for each in effects.started if each.host == self._host_id)
        next_attempt = next((each.id for each in own if first and each.id == first.attempt_id), None)
        self._apply(replace(effects, started=[each for each in effects.started if each.id != next_attempt]))
        return next_attempt

    def _apply(self, effects: Effects) -> None:
        for attempt in effects.started:
            self._queue.submit(attempt.host, attempt.id, attempt.delivery)
        to_notify = {attempt.host for attempt in (*effects.started, *effects.cancelled)}
        for host_id in to_notify - {self._host_id}:
            self._database.announce(host_id)
        if self._host_id in to_notify:
            self._queue.poll()
        if effects.waiting:
            self._wake()
        if effects.changed:
            self._database.announce(hosts.CHANGES)
