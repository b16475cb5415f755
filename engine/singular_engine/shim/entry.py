"""The first program in a sandbox that needs a proxy or services. It prepares them and then becomes the command.

It runs from its source text, with only built-in modules, because every millisecond here is added to each command.
The shim's channel carries the orders in. Out go the listening sockets, which belong to the sandbox's network but
are served by the shim, and lines that each say what has gone wrong if no other line follows.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys
import time


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    posix.set_inheritable(channel.fileno(), False)
    orders = b""
    while piece := channel.recv(1 << 16):
        orders += piece
    argv, env, ports, services, log = marshal.loads(orders)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(number, _signal.SIG_DFL)
    for port in ports:
        listener = _socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        descriptor = listener.fileno().to_bytes(4, sys.byteorder)
        channel.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
        listener.close()
    if services:
        posix.set_inheritable(log, False)
        # From a child that exits, so that the command inherits no children that it did not start.
        if (starter := posix.fork()) == 0:
            posix._exit(0 if all(start(each, ready, env, log, channel) for each, ready in services) else 1)
        if posix.waitpid(starter, 0)[1]:
            posix._exit(1)
    tell(channel, "")
    try:
        become(argv, env)
    except OSError as error:
        tell(channel, f"{argv[0]} could not be started: {error.strerror}.")
        posix._exit(127)


def start(argv: list[str], ready: list[str], env: dict[str, str], log: int, channel: _socket.socket) -> bool:
    tell(channel, f"The service `{argv[-1]}` did not become ready in time.")
    service, pause = spawn(argv, env, log), 0.01
    while posix.waitpid(spawn(ready, env, log), 0)[1]:
        ended, status = posix.waitpid(service, posix.WNOHANG) if service else (0, 0)
        if status:
            code = posix.waitstatus_to_exitcode(status)
            tell(channel, f"The service `{argv[-1]}` exited with status {code} before it was ready.")
            return False
        service = 0 if ended else service  # one that exits 0 has put itself in the background
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return True


def spawn(argv: list[str], env: dict[str, str], log: int) -> int:
    if child := posix.fork():
        return child
    try:
        posix.setsid()
        posix.dup2(posix.open("/dev/null", posix.O_RDONLY), 0)
        posix.dup2(log, 1)
        posix.dup2(log, 2)
        become(argv, env)
    finally:
        posix._exit(127)


def become(argv: list[str], env: dict[str, str]) -> None:
    """`os.execvpe`, without the time that it takes to import `os`."""
    folders = [] if "/" in argv[0] else env.get("PATH", "/bin:/usr/bin").split(":")
    paths = (f"{folder or '.'}/{argv[0]}" for folder in folders)
    runnable = (path for path in paths if posix.access(path, posix.X_OK))
    program = next((path for path in runnable if not posix.access(f"{path}/", posix.F_OK)), None)
    if folders and program is None:
        raise FileNotFoundError(2, posix.strerror(2))
    posix.execve(program or argv[0], argv, env)


def tell(channel: _socket.socket, problem: str) -> None:
    channel.sendall(" ".join(problem.split())[:2000].encode(errors="replace") + b"\n")


if __name__ == "__main__":
    main()
