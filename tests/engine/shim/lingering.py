"""Processes that try to outlive their command, and how to tell whether they did."""

import fcntl
import time


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def daemon(lock):
    """Shell that leaves a process in a session of its own, holding `lock`, and then prints `detached`."""
    return (
        f"(setsid flock '{lock}' sh -c 'trap \"\" INT TERM; touch \"$0.held\"; sleep 300' '{lock}' &);"
        f"until [ -e '{lock}.held' ]; do sleep 0.01; done; echo detached"
    )


def held(lock):
    """Whether that process lives. A lock tells across PID namespaces, where an id would not."""
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def printed(spool, text, name="it"):
    until(lambda: spool.stdout(name).exists() and text in spool.stdout(name).read_text())
