"""A webhook delivery: its table, its description, and the interface between the inbox and its handler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import JSON, BigInteger, Column, Index, Integer, String, text
from sqlmodel import Field, Session, SQLModel

from singular_bot.github import payloads
from singular_bot.github.payloads import Event
from singular_bot.intake.outcome import DeliveryState, Outcome
from singular_engine.store.tables import partial_index
from singular_engine.text import visible

_LONGEST = 200


@dataclass(frozen=True)
class Delivery:
    guid: str
    name: str  # as in `X-GitHub-Event`
    event: Event
    received_at: float


Effect = Callable[[Session], Outcome]
"""Writes rows in the transaction that marks the delivery done, does no I/O, and says what it did."""


@dataclass(frozen=True)
class NoEffect:
    """The effect that writes nothing, and so needs no transaction of its own."""

    outcome: Outcome

    def __call__(self, _session: Session) -> Outcome:
        return self.outcome


ROUTINE = NoEffect(Outcome("ignored: of no interest", DeliveryState.ROUTINE))  # logged only at the debug level

Handler = Callable[[Delivery], Effect]
"""Only reads, since it may be called again. Called for one delivery of a repository at a time, on several threads."""


class Later(Exception):
    """Asks the inbox to handle this delivery again after some seconds. Other deliveries go first meanwhile."""

    def __init__(self, seconds: float, summary: str = "waiting: the run has just changed") -> None:
        super().__init__(seconds)
        self.seconds = seconds
        self.outcome = Outcome(summary, DeliveryState.WAITING)


_OF_ISSUE = text("issue IS NOT NULL")
_JSON: Any = JSON(none_as_null=True)
_SERIAL: Any = BigInteger().with_variant(Integer, "sqlite")  # SQLite auto-increments only INTEGER (64 bits)


class DeliveryRow(SQLModel, table=True):
    """A webhook delivery. After handling, its body is deleted. The row is kept for a while to detect repeats."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index("ix_deliveries_state", "state", "number"),
        partial_index("ix_deliveries_issue", "issue", "state", "number", where=_OF_ISSUE),
    )

    number: int | None = Field(default=None, primary_key=True, sa_type=_SERIAL)  # in order of arrival
    guid: str = Field(unique=True)
    event: str
    repository_id: int = Field(sa_type=BigInteger)  # 0 for an event about no repository
    body: bytes | None
    received_at: float = Field(index=True)
    due_at: float | None = Field(index=True)  # None once handled
    failures: int = 0
    failure: dict[str, Any] | None = Field(default=None, sa_type=_JSON)  # a `retries.Failure`
    state: str = Field(
        default=DeliveryState.WAITING, sa_column=Column(String, nullable=False, server_default="waiting")
    )
    outcome: str | None = None  # the outcome's summary
    explanation: str | None = None
    run_id: str | None = None
    repo: str | None = None  # this and the fields below are known once the body has been read
    subject: str | None = None
    issue: int | None = Field(default=None, sa_type=BigInteger)  # the number of an issue or a pull request
    installation_id: int | None = Field(default=None, sa_type=BigInteger)


class CatchUpRow(SQLModel, table=True):
    """How far GitHub's log of an App's deliveries has been read, by GitHub's clock."""

    __tablename__ = "catch_up"

    app_id: int = Field(primary_key=True, sa_type=BigInteger)
    began_at: float | None  # the newest delivery at the first look. None until a look has succeeded
    reached_at: float
    failure: dict[str, Any] | None = Field(default=None, sa_type=_JSON)  # a `retries.Failure`


class About(NamedTuple):
    """The columns of a delivery that come from its body."""

    repo: str | None = None
    subject: str | None = None
    issue: int | None = None
    installation_id: int | None = None


def describe(event: Event) -> About:
    repo = visible(event.repository.full_name)[:_LONGEST] if isinstance(event, payloads.RepositoryEvent) else None
    parts = (event.action.replace("_", " "), _object_of(event), event.sender.login and f"by {event.sender.login}")
    subject = visible(" ".join(filter(None, parts)))[:_LONGEST]
    return About(repo, subject, _issue_of(event), event.installation.id if event.installation else None)


def _issue_of(event: Event) -> int | None:
    match event:
        case payloads.IssuesEvent() | payloads.IssueCommentEvent():
            return event.issue.number
        case payloads.PullRequestEvent() | payloads.ReviewEvent():
            return event.pull_request.number
    return None


def _object_of(event: payloads.Event) -> str:
    match event:
        case (
            payloads.IssuesEvent(issue=found, label=label) | payloads.PullRequestEvent(pull_request=found, label=label)
        ):
            return f"#{found.number} {label.name}" if label else f"#{found.number}"
        case payloads.IssueCommentEvent(issue=found) | payloads.ReviewEvent(pull_request=found):
            return f"on #{found.number}"
        case payloads.CheckRunEvent(check_run=check):
            return f"{check.name} ({check.conclusion or check.status}) at {check.head_sha[:7]}"
        case payloads.CheckSuiteEvent():
            return f"at {event.check_suite.head_sha[:7]}"
        case payloads.StatusEvent():
            return f"{event.context} ({event.state}) at {event.sha[:7]}"
    return ""
