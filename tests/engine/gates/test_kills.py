"""A gate that was killed, or stopped at a limit: the host is to blame on untouched code, and the change after it."""

import pytest

from singular_engine.gates.results import install_failure_is_explained, read_install
from singular_engine.model.gate import GateCommand, GateOutcome
from singular_engine.shim.job import CommandExit, Limits
from tests.support.programs import require

FILES = {
    "dies.sh": "kill -9 $$\n",
    "wrapper.sh": "sh dies.sh || exit 1\n",
    "Makefile": "direct:\n\tsh dies.sh\nin-shell:\n\ttrue && sh dies.sh && true\nnested:\n\t$(MAKE) direct\n",
    "package.json": '{"scripts": {"test": "sh dies.sh"}}',
    "test_dies.py": "import os\ndef test_fails(): assert 1 == 2\ndef test_dies(): os.kill(os.getpid(), 9)\n",
    "dies.test.js": "require('node:test')('dies', () => process.kill(process.pid, 'SIGKILL'))\n",
}
KILLED = "A process was killed with SIGKILL ("
SERVER_STOPPED = "./test.sh: line 9:    17 Killed                  ./server"
OVER = CommandExit(137, 1, exceeded=Limits(100, 30, 20).exceeded("memory"))
LIMIT = "it went over the limit of 100 MB of memory. To allow more, raise SINGULAR_MAX_MEMORY_MB on the host."


@pytest.mark.parametrize(
    "run",
    [
        "sh dies.sh; exit $?",
        "sh wrapper.sh",
        "bash wrapper.sh",
        "make direct",
        "make in-shell",
        "make nested",
        "npm test; exit $?",
        "xargs sh <<< dies.sh",
        "pytest -q; exit $?",
        "node --test",
    ],
)
def test_a_kill_below_any_wrapper_is_the_environments_fault_on_untouched_code(project, run):
    require(run.split()[0].replace("pytest", "sh"))

    result = project(FILES).gate(run, untouched=True)

    assert result.outcome is GateOutcome.INCONCLUSIVE, result
    assert result.infrastructure.startswith(KILLED)


@pytest.mark.parametrize(("number", "outcome"), [(9, GateOutcome.INCONCLUSIVE), (11, GateOutcome.FAILED)])
def test_a_killed_worker_of_xdist_is_told_from_one_that_crashed(project, number, outcome):
    test = f"import os\ndef test_passes(): pass\ndef test_dies(): os.kill(os.getpid(), {number})\n"

    command = GateCommand(run="make test", env={"PYTEST_ADDOPTS": ""})

    result = project({"test_dies.py": test, "Makefile": "test:\n\tpytest -n 1\n"}).gate(command, untouched=True)

    assert (result.outcome, result.counts.passed) == (outcome, 1), result
    assert (result.infrastructure or "").startswith(KILLED) == (number == 9)


@pytest.mark.parametrize(
    "log",
    [
        "py311: exit -9 (3.02 seconds) /work> pytest pid=41\n  py311: FAIL code -9 (3.1 seconds)",
        "nox > Command pytest failed with exit code -9\nnox > Session tests failed.",
        "signal: killed\nFAIL\texample.com/m\t0.4s\nFAIL",
        "example.com/m: /usr/lib/go/pkg/tool/linux_amd64/compile: signal: killed",
        "  process didn't exit successfully: `target/debug/deps/m-1` (signal: 9, SIGKILL: kill)",
        'error Command failed with signal "SIGKILL".',
        " ELIFECYCLE  Command failed with exit code 137.",
        "A jest worker process (pid=7) was terminated by another process: signal=SIGKILL, exitCode=null.",
        "> Process 'Gradle Test Executor 1' finished with non-zero exit value 137",
        "[ERROR] Process Exit Code: 137",
        "\t  1 - sums (Subprocess killed)",
        "c++: fatal error: Killed signal terminated program cc1plus",
        "ok 1 - sends the expected reply to the caller\nmake: *** [Makefile:2: test] Killed",
        "....\n./test.sh: line 4:    17 Killed                  pytest\nFAILED",
    ],
)
def test_other_tools_words_for_a_kill(shown, log):
    assert shown(log, untouched=True).infrastructure.startswith(KILLED)


@pytest.mark.parametrize(
    "log",
    [
        "Killed\nAssertionError: the worker did not restart",
        "    run_test.go:12: signal: killed",
        "Killed 3 of 5 mutants",
        "make: *** [Makefile:2: test] Error 1",
        "make: *** [Makefile:2: test] Segmentation fault",
        "Killed\n" + "the next check\n" * 40,
        f"ImportError: cannot import name 'total'\n{SERVER_STOPPED}",
        f"src/a.c:3:1: error: unknown type name 'itn'\n{SERVER_STOPPED}",
        f"not ok 3 - the page loads\n{SERVER_STOPPED}",
        "Killed\nTypeError: total is not a function",
    ],
)
def test_a_failure_that_only_mentions_a_kill_is_the_codes(shown, log):
    assert shown(log, untouched=True).outcome is GateOutcome.FAILED


def test_a_script_that_kills_its_own_server_can_pass_with_acknowledged_failures(project):
    script = "sleep 60 & pytest -q; status=$?; kill -9 $!; wait $!; exit $status\n"
    repository = project({"test.sh": script, "test_a.py": "def test_a(): {}['total']\n"})

    before = repository.gate("bash test.sh", untouched=True)

    assert "Killed" in before.excerpt
    assert (before.outcome, [each.title for each in before.failures]) == (GateOutcome.FAILED, ["test_a.py::test_a"])
    assert repository.gate("bash test.sh", acknowledged=before.failures).outcome.green


def test_after_a_change_the_maker_is_told_of_the_kill(project):
    result = project(FILES).gate("make direct")

    assert result.outcome is GateOutcome.FAILED
    assert result.failures[0].message.startswith(f"{KILLED}make: *** [Makefile:2: direct] Killed).")


def test_a_limit_is_the_environments_fault_only_on_untouched_code(shown):
    assert shown(ended=OVER, untouched=True).infrastructure == f"`./check` was stopped because {LIMIT}"

    first = shown("write: No space left on device", ended=OVER)

    assert (first.outcome, first.infrastructure) == (GateOutcome.FAILED, None)
    assert first.failures[0].message.startswith(f"`./check` was stopped because {LIMIT}")
    assert shown(ended=OVER, acknowledged=first.failures).outcome is GateOutcome.FAILED


def test_so_is_a_limit_or_a_kill_in_the_install(tmp_path):
    (log := tmp_path / "log").write_text("No space left on device\n")
    before, after = (read_install("npm ci", OVER, log, untouched=untouched) for untouched in (True, False))

    assert before.infrastructure == f"The install was stopped because {LIMIT}"
    assert (after.outcome, LIMIT in after.failures[0].message) == (GateOutcome.FAILED, True)

    log.write_text("npm error signal SIGKILL\n")

    assert read_install("npm ci", CommandExit(1, 1), log, untouched=True).infrastructure.startswith(KILLED)


@pytest.mark.parametrize(
    ("ended", "said", "explained"),
    [
        (OVER, "", True),
        (CommandExit(1, 1), "npm error signal SIGKILL", True),
        (CommandExit(1, 1), "write: No space left on device", True),
        (CommandExit(1, 1), "zipfile.BadZipFile: File is not a zip file", False),
    ],
)
def test_a_package_cache_is_suspected_only_if_nothing_else_explains_an_install(tmp_path, ended, said, explained):
    (log := tmp_path / "log").write_text(f"{said}\n")

    assert install_failure_is_explained(ended, log) == explained
