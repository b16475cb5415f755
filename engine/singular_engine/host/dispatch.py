"""Advances each due task until it starts an attempt, waits or stops. One transaction, and no other I/O."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, or_, select

from singular_engine.config.settings import Settings
from singular_engine.graph import storage
from singular_engine.graph.results import cycle_plan, delegate, record_progress
from singular_engine.graph.scheduler import LOCKS_FILES
from singular_engine.host.recovery import quarantine_task
from singular_engine.model.events import Moved, Stopped
from singular_engine.model.graph import WaitReason
from singular_engine.model.host import Presence
from singular_engine.model.run import GOAL_TASK, Reason, RunSpec, Status, TaskKind
from singular_engine.model.step_descriptions import activity
from singular_engine.model.step_requests import PAID_STEPS, Prepare, StepRequest
from singular_engine.policy.advance import advance
from singular_engine.policy.budget import dollars_left, reserve
from singular_engine.policy.facts import Action, Cancel, Delegate, Facts, Limits, NewEntry, Start, Wait
from singular_engine.policy.history import History
from singular_engine.policy.scope import out_of_scope
from singular_engine.store import hosts, journal, ledger
from singular_engine.store.database import is_outage, lock_daily_caps
from singular_engine.store.hosts import Fleet
from singular_engine.store.tables import AttemptRow, GraphRow, HostRow, PauseRow, RunRow, ShareRow, TaskRow

_WOKEN = select(TaskRow).where(col(TaskRow.wake_at) <= bindparam("now")).order_by(col(TaskRow.wake_at))
_GRAPHS_DUE = select(GraphRow.run_id).where(col(GraphRow.due).is_(True), col(GraphRow.delegated).is_(True))
_WAITING = col(TaskRow.queued_at) > 0
_ANY_WAITING = select(TaskRow.id).where(_WAITING).limit(1)
_ANYTHING_TO_DO = select(or_(_WOKEN.order_by(None).exists(), _ANY_WAITING.exists(), _GRAPHS_DUE.exists()))
_NEXT_WAKE = select(func.min(TaskRow.wake_at))
_WOKEN_MIDWAY = (
    select(TaskRow.run_id, TaskRow.id, RunRow.repo_key)
    .join(RunRow)
    .where(col(TaskRow.wake_at) <= bindparam("now"), col(TaskRow.host).is_not(None), col(TaskRow.reason).is_(None))
    .limit(20)
)
_PAUSED = select(PauseRow.provider, PauseRow.until).where(PauseRow.until > bindparam("now"))
_AT_DAILY_CAP = (
    select(RunRow.created_at, TaskRow.run_id, TaskRow.id, RunRow.repo_key)
    .join(RunRow)
    .where(col(TaskRow.wake_at) > 0, TaskRow.reason == Reason.DAILY_CAP)
)


TaskKey = tuple[str, ...]  # the ids of a run and of one of its tasks


class TaskAdvanceError(Exception):
    """The transaction must be rolled back, and repeated with a task quarantined. The arguments are that task's key."""


class NeedsWriteLockError(Exception):
    """The transaction affects other repositories, so it must be rolled back and repeated under the write lock."""


@dataclass
class Effects:
    """What to do after the transaction commits. If the host crashes first, recovery finds all of it again."""

    started: list[AttemptRow] = field(default_factory=list)
    cancelled: list[AttemptRow] = field(default_factory=list)
    changed: bool = False
    waiting: bool = False  # a task did not start its next attempt, and may need a timer or cleanup


class Dispatcher:
    def __init__(
        self, session: Session, settings: Settings, hold: WaitReason | None, poisoned: Collection[TaskKey]
    ) -> None:
        """`hold` stops graphs from starting anything. Tasks in `poisoned` are quarantined and not advanced."""
        self._session, self._settings, self._hold, self._poisoned = session, settings, hold, poisoned
        self._fleet, self._effects = Fleet.of(session), Effects()
        self._repository_only = self._in_slot = False

    def note_disk(self, host_id: str, full: bool) -> None:
        if (host := self._fleet.hosts.get(host_id)) and host.disk_full != full:
            host.disk_full = full
            hosts.wake_queue(self._session)

    def run_in_slot(self, task: TaskRow, freed_budget: bool, disk_full: bool) -> Effects:
        """Advances only a task that has just finished an attempt. For that, its repository's lock is enough.

        The task keeps its slot or frees it, so no host gets too many attempts, whatever other repositories do.
        """
        host = self._fleet.hosts.get(task.host or "")
        if not host or host.id not in self._fleet.keeping or host.disk_full != disk_full:
            raise NeedsWriteLockError
        if freed_budget and self._session.exec(_AT_DAILY_CAP.limit(1)).first():
            raise NeedsWriteLockError
        self._in_slot = True
        return self.run_alone(task)

    def run_alone(self, task: TaskRow) -> Effects:
        """Advances one task under its repository's lock. It may stop, cancel or wait, but cannot take a new slot."""
        self._repository_only = True
        self._isolating_errors(task, self._advance_task)
        return self._effects

    def run(self, first: TaskRow | None, freed_budget: bool = False) -> Effects:
        """`first` has just finished an attempt, and keeps its slot. Tasks that wait for a slot come next."""
        session = self._session
        if first:
            self._isolating_errors(first, self._advance_task)
        if freed_budget:
            self._advance_at_daily_cap()
        while _anything_to_do(session):
            while task := next_queued_task(session, self._fleet):
                self._isolating_errors(task, self._advance_task)
            for run_id in session.exec(_GRAPHS_DUE).all():
                self._isolating_errors(session.get_one(TaskRow, (run_id, GOAL_TASK)), self._cycle)
            # A task that has just got an entry from the scheduler is due immediately.
            if not (tasks := session.exec(_WOKEN, params={"now": time.time()}).all()):
                break
            for task in tasks:
                self._isolating_errors(task, self._advance_task)
        return self._effects

    def _advance_at_daily_cap(self) -> None:
        """Oldest run first. Once a task must still wait, those behind it at the same cap are not tried."""
        session, settings, full = self._session, self._settings, set()
        for _, run_id, task_id, repo_key in sorted(session.exec(_AT_DAILY_CAP)):
            if repo_key not in full:
                self._isolating_errors(task := session.get_one(TaskRow, (run_id, task_id)), self._advance_task)
                if task.reason == Reason.DAILY_CAP:
                    used = ledger.spent_or_reserved(session, time.time())
                    if _left_today(settings, used, repo_key) == _left_for_all(settings, used):
                        return
                    full.add(repo_key)

    def _isolating_errors(self, task: TaskRow, step: Callable[[RunRow, TaskRow], None]) -> None:
        self._effects.changed = True
        task_key = (task.run_id, task.id)
        try:
            run = ledger.run_row(self._session, task.run_id)
            if task_key in self._poisoned:
                quarantine_task(self._session, run, task)
                self._effects.waiting = True
            else:
                step(run, task)
            self._session.flush()
        except Exception as error:
            if is_outage(error) or isinstance(error, NeedsWriteLockError):
                raise
            raise TaskAdvanceError(*task_key) from error

    def _cycle(self, run: RunRow, _root: TaskRow) -> None:
        graph = self._session.get_one(GraphRow, run.id)
        cycle_plan(self._session, self._settings, run, graph, self._fleet.slots, self._hold)

    def _advance_task(self, run: RunRow, task: TaskRow) -> None:
        session, now = self._session, time.time()
        spec, graph = RunSpec.model_validate(task.spec or run.spec), session.get(GraphRow, run.id)
        # An aborted run has stopped only once all of its tasks have.
        ending = graph and not graph.delegated and task.id == run.root
        others_running = ending and session.exec(select(AttemptRow.id).where(AttemptRow.run_id == run.id)).first()
        place, history = self._fleet.place(task.host), ledger.history(session, run.id, task.id)
        no_slot = None if place else self._fleet.wait_message(task.host)
        facts = Facts(
            spec,
            history,
            now,
            in_flight=task.attempt_id is not None or bool(others_running),
            limits=_limits(session, self._settings, now, run, graph, no_slot),
            leased=_locked_paths(session, task, spec, history),
        )
        queued_at, task.wake_at, task.queued_at = task.queued_at, None, None
        while isinstance(action := self._or_move(advance(facts), task, place), NewEntry | Moved):
            entry = ledger.append(session, run, action, task_id=task.id)
            facts = replace(facts, history=History((*facts.history.events, entry)))
            task.needs_cleanup = isinstance(action, Stopped) and action.status.finished
        budget_usd = dollars_left(facts)
        if isinstance(action, Start) and action.step_request.step in PAID_STEPS:
            reserved = self._reserve(run, facts)
            action, budget_usd = (reserved, 0) if isinstance(reserved, Wait) else (action, reserved)
        if self._repository_only and self._affects_others(action):
            raise NeedsWriteLockError
        # Under a repository's lock, a graph is left for the reconciler's next pass.
        self._effects.waiting |= not isinstance(action, Start) or (self._repository_only and graph is not None)
        match action:
            case Cancel() if task.attempt_id:
                attempt = session.get_one(AttemptRow, task.attempt_id)
                attempt.cancelled = True
                self._effects.cancelled.append(attempt)
            case Start(request):
                if queued_at or isinstance(request, Prepare):
                    session.merge(ShareRow(repo_key=run.repo_key, served_at=now))
                self._start(task, request, budget_usd, now)
                ledger.show(run, task, *activity(request, facts.history.turns + 1))
            case Wait(reason, message, until, pauses):
                if reason and reason != task.reason:
                    journal.note(session, "waiting", run=run.id, task=task.id, reason=reason, message=message)
                task.wake_at = until
                task.queued_at = (queued_at or now) if reason is Reason.CAPACITY else None
                status = {None: Status.RUNNING, Reason.AWAITING_CI: Status.VERIFYING}.get(reason, Status.QUEUED)
                ledger.show(run, task, status, message, reason)
                if pauses and until:
                    session.merge(PauseRow(provider=pauses, until=max(until, facts.limits.paused.get(pauses, 0))))
            case Delegate(nodes):
                delegate(session, run, spec, facts.history, nodes)
        if graph and task.spec:
            record_progress(session, graph, task, spec, facts.history)
            if not graph.delegated and run.id != storage.TASK_FILE_RUN:  # which has no root task
                session.get_one(TaskRow, (run.id, run.root)).wake_at = now

    def _reserve(self, run: RunRow, facts: Facts) -> float | Wait:
        """The turn's budget. Its attempt's row is the reservation."""
        if self._repository_only:
            lock_daily_caps(self._session)
        used = ledger.spent_or_reserved(self._session, facts.now)
        return reserve(facts, _left_today(self._settings, used, run.repo_key), self._fleet.slots)

    def _affects_others(self, action: Action | None) -> bool:
        """A wait for the daily caps counts, so that it cannot overlap the end of the turn that should wake it."""
        if isinstance(action, Wait):
            return bool(action.pauses) or action.reason is Reason.DAILY_CAP
        return isinstance(action, Start) and not self._in_slot

    def _or_move(self, action: Action | None, task: TaskRow, place: str | None) -> Action | Moved | None:
        """If the task is about to start on a different host, returns `Moved`, so that the policy decides again."""
        if not isinstance(action, Start) or task.host == place:
            return action
        previous, task.host = task.host, place
        if previous is None:
            return action
        return Moved(lost=previous in self._fleet.hosts and self._fleet.hosts[previous].presence == Presence.LOST)

    def _start(self, task: TaskRow, request: StepRequest, budget_usd: float, now: float) -> None:
        assert task.host, "the policy starts nothing without a place"
        attempt = AttemptRow(
            id=f"{request.step}-{secrets.token_hex(6)}",
            run_id=task.run_id,
            task_id=task.id,
            host=task.host,
            step_request=request.model_dump(mode="json"),
            budget_usd=budget_usd,
            created_at=now,
        )
        self._session.add(attempt)
        task.attempt_id, task.needs_cleanup = attempt.id, False
        self._fleet.busy[attempt.host] += 1
        self._effects.started.append(attempt)
        journal.note(
            self._session, "attempt started", run=task.run_id, task=task.id, attempt=attempt.id, host=task.host
        )


def due(session: Session, host_id: str, disk_full: bool) -> bool:
    """Whether a dispatch would change anything. This check does not take the write lock, which all hosts share."""
    if (host := session.get(HostRow, host_id)) and host.disk_full != disk_full:
        return True
    return _anything_to_do(session) and bool(
        ((wake_at := next_wake(session)) and wake_at <= time.time())
        or next_queued_task(session, Fleet.of(session))
        or session.exec(_GRAPHS_DUE).first()
    )


def _anything_to_do(session: Session) -> bool:
    """One statement for the usual answer: no task is due or waits for a slot, and no graph is due."""
    return bool(session.exec(_ANYTHING_TO_DO, params={"now": time.time()}).one())


def woken_midway(session: Session) -> list[tuple[str, str, str]]:
    """The run, id and repository of some due tasks that have begun their work. Most of these only stop or cancel."""
    return list(session.exec(_WOKEN_MIDWAY, params={"now": time.time()}))


def next_wake(session: Session) -> float | None:
    return session.exec(_NEXT_WAKE).one()


def _limits(
    session: Session, settings: Settings, now: float, run: RunRow, graph: GraphRow | None, no_slot: str | None
) -> Limits:
    ceiling = math.inf if run.ceiling_usd is None else run.ceiling_usd
    if run.id != storage.TASK_FILE_RUN and graph:
        ceiling = min(ceiling, settings.max_run_usd)
    return Limits(
        run_usd=settings.max_run_usd,
        left_today_usd=_left_today(settings, ledger.spent_on(session, now), run.repo_key),
        no_slot=no_slot,
        backoff_seconds=settings.backoff_seconds,
        shared_usd=ceiling - run.cost_usd,
        stopped=graph is not None and graph.stopped,
        paused=dict(session.exec(_PAUSED, params={"now": now}).all()),
    )


def _left_today(settings: Settings, used: Mapping[str, float], repo_key: str) -> float:
    """Rounded, or the error of a sum of floats would start a turn with a budget of almost nothing."""
    return min(_left_for_all(settings, used), round(settings.max_repo_daily_usd - used.get(repo_key, 0), 6))


def _left_for_all(settings: Settings, used: Mapping[str, float]) -> float:
    return round(settings.max_daily_usd - sum(used.values()), 6)


def _locked_paths(session: Session, task: TaskRow, spec: RunSpec, history: History) -> tuple[str, ...]:
    """The paths that other tasks have locked. They are needed only after an edit outside the task's scope."""
    changes = history.candidate.changes if history.candidate and spec.task_kind is TaskKind.WORK else ()
    if not out_of_scope((change.path for change in changes), spec.scope, ()):
        return ()
    others = (row for row in storage.task_rows(session, task.run_id, *LOCKS_FILES) if row.id != task.id)
    return tuple(path for row in others for path in (*(storage.definition_of(row).owned or ("",)), *row.added_paths))


def next_queued_task(session: Session, fleet: Fleet) -> TaskRow | None:
    """The next task to get a slot: from the repository that uses the fewest, then the one served longest ago."""
    if not (free := fleet.free) or not session.exec(_ANY_WAITING).first():
        return None
    host, repo = col(TaskRow.host), col(RunRow.repo_key)
    held = select(repo, func.count().label("slots")).join(AttemptRow).group_by(repo).subquery()
    queue = (
        select(TaskRow)
        .join(RunRow)
        .outerjoin(held, held.c.repo_key == repo)
        .outerjoin(ShareRow, col(ShareRow.repo_key) == repo)
        .where(_WAITING, or_(host.is_(None), host.in_(free), host.not_in(fleet.keeping)))
        .order_by(func.coalesce(held.c.slots, 0), func.coalesce(ShareRow.served_at, 0), col(TaskRow.queued_at))
    )
    return session.exec(queue.limit(1)).first()
