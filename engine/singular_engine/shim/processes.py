"""Finds and ends the processes that a command leaves behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

MARK_VARIABLE = "SINGULAR_ATTEMPT_MARK"
"""Set in each process that the shim starts, so that they can be found when the shim is gone."""

LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
if LINUX:
    _prctl = ctypes.CDLL(None).prctl


class Process(NamedTuple):
    pid: int
    parent: int
    group: int  # its session on Linux, its process group elsewhere
    marked: bool


def adopt_orphans() -> None:
    """Makes this process a subreaper on Linux, so that it can find every descendant, in any session."""
    if LINUX:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def start_identity(pid: int) -> str | None:
    """The boot id and start time, which distinguish a process from a later one with the same pid."""
    try:
        return f"{read_proc('sys/kernel/random/boot_id').decode().strip()}/{int(status_fields(pid)[19])}"
    except OSError:
        return None


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end_descendants(root: int, mark: str) -> None:
    """Kills what a finished command left running. A sandbox's processes all end when its first one is reaped."""
    if not LINUX:
        signal_group(root, signal.SIGKILL)
        end_marked(mark)
        return
    with suppress(ChildProcessError):
        if os.waitpid(root, os.WNOHANG)[0] == 0:
            os.kill(root, signal.SIGKILL)
            os.waitpid(root, 0)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                children = [each.pid for each in from_proc(mark) if each.parent == os.getpid()]
                if children and not _kill(children):
                    return
                time.sleep(0.001)


def end_marked(mark: str, root: int | None = None) -> None:
    """Kills `root` and each process with the mark, with their groups and descendants. Returns when none is left."""
    groups: set[int] = set()
    ours = os.getsid(0) if LINUX else os.getpgrp()
    while True:
        table = [each for each in (from_proc if LINUX else from_ps)(mark) if each.group != ours]
        groups |= {each.group for each in table if each.marked or each.pid == root}
        targets = {each.pid for each in table if each.group in groups}
        if child_groups := {each.group for each in table if each.parent in targets} - groups:
            groups |= child_groups
        elif _kill(list(targets)):
            time.sleep(0.005)
        else:
            return


def all_pids() -> Iterator[int]:
    return (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())


def from_proc(mark: str) -> Iterator[Process]:
    for pid in all_pids():
        try:
            stat = status_fields(pid)
        except OSError:
            continue
        if stat[0] in b"ZX" and int(stat[17]) <= 1:  # a zombie with other threads is still running
            continue
        marked = False
        with suppress(OSError):
            marked = f"{MARK_VARIABLE}={mark}".encode() in read_proc(f"{pid}/environ")
        yield Process(pid, int(stat[1]), int(stat[3]), marked)


def from_ps(mark: str) -> Iterator[Process]:
    listing = subprocess.run(
        ("/bin/ps", "axeww", "-o", "pid=,ppid=,pgid=,stat=,command="), env={}, capture_output=True, check=True
    )
    for line in listing.stdout.splitlines():
        columns = line.split(None, 4)
        if len(columns) == 5 and all(map(bytes.isdigit, columns[:3])) and not columns[3].startswith(b"Z"):
            yield Process(int(columns[0]), int(columns[1]), int(columns[2]), f"{MARK_VARIABLE}={mark}".encode() in line)


def status_fields(pid: int) -> list[bytes]:
    """The fields after the program's name, which may itself hold spaces and brackets."""
    return read_proc(f"{pid}/stat").rpartition(b")")[2].split()


def read_proc(name: str) -> bytes:
    with FileIO(f"/proc/{name}") as file:
        return file.readall()


def _kill(pids: list[int]) -> bool:
    """Sends SIGKILL. False if that is denied for all of them, as after `sudo` outside a sandbox."""
    refused = 0
    for pid in pids:
        try:
            os.kill(pid, signal.SIGKILL)
        except PermissionError:
            refused += 1
        except ProcessLookupError:
            pass
    return refused < len(pids)
