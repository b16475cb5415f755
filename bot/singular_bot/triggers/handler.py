"""Handles each webhook delivery. Events about runs go to `decisions`. The rest only keep our records up to date."""

import time
from collections.abc import Iterable
from functools import partial
from itertools import product

from sqlmodel import Session, col, update

from singular_bot import sources
from singular_bot.github import payloads
from singular_bot.github.app import GitHubApp
from singular_bot.github.errors import NotInstalled, unless_missing
from singular_bot.github.repository import Repository
from singular_bot.github.resources import RepositoryName
from singular_bot.intake.delivery import ROUTINE, Delivery, DeliveryRow, Effect, Later, NoEffect
from singular_bot.intake.outcome import DeliveryState, Outcome
from singular_bot.reports import messages, outbox, report
from singular_bot.reports.outbox import Priority
from singular_bot.reports.writes import PutLabel, marked_key
from singular_bot.triggers.apply import RECHECK_SECONDS, apply
from singular_bot.triggers.ci.coalescing import CheckResult, RecentCommits
from singular_bot.triggers.decisions import checks, events
from singular_bot.triggers.decisions.actions import Decision
from singular_bot.triggers.decisions.facts import Facts
from singular_bot.triggers.gather import TriggerContext
from singular_engine import control, runs
from singular_engine.config.catalogue import built_in_kinds
from singular_engine.model.run import Repo, Status
from singular_engine.store.database import Database
from singular_engine.store.results import set_pull_state


class EventHandler:
    def __init__(self, app: GitHubApp, database: Database, checks_wait_seconds: float) -> None:
        self._app, self._database, self._checks_wait_seconds = app, database, checks_wait_seconds
        # The repository and commit that each waiting delivery polls. After a restart the deliveries fill it again.
        self._polling: dict[str, tuple[int, str]] = {}
        self._commits = RecentCommits()

    def handle(self, delivery: Delivery) -> Effect:
        event = delivery.event
        if isinstance(event, payloads.RepositoryEvent):
            return self._in_repository(delivery, event)
        if event.installation is None:
            return NoEffect(Outcome("ignored: no installation", DeliveryState.IGNORED))
        match event:
            case payloads.InstallationEvent(action="unsuspend"):
                gained = self._on_access_gained(event.installation.id, event.repositories)
                return self._with_suspension(event.installation.id, gained)
            case payloads.InstallationEvent(action="created" | "new_permissions_accepted"):
                return self._on_access_gained(event.installation.id, event.repositories)
            case payloads.InstallationRepositoriesEvent(action="added"):
                return self._on_access_gained(event.installation.id, event.repositories_added)
            case payloads.Event(action="deleted" | "suspend"):
                return self._with_suspension(event.installation.id, self._on_access_lost(event.installation.id))
            case payloads.Event(action="removed"):
                return self._on_access_lost(event.installation.id)
        return ROUTINE

    def _in_repository(self, delivery: Delivery, event: payloads.RepositoryEvent) -> Effect:
        app, sender = self._app, event.sender
        if delivery.name == "repository":  # GitHub redirects an old name only until another repository takes it
            app.repository_of(event).forget()
            return self._on_renamed(event) if event.action in ("renamed", "transferred") else ROUTINE
        repository = app.repository_of(event)
        match event:
            case payloads.IssueCommentEvent(action="created") if sender.is_bot and sender.login == app.login:
                return self._on_own_write(repository, marked_key(event.comment.body), event.comment.id)
            case payloads.ReviewEvent(action="submitted") if sender.is_bot and sender.login == app.login:
                with unless_missing():  # a reply in a thread is a review with one comment
                    for reply in repository.review_comments(event.pull_request.number, event.review.id):
                        return self._on_own_write(repository, marked_key(reply.body), reply.id)
                return ROUTINE
            case payloads.CheckRunEvent(action="created", check_run=check) if check.app.id == app.id:
                return self._on_own_write(repository, check.external_id, check.id)
            case payloads.CheckRunEvent(action="created", check_run=check) if not check.finished:
                self._commits.note_start(repository.id, check.head_sha, check.id)
                return ROUTINE
            case payloads.PullRequestEvent(action="closed" | "reopened", pull_request=pull) if pull.user.is_bot:
                with self._database.write() as session:  # safe to repeat, and needed even if no run follows it now
                    set_pull_state(session, repository.repo.key, pull.number, pull.is_open, pull.merged)

        installation_id = event.installation.id if event.installation else 0
        asked_at = event.made_at.timestamp() if event.made_at else 0
        context = TriggerContext(
            app, self._database, repository, installation_id, sender.login, delivery.guid, asked_at, event
        )
        was_polling = self._polling.pop(delivery.guid, None) is not None
        facts = context.first_facts(
            waited_seconds=time.time() - delivery.received_at,
            checks_wait_seconds=self._checks_wait_seconds,
            seen_commit=event.seen_commit,
            polled_commits=frozenset(sha for id, sha in self._polling.copy().values() if id == repository.id),
        )
        if (decision := self._decide(context, facts, delivery.guid, event, was_polling)) is None:
            return ROUTINE
        if decision.polls_commit:
            self._polling[delivery.guid] = repository.id, decision.polls_commit
        if decision.wait_seconds is not None:
            raise Later(decision.wait_seconds, decision.reason)
        return partial(apply, context, decision) if decision.actions else NoEffect(decision.outcome)

    def _decide(
        self, context: TriggerContext, facts: Facts, guid: str, event: payloads.RepositoryEvent, was_polling: bool
    ) -> Decision | None:
        now, repository_id = time.time(), context.repository.id
        result, interest = CheckResult.of(event, self._app.id), None
        if result:
            if not was_polling:
                interest = context.decide(
                    lambda known: checks.interest(known, result.sha, result.name, result.failed), facts
                )
            if instead := self._commits.get(repository_id, result.sha).coalesce(guid, result, interest, now):
                return instead
        decision = context.decide(lambda known: events.decide(known, event, self._app.id), facts)
        for sha, results in context.checks_read.items():
            self._commits.get(repository_id, sha).note_read(results, now)
        if result and interest:
            read = context.checks_read.get(result.sha)
            self._commits.get(repository_id, result.sha).note_decision(guid, result, read, now)
        return decision

    def _on_own_write(self, repository: Repository, key: str, remote_id: int) -> Effect:
        """A write that timed out can arrive long after it was repeated. This event is the only sign of the duplicate.

        If the outbox knows another object by the same key, it looks again and keeps only one of them.
        """
        with self._database.read() as session:
            row = outbox.find(session, key)
        if row is None or row.repo_key != repository.repo.key or row.remote_id == remote_id:
            return ROUTINE
        if not (row.settled or row.remote_id or row.failures):
            return ROUTINE  # the first try's own event, which came before GitHub's response

        def effect(session: Session) -> Outcome:
            row = outbox.find(session, key)
            if row is None or not row.settled or row.remote_id == remote_id:
                # A try that is in progress, or has just ended, may have looked already.
                raise Later(RECHECK_SECONDS, "waiting: the write is being sent")
            row.unclear, row.due_at = True, time.time()
            return Outcome("noted: a write arrived late")

        return effect

    def _on_access_gained(self, installation_id: int, names: Iterable[RepositoryName]) -> Effect:
        """Creates the labels, and sends what could not be sent while the App had no access."""
        repos = {each.id: self._app.repository(each.id, each.full_name, installation_id).repo for each in names}
        # The labels of many repositories take hours, so each repository first gets the one that people start with.
        kinds = sorted(built_in_kinds(), key=lambda kind: kind != "fix")

        def effect(session: Session) -> Outcome:
            for id in repos:
                sources.set_installation(session, id, installation_id)
            for kind, (id, repo) in product(kinds, repos.items()):
                outbox.put_once(session, repo, f"{id}:label:{kind}", PutLabel(loop=kind), Priority.CHORE)
            with_runs = {run.repo_key for run in sources.runs_of_installation(session, installation_id)}
            for key in with_runs | {repo.key for repo in repos.values()}:
                outbox.resume(session, key)
            more = "one more repository" if len(repos) == 1 else f"{len(repos)} more repositories"
            return Outcome(f"access to {more}")

        return effect

    def _on_access_lost(self, installation_id: int) -> Effect:
        """Stops the runs that could not publish. Asks GitHub which they are, since access may be back by now."""
        with self._database.read() as session:
            found = sources.runs_of_installation(session, installation_id)
        active = [run for run in found if Status(run.status).active]
        lost = [run.id for run in active if not self._has_access(Repo(key=run.repo_key, name=run.repo))]

        def effect(session: Session) -> Outcome:
            for run_id in lost:
                if source := sources.of_run(session, run_id):
                    report.withdraw(session, source, runs.load(session, run_id), messages.LOST_ACCESS)
            return Outcome(f"stopped {len(lost)} runs", explanation=messages.access_removed(len(lost)))

        return effect

    def _with_suspension(self, installation_id: int, effect: Effect) -> Effect:
        """Also records whether the installation is suspended now. It asks GitHub, since events arrive in any order."""
        suspension = ""
        with unless_missing():
            if (installation := self._app.installation(installation_id)).suspended_at:
                suspension = messages.suspended(installation.account.login)

        def recording(session: Session) -> Outcome:
            earlier = (
                col(DeliveryRow.state) == DeliveryState.SUSPENDED,
                col(DeliveryRow.installation_id) == installation_id,
            )
            session.exec(update(DeliveryRow).where(*earlier).values(state=DeliveryState.HANDLED, explanation=None))
            outcome = effect(session)
            return Outcome(outcome.summary, DeliveryState.SUSPENDED, suspension) if suspension else outcome

        return recording

    def _has_access(self, repo: Repo) -> bool:
        try:
            self._app.repository_for(repo).create_token({"metadata": "read"})
        except NotInstalled:
            return False
        return True

    def _on_renamed(self, event: payloads.RepositoryEvent) -> Effect:
        """Also handles a transfer. Two such events may arrive out of order, so the name is read from GitHub."""
        repository = self._app.repository_of(event)
        repo = Repo(key=repository.repo.key, name=repository.info().full_name)

        def effect(session: Session) -> Outcome:
            control.rename(session, repo)
            outbox.rename(session, repo)
            outbox.resume(session, repo.key)
            if event.installation:
                sources.set_installation(session, repository.id, event.installation.id)
            return Outcome(f"now {repo.name}")

        return effect
