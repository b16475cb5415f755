"""Spend and outcomes, by repository and by day in UTC."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import func, select
from sqlmodel import Session, col

from singular_engine.model.run import Reason, Status
from singular_engine.policy.budget import DAY
from singular_engine.store.database import execute_last, upsert
from singular_engine.store.tables import RunRow, SpendRow, TimingRow

TRIAGED = (Reason.FLAKY, Reason.INHERITED, Reason.NOT_REPRODUCIBLE, Reason.CANNOT_RUN_HERE)
"""The stop reasons that the gate finds by itself, before any model is called."""

UNPUBLISHED = "unpublished"
"""Counts a run that is verified but was not published, in place of its status."""


@dataclass
class Total:
    usd: float = 0
    runs: Counter[str] = field(default_factory=Counter)  # by status
    triaged: Counter[str] = field(default_factory=Counter)  # by reason


@dataclass(frozen=True)
class Totals:
    """Money counts on the day that it was spent, and a run on the day that it started."""

    whole: Total
    by_day: dict[int, Total]  # every day, oldest first
    by_repo: dict[str, Total]  # the most expensive first


def totals(session: Session, first_day: int, last_day: int, repo: str | None = None) -> Totals:
    day = func.floor(col(RunRow.created_at) / DAY).label("day")
    groups = day, col(RunRow.repo_key), col(RunRow.status), col(RunRow.reason)
    started = select(*groups, func.count()).where(col(RunRow.created_at) >= first_day * DAY).group_by(*groups)
    spent = select(col(SpendRow.day), col(SpendRow.repo_key), col(SpendRow.usd)).where(col(SpendRow.day) >= first_day)
    outcomes, spend = session.execute(started).all(), session.execute(spent).all()
    named = names(session, {row[1] for row in (*outcomes, *spend)})
    whole, by_day = Total(), {day: Total() for day in range(first_day, last_day + 1)}
    by_repo: defaultdict[str, Total] = defaultdict(Total)

    def places(day: float, key: str) -> tuple[Total, ...]:
        wanted = day <= last_day and (repo is None or repo.lower() == named[key].lower())
        return (whole, by_day[int(day)], by_repo[named[key]]) if wanted else ()

    for on, key, status, reason, count in outcomes:
        for total in places(on, key):
            total.runs[status] += count
            if status == Status.SKIPPED and reason in TRIAGED:
                total.triaged[reason] += count
    unpublished = select(*groups).where(col(RunRow.finalization_error).is_not(None))
    for on, key, status, _ in session.execute(unpublished):
        for total in places(on, key) if on >= first_day and key in named else ():
            total.runs.update({status: -1, UNPUBLISHED: 1})
    for on, key, usd in spend:
        for total in places(on, key):
            total.usd += usd
    return Totals(whole, by_day, dict(sorted(by_repo.items(), key=lambda item: (-item[1].usd, item[0]))))


def spent_ever(session: Session) -> dict[str, float]:
    """By repository."""
    spend = session.execute(select(col(SpendRow.repo_key), func.sum(SpendRow.usd)).group_by(col(SpendRow.repo_key)))
    by_key: dict[str, float] = {row[0]: row[1] for row in spend}
    by_name: defaultdict[str, float] = defaultdict(float)
    for key, name in names(session, by_key).items():
        by_name[name] += by_key[key]
    return by_name


def names(session: Session, repo_keys: Iterable[str]) -> dict[str, str]:
    """Repository names by key. If all runs of a repository have expired, its key is used as its name."""
    name = select(col(RunRow.repo)).limit(1)
    return {key: session.scalar(name.where(col(RunRow.repo_key) == key)) or key for key in repo_keys}


BOUNDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
"""Upper bounds of the histogram buckets, in seconds. Rows store a bucket's index; one more bucket has no bound."""


def note_timing(session: Session, step: str, seconds: float) -> None:
    """All repositories share the row, so it is written, and thereby locked, only just before the commit."""
    row = {"step": step, "bucket": bisect_left(BOUNDS, seconds), "attempts": 1, "seconds": seconds}
    execute_last(session, upsert(session, TimingRow, _add_timing), row)


def _add_timing(insert: Any) -> Any:
    added = {"attempts": TimingRow.attempts + 1, "seconds": TimingRow.seconds + insert.excluded.seconds}
    return insert.on_conflict_do_update(index_elements=("step", "bucket"), set_=added)
