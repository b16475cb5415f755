"""The commands for task files: `reconcile`, `auto`, `status`, `stop`, `resume`, `unpark` and `gc`."""

import math
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from sqlmodel import select

from singular_engine import control
from singular_engine.cli import board_view
from singular_engine.errors import ConfigurationError, NotFoundError, RefusedError
from singular_engine.git.program import Git
from singular_engine.graph import storage
from singular_engine.graph.storage import TASK_FILE_RUN
from singular_engine.graph.task_file_run import Cycle, Depth, TaskFileRun, write_snapshot
from singular_engine.host.context import CommandContext
from singular_engine.host.local_controls import HostLauncher
from singular_engine.model.graph import Board
from singular_engine.store import ledger
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import GraphRow, RunRow
from singular_engine.views import terminal

_POLL_SECONDS = 0.1
_REDRAW_SECONDS = 0.25
_REDRAW_SHARE = 0.02  # of a core, however large the graph
_REREAD_SECONDS = 10  # nothing signals an edit to a task file
_PROGRESS = select(GraphRow.due, RunRow.updated_at).join(RunRow).where(GraphRow.run_id == TASK_FILE_RUN)


def reconcile(path: Path, depth: Depth, drain: bool, as_json: bool) -> None:
    context = CommandContext.find(path)
    if depth is Depth.ACTUATE:
        context.require_sandbox()
        with _auto_lock(context) as locked:
            task_file_run(context).begin(budget_usd=None, keep_budget=not locked)
    launcher = HostLauncher(context)
    cycle = first = _report(context) if depth is Depth.REPORT else _cycle(context, launcher, depth)
    if context.has_runs and (drain or (depth is Depth.ACTUATE and not context.settings.detached_dispatch)):
        _wait(context, launcher, until_due=False)
        cycle = _report(context) if depth is Depth.REPORT else _cycle(context, launcher, Depth.IMPORT)
        if depth is Depth.ACTUATE:
            write_snapshot(context.state.folder, cycle)
    terminal.warn(cycle.warnings)
    decided, actuated = first.decided, depth is Depth.ACTUATE
    started = {"tasks": decided.work, "planners": decided.plan, "merge": decided.merge}
    board_view.say(cycle.board, as_json, {"started" if actuated else "wouldStart": started})
    if not as_json:
        terminal.say(f"{'Started' if actuated else 'With --actuate, this would start'}: {board_view.started(decided)}.")


def auto(path: Path, max_usd: float | None, as_json: bool) -> int:
    if max_usd is not None and math.isnan(max_usd):
        raise ConfigurationError("--max-usd needs a number of dollars.")
    context = CommandContext.find(path)
    context.require_sandbox()
    with _auto_lock(context) as locked:
        if not locked:
            raise RefusedError("Another `singular auto` is running here. `singular status` shows its tasks.")
        return _auto(context, min(context.settings.max_run_usd, math.inf if max_usd is None else max_usd), as_json)


def _auto_lock(context: CommandContext) -> AbstractContextManager[object]:
    """The tasks have one shared budget, which belongs to the `auto` that holds this lock. Gives None if it is taken."""
    context.state.create()
    return context.state.try_lock("auto.lock") or nullcontext()


def _auto(context: CommandContext, budget: float, as_json: bool) -> int:
    spent_before = task_file_run(context).begin(budget)
    launcher = HostLauncher(context)
    cycle = _cycle(context, launcher, Depth.ACTUATE)
    terminal.warn(cycle.warnings)
    try:
        with context.state.wanting_a_host(), board_view.live() as draw:
            while cycle.moving:
                draw(cycle.board)
                _wait(context, launcher, until_due=True, draw=draw)
                cycle = _cycle(context, launcher, Depth.ACTUATE)
    except KeyboardInterrupt:
        terminal.progress("Running tasks continue. `singular stop` pauses them; `singular auto` starts more.", "yellow")
        raise
    launcher.wait_for_exit()
    spent, unfinished = round(cycle.cost_usd - spent_before, 6), cycle.board.unfinished
    board_view.say(cycle.board, as_json, {"costUsd": spent})
    if not as_json:
        terminal.say(f"Spent ${spent:.2f}, of at most ${budget:.2f}.")
    if any(each.reason == "cost-budget" for each in unfinished) and spent >= round(budget, 6):
        return 1
    return 3 if unfinished else 0


def status(path: Path, as_json: bool) -> None:
    context = CommandContext.find(path)
    cycle = _report(context)
    terminal.warn(cycle.warnings)
    if cycle.moving and not context.state.hosted():
        terminal.progress("Work is in flight, but no host is up. `singular reconcile --apply` starts one.", "yellow")
    board_view.say(cycle.board, as_json)


def set_stopped(path: Path, stopped: bool, as_json: bool) -> None:
    context = CommandContext.find(path)
    task_file_run(context).set_stopped(stopped)
    context.state.wake()
    HostLauncher(context).ensure()
    paused = "Stopped. Turns in flight end as usual, and no other begins until `singular resume`."
    terminal.say_either(
        as_json, {"stopped": stopped}, paused if stopped else "Resumed. `singular auto` runs the tasks."
    )


def unpark(path: Path, name: str, guidance: str, as_json: bool) -> None:
    context = CommandContext.find(path)
    id, by, guidance = _find(context, name), context.user, context.storable(guidance)
    with context.database.write() as session:
        if not storage.unpark(session, TASK_FILE_RUN, id, by, guidance):
            raise RefusedError(f"{id} is not parked. `singular status` says why it is not moving.")
    _steered(context, f"{id} is ready again.", as_json)


def approve(context: CommandContext, name: str, as_json: bool) -> None:
    id, by = _find(context, name), context.user
    with context.database.write() as session:
        if not control.approve_parts(session, TASK_FILE_RUN, by, id):
            raise RefusedError(f"{id} is not waiting for approval. `singular status` says why it is not moving.")
        storage.reset_breaker(session, TASK_FILE_RUN)
    _steered(context, f"{id} is approved.", as_json)


def collect_garbage(path: Path, of_app: bool, as_json: bool) -> None:
    from singular_engine.host import cleanup  # these would slow down the other commands
    from singular_engine.sandbox.toolchains.store import ToolchainStore

    context = CommandContext.find(path, of_app)
    freed = cleanup.collect(context.database, context.state.work) if context.has_runs else 0
    if context.has_runs and not context.state.of_the_app:
        cleanup.forget_spare_checkpoints(context.database, Git(context.settings.environ), context.state.work)
    freed += ToolchainStore(context.settings.home).expire(time.time())
    terminal.say_either(as_json, {"freedBytes": freed}, f"Freed {freed / 1e6:.1f} MB.")


def task_file_run(context: CommandContext) -> TaskFileRun:
    assert context.repository
    return TaskFileRun(context.repository, context.database, context.settings)


def _report(context: CommandContext) -> Cycle:
    if context.has_runs:
        return task_file_run(context).cycle(Depth.REPORT)
    with tempfile.TemporaryDirectory() as folder:  # a report leaves no state behind
        return task_file_run(replace(context, state=StateFolder(Path(folder), Path(folder)))).cycle(Depth.REPORT)


def _cycle(context: CommandContext, launcher: HostLauncher, depth: Depth) -> Cycle:
    cycle = task_file_run(context).cycle(depth)
    context.state.wake()
    launcher.ensure()
    if depth is Depth.ACTUATE:
        write_snapshot(context.state.folder, cycle)
    return cycle


def _wait(
    context: CommandContext, launcher: HostLauncher, until_due: bool, draw: Callable[[Board], None] | None = None
) -> None:
    """Waits until nothing is running or, with `until_due`, until a cycle may have something to do."""
    drawn, draw_at = None, time.monotonic() + _REDRAW_SECONDS
    deadline = time.monotonic() + _REREAD_SECONDS if until_due else math.inf
    while time.monotonic() < deadline:
        with context.database.read() as session:
            due, updated = session.exec(_PROGRESS).first() or (False, None)
            if (until_due and due) or not storage.moving(session, TASK_FILE_RUN):
                return
            if draw and updated != drawn and time.monotonic() > draw_at:
                began = time.process_time()
                if board := storage.board(session, ledger.run_row(session, TASK_FILE_RUN)):
                    draw(board)
                pause = max(_REDRAW_SECONDS, (time.process_time() - began) / _REDRAW_SHARE)
                drawn, draw_at = updated, time.monotonic() + pause
        launcher.ensure()
        time.sleep(_POLL_SECONDS)


def _find(context: CommandContext, name: str) -> str:
    board = _report(context).board
    ids = [*(task.id for task in board.tasks), *(node.id for node in board.nodes)]
    if found := next((id for id in (name, name.upper()) if id in ids), None):
        return found
    raise NotFoundError(f"There is no run, task or node {name!r}. `singular runs` and `singular status` list them.")


def _steered(context: CommandContext, message: str, as_json: bool) -> None:
    if as_json:
        board_view.say(_report(context).board, as_json)
    else:
        terminal.say(f"{message} The next cycle acts on it; `singular auto` runs them.")
