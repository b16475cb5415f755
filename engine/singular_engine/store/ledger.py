"""Reads and appends to a run's ledger."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlmodel import Session, col, func, select

from singular_engine.model.events import Event, Stopped
from singular_engine.model.run import FIRST_TASK
from singular_engine.policy.budget import DAY
from singular_engine.policy.history import History
from singular_engine.store.tables import LedgerRow, RunRow, SpendRow


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def history(session: Session, run_id: str) -> History:
    rows = session.exec(select(LedgerRow.event).where(LedgerRow.run_id == run_id).order_by(col(LedgerRow.seq)))
    return History(tuple(map(_events().validate_python, rows)))


def documents(session: Session, run_id: str, seq: int) -> dict[str, Any]:
    return session.get_one(LedgerRow, (run_id, seq)).documents


def append(session: Session, run: RunRow, event: Event, documents: Mapping[str, Any] | None = None) -> Event:
    """Adds an entry, keeps the run's summary and the day's spend in step with it, and returns it as stored."""
    last = session.exec(select(func.max(LedgerRow.seq)).where(LedgerRow.run_id == run.id)).one()
    event = event.model_copy(update={"seq": (last or 0) + 1, "at": time.time()})
    stored = event.model_dump(mode="json")
    session.add(
        LedgerRow(run_id=run.id, seq=event.seq, task_id=FIRST_TASK, event=stored, documents=dict(documents or {}))
    )
    run.changed, run.updated_at = True, event.at
    if isinstance(event, Stopped):
        run.status, run.reason, run.message = event.status, event.reason, event.message
    if event.cost_usd:
        day = int(event.at // DAY)
        spend = session.get(SpendRow, (day, run.repo_key)) or SpendRow(day=day, repo_key=run.repo_key)
        spend.usd += event.cost_usd
        session.add(spend)
    return event


def spent_on(session: Session, now: float) -> dict[str, float]:
    """That day's spend, by repository key."""
    return dict(session.exec(select(SpendRow.repo_key, SpendRow.usd).where(SpendRow.day == int(now // DAY))).all())
