"""Starts shims, through one `shim.nursery` for this process."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from singular_engine.shim.files import SpoolFiles
from singular_engine.shim.job import Job

# -I and -S keep the user's modules and site hooks out; our own folder comes after the standard library.
_NURSERY = (
    *(sys.executable, "-I", "-S", "-X", "utf8", "-c"),
    "import sys; sys.path.append(sys.argv[1]); from singular_engine.shim.nursery import serve; serve(int(sys.argv[2]))",
    str(Path(__file__).parents[2]),
)

_turn = threading.Lock()
_lines: list[socket.socket] = []  # to the nursery, once there is one


def start(files: SpoolFiles, job: Job, mark: str, lock: int) -> None:
    """The shim shares `lock`. The job goes to it by pipe, as it holds secrets."""
    theirs, ours = os.pipe()
    with suppress(BrokenPipeError), os.fdopen(ours, "wb") as pipe:  # a shim that died at birth is a lost attempt
        with os.fdopen(theirs, "rb") as orders, files.shim_log.open("wb") as log:
            _ask([lock, orders.fileno(), log.fileno()])
        pickle.dump((str(files.folder), mark, job), pipe)


def _ask(descriptors: list[int]) -> None:
    with _turn:
        if _lines:
            with suppress(ConnectionError):
                socket.send_fds(_lines[0], [b"!"], descriptors)
                return
            _lines.pop().close()  # someone has killed it
        _lines.append(_open_nursery())
        socket.send_fds(_lines[0], [b"!"], descriptors)


def _open_nursery() -> socket.socket:
    ours, theirs = socket.socketpair()
    # Some builds of Python do not start without LD_LIBRARY_PATH.
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    with theirs:
        nursery = subprocess.Popen(
            (*_NURSERY, str(theirs.fileno())),
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(),),
            start_new_session=True,
        )
    threading.Thread(target=nursery.wait, name="reap-nursery", daemon=True).start()
    return ours
