"""The outbox: writes that are waiting to be sent to GitHub. Each key stores one GitHub object's desired state."""

import time
from enum import IntEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, BigInteger, Column, Float, bindparam, false, text
from sqlmodel import Field, Session, SQLModel, col, select, update

from singular_bot.reports.writes import PutPull, UpdatePull, Write
from singular_engine.model.run import Repo
from singular_engine.store.tables import partial_index

NOT_RESUMED = ("pull", "review", "re-run")  # the kinds of write that only a person repeats
_REFUSED = text("error IS NOT NULL")


class Priority(IntEnum):
    REPLY = 0  # a person is waiting for an answer
    OUTCOME = 1
    PROGRESS = 2
    CHORE = 3


class OutboxRow(SQLModel, table=True):
    __tablename__ = "outbox"
    __table_args__ = (partial_index("ix_outbox_refused", "number", where=_REFUSED),)

    number: int | None = Field(default=None, primary_key=True)
    key: str = Field(unique=True)
    repo_key: str = Field(index=True)
    repo: str
    account: str  # the repository's owner. GitHub counts its rate limits for each owner's installation
    run_id: str | None = None  # a run to report on again once this is sent or refused
    about_run_id: str | None = None  # the run that this is about, and that it is deleted with
    source_id: str | None = None  # for a check, the source that its buttons steer
    # It answers one delivery or comment, so it is kept only as long as deliveries are.
    expires: bool = Field(default=False, sa_column_kwargs={"server_default": false()})
    write: dict[str, Any] = Field(sa_type=JSON)
    priority: int
    due_at: float | None = Field(index=True)  # None once sent or refused
    queued_at: float | None = Field(default=None, sa_column=Column("wished_at", Float))  # before its first try
    sent_at: float = 0  # when GitHub last accepted or refused it
    unclear: bool = False  # a try may have reached GitHub. Set before each try, so that it survives a crash
    failures: int = 0
    failure: dict[str, Any] | None = Field(default=None, sa_column=Column(JSON(none_as_null=True)))  # a `Failure`
    remote_id: int | None = Field(default=None, sa_type=BigInteger)
    url: str | None = None
    error: str | None = None

    @property
    def desired(self) -> Write:
        return _writes().validate_python(self.write)

    @property
    def settled(self) -> bool:
        return self.due_at is None


@cache
def _writes() -> TypeAdapter[Write]:
    return TypeAdapter(Write)


_BY_KEY = select(OutboxRow).where(OutboxRow.key == bindparam("key"))


def find(session: Session, key: str) -> OutboxRow | None:
    return session.exec(_BY_KEY, params={"key": key}).first()


def last_body(session: Session, repo: Repo, number: int) -> str:
    """What we last wrote in one of our pull requests."""
    return next(
        (each.body for each in _written_to(session, repo, number) if isinstance(each, PutPull | UpdatePull)), ""
    )


def last_title(session: Session, repo: Repo, number: int) -> str:
    return next((each.title for each in _written_to(session, repo, number) if isinstance(each, PutPull)), "")


def _written_to(session: Session, repo: Repo, number: int) -> list[Write]:
    """Newest first."""
    ours = select(OutboxRow).where(OutboxRow.repo_key == repo.key, OutboxRow.remote_id == number)
    return [row.desired for row in session.exec(ours.order_by(col(OutboxRow.number).desc()))]


def put(session: Session, repo: Repo, key: str, write: Write, priority: Priority) -> OutboxRow:
    """Replaces the desired state under this key. Putting the same state again sends nothing."""
    row = find(session, key)
    if row is None:  # the first progress report is also the reply to the request
        return put_once(session, repo, key, write, Priority.REPLY if priority is Priority.PROGRESS else priority)
    if (desired := write.model_dump(mode="json")) != row.write:
        row.priority = priority if row.settled else min(priority, row.priority)
        row.queued_at = time.time() if row.settled else row.queued_at
        row.failure = None if row.settled else row.failure
        row.write, row.due_at, row.error = desired, row.due_at or time.time(), None
    return row


def put_once(session: Session, repo: Repo, key: str, write: Write, priority: Priority) -> OutboxRow:
    row = find(session, key) or OutboxRow(
        key=key,
        repo_key=repo.key,
        repo=repo.name,
        account=_account(repo),
        write=write.model_dump(mode="json"),
        priority=priority,
        due_at=time.time(),
        queued_at=time.time(),
    )
    session.add(row)
    return row


def resume(session: Session, repo_key: str) -> None:
    """Tries refused writes again, now that the App has its access back. Publishing and re-runs wait for a person."""
    refused = select(OutboxRow).where(OutboxRow.repo_key == repo_key, col(OutboxRow.error).is_not(None))
    for row in session.exec(refused):
        if row.desired.kind not in NOT_RESUMED:
            row.due_at, row.queued_at, row.error, row.failure = time.time(), time.time(), None, None


def rename(session: Session, repo: Repo) -> None:
    renamed = update(OutboxRow).where(col(OutboxRow.repo_key) == repo.key)
    session.exec(renamed.values(repo=repo.name, account=_account(repo)))


def _account(repo: Repo) -> str:
    return repo.name.partition("/")[0].lower()
