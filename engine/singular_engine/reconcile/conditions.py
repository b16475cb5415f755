"""The limits that hold for a task or a graph at this moment."""

import math
import shutil

from sqlalchemy import bindparam
from sqlmodel import Session, select

from singular_engine.model.graph import Why
from singular_engine.model.run import Duty, RunSpec
from singular_engine.policy.facts import Limits
from singular_engine.policy.history import History
from singular_engine.policy.schedule import HOLDS_FILES
from singular_engine.policy.scope import strays
from singular_engine.settings import Settings
from singular_engine.store import graphs, ledger
from singular_engine.store.tables import GraphRow, PauseRow, RunRow, TaskRow

FULL_MB = 64

_PAUSED = select(PauseRow.provider, PauseRow.until).where(PauseRow.until > bindparam("now"))


def limits(
    session: Session, settings: Settings, now: float, run: RunRow, graph: GraphRow | None, no_slot: str | None
) -> Limits:
    spent = ledger.spent_on(session, now)
    left = min(settings.max_daily_usd - sum(spent.values()), settings.max_repo_daily_usd - spent.get(run.repo_key, 0))
    ceiling = math.inf if run.ceiling_usd is None else run.ceiling_usd
    if run.id != graphs.STANDING_RUN and graph:
        ceiling = min(ceiling, settings.max_run_usd)
    return Limits(
        run_usd=settings.max_run_usd,
        left_today_usd=left,
        no_slot=no_slot,
        backoff_seconds=settings.backoff_seconds,
        shared_usd=ceiling - run.cost_usd,
        stopped=graph is not None and graph.stopped,
        paused=dict(session.exec(_PAUSED, params={"now": now}).all()),
    )


def leased(session: Session, task: TaskRow, spec: RunSpec, history: History) -> tuple[str, ...]:
    """The paths that a task's fellows hold, which matter only once it has strayed from its own."""
    changes = history.candidate.changes if history.candidate and spec.duty is Duty.WORK else ()
    if not strays((change.path for change in changes), spec.scope, ()):
        return ()
    others = (card for card in graphs.cards(session, task.run_id, *HOLDS_FILES) if card.id != task.id)
    return tuple(path for card in others for path in (*card.card.get("owned", ("",)), *card.granted))


def free_mb(settings: Settings) -> int:
    existing = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    return shutil.disk_usage(existing).free >> 20


def disk_full(settings: Settings, free: int) -> bool:
    """Then a host starts no attempt of any kind, since each would only fail."""
    return free < min(FULL_MB, settings.min_free_mb)


def disk_hold(settings: Settings, free: int) -> Why | None:
    if free >= settings.min_free_mb:
        return None
    message = f"The host has {free} MB of disk left, and tasks start with {settings.min_free_mb} MB or more. Free some."
    return Why(reason="disk", message=message)
