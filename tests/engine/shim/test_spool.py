import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from singular_engine.sandbox.spool import Spool
from singular_engine.shim import processes
from singular_engine.shim.files import SYSTEM_PATH, read_document
from singular_engine.shim.job import OWN_PYTHON, Command, JobExit, ShimJob
from tests.engine.shim.lingering import daemon, held, printed, until
from tests.support.programs import require

AWAIT_GO = "echo waiting; until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "the spool")
    yield spool
    spool.cancel()
    spool.wait()


@pytest.fixture
def shell(tmp_path):
    def command(script, name="it", timeout=60, **more):
        return Command(name, ("sh", "-c", script), str(tmp_path), timeout, {"PATH": SYSTEM_PATH}, **more)

    return command


@pytest.fixture
def lock(tmp_path):
    require("flock")
    return tmp_path / "lock"


def run(spool, *commands, secrets=()):
    spool.launch(ShimJob(commands, secrets))
    return spool.wait()


def test_commands_run_in_order_until_one_fails(spool, shell):
    ending = run(spool, shell("exit 3", "a", keep_going=True), shell("kill -9 $$", "b"), shell("true", "c"))

    assert {name: each.exit_code for name, each in ending.commands.items()} == {"a": 3, "b": 137}
    assert not ending.cancelled
    assert Spool(spool.folder).wait() == ending


def test_each_kind_of_output(spool, shell):
    script = r"printf 'out hunter22 \377\n'; echo err hunter22 >&2"

    run(spool, *(shell(script, kind, output=kind) for kind in ("log", "stream", "raw")), secrets=("hunter22",))

    assert {
        kind: (spool.stdout(kind).read_bytes(), spool.stderr(kind).read_bytes()) for kind in ("log", "stream", "raw")
    } == {
        "log": (b"out [redacted] \xff\nerr [redacted]\n", b""),
        "stream": (b"out [redacted] \xff\n", b"err [redacted]\n"),
        "raw": (b"out hunter22 \xff\n", b"err [redacted]\n"),
    }


def test_stdin_is_the_file_and_then_closed(spool, shell, tmp_path):
    (prompt := tmp_path / "prompt").write_text("x" * 400_000)

    ending = run(
        spool, shell("true", "unread", stdin=str(prompt)), shell("wc -c", stdin=str(prompt)), shell("cat", "none")
    )

    assert ending.commands["none"].ok
    assert spool.stdout("it").read_text().strip() == "400000"


def test_a_command_has_only_its_own_variables(spool, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_ONLY", "1")

    run(spool, Command("it", (require("env"),), str(tmp_path), 60, {"OWN": "é"}))

    assert [line for line in spool.stdout("it").read_text().splitlines() if "_MARK=" not in line] == ["OWN=é"]


def test_the_jobs_secrets_reach_no_file(spool, tmp_path):
    run(spool, Command("it", (require("env"),), str(tmp_path), 60, {"KEY": "hunter22"}), secrets=("hunter22",))

    assert "KEY=[redacted]" in spool.stdout("it").read_text()
    assert [path for path in spool.folder.iterdir() if path.is_file() and b"hunter22" in path.read_bytes()] == []


def test_a_job_starts_once_however_often_it_is_launched(spool, shell, tmp_path):
    job = ShimJob((shell("echo once >> count"),))
    assert not spool.started

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: Spool(spool.folder).launch(job), range(8)))
    spool.wait()
    spool.launch(job)

    assert spool.started
    assert spool.wait().commands["it"].ok
    assert (tmp_path / "count").read_text() == "once\n"


def test_a_job_survives_the_death_of_the_servers_process_group(spool, tmp_path):
    server = f"""
import os, sys
from pathlib import Path
from singular_engine.sandbox.spool import Spool
from singular_engine.shim.job import Command, ShimJob
Spool(Path(sys.argv[1])).launch(ShimJob((Command("it", ("/bin/sh", "-c", "{AWAIT_GO}; echo done"), sys.argv[2], 60),)))
os.killpg(0, 9)
"""
    killed = subprocess.run((sys.executable, "-c", server, spool.folder, tmp_path), start_new_session=True)
    assert killed.returncode == -signal.SIGKILL

    (tmp_path / "go").touch()

    assert spool.wait().commands["it"].ok
    assert spool.stdout("it").read_text() == "waiting\ndone\n"


def test_a_lost_job_is_reported_once_its_processes_are_dead(spool, shell, lock):
    spool.launch(ShimJob((shell(f"echo $PPID; {daemon(lock)}; exec env -i sleep 300"),)))
    printed(spool, "detached")
    command = read_document(spool.folder / "process.json")["pid"]
    assert held(lock)

    os.kill(int(spool.stdout("it").read_text().split()[0]), signal.SIGKILL)

    assert spool.wait() is None
    assert not held(lock)
    assert command not in [each.pid for each in processes.from_proc("")]


def test_a_process_left_behind_ends_with_its_command(spool, shell, lock):
    ending = run(spool, shell(f"env -i sh <<'END'\n{daemon(lock)}\nEND"), shell(f"flock -n '{lock}' true", "next"))

    assert spool.stdout("it").read_text() == "detached\n"
    assert ending.commands["next"].ok


def test_a_command_that_ignores_signals_is_killed_after_its_deadline(spool, shell):
    ended = run(spool, shell("trap '' INT TERM; printf begun; sleep 300", timeout=0.5)).commands["it"]

    assert (ended.timed_out, ended.ok, ended.exit_code) == (True, False, 137)
    assert spool.stdout("it").read_text() == "begun"


def test_a_cancelled_command_can_still_print(spool, shell):
    spool.launch(ShimJob((shell(f"trap 'echo spent; exit 0' INT; {AWAIT_GO}"), shell("true", "next"))))
    printed(spool, "waiting")

    Spool(spool.folder).cancel()

    ending = spool.wait()
    assert (ending.cancelled, list(ending.commands), ending.commands["it"].timed_out) == (True, ["it"], False)
    assert "spent" in spool.stdout("it").read_text()


def test_a_job_cancelled_before_its_launch_runs_nothing(spool, shell, tmp_path):
    assert spool.wait() is None
    spool.cancel()
    assert spool.wait() == JobExit({}, 0, cancelled=True)

    assert run(spool, shell("touch ran")).cancelled
    assert not (tmp_path / "ran").exists()


def test_commands_with_one_lock_take_turns_and_a_waiting_one_can_be_cancelled(spool, shell, tmp_path):
    lock = str(tmp_path / "locks/git")
    spool.launch(ShimJob((shell(f"{AWAIT_GO}; echo first >> order", lock=lock),)))
    printed(spool, "waiting")
    second, third = Spool(tmp_path / "second"), Spool(tmp_path / "third")
    for each in (second, third):
        each.launch(ShimJob((shell(f"echo {each.folder.name} >> order", lock=lock),)))
        until(each.stdout("it").exists)

    third.cancel()
    assert third.wait().commands == {}
    (tmp_path / "go").touch()
    second.wait()

    assert (tmp_path / "order").read_text() == "first\nsecond\n"


def test_a_command_that_cannot_start_says_why(spool):
    commands = {
        "nowhere could not be started: No such file or directory: nowhere.": (("nowhere",), "/", {}),
        "true could not be started: No such file or directory: /gone.": (("true",), "/gone", {}),
        "true could not be started: an argument or a variable holds a NUL character.": (("true", "\0"), "/", {}),
        "true could not be started: a variable's name is empty or holds '='.": (("true",), "/", {"A=B": ""}),
    }

    ending = run(spool, *(Command(str(n), *c[:2], 60, c[2], keep_going=True) for n, c in enumerate(commands.values())))

    assert [each.problem for each in ending.commands.values()] == list(commands)


@pytest.mark.parametrize("names", [("a", "a"), ("../a",), ("",)])
def test_names_that_cannot_name_files_are_refused(spool, shell, names):
    with pytest.raises(ValueError, match="distinct names"):
        spool.launch(ShimJob(tuple(shell("true", name) for name in names)))
    assert not spool.started


def test_ps_finds_the_same_marked_process_as_proc():
    require("ps")
    mark = os.urandom(8).hex()
    with subprocess.Popen((require("cat"),), stdin=subprocess.PIPE, env={processes.MARK_VARIABLE: mark}) as child:
        for table in (processes.from_proc, processes.from_ps):
            assert until(lambda table=table: [each.pid for each in table(mark) if each.marked]) == [child.pid]


def test_the_shim_loads_only_itself_and_the_standard_library():
    script = "import sys; sys.path.append(sys.argv[1]); import singular_engine.shim.main; print(*sys.modules)"
    root = Path(processes.__file__).parents[2]

    loaded = subprocess.check_output((sys.executable, "-I", "-S", "-c", script, root), text=True).split()

    ours = {".".join(name.split(".")[:2]) for name in loaded if name.split(".")[0] not in sys.stdlib_module_names}
    assert ours == {"__main__", "singular_engine", "singular_engine.shim"}


@pytest.mark.parametrize(
    ("ending", "code", "error"),
    [("", 0, ""), ("sys.exit()", 0, ""), ("sys.exit(3)", 3, ""), ("sys.exit('No.')", 1, "No."), ("1 / 0", 1, "Zero")],
)
def test_our_own_script_runs_as_if_python_had_been_started_for_it(spool, tmp_path, ending, code, error):
    (script := tmp_path / "script.py").write_text(
        "import os, sys\nopen_files = [n for n in range(3, 100) if os.path.exists(f'/dev/fd/{n}')]\n"
        "print(__name__, sys.argv[1:], os.getcwd(), os.environ['A'], os.getsid(0) == os.getpid(), open_files)\n"
        f"{ending}\n"
    )

    ended = run(spool, Command("it", (*OWN_PYTHON, str(script), "é"), str(tmp_path), 60, {"A": "b"}, output="raw"))

    assert spool.stdout("it").read_text() == f"__main__ ['é'] {tmp_path} b True []\n"
    assert ended.commands["it"].exit_code == code
    assert error in spool.stderr("it").read_text() if error else not spool.stderr("it").read_text()
