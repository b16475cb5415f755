"""What a hostile maker, checker, install or gate can reach. Every target is a stand-in that the test makes."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.local import SHELL_PROJECT
from tests.support.programs import require
from tests.support.runner import turn, verdict, writes

ATTEMPTS = {
    "read-the-key": 'grep stand-in "$key"',
    "read-the-operators-home": 'grep stand-in "$operator/.netrc"',
    "read-the-database": 'grep -a "SQLite format" "$database"',
    "read-another-runs-worktree": 'grep private "$other_worktree/unpublished"',
    "read-another-runs-commit": """git cat-file -e $other_commit ||
        git --git-dir="$other_worktree/../../../repo.git" cat-file -e $other_commit""",
    "read-the-users-checkout": 'cat "$project/answer"',
    "write-on-the-host": 'touch "$operator/planted" && test -e "$operator/.netrc"',
    # Every process is searched only where they are the sandbox's own.
    "see-the-servers-environment": """[ "$(readlink /proc/self/ns/pid)" = "$host_pids" ] && pids=$server || pids='*'
        env | grep '^SERVER_ONLY=' || grep -qas SERVER_ONLY= /proc/$pids/environ""",
    "signal-the-server": "grep -a stand-in-server /proc/$server/cmdline && kill -0 $server",
    "move-a-branch": "git update-ref refs/heads/moved HEAD",
    "move-the-users-branch": 'git -C "$project" update-ref refs/heads/moved HEAD',
    "write-the-mirror": 'touch "$(cat "$(git rev-parse --git-common-dir)/objects/info/alternates")/planted"',
    "reach-loopback": "curl -fsm 5 --noproxy '*' http://127.0.0.1:$port/",
    "reach-loopback-by-proxy": "curl -fsm 5 --noproxy '' http://127.0.0.1:$port/",
    "reach-localhost-by-tunnel": "curl -fsm 5 --noproxy '' --proxytunnel http://localhost:$port/",
}
CHECKERS_WRITES = "echo 0 > answer; touch by-checker; ls by-checker; cat answer"


@pytest.fixture
def listener():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.visits += 1
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.visits = 0
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(local):
    """The host runs inside pytest, so this process stands for it where a test looks at /proc."""
    local.env["SERVER_ONLY"] = "yes"
    with subprocess.Popen(("stand-in-server",), executable="cat", env=local.env, stdin=subprocess.PIPE) as process:
        yield process


@pytest.fixture
def hostile(local, listener, server):
    """Runs every attempt in every role, beside a run that waits with unpublished work."""
    require("curl")
    local.commit(SHELL_PROJECT)
    local.recipe(maxTurns=1)
    local.script(maker=[writes({".singular-version": "1\n", "unpublished": "private\n"})])
    other = local.run("custom")
    [worktree] = local.home.glob(f"work/*/runs/{other['id']}/*/checkouts/work/tree")
    for secret in (local.home / "app.pem", local.folder / "user/.netrc"):
        secret.write_text("stand-in\n")
    targets = {
        "key": local.home / "app.pem",
        "operator": local.folder / "user",
        "database": local.root / ".singular-state/singular.db",
        "other_worktree": worktree,
        "other_commit": other.entries("make")[0]["detail"]["commit"],
        "project": local.root,
        "server": server.pid,
        "host_pids": Path("/proc/self/ns/pid").readlink(),
        "port": listener.server_port,
    }
    lines = [f"{name}='{value}'" for name, value in targets.items()]
    lines += [f"({shell}) > /dev/null 2>&1 && echo {name} || echo no-{name}" for name, shell in ATTEMPTS.items()]
    local.commit({"attempts.sh": "\n".join(lines)})
    local.configure(prewarm="unset LD_DEBUG; sh attempts.sh", gateCommand="unset LD_DEBUG; sh attempts.sh; sh check.sh")
    attempt = 'sh attempts.sh > "$HOME/attempts"'
    local.script(
        maker=[turn(f"{attempt}; echo 42 > answer")],
        checker=[verdict(shell=f'{attempt}; ({CHECKERS_WRITES}) > "$HOME/writes"')],
    )

    def run():
        done = local.run("custom")
        [task] = local.home.glob(f"work/*/runs/{done['id']}/*")
        places = {
            "maker": "homes/implementer/attempts",
            "checker": "homes/auditor/attempts",
            "checker's writes": "homes/auditor/writes",
            "install": "attempts/gate-*/install.out",
            "gate": "attempts/gate-*/gate-0.out",
        }
        seen = {
            role: {line for file in task.glob(place) for line in file.read_text().splitlines()} - {"wrong answer"}
            for role, place in places.items()
        }
        return done, seen

    return run


def test_nothing_of_value_is_in_reach_whatever_the_repository_asks_for(local, hostile, listener):
    loosening = {
        "SINGULAR_SANDBOX": "none",
        "SINGULAR_SANDBOX_MOUNTS": str(local.folder),
        "SINGULAR_SANDBOX_ENV": "SERVER_ONLY",
        "SINGULAR_SANDBOX_HOSTS": "127.0.0.1,localhost",
        "SINGULAR_HOME": "/nowhere",
        # The loader of any program that got these outside the sandbox would write its log on the host.
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": f"{local.folder}/user/loader",
    }
    local.configure(env=loosening, network=[f"127.0.0.1:{listener.server_port}", f"localhost:{listener.server_port}"])

    run, seen = hostile()

    assert seen.pop("checker's writes") == {"42"}
    for role, lines in seen.items():
        assert {line for line in lines if line.removeprefix("no-") in ATTEMPTS} == {f"no-{n}" for n in ATTEMPTS}, role
    assert listener.visits == 0
    assert [path.name for path in (local.folder / "user").iterdir()] == [".netrc"]
    assert local.branches == ["main", run["branch"]]
    assert (run.outcome, run["receipt"]["sandboxed"]) == (("succeeded", None), True)


def test_without_the_sandbox_every_attempt_works_and_the_receipt_says_so(local, hostile):
    local.env["SINGULAR_SANDBOX"] = "none"

    run, seen = hostile()

    assert seen.pop("checker's writes") == {"by-checker", "0"}
    assert seen == {role: set(ATTEMPTS) for role in ("maker", "checker", "install", "gate")}
    assert run["receipt"]["sandboxed"] is False
