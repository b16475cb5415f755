"""Runs the phases, and carries out what they decide."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, select

from singular_engine.git.workspace import checkouts_folder, spool_folder, task_folder
from singular_engine.host.queue import JobQueue
from singular_engine.host.spool import Spool
from singular_engine.reconcile import recover
from singular_engine.reconcile.conditions import disk_hold
from singular_engine.reconcile.dispatch import Effects, dispatch, next_wake
from singular_engine.reconcile.record import record
from singular_engine.settings import Settings
from singular_engine.shim.files import remove_tree
from singular_engine.steps.site import Outcome
from singular_engine.store.database import Database
from singular_engine.store.tables import TaskRow


class Reconciler:
    def __init__(
        self, database: Database, settings: Settings, work: Path, queue: JobQueue, on_change: Callable[[], None]
    ) -> None:
        self._database, self._settings, self._work = database, settings, work
        self._queue, self._on_change = queue, on_change
        self._turn = threading.Lock()  # a decision and its effects are never interleaved with another's

    def advance(self) -> float | None:
        """Moves on whatever is due, and says when something next will be."""
        hold = disk_hold(self._settings)
        with self._turn:
            with self._database.write() as session:
                effects, wake_at = dispatch(session, self._settings, time.time(), hold, None), next_wake(session)
            self._apply(effects)
        return wake_at

    def finish(self, attempt_id: str, outcome: Outcome) -> None:
        """The outcome and the next step commit together, so no crash can fall between them."""
        hold = disk_hold(self._settings)
        with self._turn:
            with self._database.write() as session:
                task = record(session, attempt_id, outcome)
                effects = dispatch(session, self._settings, time.time(), hold, first=task)
            self._apply(effects)

    def recover(self) -> None:
        with self._turn:
            with self._database.read() as session:
                attempts = recover.open_attempts(session)
            if orphans := [each.id for each in attempts if not self._queue.attends(each.id, each.delivery)]:
                with self._database.write() as session:
                    effects = Effects(started=recover.redeliver(session, orphans))
                self._apply(effects)
        self._queue.prune()

    def tidy(self) -> None:
        """Removes the checkouts of finished runs. Their commits, logs and conversations stay."""
        trash = self._work / "trash"
        untidy = select(TaskRow).where(col(TaskRow.untidy).is_(True))
        with self._turn:
            with self._database.read() as session:
                folders = [task_folder(self._work, task.run_id, task.id) for task in session.exec(untidy)]
            if not folders:
                return
            trash.mkdir(parents=True, exist_ok=True)
            for folder in folders:
                with suppress(FileNotFoundError):
                    checkouts_folder(folder).rename(trash / secrets.token_hex(6))
            with self._database.write() as session:
                for task in session.exec(untidy):
                    task.untidy = False
        remove_tree(trash)

    def _apply(self, effects: Effects) -> None:
        for attempt in effects.cancelled:
            Spool(spool_folder(task_folder(self._work, attempt.run_id, attempt.task_id), attempt.id)).cancel()
        for attempt in effects.started:
            self._queue.submit(attempt.id, attempt.delivery)
        if effects.changed:
            self._on_change()
