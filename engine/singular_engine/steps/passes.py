"""A graph's tasks start from the same few trees. The gate's pass on one of them serves all, on that host, for an hour.

Only a task's look at its untouched code is ever answered from here. What proves a change always runs.
"""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from singular_engine.model.base import Frozen
from singular_engine.model.events import Gated, Prepared, Retried
from singular_engine.model.gate import Gate, Inventory, Reading
from singular_engine.model.orders import Order, Purpose, RunGate
from singular_engine.model.run import Duty
from singular_engine.steps.site import Attempt, Site

KEPT_SECONDS = 3600  # the pass also says that the machine is fit to run the gate, which does not stay true
_CANCEL_SECONDS = 0.2

_under_way: dict[Path, threading.Event] = {}


class Pass(Frozen):
    reading: Reading
    inventory: Inventory | None
    task: str


def remember(site: Site, gate: Gate, gated: Gated, inventory: Inventory | None) -> None:
    whole = gated.purpose in (Purpose.BEFORE, Purpose.CHANGE, Purpose.MERGE) and not gated.missing
    if not (whole and gated.reading.outcome.green and site.spec.duty in (Duty.WORK, Duty.MERGE)):
        return
    with suppress(OSError):  # it only saves time
        (file := _file(site, gate, gated.tree)).parent.mkdir(exist_ok=True)
        file.write_text(Pass(reading=gated.reading, inventory=inventory, task=site.task_id).model_dump_json(), "utf-8")
        for old in filter(_stale, file.parent.iterdir()):
            old.unlink()


def recall(attempt: Attempt, order: Order) -> Pass | None:
    with suppress(OSError, ValidationError):
        if (file := _wanted(attempt, order)) and not _stale(file):
            return Pass.model_validate_json(file.read_bytes())
    return None


@contextmanager
def in_turn(attempt: Attempt, order: Order) -> Iterator[None]:
    """Of tasks that start together, the first runs the gate and the rest wait. If it fails, they all run their own."""
    file, ours, spool = _wanted(attempt, order), threading.Event(), attempt.site.spool
    first = _under_way.setdefault(file, ours) if file else ours
    while not (first is ours or spool.started or spool.cancelled or first.wait(_CANCEL_SECONDS)):
        pass
    try:
        yield
    finally:
        if file and first is ours:
            _under_way.pop(file).set()


def _wanted(attempt: Attempt, order: Order) -> Path | None:
    """A person who retries a task gets the gate itself."""
    if not (isinstance(order, RunGate) and order.purpose is Purpose.BEFORE and attempt.site.spec.duty is Duty.WORK):
        return None
    prepared = attempt.history.need(Prepared)
    return None if attempt.history.stint.last(Retried) else _file(attempt.site, prepared.gate, prepared.tree)


def _file(site: Site, gate: Gate, tree: str) -> Path:
    policy = site.spec.policy
    terms = (
        site.run_id,
        tree,
        gate.commands,
        gate.prewarm,
        gate.tools,
        policy.config,
        policy.baseline,
        site.settings.sandbox,
    )
    return site.workspace.work / "passes" / hashlib.sha256(ascii(terms).encode()).hexdigest()


def _stale(file: Path) -> bool:
    return file.stat().st_mtime < time.time() - KEPT_SECONDS
