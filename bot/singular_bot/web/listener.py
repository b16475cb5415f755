"""Serves an application from a thread, on a socket that is bound before anything else starts."""

import asyncio
import errno
import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from singular_engine.errors import ConfigurationError

BACKLOG = 2048
MAX_HEAD_BYTES = 64 * 1024
STOP_SECONDS = 3
REQUEST_SECONDS = 20  # for a client to send a whole request, or to read more of an answer. GitHub gives up after 10
MAX_CONNECTIONS = 2048


class _SlowClients:
    """The connections that are waiting for their client, oldest first. Each is closed when its time is up.

    When there are too many connections, the oldest of these makes room. Refusing the new one would let idle sockets
    keep a webhook out.
    """

    def __init__(self, seconds: float, max_connections: int) -> None:
        self._seconds, self._max_connections = seconds, max_connections
        self._open: set[asyncio.Transport] = set()
        self._waiting: dict[asyncio.Transport, tuple[float, int]] = {}  # the deadline, and the bytes unsent so far
        self._timer: asyncio.TimerHandle | None = None  # one for all, since every request starts and ends a wait

    def add(self, transport: asyncio.Transport) -> None:
        self._open.add(transport)
        self.wait_for(transport)
        if len(self._open) > self._max_connections:
            self._close(next(iter(self._waiting)))

    def remove(self, transport: asyncio.Transport) -> None:
        self._open.discard(transport)
        self.stop_waiting(transport)

    def wait_for(self, transport: asyncio.Transport) -> None:
        if transport in self._open and transport not in self._waiting:
            self._waiting[transport] = time.monotonic() + self._seconds, transport.get_write_buffer_size()
            self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._close_overdue)

    def stop_waiting(self, transport: asyncio.Transport) -> None:
        self._waiting.pop(transport, None)

    def _close_overdue(self) -> None:
        for transport, (deadline, unsent) in list(self._waiting.items()):
            if deadline > time.monotonic():
                break
            if transport.get_write_buffer_size() < unsent:  # it is reading a large answer over a slow line
                self.stop_waiting(transport)
                self.wait_for(transport)
            else:
                self._close(transport)
        first = next(iter(self._waiting.values()), None)
        self._timer = first and asyncio.get_running_loop().call_later(first[0] - time.monotonic(), self._close_overdue)

    def _close(self, transport: asyncio.Transport) -> None:
        self.remove(transport)
        transport.abort()  # `close` would wait for the client to read


class _LimitedHttpProtocol(HttpToolsProtocol):
    """Limits the size of a request's URL and headers, and the time it takes. uvicorn alone limits neither."""

    clients: _SlowClients
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.clients.add(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.clients.remove(self.transport)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are over 64 KB.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
        self._update_wait()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_wait()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update_wait()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.clients.stop_waiting(self.transport)  # it is reading
        self._update_wait()

    def _update_wait(self) -> None:
        """The client has no deadline only while the application works on a whole request."""
        cycle = self.cycle
        done = cycle is None or cycle.response_complete or self.transport.is_closing()
        if done or cycle.more_body or self.flow.write_paused:
            self.clients.wait_for(self.transport)
        else:
            self.clients.stop_waiting(self.transport)


def bind(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigurationError(f"{port} is not a port. Give --port a number from 0 to 65535.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except UnicodeError:
        raise ConfigurationError(f"{host!r} is not a host name. Check --host.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigurationError(
                f"Port {port} on {host} is in use. Stop what listens there, or choose another with --port."
            ) from None
        raise ConfigurationError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
        ) from None


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def listening(application: ASGIApp, bound: socket.socket, request_seconds: float = REQUEST_SECONDS) -> Iterator[None]:
    """Connections queue on the socket until the thread takes them, so the caller need not wait for it to start."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)  # half of them stay free for the engine

    class Protocol(_LimitedHttpProtocol):
        clients = _SlowClients(request_seconds, min(open_files // 2, MAX_CONNECTIONS))

    config = uvicorn.Config(
        application,
        lifespan="off",
        http=Protocol,
        loop="uvloop",
        ws="none",
        backlog=BACKLOG,
        log_config=None,
        access_log=False,  # it would record the one-time link
        server_header=False,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([bound],), name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
