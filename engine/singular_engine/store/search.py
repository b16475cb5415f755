"""Searches runs. Every query reads only an index, and only a count or a search for text reads all of one."""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select, true, tuple_, update
from sqlmodel import Session, col

from singular_engine.errors import NotFoundError
from singular_engine.model.run import Status
from singular_engine.store.tables import RunRow
from singular_engine.text import visible

ACTIVE = tuple(status for status in Status if status.active)
FINISHED = tuple(status for status in Status if status.finished)

LONGEST_SEARCH = 300

_NUMBER: Any = col(RunRow.number)
_UPDATED: Any = col(RunRow.updated_at)
_SEARCHED_CHARACTERS = 400  # of a title, since PostgreSQL limits the size of an index's entry
_SHORTEST_ID = 4  # fewer characters would match many ids by chance


@dataclass(frozen=True)
class Filter:
    kind: str | None = None
    repo: str | None = None
    text: str | None = None  # each word is in the title, starts the id, or is an issue's or pull request's number


@dataclass(frozen=True)
class Line:
    """A run in a list."""

    number: int
    id: str
    kind: str
    repo: str
    title: str
    status: str
    reason: str | None
    message: str
    turns: int
    cost_usd: float
    budget_usd: float | None
    pr_url: str | None
    finalization_error: str | None
    needs_attention: bool
    dismissed_by: str | None
    dismissed_at: float | None
    replaced_by: str | None
    created_at: float
    updated_at: float

    @property
    def unpublished(self) -> bool:
        return self.needs_attention and self.finalization_error is not None


def keywords(run_id: str, title: str) -> str:
    """`ID #NUMBER… <tab>title`. The case is folded here, because SQLite can fold only ASCII."""
    return f"{run_id} \t{' '.join(title.casefold().split())[:_SEARCHED_CHARACTERS]}"


def add_number(run: RunRow, number: int | str) -> None:
    """Makes the run findable by the number of an issue or a pull request."""
    if f" #{number} " not in run.keywords.partition("\t")[0]:
        run.keywords = run.keywords.replace("\t", f"#{number} \t")


def number_of(session: Session, run_id: str) -> int:
    if (number := session.scalar(select(_NUMBER).where(col(RunRow.id) == run_id))) is None:
        raise NotFoundError(f"There is no run {run_id[:80]!r}.")
    return int(number)


def newest(
    session: Session, wanted: Filter, statuses: Collection[Status], limit: int, before: int | None = None
) -> list[int]:
    """The runs' numbers. No `statuses` means any."""
    number = _NUMBER + 0 if wanted.text else _NUMBER  # or SQLite prefers a sorted index that lacks the keywords
    query = select(_NUMBER).where(*_conditions(session, wanted)).order_by(number.desc()).limit(limit)
    query = query.where(number < before) if before else query
    if wanted.text:
        return list(session.scalars(query.where(col(RunRow.status).in_(statuses or tuple(Status)))))
    # An index is in order only within one status.
    each = [query.where(col(RunRow.status) == status) for status in statuses] or [query]
    return sorted((number for one in each for number in session.scalars(one)), reverse=True)[:limit]


def by_last_change(
    session: Session, wanted: Filter, statuses: Collection[Status], limit: int, beyond: Line | None, older: bool = True
) -> list[int]:
    """The runs that changed last before `beyond`, or else first after it. The nearest comes first."""
    order = (_UPDATED.desc(), _NUMBER.desc()) if older else (_UPDATED, _NUMBER)
    query = select(_UPDATED, _NUMBER).where(*_conditions(session, wanted)).order_by(*order).limit(limit)
    if beyond:
        place, edge = tuple_(_UPDATED, _NUMBER), (beyond.updated_at, beyond.number)
        query = query.where(place < edge if older else place > edge)
    found = (row for status in statuses for row in session.execute(query.where(col(RunRow.status) == status)))
    return [number for _, number in sorted(found, reverse=older)[:limit]]


def count(session: Session, wanted: Filter, statuses: Collection[Status]) -> int:
    every, conditions = select(func.count()).select_from(RunRow), _conditions(session, wanted)
    if conditions or not {*FINISHED} <= {*statuses}:
        return session.scalar(every.where(col(RunRow.status).in_(statuses), *conditions)) or 0
    # Nearly all runs have ended, and SQLite counts a whole table without reading its rows.
    others = every.where(col(RunRow.status).in_(sorted({*Status} - {*statuses})))
    return (session.scalar(every) or 0) - (session.scalar(others) or 0)


def needing_attention(session: Session, wanted: Filter) -> list[int]:
    """Unpublished runs, then failed ones, each newest first. They are few, and SQL's filters may use a slower index."""
    unpublished = col(RunRow.finalization_error).is_not(None)
    marked = select(unpublished, _NUMBER, col(RunRow.kind), col(RunRow.repo))
    name = wanted.repo and wanted.repo.lower()
    found = sorted(session.execute(marked.where(col(RunRow.needs_attention) == true())), reverse=True)
    return [number for _, number, kind, repo in found if wanted.kind in (None, kind) and name in (None, repo.lower())]


def count_unpublished(session: Session) -> int:
    marked = col(RunRow.needs_attention) == true(), col(RunRow.finalization_error).is_not(None)
    return session.scalar(select(func.count()).where(*marked)) or 0


def dismiss(session: Session, run_id: str, by: str | None = None) -> None:
    """Removes a run from the list of runs that need attention. `by` is the person who asked for that."""
    marked = update(RunRow).where(col(RunRow.id) == run_id, col(RunRow.needs_attention) == true())
    session.execute(marked.values(needs_attention=False, dismissed_by=by, dismissed_at=time.time() if by else None))


def mark_replaced(session: Session, run_id: str, new_id: str) -> None:
    session.execute(update(RunRow).where(col(RunRow.id) == run_id).values(needs_attention=False, replaced_by=new_id))


def lines(session: Session, numbers: Sequence[int]) -> list[Line]:
    """In the order of `numbers`."""
    query = select(*(getattr(RunRow, field.name) for field in fields(Line))).where(_NUMBER.in_(numbers))
    found = {row[0]: Line(*row) for row in session.execute(query)} if numbers else {}
    return [found[number] for number in numbers if number in found]


def line(session: Session, run_id: str) -> Line:
    return lines(session, [number_of(session, run_id)])[0]


def repositories(session: Session) -> list[str]:
    return _distinct(session, col(RunRow.repo))


def kinds(session: Session) -> list[str]:
    return _distinct(session, col(RunRow.kind))


def _distinct(session: Session, column: Any) -> list[str]:
    """The distinct values, by a loose index scan. DISTINCT would read the whole index."""
    found = select(func.min(column).label("value")).cte(recursive=True)
    following = select(func.min(column)).where(column > found.c.value).scalar_subquery()
    found = found.union_all(select(following).where(found.c.value.is_not(None)))
    return [value for value in session.scalars(select(found.c.value)) if value is not None]


def _conditions(session: Session, wanted: Filter) -> list[ColumnElement[bool]]:
    conditions = [col(RunRow.kind) == wanted.kind] if wanted.kind else []
    if wanted.repo:  # GitHub's names are case-insensitive
        spellings = [name for name in repositories(session) if name.lower() == wanted.repo.lower()]
        conditions.append(col(RunRow.repo).in_(spellings))
    return [*conditions, *matching(wanted.text or "")]


def matching(text: str) -> list[ColumnElement[bool]]:
    return [_matches(word) for word in dict.fromkeys(visible(text).casefold().split())]


def _matches(word: str) -> ColumnElement[bool]:
    escaped = re.sub(r"[%_/]", r"/\g<0>", word)
    patterns = [f"%\t%{escaped}%"]
    if len(word) >= _SHORTEST_ID:
        patterns.append(f"{escaped}%")
    if (number := word.removeprefix("#")).isdecimal():
        patterns.append(f"% #{number} %\t%")
    return or_(*(col(RunRow.keywords).like(pattern, escape="/") for pattern in patterns))
