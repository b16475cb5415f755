"""The writes that GitHub is owed. A key names one thing there, and holds only the latest wish for it."""

import time
from enum import IntEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, BigInteger, Index, text
from sqlmodel import Field, Session, SQLModel, col, select, update

from singular_bot.reports.writes import PutPull, Write
from singular_bot.sources import Source
from singular_engine.model.run import Repo

_REFUSED = text("error IS NOT NULL")


class Priority(IntEnum):
    REPLY = 0  # a person is waiting for a sign of life
    OUTCOME = 1
    PROGRESS = 2
    CHORE = 3


class OutboxRow(SQLModel, table=True):
    __tablename__ = "outbox"
    __table_args__ = (Index("ix_outbox_refused", "number", sqlite_where=_REFUSED, postgresql_where=_REFUSED),)

    number: int | None = Field(default=None, primary_key=True)
    key: str = Field(unique=True)
    repo_key: str = Field(index=True)
    repo: str
    account: str  # the repository's owner, whose installation GitHub's limits are counted for
    run_id: str | None = None  # a run to report on again once this has settled
    write: dict[str, Any] = Field(sa_type=JSON)
    priority: int
    due_at: float | None = Field(index=True)  # None once sent or refused
    wished_at: float | None = None  # since when it has been owed, through all its tries
    sent_at: float = 0  # when GitHub last took or refused it
    unclear: bool = False  # set while a try is under way, so that it outlives a crash
    failures: int = 0
    remote_id: int | None = Field(default=None, sa_type=BigInteger)
    url: str | None = None
    error: str | None = None

    @property
    def wish(self) -> Write:
        return _writes().validate_python(self.write)

    @property
    def settled(self) -> bool:
        return self.due_at is None


@cache
def _writes() -> TypeAdapter[Write]:
    return TypeAdapter(Write)


def find(session: Session, key: str) -> OutboxRow | None:
    return session.exec(select(OutboxRow).where(OutboxRow.key == key)).first()


def last_body(session: Session, repo: Repo, number: int) -> str:
    """What we last wrote in one of our pull requests."""
    ours = OutboxRow.repo_key == repo.key, OutboxRow.remote_id == number, col(OutboxRow.key).startswith("pull:")
    row = session.exec(select(OutboxRow).where(*ours).order_by(col(OutboxRow.number).desc())).first()
    return wish.body if row and isinstance(wish := row.wish, PutPull) else ""


def put(session: Session, repo: Repo, key: str, write: Write, priority: Priority) -> OutboxRow:
    """Replaces what was wished under this key. The same wish again costs nothing."""
    row = find(session, key)
    if row is None:  # the first word is no mere progress
        return put_once(session, repo, key, write, Priority.REPLY if priority is Priority.PROGRESS else priority)
    if (wish := write.model_dump(mode="json")) != row.write:
        row.priority = priority if row.settled else min(priority, row.priority)
        row.wished_at = time.time() if row.settled else row.wished_at
        row.write, row.due_at, row.error = wish, row.due_at or time.time(), None
    return row


def put_once(
    session: Session, repo: Repo, key: str, write: Write, priority: Priority, run_id: str | None = None
) -> OutboxRow:
    row = find(session, key) or OutboxRow(
        key=key,
        repo_key=repo.key,
        repo=repo.name,
        account=_account(repo),
        run_id=run_id,
        write=write.model_dump(mode="json"),
        priority=priority,
        due_at=time.time(),
        wished_at=time.time(),
    )
    session.add(row)
    return row


def run_behind(session: Session, row: OutboxRow) -> str | None:
    """A key starts with a repository's id, or else names a run second: for a status comment, its series' first."""
    kind, _, rest = row.key.partition(":")
    named = rest.partition(":")[0]
    if kind != "status":
        return None if kind.isdigit() else named or None
    in_series = Source.repository_id == int(row.repo_key.rpartition(":")[2]), Source.series == named
    return session.exec(select(Source.run_id).where(*in_series)).first() or named


def resume(session: Session, repo_key: str) -> None:
    """Tries refused writes again, now that the App has its access back. Publishing waits for a person's retry."""
    refused = select(OutboxRow).where(OutboxRow.repo_key == repo_key, col(OutboxRow.error).is_not(None))
    for row in session.exec(refused):
        if not isinstance(row.wish, PutPull):
            row.due_at, row.wished_at, row.error = time.time(), time.time(), None


def rename(session: Session, repo: Repo) -> None:
    renamed = update(OutboxRow).where(col(OutboxRow.repo_key) == repo.key)
    session.exec(renamed.values(repo=repo.name, account=_account(repo)))


def _account(repo: Repo) -> str:
    return repo.name.partition("/")[0].lower()
