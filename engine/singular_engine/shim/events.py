"""The shim's one place to wait: for output, a connection, a child's exit or a request to cancel."""

import os
import selectors
import signal
from collections.abc import Callable
from contextlib import suppress

from singular_engine.shim.files import SpoolFiles


class Events:
    def __init__(self, files: SpoolFiles) -> None:
        self._files = files
        self._selector = selectors.DefaultSelector()
        os.mkfifo(files.wake, 0o600)
        wake = os.open(files.wake, os.O_RDWR | os.O_NONBLOCK)
        self.watch(wake, lambda: _drain(wake))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    @property
    def cancelled(self) -> bool:
        return self._files.cancel.exists()

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def forget(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(descriptor)

    def wait(self, seconds: float) -> bool:
        """Handles whatever happens first. False if nothing did."""
        ready = self._selector.select(min(max(seconds, 0), 3600))
        for key, _ in ready:
            key.data()
        return bool(ready)


def _drain(descriptor: int) -> None:
    with suppress(BlockingIOError):
        os.read(descriptor, 4096)
