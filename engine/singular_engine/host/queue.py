"""The job queue, which delivers attempts to a host. Only this module uses DBOS, whose own data can be deleted."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from contextvars import Context
from pathlib import Path
from typing import Any

import structlog
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, SetWorkflowID
from sqlalchemy.engine import URL
from sqlmodel import select

from singular_engine.config.settings import Settings
from singular_engine.store.database import Database, is_outage
from singular_engine.store.tables import HostRow

_APPLICATION = "singular"
_POLL_SECONDS = 3  # a safety net: whoever submits a job also wakes its host
_OPEN = ("ENQUEUED", "PENDING")
_BATCH = 1000
_LAST_JOB_SECONDS = 0.1
_PASSING_ERRORS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_supervisors: list[Callable[[str], None]] = []  # a process has only one DBOS instance and one host

log = structlog.get_logger()


# Stored jobs refer to these two by name and replay their calls in order, so neither may ever change.
@DBOS.step(name="supervise")
def _supervise(attempt_id: str) -> None:
    _supervisors[-1](attempt_id)


@DBOS.workflow(name="attempt", max_recovery_attempts=None)
def _attempt(attempt_id: str) -> None:
    _supervise(attempt_id)


class JobQueue:
    """Each host takes from a queue of its own, which any host may add to."""

    def __init__(self, database: Database, file: Path, host_id: str, settings: Settings, brief: bool = False) -> None:
        """`file` holds the jobs, unless the database is shared. A command waits for a `brief` host to stop."""
        self._brief = brief
        self._database, self._file, self._host_id, self._settings = database, file, host_id, settings
        self._replacing = threading.RLock()  # held while DBOS is restarted on a new file
        self._rebuilding = False  # stays set if that fails, as on a full disk

    def start(self, supervise: Callable[[str], None]) -> None:
        """Jobs that were running when the last host died are delivered again, so `supervise` must be repeatable."""
        _supervisors.append(supervise)
        logging.getLogger("dbos").addFilter(_shorten_outage)
        if self._is_damaged():
            self._delete_file()
        try:
            self._launch()
        except Exception:  # a valid database may still have tables that DBOS cannot use
            if self._database.shared:
                raise
            self._rebuild()

    def repair(self) -> None:
        """Replaces a file that has been damaged or deleted. The reconciler then submits the lost jobs again."""
        if self._rebuilding or self._is_damaged():
            self._rebuild()

    def _rebuild(self) -> None:
        with self._replacing:
            self._rebuilding = True
            DBOS.destroy()
            self._delete_file()
            self._launch()
            self._rebuilding = False

    def _is_damaged(self) -> bool:
        if self._database.shared:
            return False
        try:
            with closing(sqlite3.connect(f"{self._file.absolute().as_uri()}?mode=rw", uri=True)) as connection:
                connection.execute("SELECT 1 FROM workflow_status LIMIT 1").close()
                return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode & 0xFF not in _PASSING_ERRORS

    def _delete_file(self) -> None:
        if self._file.exists():
            log.warning("job queue rebuilt", file=str(self._file))
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{self._file}{suffix}").unlink(missing_ok=True)

    def _launch(self) -> None:
        url = self._database.engine.url if self._database.shared else self._prepared_file()
        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": url.render_as_string(hide_password=False),
                "application_version": "jobs-1",  # by default it changes with the code, so an upgrade would lose jobs
                "executor_id": self._host_id,
                "serializer": DBOSPortableJSONSerializer(),
                "max_executor_threads": 2 * self._settings.max_concurrent + 32,  # an attempt holds one while it runs
                "sys_db_pool_size": 4,
                "sys_db_idle_transaction_timeout_sec": self._settings.host_timeout_seconds,
                "notification_listener_polling_interval_sec": 0.01 if self._brief else 0.1,  # `stop` waits for it
                "enable_otlp": False,
                "log_level": "ERROR",  # otherwise it logs every second of an outage that the host logs once
            }
        )
        DBOS.listen_queues([_queue(self._host_id)])
        DBOS.launch()
        DBOS.register_queue(_queue(self._host_id), polling_interval_sec=_POLL_SECONDS)
        self.poll()

    def stop(self) -> None:
        """The last job may still be recording its end. A job that is cut off is only delivered again."""
        deadline = time.monotonic() + _LAST_JOB_SECONDS
        with suppress(Exception):
            while self._brief and time.monotonic() < deadline and _jobs(status="PENDING"):
                time.sleep(0.005)
        with self._replacing:
            DBOS.destroy()
        _supervisors.clear()

    def submit(self, host_id: str, attempt_id: str, delivery: int) -> None:
        """The job waits for the next poll, unless its host is told to `poll`."""

        def enqueue() -> None:
            with SetWorkflowID(f"{attempt_id}.{delivery}"):
                DBOS.enqueue_workflow(_queue(host_id), _attempt, attempt_id)

        # The caller may be the previous job, and DBOS must not treat it as the parent.
        with nullcontext() if self._database.shared else self._replacing:
            Context().run(enqueue)

    def poll(self) -> None:
        with self._replacing:
            DBOS.wake_queue(_queue(self._host_id))

    def is_open(self, attempt_id: str, delivery: int) -> bool:
        status = DBOS.get_workflow_status(f"{attempt_id}.{delivery}")
        return status is not None and status.status in _OPEN

    def prune(self) -> None:
        """Deletes this host's ended jobs, and the queue and jobs of each host that has been forgotten."""
        _delete_jobs(status=["SUCCESS", "ERROR"], executor_id=self._host_id)
        queues = {queue.name for queue in DBOS.list_queues()}  # before the hosts, since a host joins first
        with self._database.read() as session:
            known = {_queue(host_id) for host_id in (self._host_id, *session.exec(select(HostRow.id)))}
        for name in queues - known:
            if not _delete_jobs(queue_name=name):
                DBOS.delete_queue(name)
        if _queue(self._host_id) not in queues:  # this host was itself forgotten, and has come back
            DBOS.register_queue(_queue(self._host_id), polling_interval_sec=_POLL_SECONDS)

    def _prepared_file(self) -> URL:
        """A new file gets its queue now. DBOS would take a second to notice one that is added after its launch."""
        url, is_new = URL.create("sqlite", database=str(self._file)), not self._file.exists()
        self._file.touch(mode=0o600)
        with closing(sqlite3.connect(self._file)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        if is_new:
            DBOS.migrate(url.render_as_string())
            client = DBOSClient(system_database_url=url.render_as_string(), application_name=_APPLICATION)
            try:
                client.register_queue(_queue(self._host_id), polling_interval_sec=_POLL_SECONDS)
            finally:
                client.destroy()
        return url


def _shorten_outage(record: logging.LogRecord) -> bool:
    """A full disk or a lost database is logged in one line. The reconciler submits the jobs that it cuts off again."""
    if record.exc_info and (error := record.exc_info[1]) and is_outage(error):
        cause = str(error).partition("\n")[0]
        record.msg, record.args, record.exc_info = "job queue failed: %s", (cause,), None
    return True


def _jobs(**which: Any) -> list[str]:
    return [
        each.workflow_id for each in DBOS.list_workflows(**which, limit=_BATCH, load_input=False, load_output=False)
    ]


def _delete_jobs(**which: Any) -> bool:
    """Returns whether more may be left."""
    if jobs := _jobs(**which):
        DBOS.delete_workflows(jobs)
    return len(jobs) == _BATCH


def _queue(host_id: str) -> str:
    return f"host-{host_id}"
