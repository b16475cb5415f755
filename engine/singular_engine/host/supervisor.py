"""Runs one attempt, from its database row to its outcome."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter

from singular_engine import runs
from singular_engine.agents import turn_log
from singular_engine.agents.turn import Cost, unmetered
from singular_engine.config.settings import Settings
from singular_engine.errors import OutageError, SingularError
from singular_engine.gates import patches
from singular_engine.git.program import Git
from singular_engine.git.workspace import Workspace, spool_folder, task_folder
from singular_engine.host.recovery import release_task
from singular_engine.host.repair import repair_files
from singular_engine.lru import LruCache
from singular_engine.model.agent import Fault
from singular_engine.model.events import Event, Interrupted, Made, Merged, Prepared, Stopped
from singular_engine.model.host import Checkpoint, LogTail
from singular_engine.model.step_requests import PAID_STEPS, Merge, StepRequest
from singular_engine.remote import Remotes
from singular_engine.sandbox.bubblewrap import Sandbox
from singular_engine.sandbox.spool import Spool
from singular_engine.steps.base_branch import before_change
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext, take_checkpoint
from singular_engine.steps.perform import perform
from singular_engine.store import images, ledger
from singular_engine.store.database import Database, is_outage
from singular_engine.store.tables import AttemptRow
from singular_engine.text import cleaned, shortened, spelt_out

LOG_DELAY_SECONDS = 1  # most attempts end sooner, and store their logs with their outcome
LOG_BYTES = 128 * 1024
DIFF_CHARACTERS = 400_000
_STREAMS = (".out", ".err", ".services")
_NOT_A_LOG = ("snapshot.out", "restore-")
_STEP_REQUESTS = TypeAdapter[StepRequest](StepRequest)

log = structlog.get_logger()


@dataclass
class _Watched:
    attempt: Attempt
    since: float = field(default_factory=time.monotonic)
    shipped: dict[Path, int] = field(default_factory=dict)

    @property
    def context(self) -> StepContext:
        return self.attempt.context


@dataclass(frozen=True)
class Supervisor:
    database: Database
    settings: Settings
    sandbox: Sandbox
    work: Path
    remotes: Remotes
    secrets: Callable[[], tuple[str, ...]]
    tasks_move: bool  # to other hosts. Only then does a commit that contains a secret get a checkpoint
    _watched: dict[str, _Watched] = field(default_factory=dict)
    _checkpoints: LruCache[bool] = field(default_factory=lambda: LruCache(1 << 18))  # some that are known to be stored

    def claim(self, attempt_id: str) -> AttemptRow | None:
        """None when the attempt has been recorded already, or taken from this host."""
        with self.database.read() as session:
            row = session.get(AttemptRow, attempt_id)
            begins = self.database.shared and row and not row.begun and row.step in PAID_STEPS
            repo_key = ledger.repo_key_of(session, row.run_id) if row and begins else None
        if repo_key:
            with self.database.write_repository(repo_key) as session:
                if row := session.get(AttemptRow, attempt_id):
                    row.begun = True
        return row

    def spool(self, row: AttemptRow) -> Spool:
        return Spool(spool_folder(task_folder(self.work, row.run_id, row.task_id), row.id))

    def outcome(self, row: AttemptRow) -> AttemptOutcome:
        """Raises only for an outage of the database, after which it can be called again."""
        try:
            attempt, request = self._attempt(row), _STEP_REQUESTS.validate_python(row.step_request)
            self._watched[row.id] = _Watched(attempt)
            outcome = self._with_artifacts(attempt, request, perform(attempt, request))
        except Exception as error:  # a run must end with a reason, even for a fault in Singular itself
            if is_outage(error):
                raise
            outcome = self._failure(row, error)
        finally:
            watched = self._watched.pop(row.id, None)
        return self._repaired(row, watched, outcome) if watched else outcome

    def ship_logs(self) -> bool:
        """Copies the ends of the logs that have grown to the database. Returns whether there were any."""
        grown, read_at = {}, time.time()
        for attempt_id, watched in list(self._watched.items()):
            sizes = _log_sizes(watched.context) if time.monotonic() - watched.since >= LOG_DELAY_SECONDS else {}
            if files := [file for file, size in sizes.items() if watched.shipped.get(file) != size]:
                grown[attempt_id] = watched, sizes, {file.name: _tail(watched.context, file) for file in files}
        if grown:
            with self.database.write_unlocked() as session:
                for attempt_id, (_, _, logs) in grown.items():
                    if row := session.get(AttemptRow, attempt_id):
                        ledger.put_logs(session, row, logs, read_at)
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
            with self.database.read() as session:
                return ledger.checkpoint(session, run.id, commit)

        def image(name: str) -> bytes | None:
            with self.database.read() as session:
                return images.read(session, run.id, name)

        folder, remote = task_folder(self.work, row.run_id, row.task_id), self.remotes(spec)
        workspace = Workspace(Git(self.settings.environ), self.work, spec.repo.key, folder)
        spool, secrets = self.spool(row), self.secrets()
        context = StepContext(self.settings, self.sandbox, remote, workspace, spool, spec, run.id, row.task_id, secrets)
        return Attempt(context, run.history, row.budget_usd, row.created_at, documents, checkpoint, image)

    def _with_artifacts(self, attempt: Attempt, request: StepRequest, outcome: AttemptOutcome) -> AttemptOutcome:
        with _optional(attempt, "checkpoint not kept"):
            outcome = replace(outcome, checkpoint=self._checkpoint(attempt, request, outcome.event))
        with _optional(attempt, "checkpoint not kept"):
            if outcome.checkpoint is None and (event := self._without_checkpoint(attempt, outcome.event)):
                outcome = replace(outcome, checkpoint=self._checkpoint(attempt, request, event))
        with _optional(attempt, "logs not kept"):
            return replace(outcome, logs=_read_logs(attempt, outcome.event))
        return outcome

    def _checkpoint(self, attempt: Attempt, request: StepRequest, event: Event) -> Checkpoint | None:
        has_secret = isinstance(event, Made) and event.secrets
        return None if has_secret and not self.tasks_move else _checkpoint(attempt, request, event)

    def _without_checkpoint(self, attempt: Attempt, latest: Event) -> Event | None:
        """The entry whose checkpoint failed, now or in an earlier attempt. Each attempt tries it again."""
        if isinstance(latest, Made | Merged):
            return latest
        for event in (attempt.history.last(Prepared), attempt.history.candidate):
            if isinstance(event, Made) or (event and (event.merged or event.merge)):
                stops = len(attempt.history.all(Stopped))  # `singular gc` deletes the checkpoints of a stopped run
                if self._checkpoints.get(key := (attempt.context.run_id, event.commit, stops)):
                    continue
                with self.database.read() as session:
                    if not ledger.has_checkpoint(session, attempt.context.run_id, event.commit):
                        return event
                self._checkpoints.put(key, True, 0)
        return None

    def _repaired(self, row: AttemptRow, watched: _Watched, outcome: AttemptOutcome) -> AttemptOutcome:
        """If damaged files explain the outcome, it becomes a fault that says so, and the step runs again."""
        done, event = None, outcome.event
        with _optional(watched.attempt, "files not repaired"):
            done = repair_files(watched.attempt, event)
        if done is None:
            return outcome
        if done.starts_over:
            with self.database.write() as session:
                release_task(session, row.id)
        cost = Cost(event.cost_usd, event.cost_estimated)
        if row.step in PAID_STEPS and not cost.usd and watched.context.spool.was_deleted:
            cost = unmetered(row.budget_usd)  # the agent's own figure was deleted with its spool
        fault = Interrupted(
            step=row.step,
            fault=Fault.INFRASTRUCTURE,
            message=done.message,
            seconds=event.seconds,
            cost_usd=cost.usd,
            cost_estimated=cost.estimated,
        )
        return replace(outcome, event=fault, documents={})

    def _failure(self, row: AttemptRow, error: Exception) -> AttemptOutcome:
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
        return AttemptOutcome(failure)


@contextmanager
def _optional(attempt: Attempt, failure: str) -> Iterator[None]:
    """For work whose failure must not lose the outcome, which may be a paid turn."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        fields = {"run": attempt.context.run_id, "task": attempt.context.task_id, "cause": str(error)}
        logging.getLogger(__name__).warning(failure, extra={"fields": fields})


def _log_sizes(context: StepContext) -> dict[Path, int]:
    files = (file for spool in reversed([*context.spool.existing()]) for file in spool.folder.glob("*.*"))
    logs = (file for file in files if file.suffix in _STREAMS and not file.name.startswith(_NOT_A_LOG))
    return {file: size for file in logs if (size := file.stat().st_size)}


def _tail(context: StepContext, file: Path) -> LogTail:
    with file.open("rb") as stream:
        start = stream.seek(max(stream.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        data = stream.read(LOG_BYTES)
    whole = data.partition(b"\n")[2] or data if start else data
    return LogTail(context.clean(whole.decode(errors="replace")), start + len(data) - len(whole))


def _read_logs(attempt: Attempt, event: Event) -> dict[str, LogTail]:
    context, history = attempt.context, attempt.history
    found = {file.name: _tail(context, file) for file in _log_sizes(context)}
    whole = context.spool.folder / turn_log.RAW
    if whole.exists() and found.get(whole.name, LogTail("")).omitted:
        activities = turn_log.condensed(context.clean(whole.read_text("utf-8", errors="replace")))
        found |= {turn_log.CONDENSED: LogTail(activities)} if activities else {}
    if isinstance(event, Made):
        start, earlier = before_change(context, history.need(Prepared)), history.candidate and history.candidate.commit
        for name, old in {ledger.TURN_DIFF: earlier or start, ledger.WHOLE_DIFF: earlier and start}.items():
            if old:
                diff = context.clean(spelt_out(context.workspace.objects.diff(old, event.commit)))
                found[name] = LogTail(patches.for_review(diff, DIFF_CHARACTERS, event.edited_tests))
    return found


def _checkpoint(attempt: Attempt, request: StepRequest, event: Event) -> Checkpoint | None:
    context = attempt.context
    if isinstance(event, Prepared) and event.merged and (event.seq or not attempt.history.candidate):
        bases = [context.spec.head, event.merged]
    elif isinstance(event, Prepared) and event.merge:
        bases = [event.merge.head, event.merge.tip]
    elif isinstance(event, Made) and event.commit != attempt.history.need(Prepared).commit:
        bases = [attempt.history.need(Prepared).commit]
    elif isinstance(event, Merged) and isinstance(request, Merge) and event.tasks:
        bases = [request.onto, *(each.commit for each in context.spec.merge_candidates if each.task in event.tasks)]
    else:
        return None
    return take_checkpoint(context.workspace.objects, context.task_id, event.commit, *bases)
