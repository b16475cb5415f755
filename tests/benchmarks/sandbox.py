"""What the sandbox adds to an attempt with no traffic: python -m tests.benchmarks.sandbox [ROUNDS]

An attempt runs `true`, from `confine` to the end of `wait`. The kinds take turns, and each is compared with the
unsandboxed attempt of the same round, so that other load falls on all alike. CPU time, which counts this process
and all of its descendants, leaves out the time spent waiting for a core.
"""

import os
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from singular_engine.host.access import Access, PackageCache
from singular_engine.host.sandbox import Sandbox
from singular_engine.host.spool import Spool
from singular_engine.settings import Settings
from singular_engine.shim.job import Command, Job


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def attempt(sandbox, access, spool):
    """Milliseconds on the clock, and of CPU."""
    began, used = time.perf_counter(), cpu_seconds()
    spool.launch(Job((sandbox.confine(Command("it", ("/bin/true",), "/", 60), access, spool),)))
    ended = spool.wait().commands["it"]
    elapsed = time.perf_counter() - began
    assert ended.ok, ended
    for thread in threading.enumerate():  # a child's time is counted once it is reaped
        if thread is not threading.current_thread():
            thread.join()
    return elapsed * 1000, (cpu_seconds() - used) * 1000


def main(rounds):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (work := home / "work").mkdir()
        bare, walled = (Sandbox(Settings(home=home, sandbox=mode)) for mode in ("none", "bwrap"))
        if problem := walled.problem():
            sys.exit(problem)
        gate = {"writable": (work,), "toolchains": True, "network": "public"}
        kinds = {
            "no sandbox": (bare, Access(**gate)),
            "system programs, no network": (walled, Access(writable=(work,))),
            "toolchains and proxy": (walled, Access(**gate)),
            "toolchains, proxy and cache layer": (walled, Access(**gate, cache=PackageCache(home / "cache"))),
        }
        times = [
            [attempt(*kind, Spool(home / f"spools/{number}/{name}")) for name, kind in kinds.items()]
            for number in range(rounds + 1)
        ][1:]  # the first round scans PATH
    print(f"Medians of {rounds} rounds in ms; {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(f"{'':34}{'clock':>8}{'CPU':>8}{'+clock':>8}{'+CPU':>8}")
    for kind, name in enumerate(kinds):
        whole = (median(each[kind][unit] for each in times) for unit in (0, 1))
        added = (median(each[kind][unit] - each[0][unit] for each in times) for unit in (0, 1))
        print(f"{name:34}" + "".join(f"{figure:8.0f}" for figure in (*whole, *added)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
