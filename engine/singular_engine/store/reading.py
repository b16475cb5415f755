"""Reads runs for people and scripts: many in one query, and whatever is left of a damaged one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from pydantic_core import from_json
from sqlalchemy import String, cast, literal, select
from sqlalchemy.orm import defer
from sqlmodel import Session, col

from singular_engine.model.events import Event
from singular_engine.model.run import GOAL_TASK, RunSpec
from singular_engine.policy.history import History
from singular_engine.store import graphs, ledger
from singular_engine.store.runs import Run, of_row
from singular_engine.store.tables import LedgerRow, RunRow

_EVENT = cast(col(LedgerRow.event), String)  # as text, since the driver would fail on one that is not JSON


@dataclass(frozen=True)
class Entry:
    task_id: str
    event: Event
    documents: dict[str, Any]


def runs(session: Session, numbers: Sequence[int], with_boards: bool = False) -> list[Run]:
    """Newest first."""
    wanted = col(RunRow.number).in_(numbers)
    ledgers: defaultdict[str, list[Event]] = defaultdict(list)
    of_roots = select(col(LedgerRow.run_id), col(LedgerRow.seq), _EVENT).join(RunRow)
    of_roots = of_roots.where(wanted, col(LedgerRow.task_id) == RunRow.root)
    for run_id, seq, stored in sorted(session.connection().execute(of_roots).all(), key=itemgetter(1)):
        ledgers[run_id].append(_event(seq, stored))
    rows = select(RunRow, cast(col(RunRow.spec), String)).options(defer(RunRow.spec))  # type: ignore[arg-type]
    found = session.execute(rows.where(wanted).order_by(col(RunRow.number).desc()))
    return [_run(session, row, spec, ledgers[row.id], with_boards) for row, spec in found.all()]


def entries(
    session: Session,
    run_id: str,
    task_id: str | None = None,
    *,
    with_documents: bool = False,
    before: int | None = None,
    last: int | None = None,
) -> list[Entry]:
    """Oldest first."""
    documents = cast(col(LedgerRow.documents), String) if with_documents else literal("{}")
    rows = select(col(LedgerRow.task_id), col(LedgerRow.seq), _EVENT, documents).where(col(LedgerRow.run_id) == run_id)
    if task_id:
        rows = rows.where(col(LedgerRow.task_id) == task_id)
    if before:
        rows = rows.where(col(LedgerRow.seq) < before)
    found = session.connection().execute(rows.order_by(col(LedgerRow.seq).desc()).limit(last)).all()
    return [Entry(task, _event(seq, event), _object(kept)) for task, seq, event, kept in reversed(found)]


def _run(session: Session, row: RunRow, stored: str | None, events: list[Event], with_board: bool) -> Run:
    spec, board = None, None
    with suppress(ValueError):
        spec = RunSpec.model_validate_json(stored or "null")
        board = graphs.board(session, row) if with_board and row.root == GOAL_TASK else None
    return of_row(row, spec, History(tuple(events)), board)


def _event(seq: int, stored: str) -> Event:
    event = ledger.parse(_object(stored))
    return event if event.seq == seq else event.model_copy(update={"seq": seq})


def _object(stored: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := from_json(stored), dict):
            return found
    return {}
