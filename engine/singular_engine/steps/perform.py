"""Runs one step request. If it is called again after a crash, it waits for the job that is already running."""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.model.step_requests import Assemble, RunGate, StepRequest
from singular_engine.shim.job import JobExit, ShimJob
from singular_engine.steps import assemble, fix, gate, make, merge, prepare, publish, readonly_turns
from singular_engine.steps.context import Attempt, AttemptOutcome
from singular_engine.steps.timing import timing_of

_CANCEL_SECONDS = 0.2
_running: dict[Hashable, threading.Event] = {}  # by the work that several tasks would repeat


class Step(Protocol):
    """A module with these two functions. `plan` may return the outcome at once, if there is no job to run."""

    def plan(self, attempt: Attempt, request: Any) -> ShimJob | AttemptOutcome: ...

    def conclude(self, attempt: Attempt, request: Any, ending: JobExit | None) -> AttemptOutcome: ...


STEPS: dict[str, Step] = {
    "prepare": prepare,
    "gate": gate,
    "fix": fix,
    "make": make,
    "check": readonly_turns,
    "decide": readonly_turns,
    "publish": publish,
    "plan": readonly_turns,
    "merge": merge,
}


def perform(attempt: Attempt, request: StepRequest) -> AttemptOutcome:
    spool = attempt.context.spool
    with _first_of_its_kind(attempt, gate.cache_file_for(attempt, request) or prepare.shared_fetch(attempt, request)):
        if not spool.started:
            if spool.cancelled:
                message = "The step was cancelled."
                return AttemptOutcome(Interrupted(step=request.step, fault=Fault.CANCELLED, message=message))
            spool.folder.mkdir(parents=True, exist_ok=True)
            began = time.monotonic()
            if isinstance(request, Assemble):  # it runs no command, so it has no job to conclude
                planned: ShimJob | AttemptOutcome = assemble.assemble(attempt)
            else:
                planned = STEPS[request.step].plan(attempt, request)
            if isinstance(planned, AttemptOutcome):
                return _timed(attempt, planned, round(time.monotonic() - began, 3))
            spool.launch(planned)
        if isinstance(request, RunGate):
            make.set_up_ahead(attempt, request)
        ending = spool.wait()
        outcome = STEPS[request.step].conclude(attempt, request, ending)
        return _timed(attempt, outcome, ending.seconds if ending else 0)


@contextmanager
def _first_of_its_kind(attempt: Attempt, work: Hashable) -> Iterator[None]:
    """Of tasks that start together, the first does the work and the rest wait. If it fails, they all do their own."""
    ours, spool = threading.Event(), attempt.context.spool
    first = _running.setdefault(work, ours) if work else ours
    while not (first is ours or spool.started or spool.cancelled or first.wait(_CANCEL_SECONDS)):
        pass
    try:
        yield
    finally:
        if work and first is ours:
            _running.pop(work).set()


def _timed(attempt: Attempt, outcome: AttemptOutcome, seconds: float) -> AttemptOutcome:
    times = {"seconds": seconds, "timing": timing_of(attempt)}
    return AttemptOutcome(outcome.event.model_copy(update=times), outcome.documents)
