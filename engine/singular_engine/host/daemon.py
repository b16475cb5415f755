"""The host: the one process that advances a state folder's runs. It sleeps until it is woken or a timer is due."""

import os
import select
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import structlog
from sqlmodel import col, update

from singular_engine import logs
from singular_engine.config.settings import Settings, load_settings
from singular_engine.errors import ConfigurationError
from singular_engine.host import recovery, warm_up
from singular_engine.host.membership import DuplicateHostError, Membership
from singular_engine.host.queue import JobQueue
from singular_engine.host.reconciler import Reconciler
from singular_engine.host.supervisor import Supervisor
from singular_engine.remote import LocalRemote, Remotes
from singular_engine.sandbox.bubblewrap import Sandbox
from singular_engine.sandbox.spool import Spool
from singular_engine.store import hosts
from singular_engine.store.database import Database, DatabaseDownError, Migrations, is_outage
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import TaskRow
from singular_engine.versions.pin import running_version

LOGS = "logs"  # a topic of `Database.announce`: the logs of an attempt in flight have grown
LOG_UPLOAD_SECONDS = 1
MAX_LOG_BYTES = 5 << 20  # of a local host's own log
OUTAGE_SECONDS = 1  # between two tries while the database is down

log = structlog.get_logger()
_LINGER_SECONDS = 0.05
_WARM_UP_SECONDS = 0.5  # by then the first long command has usually started


class HostRunningError(ConfigurationError):
    """Another process holds the state folder's lock."""


class Host:
    def __init__(
        self,
        state: StateFolder,
        database: Database,
        settings: Settings,
        remotes: Remotes,
        private: tuple[Path, ...] = (),
        secrets: Callable[[], Iterable[str]] = tuple,
        migrations: tuple[Migrations, ...] = (),
        serves: bool = False,
    ) -> None:
        """`private` paths are hidden from every sandbox, and `secrets` are redacted from all output."""
        self._state, self._database, self._migrations = state, database, migrations
        self.id = state.host_id
        logs.label(host=self.id)
        self._membership = Membership(database, settings, self.id, serves)
        self._queue = JobQueue(database, state.folder / "jobs.db", self.id, settings, not state.of_the_app)
        self._reconciler = Reconciler(database, settings, state, self._queue)
        self._sandbox = sandbox = Sandbox(settings, private=(state.folder, *private))
        self._supervisor = Supervisor(
            database, settings, sandbox, state.work, remotes, lambda: tuple(secrets()), tasks_move=state.of_the_app
        )
        self._running: dict[str, Spool | None] = {}  # by attempt
        self._changed = threading.Condition()  # guards `_running`
        self._resources = ExitStack()
        self._stopping, self._heartbeat_now = threading.Event(), threading.Event()
        self._failing: dict[str, str] = {}
        self.idle = threading.Event()  # set whenever a pass leaves nothing to do
        self.fatal: DuplicateHostError | None = None  # the host has stopped working, and its process should end

    def start(self) -> None:
        self._state.open(*self._migrations).close()
        if (lock := self._state.lock()) is None:
            raise HostRunningError(f"Singular is already running on {self._state.folder}. Stop it first.")
        with ExitStack() as resources:
            resources.enter_context(lock)
            resources.callback(self._sandbox.start_probe().join, 10)
            self._state.wake_pipe.unlink(missing_ok=True)
            os.mkfifo(self._state.wake_pipe, 0o600)
            pipe = os.open(self._state.wake_pipe, os.O_RDWR | os.O_NONBLOCK)
            resources.callback(os.close, pipe)
            self._notice_lost_files()
            self._membership.join()  # first, since other hosts delete a queue that belongs to no host
            self._queue.start(self._supervise)
            resources.callback(self._queue.stop)
            self._membership.reconcile(self._fence)
            resources.callback(self._leave)
            with self._database.write() as session:  # the limits may have changed, so every waiting task is due
                session.exec(update(TaskRow).where(col(TaskRow.wake_at) > 0).values(wake_at=time.time()))
            self._database.subscribe(self.id, self._on_notification)
            self._database.subscribe(hosts.WORK, self.wake)
            self._database.subscribe(hosts.HOSTS, self._heartbeat_now.set)
            for work in (lambda: self._reconcile_loop(pipe), self._heartbeat_loop, self._log_upload_loop):
                thread = threading.Thread(target=work, name="host", daemon=True)
                thread.start()
                resources.callback(thread.join, 10)  # the job queue blocks during an outage, but stopping must not
            self._resources = resources.pop_all()
        log.info("host started", version=running_version())

    def wake(self) -> None:
        self._state.wake()

    def stop(self) -> None:
        """Running attempts continue, and the next host process picks them up."""
        self._stopping.set()
        self._heartbeat_now.set()
        self.wake()
        self._resources.close()

    def cancel_attempts(self) -> None:
        for spool in Spool.unfinished(self._state.work):
            spool.cancel()
            spool.wait()

    def _notice_lost_files(self) -> None:
        """Handles a missing work folder, for example after a backup was restored."""
        if self._state.of_the_app and not (tasks := self._state.work / "runs").exists():
            with self._database.write() as session:
                recovery.forget_files(session, self.id, self._database.shared)
            tasks.mkdir(parents=True)

    def _on_notification(self) -> None:
        if not self._stopping.is_set():
            self._queue.poll()
            self.wake()

    def _leave(self) -> None:
        with self._logging_errors("leaving"):
            self._membership.leave()

    def _supervise(self, attempt_id: str | None) -> None:
        """Runs an attempt, and then each next attempt of the same task on this host, in the same queue job."""
        while attempt_id:
            attempt_id = self._run_attempt(attempt_id)

    def _run_attempt(self, attempt_id: str) -> str | None:
        with self._changed:
            if attempt_id in self._running:  # delivered twice
                return None
            self._running[attempt_id] = None
        try:
            outcome = None
            while not self._stopping.is_set():
                with suppress(DatabaseDownError):
                    if outcome is None:
                        if (row := self._supervisor.claim(attempt_id)) is None:
                            break
                        self._running[attempt_id] = self._supervisor.spool(row)
                        outcome = self._supervisor.outcome(row)
                    return None if self._stopping.is_set() else self._reconciler.finish(attempt_id, outcome)
                self._stopping.wait(OUTAGE_SECONDS)
            return None
        finally:
            with self._changed:
                del self._running[attempt_id]
                self._changed.notify_all()

    def _fence(self) -> None:
        """Stops attempts that other hosts took over, so that they spend no more money and free their worktrees."""
        self.cancel_attempts()
        with self._changed:
            while self._running and not self._stopping.is_set():
                for each in filter(None, self._running.values()):
                    each.cancel()
                self._changed.wait(OUTAGE_SECONDS)

    def _reconcile_loop(self, pipe: int) -> None:
        recover_at = 0.0
        while not self._stopping.is_set():
            wake_at = time.time() + OUTAGE_SECONDS
            with self._logging_errors("reconciling"):
                self._membership.reconcile(self._fence)
                if time.time() >= recover_at:
                    self._queue.repair()
                    self._reconciler.recover(set(self._running))
                    recover_at = time.time() + self._membership.interval
                due = self._reconciler.advance()
                self._reconciler.tidy()
                with self._database.read() as session:
                    (self.idle.clear if hosts.has_work(session) else self.idle.set)()
                wake_at = min(due or recover_at, recover_at)
            select.select([pipe], [], [], max(0, wake_at - time.time()))
            with suppress(BlockingIOError):
                os.read(pipe, 65536)

    def _heartbeat_loop(self) -> None:
        while True:
            self._heartbeat_now.wait(OUTAGE_SECONDS if "heartbeat" in self._failing else self._membership.interval)
            self._heartbeat_now.clear()
            if self._stopping.is_set():
                return
            with self._logging_errors("heartbeat"):
                try:
                    self._membership.heartbeat()
                except DuplicateHostError as error:
                    self.fatal = error
                    self._stopping.set()
                self.wake()

    def _log_upload_loop(self) -> None:
        while not self._stopping.wait(LOG_UPLOAD_SECONDS):
            with self._logging_errors("watching attempts"):
                Spool.stop_orphans()
            with self._logging_errors("shipping logs"):
                if self._supervisor.ship_logs():
                    self._database.announce(LOGS)

    @contextmanager
    def _logging_errors(self, activity: str) -> Iterator[None]:
        """Logs an error and continues, as the next pass rereads the tables. A repeated error is logged only once."""
        try:
            yield
        except Exception as error:
            if self._failing.get(activity) != str(error):
                expected = is_outage(error) or isinstance(error, OSError)
                log.error(f"{activity} failed", cause=str(error), exc_info=not expected)
            self._failing[activity] = str(error)
        else:
            if self._failing.pop(activity, None) is not None:
                log.info(f"{activity} works again")


def _rotate(file: Path) -> None:
    """Keeps one older log. The file is copied and emptied, because this process has it open as its output."""
    with suppress(OSError):
        if file.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(file, f"{file}.1")
            os.truncate(file, 0)


def serve_repository(root: Path, for_one_run: bool = False) -> None:
    """Runs the host of a local repository until it is idle. Commands start it in the background."""
    settings = load_settings(Settings)
    logs.set_up(settings)
    state = StateFolder.of_repository(root, settings.home)
    database = state.open()
    while True:
        host = Host(state, database, settings, lambda spec: LocalRemote(root))
        try:
            host.start()
        except HostRunningError:
            return
        _rotate(state.folder / "host.log")
        if for_one_run and not host.idle.wait(_WARM_UP_SECONDS):
            warm_up.for_later_steps()
        while not host.idle.wait(5) or state.wants_a_host():
            _rotate(state.folder / "host.log")
            if not state.database_file.exists():  # the repository has been deleted
                return
            time.sleep(_LINGER_SECONDS)
        host.stop()
        # A command that committed a moment ago saw the lock held, and so started no host of its own.
        with database.read() as session:
            if not hosts.has_work(session):
                return
