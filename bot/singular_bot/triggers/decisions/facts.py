"""The input of every decision.

Most facts cost a request to GitHub, so they are read on demand. A decision that uses a fact that is not known yet
raises `MissingFact`. `triggers.gather` then reads that fact, and calls the decision again with a new `Facts`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from singular_bot.github.resources import Issue, Pull, ReviewBody, ReviewComment, Thread, WorkflowRun
from singular_engine.model.code_review import ReviewThread
from singular_engine.model.config import Policy
from singular_engine.model.discussion import Discussion, Image
from singular_engine.model.events import Made, Pushed
from singular_engine.model.job import FailedJob
from singular_engine.model.run import Author, CiFailure, Repo
from singular_engine.workflows.conventions import Convention

if TYPE_CHECKING:  # decisions only read these values, and their modules import the database
    from singular_bot.sources import Source
    from singular_engine.runs import Run

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Work:
    """A source and its current run, as they were when they were read."""

    source: Source
    run: Run
    retry_refusal: str | None = None  # from `control.refusal`
    approve_refusal: str | None = None
    questions: Mapping[str, Made] = field(default_factory=dict)  # from `control.questions`

    @property
    def in_progress(self) -> bool:
        """If so, no other run can start here. A run that is being aborted does not count."""
        return self.run.status.active and not self.run.history.aborting

    @property
    def unfinished(self) -> bool:
        """The run has not ended, or has a verified change that was not published."""
        return not self.run.status.finished or self.run.finalization_error is not None

    def made(self, sha: str) -> bool:
        return any(isinstance(each, Made | Pushed) and each.commit == sha for each in self.run.history)


@dataclass(frozen=True)
class Head:
    branch: str
    commit: str


@dataclass(frozen=True)
class Threads:
    """Which discussion to read."""

    number: int | None  # of the source
    pull: Pull | None  # the source, if it is a pull request
    own_pull: int | None
    title: str  # of the source, when the run was requested
    request: str  # the text that the run has already
    until: float  # by GitHub's clock; 0 means now
    reviews: tuple[ReviewThread, ...] = ()  # whose links and images count too
    stored: tuple[Image, ...] = ()  # which need not be downloaded again

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(filter(None, (self.number, self.own_pull)))


@dataclass(frozen=True)
class Reading:
    discussion: Discussion = field(default_factory=Discussion)
    images: Mapping[str, bytes] = field(default_factory=dict)  # the new ones, by name


@dataclass(frozen=True)
class ConfigProblem:
    message: str
    known_kinds: list[str] | None = None  # set when the problem is that no loop has the requested kind


@dataclass(frozen=True)
class Progress:
    """What a commit's checks say so far, as names, and how far some jobs that failed earlier have got."""

    finished: bool  # no check that counts is running
    passed: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # of those jobs, the ones that have not passed
    running: tuple[str, ...] = ()  # of the missing ones, those whose result is on its way
    skipped: tuple[str, ...] = ()  # of the missing ones, those that ended with no result
    expected: tuple[str, ...] = ()  # of the missing ones, those that count


@dataclass(frozen=True)
class FailedWorkflow:
    """A workflow run, and those of its jobs that a run asks about and that have not passed."""

    run: WorkflowRun
    names: tuple[str, ...]
    job_ids: tuple[int, ...]
    pending: bool  # a newer result of one of them is on its way


@dataclass(frozen=True)
class RerunRequest:
    run_id: int  # of the workflow run
    error: str | None  # GitHub's refusal


class MissingFact(Exception):
    """Its arguments are the `Fact`, and then the arguments that the fact was called with."""


class Fact(Generic[P, T]):
    """Declares a method of `Facts` that returns a known answer or raises `MissingFact`. Call it without keywords."""

    @overload
    def __get__(self, facts: None, _owner: type) -> Self: ...
    @overload
    def __get__(self, facts: Facts, _owner: type) -> Callable[P, T]: ...
    def __get__(self, facts: Facts | None, _owner: type) -> Any:
        if facts is None:
            return self

        def answer(*arguments: Hashable) -> object:
            if (self, *arguments) not in facts.known:
                raise MissingFact(self, *arguments)
            return facts.known[self, *arguments]

        return answer


@dataclass(frozen=True)
class Facts:
    """What is known about one request in one repository."""

    repo: Repo
    sender: str
    new_run_id: str  # used if a run is started
    asked_at: float = 0  # by GitHub's clock, or 0 if that is not known
    waited_seconds: float = 0  # since the delivery was received
    checks_wait_seconds: float = 0  # how long a failed check waits for the commit's other checks
    polled_commits: frozenset[str] = frozenset()  # other deliveries are waiting for their checks
    seen_commit: str = ""  # that the sender acted on, if the event says
    known: Mapping[tuple[Hashable, ...], object] = field(default_factory=dict)

    # From GitHub
    can_write = Fact[[], bool]()  # the sender
    has_write_access = Fact[[str], bool]()  # by login
    app_login = Fact[[], str]()
    author = Fact[[], Author]()  # of our commits
    asked_at_latest = Fact[[], float]()  # `asked_at` by our own clock, at the latest
    issue = Fact[[int], Issue]()
    pull = Fact[[int], Pull]()
    discussion = Fact[[Threads], Reading]()
    changed_settings = Fact[[Pull], tuple[str, ...]]()  # the keys of the configuration that it changes
    pulls_at = Fact[[str], list[Pull]]()  # the open ones whose head is this commit
    review_comments = Fact[[int, int], list[ReviewComment]]()  # by pull request number and review id
    review_bodies = Fact[[int], list[ReviewBody]]()
    review_threads = Fact[[int], list[Thread]]()
    branch_head = Fact[[str], str | None]()
    branch_under = Fact[[str], str | None]()  # for `a`, any branch like `a/b`
    merge_base = Fact[[str, str], str]()  # of a branch and a commit
    default_branch = Fact[[], Head | None]()  # None in a repository with no commit

    # From a commit's checks
    checks_failed = Fact[[str], bool]()
    checks_finished = Fact[[str], bool]()
    jobs_passed = Fact[[str, tuple[FailedJob, ...], bool], bool]()  # see `Results.clears`
    ci_failure = Fact[[str, Pull | None, bool], CiFailure | None]()  # see `CiReader.failure`
    ci_progress = Fact[[str, tuple[FailedJob, ...]], Progress]()
    failed_workflows = Fact[[str, tuple[FailedJob, ...]], list[FailedWorkflow]]()
    rerun_hazards = Fact[[str, WorkflowRun], dict[str, str]]()  # why a failed job must not run again, by its name
    failed_conventions = Fact[[str], dict[Convention, list[str]]]()  # the names of the checks

    # From the files on the default branch
    policy = Fact[[str], Policy | ConfigProblem]()  # by kind
    pin_problem = Fact[[], ConfigProblem | None]()
    autorepair = Fact[[], str]()  # the setting
    kinds = Fact[[], list[str]]()  # the built-in ones, if the recipes cannot be listed
    may_be_loop = Fact[[str], bool]()  # also true if the recipes cannot be listed
    needs_new_run = Fact[[Work], bool]()  # because the configuration has changed

    # From the database
    work = Fact[[int | None], Work | None]()  # by issue or pull request number; None means the default branch
    work_of_check = Fact[[str, str], Work | None]()  # by our check's key, or else by its commit
    failing_work = Fact[[], list[Work]]()  # see `sources.AwaitingChecks`
    waiting_work = Fact[[], list[Work]]()  # for CI
    blocked_work = Fact[[], list[Work]]()
    published_work = Fact[[str], Work | None]()  # by the commit that it last pushed
    own_pulls = Fact[[str], list[int]]()  # see `sources.own_pulls`
    rerun_request = Fact[[str], RerunRequest | None]()  # by outbox key, within this repository
    failure_handled = Fact[[str], bool]()  # by commit
    has_sent = Fact[[str], bool]()  # by outbox key, within this repository

    # Computed by code that decisions may not import
    redacted = Fact[[str], str]()
    status_comment = Fact[[Work], str]()

    def open_fix(self, work: Work) -> Pull | None:
        """Our pull request for a source, if it is open. Asks GitHub, since its `closed` event may not be here yet."""
        if not (work.source.pull_number and work.source.pull_open):
            return None
        pull = self.pull(work.source.pull_number)
        return pull if pull.is_open else None

    def is_outdated(self, work: Work | None) -> bool:
        """A delivery can be minutes late, and a newer request may have been handled by then."""
        return work is not None and 0 < self.asked_at < work.source.asked_at
