"""Carries one order out. It may be called again after a crash, and then joins the job that is already running."""

import time
from typing import Any, Protocol

from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.model.orders import Order
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import assemble, check, decide, gate, make, merge, passes, plan, prepare, publish
from singular_engine.steps.site import Attempt, Outcome


class Step(Protocol):
    def plan(self, attempt: Attempt, order: Any) -> Job | Outcome: ...

    def conclude(self, attempt: Attempt, order: Any, ending: Exit | None) -> Outcome: ...


STEPS: dict[str, Step] = {
    "prepare": prepare,
    "gate": gate,
    "make": make,
    "check": check,
    "decide": decide,
    "publish": publish,
    "plan": plan,
    "merge": merge,
    "assemble": assemble,
}


def perform(attempt: Attempt, order: Order) -> Outcome:
    with passes.in_turn(attempt, order):
        return _perform(attempt, order)


def _perform(attempt: Attempt, order: Order) -> Outcome:
    step, spool = STEPS[order.step], attempt.site.spool
    if not spool.started:
        if spool.cancelled:
            return Outcome(Interrupted(step=order.step, fault=Fault.CANCELLED, message="The step was called off."))
        spool.folder.mkdir(parents=True, exist_ok=True)
        began, planned = time.monotonic(), step.plan(attempt, order)
        if isinstance(planned, Outcome):
            return _timed(planned, round(time.monotonic() - began, 3))
        spool.launch(planned)
    ending = spool.wait()
    return _timed(step.conclude(attempt, order, ending), ending.seconds if ending else 0)


def _timed(outcome: Outcome, seconds: float) -> Outcome:
    return Outcome(outcome.event.model_copy(update={"seconds": seconds}), outcome.documents)
