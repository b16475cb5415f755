"""The host's side of one attempt: starts its shim, waits for it and cancels it, from any process at any time."""

import fcntl
import os
import pickle
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from singular_engine.shim import processes
from singular_engine.shim.cgroups import Cgroup
from singular_engine.shim.files import SpoolFiles, read_document, write_document
from singular_engine.shim.job import JobExit, ShimJob

_awaited: dict["Spool", str | None] = {}  # with the mark of each one's processes


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._files = SpoolFiles(self.folder)
        self.was_deleted = False  # while `wait` waited for its job

    @classmethod
    def unfinished(cls, work: Path) -> list["Spool"]:
        """The spools of all runs that were started and have no result."""
        spools = (spool for folder in work.glob("runs/*/*/attempts/*") for spool in cls(folder).with_earlier)
        return [spool for spool in spools if spool.started and not spool._files.exit.exists()]

    @staticmethod
    def stop_orphans() -> None:
        """Kills the commands of each awaited job whose spool was deleted. Nothing could cancel it or get its result."""
        for spool, mark in list(_awaited.items()):
            if mark and not spool.started:
                processes.end_marked(mark)

    @property
    def started(self) -> bool:
        return self._files.started.exists()

    @property
    def cancelled(self) -> bool:
        return self._files.cancel.exists()

    @property
    def throwaway(self) -> Path:
        """A folder that is removed when the job ends."""
        return self._files.throwaway

    @cached_property
    def earlier(self) -> "Spool":
        """For a job that must have ended before this one can be planned. Cancelling this one cancels it too."""
        return Spool(self.folder / "earlier")

    @property
    def with_earlier(self) -> tuple["Spool", ...]:
        """A turn follows its checkout's set-up and the install of toolchains. A signed push follows three jobs."""
        return (self, self.earlier, self.earlier.earlier, self.earlier.earlier.earlier)

    def existing(self) -> Iterator["Spool"]:
        """This spool and the earlier ones, as far as they have folders."""
        spool = self
        while spool.folder.exists():
            yield spool
            spool = spool.earlier

    @property
    def result(self) -> JobExit | None:
        """How the job ended, if it has."""
        return self._files.read_exit()

    def stdout(self, name: str) -> Path:
        return self._files.output(name, "out")

    def stderr(self, name: str) -> Path:
        return self._files.output(name, "err")

    def launch(self, job: ShimJob) -> None:
        """Starts the job, unless this spool has ever started one."""
        _check(job)
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self._files.launch_lock, fcntl.LOCK_EX):
            if self.started:
                return
            # The shim inherits this lock, so it is held without a gap from before `started` exists.
            with locked(self._files.lock, fcntl.LOCK_EX) as lock:
                mark = os.urandom(16).hex()
                temps = [command.confinement.temp for command in job.commands if command.confinement.temp]
                limits = filter(None, (command.confinement.limits for command in job.commands))
                cgroups = sorted({each.cgroup for each in limits if each.cgroup})
                write_document(self._files.started, {"mark": mark, "temps": temps, "cgroups": cgroups})
                _start_shim(self._files, job, mark, lock)

    def wait(self) -> JobExit | None:
        """How the job ended. None if it was lost, or never launched; none of its processes is then alive."""
        if not self.started:
            return JobExit({}, 0, cancelled=True) if self.cancelled else None
        with self._awaiting(), locked(self._files.lock, fcntl.LOCK_SH):
            result = self._files.read_exit()
            if result is None and (started := read_document(self._files.started)):
                root = read_document(self._files.process)
                alive = root.get("birth") and processes.start_identity(root["pid"]) == root["birth"]
                processes.end_marked(started["mark"], root["pid"] if alive else None)
                for parent in started.get("cgroups", ()):
                    Cgroup(parent, started["mark"]).remove()
            self._files.remove_throwaways()
        return result

    @contextmanager
    def _awaiting(self) -> Iterator[None]:
        _awaited[self] = read_document(self._files.started).get("mark")
        try:
            yield
        finally:
            _awaited.pop(self, None)
            self.was_deleted = not self.started

    def cancel(self) -> None:
        """Asks the job to stop, or never to begin. `wait` returns once it has stopped."""
        for spool in self.with_earlier:
            spool.folder.mkdir(parents=True, exist_ok=True)
            spool._files.cancel.touch()
            with suppress(OSError):  # no shim is listening: it has ended, or will see the file when it starts
                wake = os.open(spool._files.wake, os.O_WRONLY | os.O_NONBLOCK)
                with os.fdopen(wake, "wb", buffering=0) as pipe:
                    pipe.write(b"!")


def _check(job: ShimJob) -> None:
    names = [command.name for command in job.commands]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[^/\0]{1,200}", name) for name in names):
        raise ValueError(f"Commands need distinct names that can name files: {names}")
    if not all(command.argv for command in job.commands):
        raise ValueError("A command needs a program to run.")


@contextmanager
def locked(path: Path, how: int) -> Iterator[int]:
    """Released by closing, never by unlocking, which would also take it from a child that shares it."""
    with path.open("a+") as file:
        fcntl.flock(file, how)
        yield file.fileno()


# -I and -S keep the user's modules and site hooks out; our own folder comes after the standard library.
_FORK_SERVER = (
    *(sys.executable, "-I", "-S", "-X", "utf8", "-c"),
    "import sys; sys.path.append(sys.argv[1]); from singular_engine.shim.main import serve; serve(int(sys.argv[2]))",
    str(Path(__file__).parents[2]),
)

_fork_server_lock = threading.Lock()
_connections: list[socket.socket] = []  # to the fork server, once there is one


def _start_shim(files: SpoolFiles, job: ShimJob, mark: str, lock: int) -> None:
    """The shim shares `lock`. The job goes to it by pipe, as it holds secrets."""
    theirs, ours = os.pipe()
    with suppress(BrokenPipeError), os.fdopen(ours, "wb") as pipe:  # a shim that died at once is a lost attempt
        with os.fdopen(theirs, "rb") as job_pipe, files.shim_log.open("wb") as log:
            _request_fork([lock, job_pipe.fileno(), log.fileno()])
        pickle.dump((str(files.folder), mark, job), pipe)


def start_fork_server() -> None:
    """Optional, since the first job would start it too."""
    with _fork_server_lock, suppress(OSError):
        if not _connections:
            _connections.append(_open_fork_server())


def _request_fork(descriptors: list[int]) -> None:
    with _fork_server_lock:
        if _connections:
            with suppress(ConnectionError):
                socket.send_fds(_connections[0], [b"!"], descriptors)
                return
            _connections.pop().close()  # someone has killed it
        _connections.append(_open_fork_server())
        socket.send_fds(_connections[0], [b"!"], descriptors)


def _open_fork_server() -> socket.socket:
    ours, theirs = socket.socketpair()
    # Some builds of Python do not start without LD_LIBRARY_PATH.
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    with theirs:
        fork_server = subprocess.Popen(
            (*_FORK_SERVER, str(theirs.fileno())),
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(),),
            start_new_session=True,
        )
    threading.Thread(target=fork_server.wait, name="reap-fork-server", daemon=True).start()
    return ours
