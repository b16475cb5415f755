"""`reconcile`, `auto`, `status`, `stop`, `resume`, `unpark` and `gc`."""

import fcntl
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sqlmodel import select

from singular_engine import control, graph_control
from singular_engine.cli import board_view, terminal
from singular_engine.cli.hosting import Hosting
from singular_engine.cli.place import Place
from singular_engine.errors import ConfigurationError, NotFoundError, RefusedError
from singular_engine.host.state import State
from singular_engine.model.graph import Board
from singular_engine.reconcile import garbage
from singular_engine.reconcile.snapshot import write_snapshot
from singular_engine.reconcile.standing import Cycle, Depth, Standing
from singular_engine.sandbox.toolchain_store import ToolchainStore
from singular_engine.store import graphs, runs
from singular_engine.store.graphs import STANDING_RUN
from singular_engine.store.tables import GraphRow, RunRow

_LOOK_SECONDS = 0.1
_REDRAW_SECONDS = 0.25
_REDRAW_SHARE = 0.02  # of a core, however large the graph
_REREAD_SECONDS = 10  # an edit to a task file wakes nobody
_NEWS = select(GraphRow.due, RunRow.updated_at).join(RunRow).where(GraphRow.run_id == STANDING_RUN)


def reconcile(path: Path, depth: Depth, drain: bool, as_json: bool) -> None:
    place = Place.find(path)
    if depth is Depth.ACTUATE:
        place.require_sandbox()
        with _sole_auto(place) as alone:
            _standing(place).begin(budget_usd=None, keep_budget=not alone)
    hosting = Hosting(place)
    cycle = first = _report(place) if depth is Depth.REPORT else _cycle(place, hosting, depth)
    if place.has_runs and (drain or (depth is Depth.ACTUATE and not place.settings.detached_dispatch)):
        _wait(place, hosting, until_due=False)
        cycle = _report(place) if depth is Depth.REPORT else _cycle(place, hosting, Depth.IMPORT)
        if depth is Depth.ACTUATE:
            write_snapshot(place.state.folder, cycle)
    terminal.warn(cycle.warnings)
    started = board_view.started(first.decided)
    if as_json:
        terminal.say_json({**_json(cycle.board), "started" if depth is Depth.ACTUATE else "wouldStart": started})
        return
    board_view.say(cycle.board)
    verb = "Started" if depth is Depth.ACTUATE else "With --actuate, this would start"
    terminal.say(f"{verb}: {board_view.started_in_words(started)}.")


def auto(path: Path, max_usd: float | None, as_json: bool) -> int:
    if max_usd is not None and math.isnan(max_usd):
        raise ConfigurationError("--max-usd needs a number of dollars.")
    place = Place.find(path)
    place.require_sandbox()
    with _sole_auto(place) as alone:
        if not alone:
            raise RefusedError("Another `singular auto` is running here. `singular status` shows its tasks.")
        return _auto(place, min(place.settings.max_run_usd, math.inf if max_usd is None else max_usd), as_json)


@contextmanager
def _sole_auto(place: Place) -> Iterator[bool]:
    """The tasks have one shared budget, which belongs to the `auto` that holds this lock."""
    place.state.create()
    with (place.state.folder / "auto.lock").open("ab") as file:
        alone = False
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        yield alone


def _auto(place: Place, budget: float, as_json: bool) -> int:
    spent_before = _standing(place).begin(budget)
    hosting = Hosting(place)
    cycle = _cycle(place, hosting, Depth.ACTUATE)
    terminal.warn(cycle.warnings)
    try:
        with place.state.wanting_a_host(), board_view.live() as draw:
            while cycle.moving:
                draw(cycle.board)
                _wait(place, hosting, until_due=True, draw=draw)
                cycle = _cycle(place, hosting, Depth.ACTUATE)
    except KeyboardInterrupt:
        terminal.progress("Tasks in flight go on. `singular stop` holds them, and `singular auto` goes on.", "yellow")
        raise
    hosting.see_off()
    spent, unfinished = round(cycle.cost_usd - spent_before, 6), cycle.board.unfinished
    if as_json:
        terminal.say_json({**_json(cycle.board), "costUsd": spent})
    else:
        board_view.say(cycle.board)
        terminal.say(f"Spent ${spent:.2f}, of at most ${budget:.2f}.")
    if any(each.reason == "cost-budget" for each in unfinished) and spent >= round(budget, 6):
        return 1
    return 3 if unfinished else 0


def status(path: Path, as_json: bool) -> None:
    place = Place.find(path)
    cycle = _report(place)
    terminal.warn(cycle.warnings)
    if cycle.moving and not place.state.hosted():
        terminal.progress("Work is in flight, but no host is up. `singular reconcile --apply` starts one.", "yellow")
    _say(cycle.board, as_json)


def set_stopped(path: Path, stopped: bool, as_json: bool) -> None:
    place = Place.find(path)
    _standing(place).set_stopped(stopped)
    _nudge(place, Hosting(place))
    if as_json:
        terminal.say_json({"stopped": stopped})
    elif stopped:
        terminal.say("Stopped. Turns in flight end as usual, and no other begins until `singular resume`.")
    else:
        terminal.say("Resumed. `singular auto` runs the tasks.")


def stop_quietly(place: Place) -> None:
    _standing(place).set_stopped(True)


def unpark(path: Path, name: str, guidance: str, as_json: bool) -> None:
    place = Place.find(path)
    id, by, guidance = _find(place, name), place.user, place.storable(guidance)
    with place.database.write() as session:
        if not graph_control.unpark(session, STANDING_RUN, id, by, guidance):
            raise RefusedError(f"{id} is not parked. `singular status` says why it is not moving.")
    _steered(place, f"{id} is ready again.", as_json)


def approve(place: Place, name: str, as_json: bool) -> None:
    id, by = _find(place, name), place.user
    with place.database.write() as session:
        if not control.approve_parts(session, STANDING_RUN, by, id):
            raise RefusedError(f"{id} is not waiting for approval. `singular status` says why it is not moving.")
        graph_control.attended(session, STANDING_RUN)
    _steered(place, f"{id} is approved.", as_json)


def collect_garbage(path: Path, of_app: bool, as_json: bool) -> None:
    place = Place.find(path, of_app)
    freed = garbage.collect(place.database, place.state.work) if place.has_runs else 0
    freed += ToolchainStore(place.settings.home).expire(time.time())
    if as_json:
        terminal.say_json({"freedBytes": freed})
    else:
        terminal.say(f"Freed {freed / 1e6:.1f} MB.")


def _standing(place: Place) -> Standing:
    assert place.repository
    return Standing(place.repository, place.database, place.settings)


def _report(place: Place) -> Cycle:
    if place.has_runs:
        return _standing(place).cycle(Depth.REPORT)
    with tempfile.TemporaryDirectory() as folder:  # a report leaves no state behind
        return _standing(replace(place, state=State(Path(folder), Path(folder)))).cycle(Depth.REPORT)


def _cycle(place: Place, hosting: Hosting, depth: Depth) -> Cycle:
    cycle = _standing(place).cycle(depth)
    _nudge(place, hosting)
    if depth is Depth.ACTUATE:
        write_snapshot(place.state.folder, cycle)
    return cycle


def _nudge(place: Place, hosting: Hosting) -> None:
    place.state.wake()
    hosting.ensure()


def _wait(place: Place, hosting: Hosting, until_due: bool, draw: Callable[[Board], None] | None = None) -> None:
    """Until nothing is in flight or, with `until_due`, until a cycle may have something to do."""
    drawn, draw_at = None, time.monotonic() + _REDRAW_SECONDS
    deadline = time.monotonic() + _REREAD_SECONDS if until_due else math.inf
    while time.monotonic() < deadline:
        with place.database.read() as session:
            due, updated = session.exec(_NEWS).first() or (False, None)
            if (until_due and due) or not graphs.moving(session, STANDING_RUN):
                return
            if draw and updated != drawn and time.monotonic() > draw_at:
                began = time.process_time()
                if board := graphs.board(session, runs.row(session, STANDING_RUN)):
                    draw(board)
                pause = max(_REDRAW_SECONDS, (time.process_time() - began) / _REDRAW_SHARE)
                drawn, draw_at = updated, time.monotonic() + pause
        hosting.ensure()
        time.sleep(_LOOK_SECONDS)


def _find(place: Place, name: str) -> str:
    board = _report(place).board
    ids = [*(task.id for task in board.tasks), *(node.id for node in board.nodes)]
    if found := next((id for id in ids if id == name), None) or next((id for id in ids if id == name.upper()), None):
        return found
    raise NotFoundError(f"There is no run, task or node {name!r}. `singular runs` and `singular status` list them.")


def _steered(place: Place, message: str, as_json: bool) -> None:
    if as_json:
        terminal.say_json(_json(_report(place).board))
    else:
        terminal.say(f"{message} The next cycle acts on it; `singular auto` runs them.")


def _say(board: Board, as_json: bool) -> None:
    if as_json:
        terminal.say_json(_json(board))
    else:
        board_view.say(board)


def _json(board: Board) -> dict[str, object]:
    return board.model_dump(mode="json")
