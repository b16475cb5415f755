"""Passes stored deliveries to the handler. One transaction applies a delivery's effect and marks it done.

Most deliveries change nothing. They are read and marked done in batches, or each would cost a query and a disk sync.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog
from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, case, delete, func, insert, select
from sqlmodel import Session, SQLModel, update

from singular_bot.github.errors import GitHubError, NotInstalled
from singular_bot.github.payloads import STORED_EVENTS
from singular_bot.github.retries import Cause, Failure, Retries
from singular_bot.intake.delivery import About, Delivery, DeliveryRow, Effect, Handler, Later, NoEffect, describe
from singular_bot.intake.outcome import DeliveryState, Outcome
from singular_bot.threads import IsLeader, WorkerThreads, always_leader
from singular_engine.store import journal
from singular_engine.store.database import Database, is_outage

BATCH = 100
USUAL_BODY_BYTES = 64 * 1024  # a larger one is read only when its turn comes
IDLE_SECONDS = 30  # only a safety net: storing a delivery also wakes the backlog
YIELD_SECONDS = 1  # between two batches during a burst. GitHub waits ten seconds for its answer, and never retries
THREADS = 4  # repositories at once, so that one slow answer from GitHub delays only one repository

_TABLE = SQLModel.metadata.tables["deliveries"]
_row = _TABLE.columns
_FIRST = (
    select(
        *_row["number", "guid", "event", "repository_id", "received_at", "due_at", "failures", "failure"],
        case((func.length(_row.body) <= USUAL_BODY_BYTES, _row.body)).label("body"),
    )
    .where(_row.due_at.is_not(None), _row.repository_id.not_in(bindparam("busy", expanding=True)))
    .order_by(_row.due_at, _row.number)
    .limit(BATCH)
)
_MARK_DONE = update(_TABLE).where(_row.number == bindparam("which"), _row.due_at.is_not(None))
# SQLite joins half-empty pages after a delete, but not after an update that drops a body.
_TAKE_OUT = (
    delete(_TABLE)
    .where(_row.number.in_(bindparam("numbers", expanding=True)), _row.due_at.is_not(None))
    .returning(_row.number)
)
_PUT_BACK = insert(_TABLE)

log = structlog.get_logger()


@dataclass
class Pending:
    number: int
    guid: str
    event: str
    repository_id: int
    received_at: float
    due_at: float
    failures: int
    failure: object
    body: bytes | None
    about: About = field(default_factory=About)  # known once the body has been read
    without_effect: Outcome | None = None  # set if it changes nothing, so that a repeat after a crash does no harm

    def columns(self, outcome: Outcome) -> dict[str, object]:
        return self.about._asdict() | {
            "state": outcome.state.value,
            "outcome": outcome.summary,
            "explanation": outcome.explanation or None,
            "run_id": outcome.run_id,
            "issue": self.about.issue or outcome.issue,
        }

    def log(self, outcome: Outcome, run_id: object = None) -> None:
        level = logging.DEBUG if outcome.state is DeliveryState.ROUTINE else logging.INFO
        if logging.getLogger(__name__).isEnabledFor(level):  # structlog takes far longer to drop a line
            log.log(level, "delivery handled", run=run_id, delivery=self.guid, name=self.event, outcome=outcome.summary)


def _update_rows(connection: Connection, done: list[tuple[Pending, Outcome]]) -> None:
    rows = [{"which": each.number, "due_at": None, "body": None, **each.columns(outcome)} for each, outcome in done]
    connection.execute(_MARK_DONE, rows)


def _replace_rows(connection: Connection, done: list[tuple[Pending, Outcome]]) -> None:
    """Only with one writer at a time. Another's update of such a row would find it gone."""
    kept = ("number", "guid", "event", "repository_id", "received_at", "failures", "failure")
    rows = {each.number: {name: getattr(each, name) for name in kept} | each.columns(outcome) for each, outcome in done}
    if numbers := connection.scalars(_TAKE_OUT, {"numbers": [*rows]}).all():
        connection.execute(_PUT_BACK, [rows[number] for number in numbers])


class Backlog:
    """The stored deliveries that are due, taken in order, one at a time for each repository."""

    def __init__(self, database: Database, leads: IsLeader, in_burst: Callable[[], bool]) -> None:
        self._database, self._is_leader, self._in_burst = database, leads, in_burst
        self._changed = threading.Condition()
        self._due: list[Pending] = []
        self._busy: set[int] = set()  # repositories with a delivery being handled
        self._left_out: set[int] = set()  # those of them whose later deliveries a read has skipped
        self._finished: list[tuple[Pending, Outcome]] = []
        self._read_at = self._stale_at = 0.0
        self._closed = self._flush_is_due = False

    def wake(self) -> None:
        if self._stale_at:  # otherwise a read is already due, so a burst need not wait for the lock
            with self._changed:
                self._stale_at = 0
                self._changed.notify()

    def close(self) -> None:
        self._closed = True
        with self._changed:
            self._changed.notify_all()

    def take(self) -> Pending | None:
        """Waits for a delivery, which the caller must release. Returns None after `close`."""
        with self._changed:
            while not self._closed:
                for index, each in enumerate(self._due):
                    if each.repository_id not in self._busy:
                        self._busy.add(each.repository_id)
                        self._changed.notify()  # another thread now waits for new deliveries
                        return self._due.pop(index)
                if (wait := self._stale_at - time.monotonic()) > 0 and self._flush_is_due:
                    self.flush()
                elif wait > 0:
                    self._changed.wait(wait)
                elif self._in_burst() and time.monotonic() < self._read_at + YIELD_SECONDS:
                    self._changed.wait(YIELD_SECONDS / 5)  # the burst may end sooner
                else:
                    self._read()
        return None

    def release(self, delivery: Pending, handled: bool) -> None:
        """A delivery that was not handled keeps its place in the order, so the later ones are read again."""
        with self._changed:
            self._busy.discard(delivery.repository_id)
            if delivery.without_effect:
                self._finished.append((delivery, delivery.without_effect))
            if not handled:
                self._due = [each for each in self._due if each.repository_id != delivery.repository_id]
            if any(each.repository_id == delivery.repository_id for each in self._due):
                return
            if delivery.without_effect and delivery.repository_id not in self._left_out:
                self._flush_is_due = True  # and there is nothing new to read
            else:
                self._stale_at = 0

    def flush(self) -> None:
        """Marks the deliveries that were released without an effect as done."""
        with self._changed:
            self._flush_is_due &= bool(self._finished)
            if not self._finished:
                return
            with self._database.write_unlocked() as session:
                (_update_rows if self._database.shared else _replace_rows)(session.connection(), self._finished)
            done, self._finished, self._flush_is_due = self._finished, [], False
        for each, outcome in done:
            each.log(outcome)

    def body(self, delivery: Pending) -> bytes:
        if delivery.body is not None:
            return delivery.body
        with self._database.read() as session:
            return session.connection().scalar(select(_row.body).where(_row.number == delivery.number)) or b""

    def _read(self) -> None:
        self.flush()
        self._read_at, self._left_out = time.monotonic(), set(self._busy)
        self._stale_at = self._read_at + IDLE_SECONDS  # before the query, so that `wake` misses nothing stored after it
        try:
            with self._database.read() as session:
                leading = self._is_leader(session)
                rows = session.connection().execute(_FIRST, {"busy": [*self._busy]}).mappings().all() if leading else ()
        except Exception:
            self._stale_at = 0
            raise
        now, found = time.time(), [Pending(**row) for row in rows]
        due = [each for each in found if each.due_at <= now]
        self._due += due
        if len(due) < len(found):
            self._stale_at = min(self._stale_at, time.monotonic() + found[len(due)].due_at - now)
        elif len(due) == BATCH:
            self._stale_at = 0


class Inbox:
    def __init__(
        self,
        database: Database,
        handler: Handler,
        on_applied: Callable[[], None],
        backoff_seconds: float,
        leads: IsLeader = always_leader,
        in_burst: Callable[[], bool] = bool,
    ) -> None:
        self._backlog = Backlog(database, leads, in_burst)
        self._database = database
        self._handler = handler
        self._on_applied = on_applied
        self._backoff_seconds = backoff_seconds
        self._stopping = threading.Event()
        self._threads = WorkerThreads("inbox", THREADS, self._work)

    def start(self) -> None:
        self._threads.start()

    def wake(self) -> None:
        self._backlog.wake()

    def stop(self) -> None:
        """Does not wait for a slow handler. Its delivery is handled after the next start."""
        self._stopping.set()
        self._backlog.close()
        self._threads.join()

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                if row := self._backlog.take():
                    handled = False
                    try:
                        self._handle(row)
                        handled = True
                    finally:
                        self._backlog.release(row, handled)
            except Exception as error:
                if not is_outage(error):  # the host reports an outage
                    log.exception("inbox failed")
                self._stopping.wait(self._backoff_seconds)

    def _handle(self, row: Pending) -> None:
        try:
            effect = self._read(row)
            if self._stopping.is_set():
                return
            self._finish(row, effect)
        except Later as later:
            self._update(row, later.outcome, due_at=time.time() + later.seconds, failures=0, failure=None)
        except Exception as error:
            if is_outage(error):
                raise
            if not self._stopping.is_set():
                self._fail(row, error)

    def _read(self, row: Pending) -> Effect:
        try:
            event = STORED_EVENTS[row.event].model_validate_json(self._backlog.body(row))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            return NoEffect(Outcome(f"ignored: the payload is not understood at {place}", DeliveryState.IGNORED))
        row.about = describe(event)
        try:
            return self._handler(Delivery(row.guid, row.event, event, row.received_at))
        except NotInstalled as error:
            return NoEffect(Outcome(f"ignored: {error}", DeliveryState.NO_ACCESS, f"{error} Then ask again."))

    def _finish(self, row: Pending, effect: Effect) -> None:
        if isinstance(effect, NoEffect):
            row.without_effect = effect.outcome
            return
        self._backlog.flush()  # otherwise, after a crash, earlier deliveries would be handled after this one
        with self._database.write() as session:
            if not _change(session, row, due_at=None):  # another server became the leader, and has handled it
                return
            outcome = effect(session)
            done = update(DeliveryRow).where(_row.number == row.number)
            session.exec(done.values(body=None, **row.columns(outcome)))
            touched = journal.runs_noted(session)
        for run_id in touched or [None]:
            row.log(outcome, run_id)
        self._on_applied()

    def _fail(self, row: Pending, error: Exception) -> None:
        failure = Retries(self._backoff_seconds).delivery_failed(error, Failure.stored(row.failure), time.time())
        values: dict[str, object] = {"failure": failure.model_dump(mode="json"), "due_at": failure.next_try_at}
        state = DeliveryState.WAITING
        if failure.cause is not Cause.RATE_LIMITED:  # a rate limit is a wait, and says nothing about this delivery
            unexpected, failures = not isinstance(error, GitHubError), row.failures + 1
            log.warning(
                "delivery failed", delivery=row.guid, failures=failures, cause=failure.message, exc_info=unexpected
            )
            state, values["failures"] = DeliveryState.FAILING, failures
        if failure.next_try_at is None:
            state, values["body"] = DeliveryState.GIVEN_UP, None
        outcome = Outcome(f"{state}: {failure.message}", state)
        if state is DeliveryState.GIVEN_UP:
            row.log(outcome)
        self._update(row, outcome, **values)

    def _update(self, row: Pending, outcome: Outcome, **values: object) -> None:
        with self._database.write() as session:
            _change(session, row, **row.columns(outcome), **values)


def _change(session: Session, row: Pending, **values: object) -> bool:
    """False, with nothing changed, when the delivery is done already."""
    pending = update(DeliveryRow).where(_row.number == row.number, _row.due_at.is_not(None))
    return bool(session.exec(pending.values(**values)).rowcount)
