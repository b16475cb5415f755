"""Starts one command, in its sandbox if it has one, and connects it to its files and its proxy."""

import codecs
import json
import marshal
import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from singular_engine.shim import processes, redaction
from singular_engine.shim.files import SpoolFiles, write_document
from singular_engine.shim.job import MIB, MODEL_PORT, MODEL_URL, OWN_PYTHON, Command, Mounts
from singular_engine.shim.limits import NICE, Limiter, most_processes
from singular_engine.shim.mounts import bwrap_arguments, temporary_folders
from singular_engine.shim.proxy import Proxy
from singular_engine.shim.spawn import Program, spawn

_OVERLAP = 1 << 16  # no secret is longer
_MAX_PREFIX = 512  # the longest prefix that identifies a secret, such as the `://user:` before a password

_INIT = Path(__file__).with_name("sandbox_init.py").read_text()
_CHUNK = 1 << 18
_INIT_SECONDS = 30  # to start, and to read instructions that do not fit in the socket's buffer


class Cap(NamedTuple):
    head: int
    tail: int
    line: int  # a longer line is passed on in pieces
    whole_lines: bool


LOG = Cap(head=8 * MIB, tail=8 * MIB, line=MIB, whole_lines=False)
STREAM = Cap(head=224 * MIB, tail=32 * MIB, line=16 * MIB, whole_lines=True)


class Redactor:
    """Redacts text that arrives in pieces, holding back whatever might be the start of a secret."""

    def __init__(self, secrets: tuple[str, ...], longest_line: int) -> None:
        self._known = redaction.encoded_forms(secrets)
        self._longest_line = longest_line
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held: list[str] = []
        self._size = 0

    def feed(self, data: bytes) -> bytes:
        piece = self._decoder.decode(data)
        self._held.append(piece)
        self._size += len(piece)
        overlong = self._size > self._longest_line
        if not overlong and "\n" not in piece and "\r" not in piece:
            return b""
        text = "".join(self._held)
        cut = _line_start(text, len(text))
        if (key := redaction.unfinished_key(text[:cut])) is not None and cut - key < _OVERLAP:
            cut = _line_start(text, key)
        if overlong and len(text) - cut > self._longest_line:
            return self._release(text, len(text) - _OVERLAP, scanned=len(text))
        return self._release(text, cut, scanned=cut)

    def finish(self) -> bytes:
        text = "".join(self._held) + self._decoder.decode(b"", final=True)
        return self._release(text, len(text), scanned=len(text))

    def _release(self, text: str, cut: int, scanned: int) -> bytes:
        """The redacted text up to `cut`, which is moved so that it splits no secret and no identifying prefix."""
        found: list[redaction.SecretMatch] = []
        reach = cut + _MAX_PREFIX
        for each in redaction.scan(text[:scanned], self._known):
            same_key = each.kind == redaction.PRIVATE_KEY and each.start <= cut + redaction.KEY_GAP
            if each.start < max(cut, reach) or same_key:
                found.append(each)
                cut = max(cut, each.end)
        self._held, self._size = [text[cut:]], len(text) - cut
        return redaction.mask(text[:cut], found, self._known).encode("utf-8", "surrogateescape")


def _line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


class RawFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class CappedFile(RawFile):
    """Output that is redacted and then limited in size. The head is written as it comes, and the tail at the end."""

    def __init__(self, path: Path, secrets: tuple[str, ...], cap: Cap) -> None:
        super().__init__(path)
        self._redactor = Redactor(secrets, cap.line)
        self._cap = cap
        self._room = cap.head
        self._line_start = 0  # of the head's unfinished line
        self._tail: deque[bytearray] = deque()
        self._past_head = self._in_tail = 0

    def write(self, data: bytes) -> None:
        self._keep(self._redactor.feed(data))

    def close(self) -> None:
        self._keep(self._redactor.finish())
        tail = b"".join(self._tail)
        if self._past_head > self._cap.tail:
            tail = tail[-self._cap.tail :]
            if self._cap.whole_lines:
                tail = tail.partition(b"\n")[2]
                self._past_head += self._cap.head - self._line_start
                self._file.truncate(self._file.seek(self._line_start))
            omitted = self._past_head - len(tail)
            marker = '{"type": "omitted", "bytes": %d}\n' if self._cap.whole_lines else "\n[... %d bytes omitted ...]\n"
            super().write((marker % omitted).encode())
        super().write(tail)
        super().close()

    def _keep(self, data: bytes) -> None:
        head, rest = data[: self._room], data[self._room :]
        if head:
            if b"\n" in head:
                self._line_start = self._cap.head - self._room + head.rindex(b"\n") + 1
            self._room -= len(head)
            super().write(head)
        if not self._tail or len(self._tail[-1]) >= _OVERLAP:
            self._tail.append(bytearray())
        self._tail[-1] += rest
        self._past_head += len(rest)
        self._in_tail += len(rest)
        while self._in_tail - len(self._tail[0]) >= self._cap.tail:
            self._in_tail -= len(self._tail.popleft())


class EventLoop:
    """Waits for output, a connection, a child's exit or a request to cancel. The shim waits nowhere else."""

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
        """Handles the next events. Returns False on a timeout."""
        ready = self._selector.select(min(max(seconds, 0), 3600))
        for key, _ in ready:
            key.data()
        return bool(ready)


def _drain(descriptor: int) -> None:
    with suppress(BlockingIOError):
        os.read(descriptor, 4096)


def _needs_init(command: Command) -> bool:
    confinement = command.confinement
    return bool(confinement.services or (confinement.mounts and confinement.mounts.has_python))


class RunningCommand:
    """A command that has been started. `stack` closes everything that it opens."""

    def __init__(
        self,
        command: Command,
        secrets: tuple[str, ...],
        files: SpoolFiles,
        events: EventLoop,
        limiter: Limiter,
        stack: ExitStack,
    ) -> None:
        self._command, self._secrets, self._files, self._events, self._stack = command, secrets, files, events, stack
        self._limiter = limiter
        self._passed: list[int] = []  # the child's ends, closed here once it has them
        self._reading: set[int] = set()
        self._status = self._init_output = b""
        self._instruct: Callable[[], None] | None = None  # for `sandbox_init`, once it has been started
        self.proxy = Proxy(command.confinement.network, command.model)
        stack.callback(self.proxy.close)
        try:
            self.pid = self._start()
        finally:
            for descriptor in self._passed:
                os.close(descriptor)
        self._record_pid(self.pid)
        if self._instruct:
            self._instruct()

    @property
    def setup_error(self) -> str | None:
        """The error to report if set-up goes no further. None once the command itself has started."""
        return self._init_output.removesuffix(b"\n").rpartition(b"\n")[2].decode(errors="replace") or None

    @property
    def sandbox_failed(self) -> bool:
        """bubblewrap reports an exit code only for a program that it did start."""
        unstarted = _needs_init(self._command) and not self._init_output
        return unstarted or (self._command.confinement.mounts is not None and b'"exit-code"' not in self._status)

    def drain(self) -> None:
        """Reads what is left in the pipes. Outside a sandbox a stray process might hold them open forever."""
        deadline = time.monotonic() + 2
        while self._reading and time.monotonic() < deadline:
            self._events.wait(0.05)

    def _start(self) -> int:
        command, mounts = self._command, self._command.confinement.mounts
        argv, env = self._with_model_url()
        own_env = dict(os.environ)  # the shim's: its mark, and what our Python needs to start
        stdout, stderr = self._outputs()
        stdin = self._stdin()
        standard = len(self._passed)
        if not mounts:
            env[processes.MARK_VARIABLE] = own_env[processes.MARK_VARIABLE]
        if _needs_init(command):
            argv, env = self._through_init(argv, env), own_env
        if mounts:
            argv, env = self._through_bwrap(mounts, argv, env), own_env
        cwd, streams = "/" if mounts else command.cwd, (stdin, stdout, stderr)
        program = Program(argv, cwd, env, streams, self._passed[standard:], is_nice=_needs_init(command))
        return spawn(program, self._limiter, self._stack)

    def _with_model_url(self) -> tuple[list[str], dict[str, str]]:
        command, port = self._command, MODEL_PORT
        if any("\0" in text for text in (*command.argv, command.cwd, *command.env, *command.env.values())):
            raise ValueError("an argument or a variable holds a NUL character")
        if any(not name or "=" in name for name in command.env):
            raise ValueError("a variable's name is empty or holds '='")
        if not command.model:
            return list(command.argv), dict(command.env)
        if not command.confinement.mounts:
            listener = socket.create_server(("127.0.0.1", 0))
            port = listener.getsockname()[1]
            self._serve(listener, MODEL_PORT)
        url = f"http://127.0.0.1:{port}{self.proxy.model_path}"
        env = {name: value.replace(MODEL_URL, url) for name, value in command.env.items()}
        return [each.replace(MODEL_URL, url) for each in command.argv], env

    def _outputs(self) -> tuple[int, int]:
        kind = self._command.output
        stdout = self._capture("out", None if kind == "raw" else STREAM if kind == "stream" else LOG)
        return stdout, stdout if kind == "log" else self._capture("err", LOG)

    def _capture(self, stream: str, cap: Cap | None) -> int:
        path = self._files.output(self._command.name, stream)
        file = CappedFile(path, self._secrets, cap) if cap else RawFile(path)
        self._stack.callback(file.close)
        return self._pipe(file.write)

    def _stdin(self) -> int:
        """A pipe, because a command that held the file itself could reopen it for writing."""
        if self._command.stdin is None:
            return subprocess.DEVNULL
        source = Path(self._command.stdin).open("rb")  # noqa: SIM115 - the thread closes it
        read, write = os.pipe()
        self._passed.append(read)

        def feed() -> None:
            with suppress(OSError), source, os.fdopen(write, "wb") as pipe:
                pipe.writelines(iter(lambda: source.read(_CHUNK), b""))

        threading.Thread(target=feed, daemon=True).start()
        return read

    def _through_init(self, argv: list[str], env: dict[str, str]) -> list[str]:
        confinement = self._command.confinement
        ports = self.proxy.ports if confinement.mounts else []
        log = self._capture("services", LOG) if confinement.services else -1
        ours, theirs = socket.socketpair()
        self._stack.enter_context(ours)
        self._passed.append(theirs.detach())
        temporary = temporary_folders(confinement.mounts) if confinement.mounts else []
        most = most_processes(confinement.limits) if confinement.mounts else None
        nice = NICE if self._limiter.needs_only_priority else 0

        def send() -> None:
            ours.settimeout(_INIT_SECONDS)
            with suppress(OSError):
                ours.sendall(marshal.dumps((argv, env, ports, temporary, most, nice, confinement.services, log)))
            with suppress(OSError):
                ours.shutdown(socket.SHUT_WR)

        def receive() -> bytes:
            try:
                received, descriptors, _, _ = socket.recv_fds(ours, 4096, 1)
            except ConnectionResetError:
                return b""
            for descriptor in descriptors:
                if ports:
                    self._serve(socket.socket(fileno=descriptor), ports.pop(0))
                elif len(self._limiter.temporary) < len(temporary):  # kept open, to be measured after the command too
                    self._limiter.temporary.append(descriptor)
                    self._stack.callback(os.close, descriptor)
                else:
                    os.close(descriptor)
            self._init_output = (self._init_output + received)[-8192:]
            return received

        self._instruct = send
        self._read(ours.fileno(), receive)
        return [*OWN_PYTHON, "-c", _INIT, str(self._passed[-1])]

    def _through_bwrap(self, mounts: Mounts, argv: list[str], env: dict[str, str]) -> list[str]:
        """Options are passed in a file descriptor, so no variable is visible in argv or affects bubblewrap itself."""
        confinement = self._command.confinement
        options = bwrap_arguments(mounts, confinement.layer, confinement.files, self._memory_file)
        options += ("--chdir", self._command.cwd, "--json-status-fd", str(self._pipe(self._on_status)))
        options += ("--unsetenv", processes.MARK_VARIABLE, "--unsetenv", "LD_LIBRARY_PATH", "--unsetenv", "LC_CTYPE")
        for name, value in env.items():
            options += ("--setenv", name, value)
        if any("\0" in option for option in options):
            raise ValueError("a path holds a NUL character")
        return [mounts.bwrap, "--args", self._memory_file("".join(f"{option}\0" for option in options)), "--", *argv]

    def _memory_file(self, text: str) -> str:
        descriptor = os.memfd_create("singular")
        self._passed.append(descriptor)
        os.pwrite(descriptor, os.fsencode(text), 0)
        return str(descriptor)

    def _on_status(self, chunk: bytes) -> None:
        known = b"\n" in self._status
        self._status += chunk
        if not known and b"\n" in self._status:
            self._record_pid(json.loads(self._status.partition(b"\n")[0])["child-pid"])

    def _record_pid(self, pid: int) -> None:
        self.root = pid  # leads the command's process group; in a sandbox, the first process
        write_document(self._files.process, {"pid": pid, "birth": processes.start_identity(pid)})

    def _pipe(self, on_chunk: Callable[[bytes], None]) -> int:
        read, write = os.pipe()
        self._stack.callback(os.close, read)
        self._passed.append(write)

        def receive() -> bytes:
            on_chunk(chunk := os.read(read, _CHUNK))
            return chunk

        self._read(read, receive)
        return write

    def _read(self, descriptor: int, receive: Callable[[], bytes]) -> None:
        def on_readable() -> None:
            if not receive():
                self._events.forget(descriptor)
                self._reading.remove(descriptor)

        self._reading.add(descriptor)
        self._events.watch(descriptor, on_readable)
        self._stack.callback(self._events.forget, descriptor)

    def _serve(self, listener: socket.socket, port: int) -> None:
        def on_readable() -> None:
            if not self.proxy.accept(listener, port):
                time.sleep(0.01)

        self._stack.enter_context(listener).setblocking(False)
        self._events.watch(listener.fileno(), on_readable)
        self._stack.callback(self._events.forget, listener.fileno())
