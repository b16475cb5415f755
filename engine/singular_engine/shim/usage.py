"""Measures the processes, memory and disk that a command uses."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from singular_engine.shim.processes import LINUX, all_pids, read_proc, status_fields

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_LISTS_CHILDREN = os.access("/proc/thread-self/children", os.R_OK)
_NO_EXEC_YET = 0x40  # PF_FORKNOEXEC, among a process's flags
_SMALLEST_FILE = 4096  # an empty file uses up an inode
_SLICE_SECONDS = 0.02
_STARTING_SECONDS = 0.5
# Files are also counted from time to time, since what others delete can hide what a command writes.
_RECOUNT_SECONDS, _RECOUNT_SHARE = 10, 0.005


class Running(NamedTuple):
    pid: int
    threads: int
    resident: int  # in bytes, with the pages that it shares
    starting: bool  # it was forked a moment ago, and still runs its parent's program


def descendants() -> list[Running]:
    """The processes below the shim. As it adopts orphans, none can leave."""
    if not LINUX:
        return []
    children = _listed_children if _LISTS_CHILDREN else _searched_children().__getitem__
    found, pending, seen = [], list(children(os.getpid())), set()
    for pid in pending:  # the list is the queue
        if pid not in seen:  # an orphan can be listed under both of its parents
            seen.add(pid)
            with suppress(OSError, IndexError):
                fields = status_fields(pid)
                age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / _TICKS
                starting = bool(int(fields[6]) & _NO_EXEC_YET) and age < _STARTING_SECONDS
                found.append(Running(pid, int(fields[17]), int(fields[21]) * _PAGE, starting))
                pending += children(pid)
    return found


def _listed_children(pid: int) -> Iterator[int]:
    """Each thread lists its own."""
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 - a Path for each thread costs more than the read
        with suppress(OSError):
            yield from map(int, read_proc(f"{pid}/task/{thread}/children").split())


def _searched_children() -> dict[int, list[int]]:
    """By parent, for a kernel that has no such lists. Every shim then reads every process of the host."""
    children = defaultdict(list)
    for pid in all_pids():
        with suppress(OSError, IndexError):
            children[int(status_fields(pid)[1])].append(pid)
    return children


def memory_of(process: Running, temporary: int) -> int:
    """Its share of the memory that the kernel cannot free: not reserved addresses, and not mapped files on disk.

    Shared memory may be a mapped file in a temporary folder. `temporary` is how much of that is counted already.
    """
    if process.starting:  # between vfork and exec, the kernel shows all of its parent's memory as its own too
        return 0
    try:
        text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except PermissionError:
        return process.resident
    except OSError:
        return 0
    sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
    shared = max(sizes.get("Pss_Shmem", 0) - temporary, 0)
    return sizes.get("Pss_Anon", sizes.get("Pss", 0)) + sizes.get("SwapPss", 0) + shared


def used_bytes(file_system: int | str) -> int:
    sizes = os.statvfs(file_system)
    return (sizes.f_blocks - sizes.f_bfree) * sizes.f_frsize + (sizes.f_files - sizes.f_ffree) * 256


class WrittenFiles:
    """The size of the files that an attempt has written, in the folders that its commands can write.

    Counting a large checkout is slow. So it is counted only when its file system has grown by enough to pass the limit.
    """

    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # by folder; older files are not the attempt's
        self._file_systems: dict[int, tuple[str, int]] = {}  # by device: a folder there, and the bytes in use
        self._counted = self._growth = self._so_far = 0
        self._count: Iterator[int] | None = None
        self._cpu_seconds, self._recount_at = 0.0, time.monotonic() + _RECOUNT_SECONDS

    @property
    def counting(self) -> bool:
        return self._count is not None

    @property
    def at_most(self) -> int:
        return self._counted + self._growth

    def add(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                self._file_systems.setdefault(Path(folder).stat().st_dev, (folder, used_bytes(folder)))
                self._since.setdefault(folder, time.time())

    def forget(self) -> None:
        """Starts again from nothing."""
        self._since = dict.fromkeys(self._since, time.time())
        self._counted, self._growth, self._count = 0, 0, None

    def exceed(self, allowed: int) -> bool:
        """Works for a moment at most. While `counting` is true, it must be called again for the answer."""
        for device, (folder, before) in self._file_systems.items():
            with suppress(OSError):
                self._file_systems[device] = folder, (now := used_bytes(folder))
                self._growth += max(now - before, 0)
        if self._count is None:
            if self.at_most <= allowed and time.monotonic() < self._recount_at:
                return False
            self._count, self._so_far, self._growth, self._cpu_seconds = self._sizes(), 0, 0, 0
        began, cpu = time.monotonic(), time.process_time()
        for size in self._count:
            self._so_far += size
            if self._so_far > allowed or time.monotonic() - began > _SLICE_SECONDS:
                break
        else:
            self._count, self._counted = None, self._so_far
        self._cpu_seconds += time.process_time() - cpu
        self._recount_at = time.monotonic() + max(_RECOUNT_SECONDS, self._cpu_seconds / _RECOUNT_SHARE)
        return self._so_far > allowed

    def _sizes(self) -> Iterator[int]:
        seen: set[tuple[int, int]] = set()  # a file can have several names
        listed = ((file, since) for folder, since in self._since.items() for file in _files_in(folder))
        for files in (listed, ((file, 0.0) for file in self._deleted_files(self._file_systems))):
            for file, since in files:
                if file.st_ctime < since or (key := (file.st_dev, file.st_ino)) in seen:
                    yield 0
                else:
                    seen.add(key)
                    yield max(file.st_blocks * 512, _SMALLEST_FILE)

    def _deleted_files(self, devices: Collection[int]) -> Iterator[os.stat_result]:
        """They keep their space for as long as they are open."""
        for process in descendants():
            with suppress(OSError):
                for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError):
                        if not (file := descriptor.stat()).st_nlink and file.st_dev in devices:
                            yield file


def _files_in(top: str) -> Iterator[os.stat_result]:
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    if stat.S_ISDIR((file := entry.stat(follow_symlinks=False)).st_mode):
                        folders.append(entry.path)
                    yield file
