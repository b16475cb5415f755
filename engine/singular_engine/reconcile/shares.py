"""Shares free slots between repositories, so that one with a hundred runs does not keep another's one waiting."""

from sqlmodel import Session, col, func, or_, select

from singular_engine.store.hosts import Fleet
from singular_engine.store.tables import AttemptRow, RunRow, ShareRow, TaskRow

_WAITING = col(TaskRow.queued_at) > 0
_ANYONE = select(TaskRow.id).where(_WAITING).limit(1)


def next_in_line(session: Session, fleet: Fleet) -> TaskRow | None:
    """Of the tasks that could start now: from the repository with fewest slots, then the one served longest ago."""
    if not (free := fleet.free) or not session.exec(_ANYONE).first():
        return None
    host, repo = col(TaskRow.host), col(RunRow.repo_key)
    held = select(repo, func.count().label("slots")).join(AttemptRow).group_by(repo).subquery()
    line = (
        select(TaskRow)
        .join(RunRow)
        .outerjoin(held, held.c.repo_key == repo)
        .outerjoin(ShareRow, col(ShareRow.repo_key) == repo)
        .where(_WAITING, or_(host.is_(None), host.in_(free), host.not_in(fleet.keeping)))
        .order_by(func.coalesce(held.c.slots, 0), func.coalesce(ShareRow.served_at, 0), col(TaskRow.queued_at))
    )
    return session.exec(line.limit(1)).first()


def served(session: Session, repo_key: str, now: float) -> None:
    session.merge(ShareRow(repo_key=repo_key, served_at=now))
