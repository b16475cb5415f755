"""The one process that advances a state folder's runs. It sleeps until it is woken or a timer falls due."""

import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import structlog

from singular_engine.errors import ConfigurationError
from singular_engine.host.queue import JobQueue
from singular_engine.host.sandbox import Sandbox
from singular_engine.host.state import State
from singular_engine.host.supervisor import Supervisor
from singular_engine.reconcile import recover
from singular_engine.reconcile.reconciler import Reconciler
from singular_engine.remote import Remotes
from singular_engine.settings import Settings
from singular_engine.store.database import Database
from singular_engine.store.migrate import Migrations

SAFETY_NET_SECONDS = 30

log = structlog.get_logger()


class HostRunningError(ConfigurationError):
    """Another process holds the state folder's lock."""


class Host:
    def __init__(
        self,
        state: State,
        database: Database,
        settings: Settings,
        remotes: Remotes,
        on_change: Callable[[], None] = lambda: None,
        private: tuple[Path, ...] = (),
        secrets: Callable[[], Iterable[str]] = tuple,
        migrations: tuple[Migrations, ...] = (),
    ) -> None:
        """`private` paths are hidden from every sandbox, and `secrets` are redacted from all output."""
        self._state, self._database, self._migrations = state, database, migrations
        self._queue = JobQueue(state.folder / "jobs.db", settings.max_concurrent)
        self._reconciler = Reconciler(database, settings, state.work, self._queue, on_change)
        sandbox = Sandbox(settings, private=(state.folder, *private))
        self._supervisor = Supervisor(database, settings, sandbox, state.work, remotes, lambda: tuple(secrets()))
        self._held = ExitStack()
        self._stopping = False
        self.idle = threading.Event()  # set whenever a pass leaves nothing to do

    def start(self) -> None:
        self._state.open(*self._migrations).close()
        if (lock := self._state.lock()) is None:
            raise HostRunningError(f"Singular is already running on {self._state.folder}. Stop it first.")
        self._held.enter_context(lock)
        self._state.wake_pipe.unlink(missing_ok=True)
        os.mkfifo(self._state.wake_pipe, 0o600)
        pipe = os.open(self._state.wake_pipe, os.O_RDWR | os.O_NONBLOCK)
        self._held.callback(os.close, pipe)
        self._queue.start(self._supervise)
        self._held.callback(self._queue.stop)
        with self._database.write() as session:
            recover.wake_all(session, time.time())
        thread = threading.Thread(target=self._serve, args=(pipe,), name="reconciler", daemon=True)
        thread.start()
        self._held.callback(thread.join)

    def wake(self) -> None:
        self._state.wake()

    def stop(self) -> None:
        """Attempts in flight go on, and the next host joins them."""
        self._stopping = True
        self.wake()
        self._held.close()

    def _supervise(self, attempt_id: str) -> None:
        if (outcome := self._supervisor.outcome(attempt_id)) and not self._stopping:
            self._reconciler.finish(attempt_id, outcome)
            self.wake()

    def _serve(self, pipe: int) -> None:
        net_at = 0.0
        while not self._stopping:
            wake_at = None
            try:
                if time.time() >= net_at:
                    net_at = time.time() + SAFETY_NET_SECONDS
                    self._reconciler.recover()
                wake_at = self._reconciler.advance()
                self._reconciler.tidy()
                with self._database.read() as session:
                    (self.idle.clear if recover.has_work(session) else self.idle.set)()
            except Exception:  # such as a full disk; the next pass starts from the tables again
                log.exception("reconciling failed")
            select.select([pipe], [], [], max(0, min(wake_at or net_at, net_at) - time.time()))
            with suppress(BlockingIOError):
                os.read(pipe, 65536)
