"""Sends the outbox, one write at a time for each account, at a pace that GitHub accepts."""

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam
from sqlmodel import Session, col, func, or_, select

from singular_bot.github.app import GitHubApp
from singular_bot.github.retries import HOUR, Cause, Failure
from singular_bot.reports import outbox
from singular_bot.reports.outbox import OutboxRow, Priority
from singular_bot.reports.writes import PutPull, Sent, WriteContext
from singular_bot.threads import IsLeader, always_leader
from singular_engine import control, runs
from singular_engine.errors import SingularError
from singular_engine.model.run import Reason, Repo
from singular_engine.store import hosts, ledger
from singular_engine.store.database import Database

SPARE_WRITES = 250  # of GitHub's 500 an hour; after these, only replies and outcomes are sent
CHORE_WRITES = 100  # of those; after these, labels wait too, so that they never hold back a run's progress
PROGRESS_INTERVALS = 10  # between two progress updates of one comment or check

_GITHUBS_OWN = (Cause.OUTAGE, Cause.UNAVAILABLE, Cause.RATE_LIMITED)
_priority, _account = col(OutboxRow.priority), col(OutboxRow.account)
_NEXT = (
    select(OutboxRow)
    .where(
        col(OutboxRow.due_at) <= bindparam("now"),
        _account.not_in(bindparam("paused", expanding=True)),
        col(OutboxRow.repo_key).not_in(bindparam("sending", expanding=True)),
        or_(_priority < Priority.PROGRESS, _account.not_in(bindparam("urgent_only", expanding=True))),
        or_(_priority < Priority.CHORE, _account.not_in(bindparam("no_chores", expanding=True))),
        or_(_priority != Priority.PROGRESS, col(OutboxRow.sent_at) <= bindparam("progress_before")),
    )
    .order_by(_priority, col(OutboxRow.number))
    .limit(1)
)
_FIRST_DUE = select(func.min(OutboxRow.due_at))

log = structlog.get_logger()


@dataclass(frozen=True)
class Claim:
    """A write that is reserved for sending. No other write of its account is claimed until `Sender.send` ends."""

    row: OutboxRow
    unclear: bool  # whether an earlier try may have reached GitHub


class Sender:
    """One thread at a time may claim, and any number may send."""

    def __init__(
        self,
        app: GitHubApp,
        database: Database,
        interval: float,
        spare_writes: int = SPARE_WRITES,
        leads: IsLeader = always_leader,
    ) -> None:
        self._is_leader = leads
        self._app = app
        self._database = database
        self._interval = interval
        self._lock = threading.Lock()  # guards the fields below, which are all keyed by account
        self._sending: dict[str, str] = {}  # the repository, which may change owners meanwhile
        self._paused_until: dict[str, float] = {}
        self._urgent_only_until: dict[str, float] = {}
        self._no_chores_until: dict[str, float] = {}
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=spare_writes))

    def claim(self) -> Claim | float | None:
        """The most urgent write that can be sent, or the seconds until the next look, or None if none is waiting."""
        # The snapshot is taken under the lock, or it could still show as waiting a write that has just been sent.
        with self._lock, self._database.read() as session:
            if not self._is_leader(session):
                return None
            if (due := session.exec(_FIRST_DUE).one()) is None:
                return None
            if (row := self._next(session, time.time())) is None:
                return self._pause(due, time.time())
        with self._database.write_unlocked() as session:
            if not self._is_leader(session) or (row := session.get(OutboxRow, row.number)) is None:
                return None
            if _is_abandoned(session, row):
                row.write = row.write | {"abandoned": True}
            claim = Claim(row, row.unclear)
            row.unclear = True
        with self._lock:
            self._sending[row.account] = row.repo_key
        return claim

    def send(self, claim: Claim) -> None:
        row, tried = claim.row, self._try(claim)
        now, pause = time.time(), self._interval
        result = tried if isinstance(tried, Sent) else self._failure(row, tried, now)
        if isinstance(result, Failure) and result.cause is Cause.RATE_LIMITED and result.next_try_at:
            pause = result.next_try_at - now
        try:
            with self._database.write_repository(row.repo_key) as session:
                self._record(session, row, result, now)
                lost_lead = not self._is_leader(session)
        finally:
            self._release(row.account, now, pause)
        if lost_lead:
            self._database.announce(hosts.CHANGES)

    def _try(self, claim: Claim) -> Sent | Exception:
        row = claim.row
        logger = log.bind(run=row.about_run_id, write=row.write.get("kind"), repo=row.repo, key=row.key)
        try:
            repository = self._app.repository_for(Repo(key=row.repo_key, name=row.repo))
            sent = row.desired.send(WriteContext(self._app, repository, row.key, row.remote_id, claim.unclear))
        except Exception as error:
            logger.warning("write failed", error=str(error), exc_info=not isinstance(error, SingularError))
            return error
        logger.info("wrote to GitHub", id=sent.remote_id, url=sent.url)  # logged now, in case recording it fails
        return sent

    def _failure(self, row: OutboxRow, error: Exception, now: float) -> Failure:
        return self._app.retries.write_failed(error, Failure.stored(row.failure), now, awaited=row.run_id is not None)

    def _release(self, account: str, now: float, pause: float) -> None:
        with self._lock:
            del self._sending[account]
            self._paused_until[account] = now + pause
            recent = self._recent[account]
            recent.append(now)
            if len(recent) == recent.maxlen:
                self._urgent_only_until[account] = recent[0] + HOUR
            if len(recent) >= CHORE_WRITES:
                self._no_chores_until[account] = recent[-CHORE_WRITES] + HOUR

    def _next(self, session: Session, now: float) -> OutboxRow | None:
        self._paused_until = _unexpired(now, self._paused_until)
        self._urgent_only_until = _unexpired(now, self._urgent_only_until)
        self._no_chores_until = _unexpired(now, self._no_chores_until)
        values = {
            "now": now,
            "paused": [*self._paused_until, *self._sending],
            "sending": [*self._sending.values()],
            "urgent_only": [*self._urgent_only_until],
            "no_chores": [*self._no_chores_until],
            "progress_before": now - PROGRESS_INTERVALS * self._interval,
        }
        return session.exec(_NEXT, params=values).first()

    def _pause(self, due: float, now: float) -> float:
        if due > now:
            return due - now
        return min([until - now for until in self._paused_until.values() if until > now] + [max(self._interval, 0.1)])

    def _record(self, session: Session, tried: OutboxRow, result: Sent | Failure, now: float) -> None:
        row = outbox.find(session, tried.key)
        if row is None:
            return
        if not self._is_leader(session) or row.sent_at != tried.sent_at:
            # This host was paused or disconnected, and may have repeated or undone the new leader's write. Check again.
            row.unclear, row.due_at = True, row.due_at or now
            return
        if isinstance(result, Sent):
            row.remote_id, row.url, row.sent_at = result.remote_id, result.url, now
            row.unclear, row.failures, row.failure, row.error = False, 0, None, None
        elif result.next_try_at is None:
            row.failure = result.model_dump(mode="json") if row.write == tried.write else None
            row.error, row.sent_at = _final_error(result), now
        else:
            row.failures, row.failure, row.due_at = row.failures + 1, result.model_dump(mode="json"), result.next_try_at
            if row.run_id:
                reason = Reason.OUTAGE if result.cause in _GITHUBS_OWN else Reason.BACKOFF
                control.delay_delivery(session, row.run_id, reason, f"{_sentence(result)} Singular keeps trying.")
            return
        if row.write == tried.write:  # otherwise the desired state changed meanwhile, and must still be sent
            row.due_at = row.queued_at = None
            if row.run_id:
                ledger.run_row(session, row.run_id).changed = True


def _is_abandoned(session: Session, row: OutboxRow) -> bool:
    """The run was stopped while its pull request could not be opened."""
    if not (row.failures and row.run_id and isinstance(row.desired, PutPull)):
        return False
    return not runs.load(session, row.run_id).awaits_delivery


def _sentence(failure: Failure) -> str:
    if failure.cause is Cause.INTERNAL:
        return f"An internal error ({failure.message}) stopped a write to GitHub."
    return failure.message


def _final_error(failure: Failure) -> str:
    if failure.cause in (*_GITHUBS_OWN, Cause.INTERNAL):
        return f"{_sentence(failure)} Singular gave up after {failure.tries} tries."
    return failure.message


def _unexpired(now: float, times: dict[str, float]) -> dict[str, float]:
    return {account: until for account, until in times.items() if until > now}
