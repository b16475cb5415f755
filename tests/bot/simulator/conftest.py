import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from singular_bot.simulator import GitHub
from singular_bot.simulator.bare import git_environment


@pytest.fixture
def github():
    with GitHub() as github:
        yield github


@pytest.fixture
def repo(github):
    return github.create_repository("acme/widgets", {"README.md": "Widgets\n"})


@pytest.fixture
def connect():
    """Makes clients of a simulator's API."""
    clients = []

    def connect(github, credential=None, path=""):
        headers = {"authorization": f"Bearer {credential}"} if credential else {}
        # The simulator has no TLS, and loading certificates would take longer than most of these tests.
        clients.append(httpx.Client(base_url=github.api_url + path, headers=headers, trust_env=False, verify=False))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def app(github, connect):
    return connect(github, github.app_jwt())


@pytest.fixture
def api(github, repo, connect):
    """The installation's client, with paths that start below the repository."""
    return connect(github, github.token(repo), "/repos/acme/widgets")


@pytest.fixture
def pull(github, repo):
    github.commit(repo, "topic", {"a.py": "a = 1\n"})
    return github.open_pull(repo, "topic")


class Checkout:
    def __init__(self, folder):
        self.folder = folder

    def git(self, *arguments, check=True):
        command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", *arguments]
        environment = git_environment() | {"GIT_TERMINAL_PROMPT": "0"}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=check)

    def commit(self, path="fix.py", text="fixed = True\n"):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)
        self.git("add", ".")
        self.git("commit", "-m", f"Change {path}")
        return self.git("rev-parse", "HEAD").stdout.strip()

    def push(self, *arguments, remote="origin"):
        return self.git("push", remote, *arguments, check=False)


@pytest.fixture
def checkout(github, repo, tmp_path):
    checkout = Checkout(tmp_path)
    checkout.git("clone", github.remote(repo), ".")
    return checkout


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(github):
    """Where the App would listen. It keeps (headers, body) in `received` and answers with `status`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.status = [], 202
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        github.hook_url = f"http://127.0.0.1:{server.server_port}/webhook"
        yield server
        server.shutdown()
