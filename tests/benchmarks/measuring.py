"""What the benchmarks share."""

import os
import resource
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from singular_engine.shim.files import remove_tree
from singular_engine.shim.processes import adopt_orphans


@dataclass
class Cost:
    clock: float = 0
    cpu: float = 0


@contextmanager
def measured():
    """The CPU time of every process that the block starts, detached ones too. It waits for the last to leave."""
    adopt_orphans()
    cost, began, used = Cost(), time.perf_counter(), _children()
    yield cost
    cost.clock = time.perf_counter() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    cost.cpu = _children() - used


@contextmanager
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="singular-bench-"))
    try:
        yield folder
    finally:
        remove_tree(folder)


def say(measure, figure):
    print(f"{measure:<64}{figure}", flush=True)


def _children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
