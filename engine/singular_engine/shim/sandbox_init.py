"""The first program in a sandbox that runs a project's code. It sets up the proxy and services, then runs the command.

It runs from its source text, with only built-in modules, because every millisecond here is added to each command.
It reads its instructions from a socket to the shim. It sends back the listening sockets, which belong to the sandbox's
network but are served by the shim, and then the temporary folders, which the shim measures. Before each stage it sends
the error message to use if no later line arrives.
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
    instructions = b""
    while piece := channel.recv(1 << 16):
        instructions += piece
    argv, env, ports, temporary, most_processes, nice, services, log = marshal.loads(instructions)
    posix.nice(nice)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(number, _signal.SIG_DFL)
    for port in ports:
        listener = _socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        hand_over(channel, listener.detach())
    for folder in temporary:
        hand_over(channel, posix.open(folder, posix.O_RDONLY))
    if most_processes:
        import resource

        resource.setrlimit(resource.RLIMIT_NPROC, (most_processes, most_processes))
    if services:
        posix.set_inheritable(log, False)
        # Services are started by a child that exits, so that the command does not inherit them as its children.
        if (starter := posix.fork()) == 0:
            posix._exit(0 if all(start_service(each, ready, env, log, channel) for each, ready in services) else 1)
        if posix.waitpid(starter, 0)[1]:
            posix._exit(1)
    report(channel, "")
    try:
        execute(argv, env)
    except OSError as error:
        report(channel, f"{argv[0]} could not be started: {error.strerror}.")
        posix._exit(127)


def hand_over(channel: _socket.socket, descriptor: int) -> None:
    channel.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))])
    posix.close(descriptor)


def start_service(argv: list[str], ready: list[str], env: dict[str, str], log: int, channel: _socket.socket) -> bool:
    report(channel, f"The service `{argv[-1]}` did not become ready in time.")
    service, pause = spawn(argv, env, log), 0.01
    while posix.waitpid(spawn(ready, env, log), 0)[1]:
        ended, status = posix.waitpid(service, posix.WNOHANG) if service else (0, 0)
        if status:
            code = posix.waitstatus_to_exitcode(status)
            report(channel, f"The service `{argv[-1]}` exited with status {code} before it was ready.")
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
        execute(argv, env)
    finally:
        posix._exit(127)


def execute(argv: list[str], env: dict[str, str]) -> None:
    """`os.execvpe`, without the time that it takes to import `os`."""
    folders = [] if "/" in argv[0] else env.get("PATH", "/bin:/usr/bin").split(":")
    paths = (f"{folder or '.'}/{argv[0]}" for folder in folders)
    runnable = (path for path in paths if posix.access(path, posix.X_OK))
    program = next((path for path in runnable if not posix.access(f"{path}/", posix.F_OK)), None)
    if folders and program is None:
        raise FileNotFoundError(2, posix.strerror(2))
    posix.execve(program or argv[0], argv, env)


def report(channel: _socket.socket, problem: str) -> None:
    channel.sendall(" ".join(problem.split())[:2000].encode(errors="replace") + b"\n")


if __name__ == "__main__":
    main()
