"""More idle sockets than the real server has descriptors."""

import resource
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from singular_bot.web.listener import REQUEST_SECONDS
from tests.support.world import Service, World


class WithFewDescriptors(Service):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
    program = ("-c", f"{limit}; from singular_bot.main import main; main()")


def test_1000_idle_sockets_stop_neither_webhooks_nor_runs_and_are_closed(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with WithFewDescriptors(tmp_path) as service, ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        (world := World(service)).create()
        address = "127.0.0.1", urlsplit(service.url).port
        idle = [stack.enter_context(socket.create_connection(address, timeout=30)) for _ in range(1000)]
        for client in idle[::2]:
            with suppress(ConnectionError):
                client.sendall(b"POST /webhook HTTP/1.1\r\nHo")

        world.label_issue()

        assert world.settle().status == "succeeded"
        assert REQUEST_SECONDS < 30
        for client in reversed(idle):
            with suppress(ConnectionResetError):
                assert client.recv(1) == b""
