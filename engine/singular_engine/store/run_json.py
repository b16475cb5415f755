"""A run as scripts see it. Every name here is public, and stays."""

from datetime import UTC, datetime
from typing import Any

from sqlmodel import Session, col, select

from singular_engine.model import events
from singular_engine.store.runs import Run
from singular_engine.store.tables import LedgerRow

_DOCUMENTS = ("statePacket", "gateReport", "gateResult", "auditVerdict", "deciderVerdict")


def summary(run: Run) -> dict[str, Any]:
    made = run.history.last(events.Made)
    return {
        "id": run.id,
        "kind": run.kind,
        "repo": run.repo.name,
        "title": run.title,
        "status": run.status,
        "reason": run.reason,
        "message": run.message,
        "turnCount": run.history.turns,
        "costUsd": run.history.cost_usd,
        "branch": run.spec.destination.branch if run.spec else None,
        "headSha": made.commit if made else None,
        "treeSha": made.tree if made else None,
        "prUrl": run.pr_url,
        "finalizationError": run.finalization_error,
        "receipt": run.receipt.model_dump(mode="json") if run.receipt else None,
        "createdAt": _time(run.created_at),
    }


def detail(session: Session, run: Run) -> dict[str, Any]:
    rows = session.exec(select(LedgerRow).where(LedgerRow.run_id == run.id).order_by(col(LedgerRow.seq)))
    # The ledger may have grown since the run was loaded.
    return summary(run) | {"turns": [_turn(event, row) for event, row in zip(run.history, rows, strict=False)]}


def _turn(event: events.Event, row: LedgerRow) -> dict[str, Any]:
    shared = {"v", "seq", "at", "attempt", "kind", "cost_usd", "cost_estimated", "seconds", "tree", "conversation"}
    return {
        "seq": event.seq,
        "kind": event.kind,
        "taskId": row.task_id,
        "outcome": _outcome(event),
        "treeSha": getattr(event, "tree", None),
        "costUsd": event.cost_usd,
        "costEstimated": event.cost_estimated,
        "seconds": round(event.seconds, 3),
        "createdAt": _time(event.at),
        "detail": event.model_dump(mode="json", exclude=shared),
        "documents": {name: row.documents[name] for name in _DOCUMENTS if name in row.documents},
    }


def _outcome(event: events.Event) -> str:
    match event:
        case events.Made():
            return "changed" if event.changes else "no-changes"
        case events.Gated():
            return event.reading.outcome
        case events.Checked():
            return event.review.verdict or "no-verdict"
        case events.Ruled():
            return event.ruling.remedy if event.ruling else "no-answer"
        case events.Decided():
            return event.remedy
        case events.Pushed() | events.Delivered():
            return "failed" if event.error else "ok"
        case events.Interrupted():
            return event.fault
        case events.Blocked():
            return event.reason
        case events.Stopped():
            return event.status
        case _:
            return "ok"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
