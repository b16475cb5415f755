"""The state that a command works on: a local repository's, or the App's.

The database and the sandbox are slow to load, and some commands need only one. So each is imported where it is used.
"""

from __future__ import annotations

import getpass
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from singular_engine.config.settings import Settings, load_settings
from singular_engine.errors import ConfigurationError, NotFoundError, RefusedError
from singular_engine.git.program import Git
from singular_engine.git.user_repository import UserRepository
from singular_engine.git.workspace import Workspace, task_folder
from singular_engine.model.events import Made
from singular_engine.model.receipt import Receipt
from singular_engine.model.run import RunSpec
from singular_engine.store.state_folder import StateFolder
from singular_engine.text import cleaned, visible

if TYPE_CHECKING:
    from singular_engine.runs import Run
    from singular_engine.sandbox.bubblewrap import Sandbox
    from singular_engine.store.database import Database


@dataclass(frozen=True)
class CommandContext:
    settings: Settings
    state: StateFolder
    repository: UserRepository | None  # None for the App

    @classmethod
    def find(cls, path: Path, of_app: bool = False) -> CommandContext:
        settings = load_settings(Settings)
        if of_app:
            return cls(settings, StateFolder.of_app(settings.home, settings), None)
        repository = UserRepository.around(path)
        try:
            str(repository.root).encode()
        except UnicodeEncodeError:
            raise ConfigurationError(f"The path {os.fsencode(repository.root)!r} is not UTF-8. Rename it.") from None
        return cls(settings, StateFolder.of_repository(repository.root, settings.home), repository)

    @property
    def has_runs(self) -> bool:
        """Read-only commands check this first, so that they create no database."""
        return bool(self.state.shared) or self.state.database_file.exists()

    @property
    def hosted(self) -> bool:
        from singular_engine.store import hosts

        if not self.state.shared:
            return self.state.hosted()
        with self.database.read() as session:
            return bool(hosts.running(session))

    def wake(self) -> None:
        from singular_engine.store import hosts

        self.state.wake()
        self.database.announce(hosts.WORK)

    @cached_property
    def database(self) -> Database:
        return self.state.open()

    @property
    def user(self) -> str:
        if self.repository and (name := self.repository.user_name):
            return name
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            return f"user {os.getuid()}"

    def load(self, run_id: str) -> Run:
        """`RUN/TASK` is one task of a planned run, and a task's id alone is one of the repository's own."""
        from singular_engine import runs
        from singular_engine.graph.storage import TASK_FILE_RUN

        if not self.has_runs:
            raise NotFoundError(f"There is no run {run_id!r}, nor any other, in {self.state.folder}.")
        if run_id.upper().startswith(("TASK-", "MERGE-", "PLAN-")):
            run_id = f"{TASK_FILE_RUN}/{run_id}"
        run_id, _, task = visible(run_id).partition("/")
        with self.database.read() as session:
            return runs.load_task(session, run_id, task.upper()) if task else runs.load(session, run_id)

    def load_change(self, run_id: str) -> tuple[Run, RunSpec, Receipt]:
        """Loads a run that has made a change."""
        from singular_engine.graph.storage import TASK_FILE_RUN

        run = self.load(run_id)
        if run.spec and run.receipt:
            return run, run.spec, run.receipt
        if run.id == TASK_FILE_RUN and run.board:
            raise RefusedError("Each task file makes a change of its own. Name one, as `singular status` lists it.")
        raise RefusedError(f"Run {run_id} has made no change.")

    def storable(self, text: str) -> str:
        return cleaned(text, self.sandbox.secrets()).strip()

    def workspace(self, run: Run) -> Workspace:
        work = self.state.work
        return Workspace(Git(self.settings.environ), work, run.repo.key, task_folder(work, run.id, run.root))

    def require_work(self, run: Run) -> None:
        """Raises unless the run's commits are on this host's disk."""
        from singular_engine.store.tables import TaskRow

        if self.workspace(run).objects.folder.exists():
            return
        remedy = "Put the repository and SINGULAR_HOME back where they were when it ran, or start a new run."
        if self.repository is None:
            with self.database.read() as session:
                host = session.get_one(TaskRow, (run.id, run.root)).host
            remedy = f"Run this on the host {host}." if host and host != self.state.host_id else "It has expired."
        raise NotFoundError(f"The work of run {run.id} is not in {self.state.work}. {remedy}")

    def require_resumable(self, run: Run) -> None:
        from singular_engine.store import ledger

        with self.database.read() as session:
            saved = ledger.has_checkpoint(session, run.id, run.history.need(Made).commit)
        if not saved or (self.repository and self.repository.repo.name != run.repo.name):  # or it has been moved
            self.require_work(run)

    @cached_property
    def sandbox(self) -> Sandbox:
        from singular_engine.sandbox.bubblewrap import Sandbox

        return Sandbox(self.settings)

    def require_sandbox(self) -> None:
        if problem := self.sandbox.problem():
            raise ConfigurationError(problem)
