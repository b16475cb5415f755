"""Delivers attempts to a host. This is the only module that knows DBOS, and DBOS's own database is disposable."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from contextvars import Context
from pathlib import Path

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID
from sqlalchemy.engine import URL

_QUEUE = "any"
_OPEN = ("ENQUEUED", "PENDING")
_supervisors: list[Callable[[str], None]] = []  # DBOS is one to a process, and so is its host


# Stored jobs refer to these two by name and replay their calls in order, so neither may ever change.
@DBOS.step(name="supervise")
def _supervise(attempt_id: str) -> None:
    _supervisors[-1](attempt_id)


@DBOS.workflow(name="attempt", max_recovery_attempts=None)
def _attempt(attempt_id: str) -> None:
    _supervise(attempt_id)


class JobQueue:
    def __init__(self, file: Path, slots: int) -> None:
        self._file, self._slots = file, slots

    def start(self, supervise: Callable[[str], None]) -> None:
        """Jobs that were running when the last host died are delivered again, so `supervise` must be repeatable."""
        _supervisors.append(supervise)
        self._file.touch(mode=0o600)
        with closing(sqlite3.connect(self._file)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        DBOS(
            config={
                "name": "singular",
                "system_database_url": URL.create("sqlite", database=str(self._file)).render_as_string(),
                "application_version": "jobs-1",  # the default follows the code, and would strand jobs at an upgrade
                "executor_id": "host",  # the state folder's lock makes this the only one
                "serializer": DBOSPortableJSONSerializer(),
                "max_executor_threads": 2 * self._slots + 32,  # an attempt holds a thread for as long as it runs
                "notification_listener_polling_interval_sec": 0.1,  # `stop` waits out one of these sleeps
                "enable_otlp": False,
                "log_level": "WARNING",
            }
        )
        DBOS.launch()
        DBOS.register_queue(_QUEUE)

    def stop(self) -> None:
        DBOS.destroy()
        _supervisors.clear()

    def submit(self, attempt_id: str, delivery: int) -> None:
        def enqueue() -> None:
            with SetWorkflowID(f"{attempt_id}.{delivery}"):
                DBOS.enqueue_workflow(_QUEUE, _attempt, attempt_id)
            DBOS.wake_queue(_QUEUE)

        Context().run(enqueue)  # the caller may be the job before this one, which DBOS must not take for its parent

    def attends(self, attempt_id: str, delivery: int) -> bool:
        status = DBOS.get_workflow_status(f"{attempt_id}.{delivery}")
        return status is not None and status.status in _OPEN

    def prune(self) -> None:
        ended = DBOS.list_workflows(status=["SUCCESS", "ERROR"], limit=1000, load_input=False, load_output=False)
        if ended:
            DBOS.delete_workflows([each.workflow_id for each in ended])
