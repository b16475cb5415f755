import json
import os
import re
import shutil
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.programs import require

SINGULAR = (sys.executable, "-P", "-m", "singular_bot.main")


@pytest.fixture
def start(tmp_path):
    """Starts the demo with only these programs on PATH, and with operator settings that would each break it."""
    for name in ("bin", "tmp"):
        (tmp_path / name).mkdir()
    env = {
        **{name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        "PATH": str(tmp_path / "bin"),
        "TMPDIR": str(tmp_path / "tmp"),
        "HOME": str(tmp_path / "operator"),
        "COLUMNS": "100",
        "SINGULAR_HOME": str(tmp_path / "operator"),
        "SINGULAR_MAX_DAILY_USD": "0",
        "SINGULAR_MAX_CONCURRENT": "many",
    }
    started = []

    def demo(programs, *arguments):
        for name in programs:
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen((*SINGULAR, "demo", *arguments), env=env, text=True, **pipes))
        return started[-1]

    yield demo
    for process in started:
        with process:
            process.terminate()
    assert list((tmp_path / "tmp").iterdir()) == []
    assert not (tmp_path / "operator").exists()


def read_until(process, words):
    output = ""
    while words not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    return output


def test_the_demo_runs_without_bubblewrap_and_then_serves_the_dashboard(start, tmp_path):
    (tmp_path / "bin" / "bwrap").write_text("#!/bin/sh\necho 'No permission to create a namespace' >&2\nexit 1\n")
    (tmp_path / "bin" / "bwrap").chmod(0o755)
    demo = start(("git", "bash"))

    output = rest = read_until(demo, "Ctrl-C ends the demo")

    for words in (
        "GitHub and the coding agent are simulated",
        "Not sandboxed",
        "labels it loop:fix",
        "Gate on the change: failed",
        "AssertionError: 1002 != 1000",
        "Gate on the change: passed",
        "Checker: approve",
        "Pull request #2, into main",
        "Closes #1.",
        "CI runs the tests on it, and reports failure.",
        "Needs you: the change passes only with its own edits to the tests (tests-changed)",
        "/singular retry Leave the test alone.",
        "Pull request #4, into currencies",
        "Check run Singular: success",
        "Fixed by sh format.sh: 1 file changed",
        "Pull request #2, into coffee",
        "with no model call",
    ):
        assert words in rest, output
        rest = rest.partition(words)[2]
    home, run_id = re.search(r"SINGULAR_HOME=(\S+) singular show (\w+) --json --app", output).groups()
    env = os.environ | {"SINGULAR_HOME": home}
    run = json.loads(subprocess.check_output((*SINGULAR, "show", run_id, "--json", "--app"), env=env))
    assert f"is one tree: {run['treeSha']}" in output
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        dashboard = browser.get(re.search(r"http://\S+/login\S+", output)[0]).text
        pull = browser.get(re.search(r'href="(\S+/acme/bills/pull/2)"', dashboard)[1]).text
    assert dashboard.count('<li id="run-') == 10
    assert "<h1>Share out the leftover cents of a bill</h1>" in pull and "<summary>Receipt</summary>" in pull
    demo.send_signal(signal.SIGINT)
    assert (demo.stdout.read(), demo.wait()) == ("", 0)


def test_a_sandboxed_demo_that_is_stopped_halfway_fails_and_leaves_nothing(start):
    require("bwrap")
    demo = start(("git", "bash", "bwrap"), "--exit")

    assert "run in the bubblewrap sandbox" in read_until(demo, "Gate on the untouched code: passed")
    demo.terminate()

    assert "Traceback" not in demo.stdout.read()
    assert demo.wait() == 130


def test_a_missing_program_is_named(start):
    demo = start(("bash",), "--exit")

    assert demo.stdout.read().endswith("singular: The demo needs git on PATH.\n")
    assert demo.wait() == 2
