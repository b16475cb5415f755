"""Runs a job's commands in order, each until it exits, times out or goes over a limit, and writes how they ended."""

import fcntl
import gc
import importlib
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from singular_engine.shim import processes
from singular_engine.shim.files import SYSTEM_PATH, SpoolFiles
from singular_engine.shim.job import Command, CommandExit, Confinement, JobExit, ShimJob
from singular_engine.shim.limits import Limiter
from singular_engine.shim.redaction import redact
from singular_engine.shim.running_command import EventLoop, RunningCommand

SERVICE_SECONDS = 120  # for all of a command's services to become ready
_STOP_SIGNALS = ((signal.SIGINT, 1.0), (signal.SIGTERM, 2.0), (signal.SIGKILL, 1.0))  # with seconds to wait
_NEVER_RAN = 127


def serve(descriptor: int) -> None:
    """The fork server. It forks a shim for each job, because starting Python takes longer than most jobs.

    It never reads a job, and runs until the host closes the socket. Each shim has its own session, and outlives both.
    """
    signal.signal(signal.SIGCHLD, _reap_shims)
    gc.freeze()  # or each shim's first collection would copy every page
    sys._clear_type_cache()  # or each entry that a shim replaces would copy the page of the old one's name
    with socket.socket(fileno=descriptor) as host:
        while descriptors := socket.recv_fds(host, 1, 3)[1]:
            with suppress(OSError):  # if the fork fails, the lock is released and the attempt counts as lost
                if os.fork() == 0:
                    host.close()
                    _run_shim(*descriptors)
            for each in descriptors:
                os.close(each)


def _run_shim(lock: int, job_pipe: int, log: int) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        for source, target in ((job_pipe, 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        os.close(job_pipe)
        os.close(log)
        main(lock)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap_shims(*_signal: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main(lock: int) -> None:
    began = time.monotonic()
    os.set_inheritable(lock, False)  # a child that held it could release it, or keep it after we exit
    request: tuple[str, str, ShimJob] = pickle.load(sys.stdin.buffer)
    folder, os.environ[processes.MARK_VARIABLE], job = request
    os.chdir(folder)  # so that an operator can see which attempt this shim runs
    if any(command.model and command.model.upstream.lower().startswith("https:") for command in job.commands):
        importlib.import_module("ssl")  # now, since an upgrade may replace our files while the job runs
    _reset_signals_and_limits()
    processes.adopt_orphans()
    files = SpoolFiles(Path(folder))
    events, limiter = EventLoop(files), Limiter(os.environ[processes.MARK_VARIABLE])
    secrets = (*job.secrets, *(c.model.value.removeprefix("Bearer ") for c in job.commands if c.model))
    ended: dict[str, CommandExit] = {}
    for command in job.commands:
        if events.cancelled or (end := _run(command, secrets, files, events, limiter)) is None:
            break
        ended[command.name] = end
        if not end.ok and (not command.keep_going or (end.was_killed and command.ends_job_if_killed)):
            break
    files.write_exit(JobExit(ended, time.monotonic() - began, events.cancelled))
    files.remove_throwaways()
    os._exit(0)


def _reset_signals_and_limits() -> None:
    """A server started by `nohup` or `&` ignores signals, and its commands would ignore them too."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the job's keys


def _run(
    command: Command, secrets: tuple[str, ...], files: SpoolFiles, events: EventLoop, limiter: Limiter
) -> CommandExit | None:
    """Runs one command. None if the job was cancelled while the command waited for its lock."""
    with ExitStack() as stack:
        try:
            for stream in ("out", "err"):
                files.output(command.name, stream).touch()
            if command.lock and not _take_lock(Path(command.lock), events, stack):
                return None
            _make_throwaways(command.confinement)
            limiter.begin(command.confinement, stack)
            began = time.monotonic()
            running = RunningCommand(command, secrets, files, events, limiter, stack)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
            return CommandExit(
                _NEVER_RAN, 0, problem=redact(f"{command.argv[0]} could not be started: {cause}.", secrets)
            )
        code, stopped, exceeded = _supervise(running, began, command.timeout, events, limiter)
        processes.end_descendants(running.root, os.environ[processes.MARK_VARIABLE])
        running.drain()
        exceeded = exceeded or (None if stopped else limiter.final_check())
    seconds = time.monotonic() - began
    problem = None if events.cancelled or exceeded else _problem(running, command, files, stopped or code >= 128)
    return CommandExit(
        code,
        seconds,
        timed_out=stopped and not problem and not events.cancelled,
        problem=problem and redact(problem, secrets),
        refused=tuple(redact(reason, secrets) for reason in running.proxy.refused),
        exceeded=exceeded,
        retry_after=running.proxy.retry_after,
    )


def _take_lock(path: Path, events: EventLoop, stack: ExitStack) -> bool:
    """Waits for the lock, or returns False on a cancel. No timeout is needed, because the holder has one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = stack.enter_context(path.open("a"))
    while not events.cancelled:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        events.wait(0.005)
    return False


def _make_throwaways(confinement: Confinement) -> None:
    if confinement.temp:
        for folder in ("", "home", "tmp"):
            Path(confinement.temp, folder).mkdir(0o700)
    if not confinement.mounts:
        for path, text in confinement.files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text)
    if (layer := confinement.layer) and not Path(layer.folder).exists():
        Path(layer.folder).mkdir(parents=True)
        if not layer.overlay and any(Path(layer.base).glob("*")):
            # A file that vanishes under the copy is only a miss in the cache, so the exit status does not matter.
            subprocess.run(("cp", "-a", layer.base, f"{layer.folder}/copy"), env={"PATH": SYSTEM_PATH}, check=False)
        for folder in ("upper", "work") if layer.overlay else ("copy",):
            Path(layer.folder, folder).mkdir(exist_ok=True)


def _supervise(
    running: RunningCommand, began: float, timeout: float, events: EventLoop, limiter: Limiter
) -> tuple[int, bool, str | None]:
    """The exit code, whether we stopped the command for its deadline or a cancel, and the limit that it went over."""
    sent, next_signal = 0, 0.0
    while (code := _reap(running)) is None:
        if exceeded := limiter.check():
            return _kill(running, events), False, exceeded
        now = time.monotonic()
        deadline = began + (min(timeout, SERVICE_SECONDS) if running.setup_error else timeout)
        if now >= next_signal if sent else now >= deadline or events.cancelled:
            number, grace = _STOP_SIGNALS[min(sent, len(_STOP_SIGNALS) - 1)]
            processes.signal_group(running.root, number)  # bubblewrap would not pass a signal on
            if number == signal.SIGKILL:
                os.kill(running.pid, number)
            sent, next_signal = sent + 1, now + grace
        events.wait(min(next_signal if sent else deadline, limiter.due) - now)
    return code, sent > 0, None


def _kill(running: RunningCommand, events: EventLoop) -> int:
    """Gives the command no time to clean up, since it would go on growing. Returns its exit code."""
    processes.signal_group(running.root, signal.SIGKILL)
    os.kill(running.pid, signal.SIGKILL)
    while (code := _reap(running)) is None:
        events.wait(0.05)
    return code


def _reap(running: RunningCommand) -> int | None:
    """Reaps every child that has exited, including orphans. Returns the command's exit code if it is among them."""
    while (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == running.pid:
            code = os.waitstatus_to_exitcode(child[1])
            return code if code >= 0 else 128 - code
    return None


def _problem(running: RunningCommand, command: Command, files: SpoolFiles, killed: bool) -> str | None:
    if running.setup_error:
        return f"{running.setup_error} {_last_lines(files.output(command.name, 'services'))}".strip()
    if running.sandbox_failed and not killed:
        last_output = _last_lines(files.output(command.name, "out" if command.output == "log" else "err"))
        if last_output.startswith("bwrap: execvp "):
            return f"{command.argv[0]} could not be started: {last_output.rpartition(': ')[2]}."
        return f"The sandbox did not start: {last_output}"
    return None


def _last_lines(path: Path) -> str:
    return path.read_bytes()[-1000:].decode(errors="replace").strip() if path.exists() else ""
