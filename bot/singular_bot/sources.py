"""A source is what a run is about: an issue, a pull request, a default branch, or the operator's manual request.

It has one run at a time.
"""

import secrets
from dataclasses import dataclass

from sqlalchemy import JSON, BigInteger, Column, Enum, bindparam, false, true
from sqlmodel import Field, Session, SQLModel, and_, col, or_, select, update

from singular_bot.source_state import Change, State
from singular_engine.model.run import Reason, Status
from singular_engine.store.tables import RunRow

_STATE = Enum(State, native_enum=False, length=32, values_callable=lambda states: [each.value for each in states])
_UNFINISHED = col(RunRow.status).in_([status for status in Status if not status.finished])


class Source(SQLModel, table=True):
    __tablename__ = "sources"

    id: str = Field(primary_key=True)
    repository_id: int = Field(sa_type=BigInteger, index=True)
    installation_id: int = Field(default=0, sa_type=BigInteger, index=True)
    number: int | None = None  # None for the default branch, and for a manual run
    branch: str | None = None  # None for an issue
    is_manual_run: bool = Field(default=False, sa_column_kwargs={"server_default": false()})
    # Only `change` assigns it.
    state: State = Field(default=State.ACTIVE, sa_column=Column(_STATE, nullable=False, server_default="active"))

    # The current run, and what it was asked to do
    run_id: str = Field(unique=True)
    requested: bool = Field(default=True, sa_column_kwargs={"server_default": true()})  # by a person, not by a check
    title: str = ""
    request: str = ""
    head: str = ""
    target: str = ""  # the branch that our pull request goes into
    base: str | None = None  # of a pull request; None again once it has been told that this branch is green
    wanted_branch: str | None = None  # the branch that a manual run was asked to create

    # A person's request starts a series of runs, which share one budget and one status comment
    series: str = ""  # its first run's id
    earlier_runs: list[str] = Field(default_factory=list, sa_type=JSON)
    withdrawn: str | None = None  # shown to explain why the work was stopped
    note: str = ""  # shown under the run's status

    # What has been handled, so that it is handled only once
    asked_at: float = Field(default=0, sa_column_kwargs={"server_default": "0"})  # the last request, by GitHub's clock
    failed_sha: str | None = None
    failed_jobs: list[str] = Field(default_factory=list, sa_type=JSON)
    reviews: list[int] = Field(default_factory=list, sa_type=JSON)

    # What we have opened
    check_key: str | None = None
    pull_number: int | None = None
    pull_open: bool = False
    pushed_sha: str | None = None  # what we last pushed
    own_tip: str | None = None  # the same, but None once the branch holds a person's commit too

    @property
    def is_pull(self) -> bool:
        return self.number is not None and self.branch is not None

    def change(self, change: Change) -> None:
        self.state = self.state.after(change)
        if change in (Change.RESTARTED, Change.PULL_REOPENED):
            self.withdrawn = None


# These run for every report or finished check, and building a statement costs more than running it.
_BY_RUN = select(Source).where(Source.run_id == bindparam("run"))
_IN_REPOSITORY = col(Source.repository_id) == bindparam("repository")
_BY_PUSHED_COMMIT = select(Source).where(_IN_REPOSITORY, Source.pushed_sha == bindparam("sha"))
_CONCERNS = (
    and_(
        col(Source.state).in_([state for state in State if not state.shows(Change.JOBS_PASSED)]),
        or_(col(Source.id) == bindparam("default"), col(Source.pull_open).is_(True), _UNFINISHED),
    ).label("failing"),
    and_(RunRow.status == Status.VERIFYING, RunRow.reason == Reason.AWAITING_CI).label("waiting"),
    and_(RunRow.status == Status.SKIPPED, RunRow.reason == Reason.INHERITED).label("blocked"),
)
_AWAITING_CHECKS = select(Source, *_CONCERNS).where(Source.run_id == RunRow.id, _IN_REPOSITORY, or_(*_CONCERNS))


def new_manual_run_id(repository_id: int) -> str:
    return f"{repository_id}/manual-{secrets.token_hex(5)}"


def source_id(repository_id: int, number: int | None) -> str:
    return f"{repository_id}/{number or 'default'}"


def of_thread(session: Session, repository_id: int, number: int | None) -> Source | None:
    """The source of an issue or pull request. For our own pull request, the source that it was opened for."""
    if number is None:
        return session.get(Source, source_id(repository_id, None))
    either = or_(col(Source.number) == number, col(Source.pull_number) == number)
    return session.exec(select(Source).where(Source.repository_id == repository_id, either)).first()


def of_run(session: Session, run_id: str) -> Source | None:
    return session.exec(_BY_RUN, params={"run": run_id}).first()


def of_commit(session: Session, repository_id: int, sha: str) -> Source | None:
    started_there = and_(col(Source.head) == sha, col(Source.is_manual_run).is_(False))
    either = or_(started_there, col(Source.own_tip) == sha, col(Source.failed_sha) == sha)
    return session.exec(select(Source).where(Source.repository_id == repository_id, either)).first()


def runs_of_installation(session: Session, installation_id: int) -> list[RunRow]:
    joined = select(RunRow).where(Source.run_id == RunRow.id)
    return list(session.exec(joined.where(Source.installation_id == installation_id)))


def failed_at(session: Session, repository_id: int, sha: str) -> bool:
    acted_on = select(Source.id).where(Source.repository_id == repository_id, Source.failed_sha == sha)
    return session.exec(acted_on).first() is not None


def run_making_branch(session: Session, repository_id: int, branch: str) -> tuple[str, str] | None:
    """An unfinished run that was asked to create this branch, or one that git cannot have beside it, and its branch."""
    wanting = select(Source.run_id, Source.wanted_branch).where(Source.repository_id == repository_id)
    for run_id, other in session.exec(wanting.where(Source.run_id == RunRow.id, _UNFINISHED)):
        if other and (f"{other}/".startswith(f"{branch}/") or branch.startswith(f"{other}/")):
            return run_id, other
    return None


@dataclass(frozen=True)
class AwaitingChecks:
    """A repository's sources that a check's result can affect."""

    failing: list[Source]  # a failing default branch, or a pull request that is being fixed
    waiting: list[Source]  # its run waits for CI
    blocked: list[Source]  # it fails because its base does, and has not been told that the base is green


def awaiting_checks(session: Session, repository_id: int) -> AwaitingChecks:
    default = source_id(repository_id, None)
    found = session.execute(_AWAITING_CHECKS, {"repository": repository_id, "default": default}).all()
    return AwaitingChecks(
        [row.Source for row in found if row.failing and row.Source.failed_jobs],
        [row.Source for row in found if row.waiting],
        [row.Source for row in found if row.blocked and row.Source.base],
    )


def of_pushed_commit(session: Session, repository_id: int, sha: str) -> Source | None:
    return session.exec(_BY_PUSHED_COMMIT, params={"repository": repository_id, "sha": sha}).first()


def own_pulls(session: Session, repository_id: int, sha: str) -> list[int]:
    """The numbers of our open pull requests, and of the one to whose branch we pushed this commit."""
    either = or_(col(Source.pull_open).is_(True), col(Source.pushed_sha) == sha)
    found = session.exec(select(Source).where(Source.repository_id == repository_id, either))
    numbers = (each.pull_number if each.pull_open else each.number if each.is_pull else None for each in found)
    return list(filter(None, numbers))


def open_fix_of(session: Session, repository_id: int, branch: str) -> int | None:
    """The number of our open pull request that repairs this branch."""
    into = select(Source).where(Source.repository_id == repository_id, Source.branch == branch, Source.pull_open)
    return next((each.pull_number for each in session.exec(into) if each.failed_jobs), None)


def set_installation(session: Session, repository_id: int, installation_id: int) -> None:
    moved = update(Source).where(col(Source.repository_id) == repository_id)
    session.exec(moved.values(installation_id=installation_id))
