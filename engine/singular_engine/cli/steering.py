"""`run`, `retry`, `approve` and `abort`. Each acts through `Controls`, and then follows the run until it stops."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from sqlmodel import Session, col, select

from singular_engine import cli, control, runs
from singular_engine.agents import turn_log
from singular_engine.cli import run_view
from singular_engine.control import Controls
from singular_engine.errors import NotFoundError, RefusedError
from singular_engine.graph.storage import TASK_FILE_RUN
from singular_engine.host.context import CommandContext
from singular_engine.host.local_controls import HostLauncher, LocalControls
from singular_engine.model.events import Aborted, Pushed, Stopped
from singular_engine.model.run import Reason, Status
from singular_engine.runs import Run
from singular_engine.store import ledger
from singular_engine.store.tables import AttemptRow, LogRow
from singular_engine.views import terminal
from singular_engine.views.ledger_lines import describe_in
from singular_engine.views.summary import Summary

AppControls = Callable[[CommandContext], AbstractContextManager[Controls]]
_POLL_SECONDS = 0.05


def start(path: Path, kind: str, goal: str, branch: str | None, as_json: bool, jobs: Sequence[str] = ()) -> int:
    context = CommandContext.find(path)
    assert context.repository
    launcher = HostLauncher(context)
    run = context.load(LocalControls(context, context.repository, launcher.ensure).begin(kind, goal, branch, jobs=jobs))
    return _follow_to_end(context, run.id, 1, as_json, launcher) if run.spec else _end(context, run, as_json)


def retry(path: Path, app: AppControls | None, run_id: str, guidance: str, as_json: bool) -> int:
    context = CommandContext.find(path, of_app=app is not None)
    run = _whole_run(context, run_id)
    with _controls(context, app) as controls:
        new_id = controls.retry(run, guidance)
    return _follow_to_end(context, new_id, run.history.events[-1].seq if new_id == run.id else 1, as_json)


def approve(path: Path, app: AppControls | None, run_id: str, as_json: bool) -> int:
    context = CommandContext.find(path, of_app=app is not None)
    try:
        run = _whole_run(context, run_id)
    except (NotFoundError, RefusedError):
        if app or "/" in run_id or not context.has_runs:
            raise
        cli.task_files.approve(context, run_id, as_json)  # a task or a node of the repository's own graph
        return 0
    with _controls(context, app) as controls:
        controls.approve(run)
    return _follow_to_end(context, run_id, run.history.events[-1].seq, as_json)


def abort(path: Path, app: AppControls | None, run_id: str, as_json: bool) -> None:
    context = CommandContext.find(path, of_app=app is not None)
    run = _whole_run(context, run_id)
    with _controls(context, app) as controls:
        controls.abort(run)
    _follow_to_end(context, run_id, run.history.events[-1].seq, as_json)


def _controls(context: CommandContext, app: AppControls | None) -> AbstractContextManager[Controls]:
    if app:
        return app(context)
    assert context.repository
    return nullcontext(LocalControls(context, context.repository, context.wake))


def _whole_run(context: CommandContext, run_id: str) -> Run:
    run = context.load(run_id)
    if run.id != run_id:
        remedy = "`singular unpark` and `singular stop`" if run.id == TASK_FILE_RUN else f"its run, {run.id}"
        raise RefusedError(f"{run.root} is one task of a graph. Steer it through {remedy}.")
    return run


def _follow_to_end(
    context: CommandContext, run_id: str, seen: int, as_json: bool, launcher: HostLauncher | None = None
) -> int:
    launcher = launcher or HostLauncher(context)
    status = _end(context, follow(context, run_id, seen, launcher=launcher), as_json)
    with suppress(KeyboardInterrupt):
        launcher.wait_for_exit()
    return status


def _end(context: CommandContext, run: Run, as_json: bool) -> int:
    """Prints the run, and returns the exit status."""
    run_view.say(context, run, as_json, with_ledger=False)
    if run.status is Status.AWAITING_HUMAN:
        return 3
    if run.reason is Reason.INVALID_CONFIGURATION:
        return 2
    return 1 if run.status in (Status.FAILED, Status.ABORTED) or run.finalization_error else 0


class _AgentProgress:
    """Prints one line for each new message, command and edit of a run's agents."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._since = run_id, time.time()
        self._shown: set[tuple[str, str]] = set()

    def show(self, session: Session) -> None:
        grown = LogRow.run_id == self._run_id, LogRow.name == turn_log.RAW, LogRow.updated_at > self._since
        for log in session.exec(select(LogRow).where(*grown).order_by(col(LogRow.updated_at))):
            self._since, activities = log.updated_at, turn_log.read(log.text)
            in_flight = session.get(AttemptRow, log.attempt_id)
            if in_flight and activities and activities[-1].partial:
                activities.pop()
            task = "" if log.task_id == ledger.run_row(session, self._run_id).root else f"{log.task_id}: "
            for each in activities:
                if (log.attempt_id, each.id) not in self._shown:
                    self._shown.add((log.attempt_id, each.id))
                    terminal.progress(f"    {task}{''.join(turn_log.as_lines(each, details=False))}", "dim")


def follow(
    context: CommandContext, run_id: str, seen: int, dry_run: bool = False, launcher: HostLauncher | None = None
) -> Run:
    """Shows a run's progress after the ledger entry `seen`. Ctrl-C aborts the run, but closing the terminal does not.

    A dry run publishes nothing, so it shows only the work that is done and why it waits.
    """
    launcher, agents = launcher or HostLauncher(context), _AgentProgress(run_id)

    def until_stopped() -> Run:
        nonlocal seen
        shown, message = None, ""
        context.wake()
        while True:
            with context.database.read() as session:
                updated = ledger.run_row(session, run_id).updated_at
                agents.show(session)
            if updated != shown:
                with context.database.read() as session:
                    run, entries = runs.load(session, run_id), ledger.entries(session, run_id, seen)
                shown = updated
                for task, event in entries:
                    seen = event.seq
                    if task != run.root or not isinstance(event, (Stopped, Pushed) if dry_run else Stopped):
                        terminal.progress(f"  {describe_in(run.root, task, event)}")
                if not run.status.active:
                    return run
                silent = isinstance(run.history.events[-1], Aborted) or (dry_run and not run.reason)
                if run.message != message and not silent:
                    terminal.progress(f"  {(message := run.message)}", "dim")
                    if context.repository and (advice := Summary(run).explanation.local_advice):
                        terminal.progress(f"  {advice.format(run=run.id)}", "yellow")
            if context.repository is None and launcher.absent:
                terminal.progress("The App is not running. The run continues when `singular serve` starts.", "yellow")
                return context.load(run_id)
            launcher.ensure()
            time.sleep(_POLL_SECONDS)

    try:
        return until_stopped()
    except KeyboardInterrupt:
        terminal.progress("Aborting. Press Ctrl-C again to stop waiting for that.", "yellow")
        by = context.user
        with suppress(RefusedError), context.database.write() as session:
            control.abort(session, run_id, by)
        return until_stopped()
