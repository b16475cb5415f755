"""Keeps a command within its attempt's limits on memory, processes and disk, and behind the server in priority."""

import os
import re
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from singular_engine.shim.cgroups import Cgroup
from singular_engine.shim.job import MIB, Confinement, Limits, Resource
from singular_engine.shim.processes import LINUX
from singular_engine.shim.usage import WrittenFiles, descendants, memory_of, used_bytes

NICE = 10
OOM_SCORE = 1000  # the highest: if the host runs out of memory, the kernel kills a command and not the server

# The next measurement comes before a command that grows this fast, in each second, could pass a limit.
_BYTES_A_SECOND, _PROCESSES_A_SECOND = 2048 * MIB, 4000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_CPU_SHARE = 0.02  # the most to spend on measuring, unless that needs more than the longest pause
_SPARE_PROCESSES = 1024
_OWN_SCORE = Path("/proc/self/oom_score_adj")


def lower_priority() -> None:
    """Of the calling process, and so of all that it starts."""
    os.nice(NICE)
    with suppress(OSError):  # only Linux has it
        _OWN_SCORE.write_bytes(b"%d" % OOM_SCORE)


@contextmanager
def first_to_be_killed() -> Iterator[None]:
    """The processes that the block starts inherit the highest OOM score. The shim then gets its own back."""
    with ExitStack() as stack:
        with suppress(OSError):  # a container may not allow it
            score = stack.enter_context(FileIO(_OWN_SCORE, "r+"))
            before = score.readall()
            score.write(b"%d" % OOM_SCORE)
            stack.callback(score.write, before)
        yield


def most_processes(limits: Limits | None) -> int | None:
    """A sandbox's RLIMIT_NPROC, which stops a fork bomb between two measurements.

    It is above the limit, so that a measurement can still name the cause. Before Linux 5.14 it would count all of the
    user's processes, and not only the sandbox's.
    """
    if limits is None or limits.cgroup or [*map(int, re.findall(r"\d+", os.uname().release)[:2])] < [5, 14]:
        return None
    wanted, (allowed, _) = limits.processes + _SPARE_PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)
    return wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)


class Limiter:
    """One for each attempt. Its commands run one at a time, and share the limit on disk."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._written = WrittenFiles()
        self._limits: Limits | None = None
        self._cgroup: Cgroup | None = None
        self.temporary: list[int] = []  # descriptors of the command's folders that are kept in memory
        self.due = float("inf")  # when to call `check` next

    @property
    def is_limiting(self) -> bool:
        return self._limits is not None

    @property
    def needs_only_priority(self) -> bool:
        """If so, a command need not call `enter`, and so can start without a copy of the shim."""
        return self.is_limiting and LINUX and self._cgroup is None

    def begin(self, confinement: Confinement, stack: ExitStack) -> None:
        """Call it before each command starts. `stack` must be closed after the command's last process has ended."""
        self._limits, self._cgroup, self.temporary = confinement.limits, None, []
        self.due = time.monotonic() + _SHORTEST_PAUSE if self._limits else float("inf")
        self._written.add(confinement.written)
        if self._limits and self._limits.cgroup:
            self._cgroup = Cgroup(self._limits.cgroup, self._mark)
            stack.callback(self._cgroup.remove)
            self._cgroup.create(self._limits)

    def enter(self) -> None:
        """Runs in the command's first process, before its program starts."""
        lower_priority()
        if self._cgroup:
            self._cgroup.join()

    def check(self) -> str | None:
        """If the running command is over a limit, the end of a sentence that says so."""
        return self._describe(self._measure(running=True)) if time.monotonic() >= self.due else None

    def final_check(self) -> str | None:
        """For a command that has ended, perhaps because the kernel refused it something."""
        over = self._measure(running=False)
        while not over and self._limits and self._written.counting:
            over = self._measure(running=False)
        return self._describe(over)

    def _describe(self, over: Resource | None) -> str | None:
        if not (over and self._limits):
            return None
        self._written.forget()  # or the commands that save the attempt's work would be stopped too
        return self._limits.exceeded(over)

    def _measure(self, running: bool) -> Resource | None:
        if not (limits := self._limits):
            return None
        cpu = time.process_time()
        temporary = sum(map(used_bytes, self.temporary))
        memory, disk = limits.memory_mb * MIB - temporary, limits.disk_mb * MIB - temporary
        if self._cgroup and (over := self._cgroup.exceeded()):
            return over
        processes = descendants() if running and not self._cgroup else []
        if (threads := sum(each.threads for each in processes)) > limits.processes:
            return "processes"
        if (resident := sum(each.resident for each in processes)) > memory:  # quick to read, and never too low
            resident = sum(memory_of(each, temporary) for each in processes)
        if disk < 0 or self._written.exceed(disk):
            return "disk"
        if resident > memory:
            return "memory"
        room = min(memory - resident, disk - self._written.at_most)
        safe = min(room / _BYTES_A_SECOND, (limits.processes - threads) / _PROCESSES_A_SECOND)
        pause = min(max(safe, _SHORTEST_PAUSE, (time.process_time() - cpu) / _CPU_SHARE), _LONGEST_PAUSE)
        self.due = time.monotonic() + (_SHORTEST_PAUSE if self._written.counting else pause)
        return None
