"""Sends the outbox, one write at a time, at a pace that GitHub accepts."""

import time
from collections import defaultdict, deque

import structlog
from sqlmodel import Session, col, func, or_, select

from singular_bot.github.app import GitHubApp
from singular_bot.github.errors import RateLimited, Unavailable
from singular_bot.lead import Leads, alone
from singular_bot.reports import outbox
from singular_bot.reports.outbox import OutboxRow, Priority
from singular_bot.reports.writes import Dispatch, Sent
from singular_engine.errors import SingularError
from singular_engine.model.run import Repo
from singular_engine.store import hosts, runs
from singular_engine.store.database import Database

HOUR = 3600
SPARE_WRITES = 250  # of GitHub's 500 an hour; past these, progress and chores leave the rest to replies and outcomes
PROGRESS_INTERVALS = 10  # between two reports of progress in one place
LONGEST_BACKOFF = 120

log = structlog.get_logger()


class Sender:
    def __init__(
        self,
        app: GitHubApp,
        database: Database,
        interval: float,
        spare_writes: int = SPARE_WRITES,
        leads: Leads = alone,
    ) -> None:
        self._leads = leads
        self._app = app
        self._database = database
        self._interval = interval
        self._quiet_until: dict[str, float] = {}  # by account
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=spare_writes))

    def send_next(self) -> float | None:
        """Sends the most urgent write that may go. Returns the seconds until the next look, or None if none is owed."""
        with self._database.read() as session:
            if (row := self._next(session, time.time())) is None:
                return self._pause(session, time.time())
        with self._database.jot() as session:
            if not self._leads(session) or (row := session.get(OutboxRow, row.number)) is None:
                return None
            unclear, row.unclear = row.unclear, True
            said = log.bind(
                run=outbox.run_behind(session, row), write=row.write.get("kind"), repo=row.repo, key=row.key
            )
        result: Sent | Exception
        try:
            repository = self._app.repository_for(Repo(key=row.repo_key, name=row.repo))
            result = row.wish.send(Dispatch(self._app, repository, row.key, row.remote_id, unclear))
        except Exception as error:
            result = error
            said.warning("write failed", error=str(error), exc_info=not isinstance(error, SingularError))
        else:  # GitHub has it, whatever becomes of our record
            said.info("wrote to GitHub", id=result.remote_id, url=result.url)
        now = time.time()
        self._recent[row.account].append(now)
        self._quiet_until[row.account] = now + self._interval
        with self._database.write() as session:
            self._record(session, row, result, now)
            overtaken = not self._leads(session)
        if overtaken:
            self._database.announce(hosts.CHANGES)
        return 0

    def _next(self, session: Session, now: float) -> OutboxRow | None:
        quiet = [account for account, until in self._quiet_until.items() if until > now]
        thrifty = [name for name, times in self._recent.items() if len(times) == times.maxlen and times[0] > now - HOUR]
        priority, account = col(OutboxRow.priority), col(OutboxRow.account)
        sendable = select(OutboxRow).where(
            col(OutboxRow.due_at) <= now,
            account.not_in(quiet),
            or_(priority < Priority.PROGRESS, account.not_in(thrifty)),
            or_(priority != Priority.PROGRESS, col(OutboxRow.sent_at) <= now - PROGRESS_INTERVALS * self._interval),
        )
        return session.exec(sendable.order_by(priority, col(OutboxRow.number)).limit(1)).first()

    def _pause(self, session: Session, now: float) -> float | None:
        due = session.exec(select(func.min(OutboxRow.due_at))).one()
        if due is None:
            return None
        if due > now:
            return due - now
        return min([until - now for until in self._quiet_until.values() if until > now] + [max(self._interval, 0.1)])

    def _record(self, session: Session, tried: OutboxRow, result: Sent | Exception, now: float) -> None:
        row = outbox.find(session, tried.key)
        if row is None:
            return
        if not self._leads(session) or row.sent_at != tried.sent_at:
            # We were frozen or cut off, and this write may have doubled or undone the new leader's. It looks again.
            row.unclear, row.due_at = True, row.due_at or now
            return
        if isinstance(result, Sent):
            row.remote_id, row.url, row.sent_at = result.remote_id, result.url, now
            row.unclear, row.failures, row.error = False, 0, None
        elif isinstance(result, SingularError) and not isinstance(result, Unavailable | RateLimited):
            row.error = str(result)
        else:
            row.failures += 1
            backoff = min(2.0 ** min(row.failures - 1, 20) * max(self._interval, 0.1), LONGEST_BACKOFF)
            row.due_at = now + backoff
            if isinstance(result, RateLimited):
                row.due_at = self._quiet_until[row.account] = now + max(result.retry_after, backoff)
            return
        if row.write == tried.write:  # or else a newer wish came meanwhile, and is still owed
            row.due_at = None
            if row.run_id:
                runs.row(session, row.run_id).changed = True
