"""Reads the facts that a decision asks for, from GitHub and the database. It reads each once, and writes nothing."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from sqlmodel import Session

from singular_bot import sources
from singular_bot.github.app import GitHubApp
from singular_bot.github.errors import NotFound
from singular_bot.github.payloads import RepositoryEvent
from singular_bot.github.repository import Repository
from singular_bot.github.resources import Pull
from singular_bot.github.reviews import Reviews
from singular_bot.reports import outbox, pages
from singular_bot.reports.writes import RerunJobs
from singular_bot.sources import Source
from singular_bot.triggers.ci.reader import CiReader
from singular_bot.triggers.ci.results import Results
from singular_bot.triggers.decisions.facts import ConfigProblem, Fact, Facts, Head, MissingFact, RerunRequest, Work
from singular_bot.triggers.decisions.starting import AUTOREPAIR, BUDGETS, for_update
from singular_bot.triggers.discussion import DiscussionReader
from singular_engine import control, runs
from singular_engine.config.catalogue import UnknownKindError, built_in_kinds, kinds
from singular_engine.config.policy import load_config, load_policy
from singular_engine.errors import ConfigurationError
from singular_engine.model.config import Config
from singular_engine.model.files import Files, Listing
from singular_engine.model.run import Reason
from singular_engine.store.database import Database
from singular_engine.text import cleaned
from singular_engine.versions.pin import refuse_newer_pin

T = TypeVar("T")

RECENT_SECONDS = 10  # for this long, a webhook can name the default branch. A run keeps that name for far longer


@dataclass(frozen=True)
class TriggerContext:
    """One request in one repository, from GitHub or from the operator."""

    app: GitHubApp
    database: Database
    repository: Repository
    installation_id: int
    sender: str
    delivery_id: str | None = None  # None for the operator
    asked_at: float = 0  # by GitHub's clock, or 0 if that is not known
    event: RepositoryEvent | None = None
    checks_read: dict[str, Results] = field(default_factory=dict)  # by commit; filled as they are read
    _known: dict[Any, object] = field(default_factory=dict, init=False)

    def first_facts(self, **more: Any) -> Facts:
        """They grow as this context reads more."""
        return Facts(self.repository.repo, self.sender, control.new_run_id(), self.asked_at, known=self._known, **more)

    def decide(self, decision: Callable[[Facts], T], facts: Facts | None = None) -> T:
        """Calls the decision again and again, each time with the fact that it lacked. No fact is read twice."""
        facts, readers = facts or self.first_facts(), None
        while True:
            try:
                return decision(facts)
            except MissingFact as missing:
                question = missing.args
            readers = readers or self.readers()
            self._known[question] = readers[question[0]](*question[1:])

    def readers(self) -> dict[Fact[..., Any], Callable[..., object]]:
        app, repository = self.app, self.repository
        return {
            Facts.can_write: lambda: repository.can_write(self.sender),
            Facts.has_write_access: repository.can_write,
            Facts.app_login: lambda: app.login,
            Facts.author: lambda: app.author(repository),
            Facts.asked_at_latest: lambda: app.latest_local_time(self.asked_at),
            Facts.issue: repository.issue,
            Facts.pull: repository.pull,
            Facts.discussion: lambda threads: DiscussionReader(app, repository, self.event, threads).read(),
            Facts.changed_settings: self._changed_settings,
            Facts.pulls_at: repository.pulls_at,
            Facts.review_comments: lambda number, review: list(repository.review_comments(number, review)),
            Facts.review_bodies: lambda number: Reviews(repository, number).bodies(),
            Facts.review_threads: lambda number: Reviews(repository, number).threads(),
            Facts.branch_head: repository.head,
            Facts.branch_under: repository.branch_under,
            Facts.merge_base: repository.merge_base,
            Facts.default_branch: lambda: self.default_branch,
            Facts.checks_failed: lambda sha: self._ci.results(sha).failed,
            Facts.checks_finished: lambda sha: self._ci.results(sha).finished,
            Facts.jobs_passed: lambda sha, jobs, asked: self._ci.results(sha).clears(jobs, asked=asked),
            Facts.ci_failure: lambda sha, pull, asked: self._ci.failure(sha, pull, asked),
            Facts.ci_progress: lambda sha, jobs: self._ci.results(sha).progress(jobs),
            Facts.failed_workflows: lambda sha, jobs: self._ci.failed_workflows(sha, jobs),
            Facts.rerun_hazards: lambda sha, run: self._ci.rerun_hazards(sha, run),
            Facts.failed_conventions: lambda sha: self._ci.results(sha).failed_conventions(),
            Facts.policy: lambda kind: self._load(lambda files: load_policy(files, kind)),
            Facts.pin_problem: lambda: self._load(refuse_newer_pin),
            Facts.autorepair: lambda: self._config().autorepair,
            Facts.kinds: lambda: found if isinstance(found := self._load(kinds), list) else built_in_kinds(),
            Facts.may_be_loop: lambda kind: not isinstance(found := self._load(kinds), list) or kind in found,
            Facts.needs_new_run: self._needs_new_run,
            Facts.work: self._query(lambda db, number: load_work(db, sources.of_thread(db, repository.id, number))),
            Facts.work_of_check: self._query(self._work_of_check),
            Facts.failing_work: lambda: self._all_work(self._awaiting_checks.failing),
            Facts.waiting_work: lambda: self._all_work(self._awaiting_checks.waiting),
            Facts.blocked_work: lambda: self._all_work(self._awaiting_checks.blocked),
            Facts.published_work: self._query(self._published_work),
            Facts.own_pulls: self._query(lambda db, sha: sources.own_pulls(db, repository.id, sha)),
            Facts.rerun_request: self._query(self._rerun_request),
            Facts.failure_handled: self._query(lambda db, sha: sources.failed_at(db, repository.id, sha)),
            Facts.has_sent: self._query(lambda db, name: outbox.find(db, self.outbox_key(name)) is not None),
            Facts.redacted: lambda text: cleaned(text, app.secrets),
            Facts.status_comment: lambda work: pages.status_comment(work.run, work.source),
        }

    def outbox_key(self, name: str) -> str:
        return f"{self.repository.id}:{name}"

    @cached_property
    def default_branch(self) -> Head | None:
        is_recent = time.time() - self.app.latest_local_time(self.asked_at) < RECENT_SECONDS
        named = self.event.repository.default_branch if self.event and is_recent else ""
        return self._head(named) or self._head(self.repository.info().default_branch)

    def _head(self, branch: str) -> Head | None:
        return Head(branch, commit) if branch and (commit := self.repository.head(branch)) else None

    @cached_property
    def files(self) -> Files | None:
        """Those of the default branch, which is the only place that policy comes from."""
        return Listing(self.repository.files(self.default_branch.commit)) if self.default_branch else None

    @cached_property
    def _ci(self) -> CiReader:
        return CiReader(self.app, self.repository, self.default_branch, self.files, self.checks_read)

    def _load(self, load: Callable[[Files], T]) -> T | ConfigProblem:
        try:
            return load(self.files) if self.files else ConfigProblem("The repository is empty.")
        except ConfigurationError as error:
            return ConfigProblem(str(error), error.kinds if isinstance(error, UnknownKindError) else None)

    def _config(self) -> Config:
        """The defaults if it is invalid. The run is then declined with the error, where someone will read it."""
        loaded = self._load(load_config)
        return Config() if isinstance(loaded, ConfigProblem) else loaded[0]

    def _changed_settings(self, pull: Pull) -> tuple[str, ...]:
        """A branch that is only behind differs from the default branch too, but not from where it branched off."""

        def settings(commit: str) -> dict[str, Any]:
            return load_config(Listing(self.repository.files(commit)))[0].model_dump()

        with suppress(ConfigurationError, NotFound):
            used, wanted = self._config().model_dump(), settings(pull.head.sha)
            if wanted != used:
                old = settings(self.repository.merge_base(pull.base.ref, pull.head.sha))
                return tuple(key for key, value in wanted.items() if value not in (used[key], old[key]))
        return ()

    def _needs_new_run(self, work: Work) -> bool:
        run = work.run
        if run.spec is None or run.reason in (Reason.INVALID_CONFIGURATION, Reason.SUPERSEDED):
            return True
        if run.has_work or self.files is None:
            return False
        updates = bool(run.spec.update)
        policy = self._load(lambda files: load_policy(files, AUTOREPAIR if updates else run.kind))
        if run.reason in BUDGETS or isinstance(policy, ConfigProblem):
            return True
        policy = for_update(policy) if updates else policy
        budgets = run.spec.policy.recipe.model_dump(include={"max_turns", "max_cost_usd"}, by_alias=False)
        recipe = policy.recipe.model_copy(update=budgets)  # not compared, since earlier runs may have used some of them
        return control.needs_new_run(run, policy.model_copy(update={"recipe": recipe}))

    def _query(self, query: Callable[..., object]) -> Callable[..., object]:
        def read(*arguments: object) -> object:
            with self.database.read() as session:
                return query(session, *arguments)

        return read

    @cached_property
    def _awaiting_checks(self) -> sources.AwaitingChecks:
        with self.database.read() as session:
            return sources.awaiting_checks(session, self.repository.id)

    def _all_work(self, found: list[Source]) -> list[Work | None]:
        if not found:
            return []
        with self.database.read() as session:
            return [load_work(session, each) for each in found]

    def _published_work(self, session: Session, sha: str) -> Work | None:
        work = load_work(session, sources.of_pushed_commit(session, self.repository.id, sha))
        return work if work and work.made(sha) else None  # the source may have a newer run

    def _rerun_request(self, session: Session, name: str) -> RerunRequest | None:
        row = outbox.find(session, self.outbox_key(name))
        write = row.desired if row else None
        return RerunRequest(write.workflow_run, row.error) if row and isinstance(write, RerunJobs) else None

    def _work_of_check(self, session: Session, key: str, sha: str) -> Work | None:
        check = outbox.find(session, key)
        if check and check.source_id and check.repo_key == self.repository.repo.key:
            return load_work(session, session.get(Source, check.source_id))
        return load_work(session, sources.of_commit(session, self.repository.id, sha))


def load_work(session: Session, source: Source | None) -> Work | None:
    if source is None:
        return None
    run = runs.load(session, source.run_id)
    refusals = control.refusal(run, control.Action.RETRY), control.refusal(run, control.Action.APPROVE)
    return Work(source, run, *refusals, control.questions(session, run))
