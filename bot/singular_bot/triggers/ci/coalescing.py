"""Coalesces the check events of a commit, so that requests to GitHub follow commits and not jobs.

To decide on one event, all the commit's checks are read. Most events cannot change that decision, and are dropped
here. This state is only in memory: without it, an event costs another read and nothing is lost.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from singular_bot.github import payloads
from singular_bot.triggers.ci.results import CheckId, Results
from singular_bot.triggers.decisions.actions import Decision, ignore, wait
from singular_bot.triggers.decisions.checks import Interest

MAX_COMMITS = 256
TRUSTED_SECONDS = 600  # after this, the checks are read again, in case an event was lost
STAGED_READS = 2  # after these, the commit's jobs seem to be created in stages
NEXT_STAGE_SECONDS = 5  # from the end of one stage to the creation of the next one's jobs
FREE_READS = 5  # after these, each read of a commit must wait twice as long as the one before
LONGEST_GAP_SECONDS = 60


@dataclass(frozen=True)
class CheckResult:
    """What one event says: a check or a commit status has finished."""

    sha: str
    id: CheckId
    name: str
    conclusion: str | None
    failed: bool

    @classmethod
    def of(cls, event: payloads.Event, app_id: int) -> "CheckResult | None":
        match event:
            case payloads.CheckRunEvent(action="completed", check_run=check) if check.app.id != app_id:
                return cls(check.head_sha, check.id, check.name, check.conclusion, check.failed)
            case payloads.StatusEvent(finished=True):
                return cls(event.sha, event.context, event.context, event.state, event.failed)
        return None


@dataclass
class CommitChecks:
    """A commit's checks as they were last read, and what its events have said since."""

    _running: dict[CheckId, str] = field(default_factory=dict)  # the names of those that count
    _started: set[CheckId] = field(default_factory=set)  # created since that read, and not finished
    _finished: set[CheckId] = field(default_factory=set)  # the event of a job's start can come after that of its end
    _failing: set[str] = field(default_factory=set)
    _read_at: float = 0
    _reported: set[CheckId] = field(default_factory=set)  # GitHub's list can lag behind its events
    _decided: dict[CheckId, str | None] = field(default_factory=dict)  # the conclusions that a decision has seen
    _deciders: set[str] = field(default_factory=set)  # deliveries that may come back to finish their decision
    _held: dict[str, bool] = field(default_factory=dict)  # postponed deliveries, and whether their check failed
    _covered: set[str] = field(default_factory=set)  # postponed deliveries that another has decided for
    _decided_at: float = 0
    _reported_at: float = 0
    _watcher: str | None = None  # a postponed delivery that reads the checks if a started job keeps the others waiting

    def note_start(self, check: CheckId) -> None:
        """Only a read shows whether a job counts. So an ordinary commit does not wait for one that it has not read."""
        if len(self._deciders) >= STAGED_READS and check not in self._finished:
            self._started.add(check)

    def coalesce(self, guid: str, result: CheckResult, interest: Interest | None, now: float) -> Decision | None:
        """Notes an event. Returns what to do instead of reading the checks, or None if it needs its own decision."""
        if guid in self._deciders:  # it has been noted, and its check may have been started again since
            return None
        if guid == self._watcher or self._watcher in self._covered:
            self._watcher = None
        if self._decided.get(result.id) != result.conclusion:  # an App can change a check's result, and change it back
            self._decided.pop(result.id, None)
        self._reported_at = self._reported_at if guid in self._held else now
        was_running, was_failing = self._running.pop(result.id, None) is not None, result.name in self._failing
        was_awaited = was_running or result.id in self._started
        self._started.discard(result.id)
        self._reported.add(result.id)
        self._finished.add(result.id)
        if not result.failed:
            self._failing.discard(result.name)
        elif was_running:  # and so it counts
            self._failing.add(result.name)

        running, fresh = set(self._running.values()), now - self._read_at < TRUSTED_SECONDS
        if interest is None:
            return None
        ends_a_wait = any(result.name in jobs and running.isdisjoint(jobs) for jobs in interest.jobs)
        ends_failure = was_failing and not self._failing
        is_last = was_awaited and not (running or self._started)
        if is_last and len(self._deciders) < STAGED_READS:
            return None
        if is_last and not (ends_a_wait or ends_failure):
            self._held[guid] = result.failed
            return wait("another job may be about to start", NEXT_STAGE_SECONDS)
        if guid in self._covered or (fresh and result.id in self._decided):
            return ignore("this result has been read already")
        if fresh and (interest.polled or not result.failed) and not (ends_a_wait or ends_failure):
            if running or (self._started and self._watcher):
                return ignore("other checks are running")
            if self._failing and not (interest.polled or interest.watched):
                return ignore("other checks still fail")
            if self._started and now - self._reported_at < LONGEST_GAP_SECONDS:  # it may not count, and never end
                self._watcher, self._held[guid] = guid, result.failed
                return wait("other checks are running", NEXT_STAGE_SECONDS)
        if (left := self._next_read_at - now) <= 0:
            return None
        self._held[guid] = result.failed
        return wait("the commit's checks were read just now", left)

    def note_read(self, results: Results, now: float) -> None:
        self._running = {id: name for id, name in results.running.items() if id not in self._reported}
        self._failing, self._read_at = results.failing, now
        self._reported &= results.running.keys()
        self._started.clear()
        self._decided = {id: seen for id, seen in self._decided.items() if id not in results.running}  # run again
        self._finished |= {each.id for each in results.checks if each.finished}

    def note_decision(self, guid: str, result: CheckResult, results: Results | None, now: float) -> None:
        """A failure and a pass lead to different decisions, so one covers the other only if the commit still fails."""
        if guid not in self._deciders:
            self._deciders.add(guid)
            self._decided_at = now
        kinds = {result.failed, False} if results and results.failed else {result.failed}
        self._covered |= {each for each, failed in self._held.items() if failed in kinds}
        self._held = {each: failed for each, failed in self._held.items() if failed not in kinds}
        listed = results.checks if results else ()
        self._decided |= {each.id: each.conclusion for each in listed if each.finished and each.failed in kinds}

    @property
    def _next_read_at(self) -> float:
        extra = len(self._deciders) - FREE_READS
        return self._decided_at + min(2.0 ** min(extra, 10), LONGEST_GAP_SECONDS) if extra >= 0 else 0


class RecentCommits:
    """Safe to share between threads. Each `CommitChecks` is not, but a repository has one delivery at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._commits: OrderedDict[tuple[int, str], CommitChecks] = OrderedDict()

    def note_start(self, repository_id: int, sha: str, check: CheckId) -> None:
        if found := self._commits.get((repository_id, sha)):
            found.note_start(check)

    def get(self, repository_id: int, sha: str) -> CommitChecks:
        with self._lock:
            found = self._commits.setdefault((repository_id, sha), CommitChecks())
            self._commits.move_to_end((repository_id, sha))
            if len(self._commits) > MAX_COMMITS:
                self._commits.popitem(last=False)
            return found
