"""Sees one attempt through, from its row to its outcome."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter

from singular_engine.agents.prices import Cost, unmetered
from singular_engine.errors import OutageError, SingularError
from singular_engine.git.program import Git, GitError
from singular_engine.git.workspace import Workspace, spool_folder, task_folder
from singular_engine.host import keeping
from singular_engine.host.sandbox import Sandbox
from singular_engine.host.spool import Spool
from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.model.host import Checkpoint
from singular_engine.model.orders import PAID_STEPS, Order
from singular_engine.remote import Remotes
from singular_engine.settings import Settings
from singular_engine.steps.perform import perform
from singular_engine.steps.site import Attempt, Outcome, Site
from singular_engine.store import keepsakes, ledger, runs
from singular_engine.store.database import Database, is_outage
from singular_engine.store.tables import AttemptRow
from singular_engine.text import cleaned, shortened

YOUNG_SECONDS = 1  # most attempts are over by then, and their logs come with their outcome

log = structlog.get_logger()


@cache
def _orders() -> TypeAdapter[Order]:
    return TypeAdapter(Order)


@dataclass
class _Watched:
    site: Site
    since: float = field(default_factory=time.monotonic)
    shipped: dict[Path, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Supervisor:
    database: Database
    settings: Settings
    sandbox: Sandbox
    work: Path
    remotes: Remotes
    secrets: Callable[[], tuple[str, ...]]
    checkpoints: bool  # a local repository's runs never move, so they need none
    _watched: dict[str, _Watched] = field(default_factory=dict)

    def claim(self, attempt_id: str) -> AttemptRow | None:
        """None when the attempt has been recorded already, or taken from this host."""
        with self.database.read() as session:
            row = session.get(AttemptRow, attempt_id)
        if row and self.database.shared and not row.begun and row.step in PAID_STEPS:
            with self.database.write() as session:
                if row := session.get(AttemptRow, attempt_id):
                    row.begun = True
        return row

    def spool(self, row: AttemptRow) -> Spool:
        return Spool(spool_folder(task_folder(self.work, row.run_id, row.task_id), row.id))

    def outcome(self, row: AttemptRow) -> Outcome:
        """Raises only for an outage of the database, after which it can be called again."""
        try:
            attempt, order = self._attempt(row), _orders().validate_python(row.order)
            self._watched[row.id] = _Watched(attempt.site)
            return self._with_keepsakes(attempt, order, perform(attempt, order))
        except Exception as error:  # a run must end with a reason, even for a fault in Singular itself
            if is_outage(error):
                raise
            return self._failure(row, error)
        finally:
            self._watched.pop(row.id, None)

    def ship_logs(self) -> bool:
        """Copies the ends of the logs that have grown to the database. Returns whether there were any."""
        grown = {}
        for attempt_id, watched in list(self._watched.items()):
            if time.monotonic() - watched.since >= YOUNG_SECONDS:
                sizes = keeping.log_sizes(watched.site)
                files = [file for file, size in sizes.items() if watched.shipped.get(file) != size]
                if files:
                    grown[attempt_id] = watched, sizes, {file.name: keeping.tail(watched.site, file) for file in files}
        if grown:
            with self.database.write() as session:
                for attempt_id, (_, _, logs) in grown.items():
                    if row := session.get(AttemptRow, attempt_id):
                        keepsakes.put_logs(session, row, logs)
        for watched, sizes, _ in grown.values():
            watched.shipped = sizes
        return bool(grown)

    def _attempt(self, row: AttemptRow) -> Attempt:
        with self.database.read() as session:
            run = runs.load_task(session, row.run_id, row.task_id)
        if run.spec is None:
            raise SingularError("The run's stored settings cannot be read.")
        spec = run.spec.model_copy(update={"repo": run.repo})  # the repository may have been renamed

        def documents(seq: int) -> dict[str, Any]:
            with self.database.read() as session:
                return ledger.documents(session, run.id, seq)

        def checkpoint(commit: str) -> Checkpoint | None:
            if not self.checkpoints:
                return None
            with self.database.read() as session:
                return keepsakes.checkpoint(session, run.id, commit)

        folder, remote = task_folder(self.work, row.run_id, row.task_id), self.remotes(spec)
        workspace = Workspace(Git(self.settings.environ), self.work, spec.repo.key, folder)
        spool, secrets = self.spool(row), self.secrets()
        site = Site(self.settings, self.sandbox, remote, workspace, spool, spec, run.id, row.task_id, secrets)
        return Attempt(site, run.history, row.budget_usd, row.created_at, documents, checkpoint)

    def _with_keepsakes(self, attempt: Attempt, order: Order, outcome: Outcome) -> Outcome:
        try:
            if self.checkpoints:
                outcome = replace(outcome, checkpoint=keeping.checkpoint(attempt, order, outcome.event))
            outcome = replace(outcome, logs=keeping.logs(attempt, outcome.event))
        except (GitError, OSError, subprocess.TimeoutExpired) as error:  # a paid turn is worth more than its copy
            site = attempt.site
            log.warning("logs or checkpoint not kept", run=site.run_id, task=site.task_id, cause=str(error))
        return outcome

    def _failure(self, row: AttemptRow, error: Exception) -> Outcome:
        if not isinstance(error, SingularError | OSError):
            log.exception("attempt failed", run=row.run_id, task=row.task_id, attempt=row.id)
        if (spool := self.spool(row)).started or spool.earlier.started:
            spool.cancel()
            spool.wait()
        cause = str(error) if isinstance(error, SingularError) else f"The {row.step} step failed: {error!r}."
        message = shortened(cleaned(cause, (*self.secrets(), *self.sandbox.secrets())), 2000)
        wait = (error.retry_after or None) if isinstance(error, SingularError) else None
        fault = Fault.OUTAGE if isinstance(error, OutageError) else Fault.INFRASTRUCTURE
        cost = unmetered(row.budget_usd) if spool.started and row.step in PAID_STEPS else Cost()
        failure = Interrupted(
            step=row.step,
            fault=fault,
            message=message,
            retry_after=wait,
            cost_usd=cost.usd,
            cost_estimated=cost.estimated,
        )
        return Outcome(failure)
