"""Sees one attempt through, from its row to its outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter

from singular_engine.errors import OutageError, SingularError
from singular_engine.git.program import Git
from singular_engine.git.workspace import Workspace, spool_folder, task_folder
from singular_engine.host.sandbox import Sandbox
from singular_engine.host.spool import Spool
from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.model.orders import Order
from singular_engine.remote import Remotes
from singular_engine.settings import Settings
from singular_engine.shim.redaction import redact
from singular_engine.steps.perform import perform
from singular_engine.steps.site import Attempt, Outcome, Site
from singular_engine.store import ledger, runs
from singular_engine.store.database import Database
from singular_engine.store.tables import AttemptRow
from singular_engine.text import shortened, visible

log = structlog.get_logger()


@cache
def _orders() -> TypeAdapter[Order]:
    return TypeAdapter(Order)


@dataclass(frozen=True)
class Supervisor:
    database: Database
    settings: Settings
    sandbox: Sandbox
    work: Path
    remotes: Remotes
    secrets: Callable[[], tuple[str, ...]]

    def outcome(self, attempt_id: str) -> Outcome | None:
        """None when the attempt has been recorded already."""
        with self.database.read() as session:
            if (row := session.get(AttemptRow, attempt_id)) is None:
                return None
            run = runs.load_task(session, row.run_id, row.task_id)
        assert run.spec
        spec = run.spec.model_copy(update={"repo": run.repo})  # the repository may have been renamed
        order, folder = _orders().validate_python(row.order), task_folder(self.work, row.run_id, row.task_id)
        spool = Spool(spool_folder(folder, row.id))

        def documents(seq: int) -> dict[str, Any]:
            with self.database.read() as session:
                return ledger.documents(session, run.id, seq)

        try:
            workspace = Workspace(Git(self.settings.environ), self.work, spec.repo.key, folder)
            remote = self.remotes(spec)
            site = Site(
                self.settings, self.sandbox, remote, workspace, spool, spec, run.id, row.task_id, self.secrets()
            )
            return perform(Attempt(site, run.history, row.budget_usd, row.created_at, documents), order)
        except Exception as error:  # a run must end with a reason, even for a fault in Singular itself
            if not isinstance(error, SingularError):
                log.exception("attempt failed", run=run.id, attempt=row.id)
            spool.cancel()
            spool.wait()
            cause = str(error) if isinstance(error, SingularError) else f"The {order.step} step failed: {error!r}."
            message = shortened(redact(visible(cause), (*self.secrets(), *self.sandbox.secrets())), 2000)
            wait = (error.retry_after or None) if isinstance(error, SingularError) else None
            fault = Fault.OUTAGE if isinstance(error, OutageError) else Fault.INFRASTRUCTURE
            return Outcome(Interrupted(step=order.step, fault=fault, message=message, retry_after=wait))
