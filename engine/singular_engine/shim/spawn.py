"""Starts a command's first process. Copying the shim for that takes longer than many commands, so it is avoided."""

import _thread
import gc
import os
import pkgutil  # noqa: F401 - or `runpy` would import it in each script
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from queue import SimpleQueue
from typing import NamedTuple

from singular_engine.shim import limits
from singular_engine.shim.job import OWN_PYTHON


class Program(NamedTuple):
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    streams: tuple[int, int, int]
    passed: Sequence[int]  # further descriptors that it gets
    is_nice: bool = False  # it lowers its own priority, if that is all that the limiter needs


def spawn(program: Program, limiter: limits.Limiter, stack: ExitStack) -> int:
    """Returns the id of the process, which leads a new session. The caller reaps it before it closes `stack`."""
    if tuple(program.argv[: len(OWN_PYTHON)]) == OWN_PYTHON and not program.passed:
        return _fork_script(program, limiter)
    if not limiter.is_limiting:
        process = _popen(program)
    elif limiter.needs_only_priority:
        with limits.first_to_be_killed():
            process = _popen(program) if program.is_nice else _from_nice_thread(program, stack)
    else:
        process = _popen(program, limiter.enter)
    stack.callback(setattr, process, "returncode", 0)  # or `subprocess` would wait for an id that may be reused
    return process.pid


def _popen(program: Program, before_exec: Callable[[], None] | None = None) -> "subprocess.Popen[bytes]":
    """It uses vfork, unless it has a function to call."""
    stdin, stdout, stderr = program.streams
    return subprocess.Popen(
        program.argv,
        cwd=program.cwd,
        env=program.env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=program.passed,
        start_new_session=True,
        preexec_fn=before_exec,
    )


def _from_nice_thread(program: Program, stack: ExitStack) -> "subprocess.Popen[bytes]":
    """On Linux each thread has its own priority, which its children inherit. So the shim keeps its own."""
    started: SimpleQueue[subprocess.Popen[bytes] | Exception] = SimpleQueue()
    ended: SimpleQueue[None] = SimpleQueue()

    def start() -> None:
        try:
            os.nice(limits.NICE)
            started.put(_popen(program))
        except Exception as error:
            started.put(error)
        ended.get()  # bubblewrap dies with the thread that started it

    stack.callback(ended.put, None)
    _thread.start_new_thread(start, ())  # `threading` would cost each shim a millisecond, and 200 KB of shared pages
    if isinstance(process := started.get(), Exception):
        raise process
    return process


def _fork_script(program: Program, limiter: limits.Limiter) -> int:
    """One of our own scripts, outside a sandbox. The shim has loaded most of the modules that it would import."""
    if child := os.fork():
        return child
    status = 1
    try:
        _isolate(program)
        if limiter.is_limiting:
            limiter.enter()
        sys.argv = list(program.argv[len(OWN_PYTHON) :])
        ending = _run_script(sys.argv[0])
        if isinstance(ending, str):
            print(ending, file=sys.stderr, flush=True)
        sys.stdout.flush()
        status = 1 if isinstance(ending, str) else ending or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _run_script(path: str) -> str | int | None:
    """Returns an error, or else what the script gave to `sys.exit`."""
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        return stop.code
    except Exception:
        return traceback.format_exc()
    return None


def _isolate(program: Program) -> None:
    """Does what starting a new program would."""
    gc.freeze()  # collecting one of the shim's files would close a descriptor whose number has been reused
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, source in enumerate(program.streams):
        os.dup2(os.open(os.devnull, os.O_RDONLY) if source == subprocess.DEVNULL else source, target)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.chdir(program.cwd)
    os.environ.clear()
    os.environ.update(program.env)
