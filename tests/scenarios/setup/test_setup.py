import json
import shutil

import pytest

import singular_bot.cli  # noqa: F401 - registers the commands
from singular_engine.cli.setup import TEMPLATE, TEMPLATE_PATH
from singular_engine.config.policy import load_config
from singular_engine.gates.detection import resolve_gate
from singular_engine.git.user_repository import WorkingTree
from singular_engine.model.config import Config
from singular_engine.versions.pin import running_version
from tests.support.local import FIX, SHELL_PROJECT

GREEN = SHELL_PROJECT | FIX
TASK = "docs/orchestration/tasks/TASK-0001.md"


def ask(local, *arguments):
    done = local.call(*arguments, "--json")
    return done.returncode, json.loads(done.stdout)


def failures(report):
    return {check["name"]: check["remedy"] for check in report["checks"] if not check["ok"]}


def contents(local):
    names = local.git("ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    return {name: (local.root / name).read_bytes() for name in names}


def test_setup_leaves_a_repository_verified_and_stopped_and_can_be_repeated(local):
    local.commit(GREEN)
    before = contents(local)

    first = local.call("setup")

    assert first.returncode == 0, first.stdout
    assert "It passes: sh check.sh" in first.stdout
    assert first.stdout.count("Next:") == 1
    added = {".singular-version": f"{running_version()}\n".encode(), TEMPLATE_PATH: TEMPLATE.encode()}
    assert contents(local) == before | added
    status = ask(local, "status")[1]
    assert (status["stopped"], status["tasks"]) == (True, [])

    local.write({TASK: TEMPLATE})
    code, again = ask(local, "setup")

    assert (code, again["next"]) == (0, "run `singular resume`, then `singular auto`.")
    assert contents(local) == before | added | {TASK: TEMPLATE.encode()}


def test_a_red_gate_is_not_verified(local):
    local.commit(SHELL_PROJECT)

    code, report = ask(local, "setup")

    assert (code, report["ok"], list(failures(report))) == (1, False, ["gate"])
    assert "wrong answer" in failures(report)["gate"]
    assert "singular gate baseline" in failures(report)["gate"]
    assert ask(local, "status")[1]["stopped"]


def test_setup_writes_nothing_on_a_machine_that_cannot_do_the_work(local, tmp_path):
    local.commit(GREEN)
    old = tmp_path / "old" / "git"
    old.parent.mkdir()
    old.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo git version 2.9.5\nexec {shutil.which("git")} "$@"\n')
    old.chmod(0o755)
    local.env["PATH"] = f"{old.parent}:{local.env['PATH']}"

    code, report = ask(local, "setup")

    assert (code, failures(report)) == (2, {"git": "Install git 2.38 or later, which merging a graph's tasks needs."})
    assert local.git("status", "--porcelain", "--ignored") == ""


def test_a_pin_that_cannot_be_installed_is_explained(local):
    local.commit(GREEN | {".singular-version": "99.0"})

    done = local.call("setup", "--source", str(local.folder / "nowhere"))

    assert done.returncode == 2
    assert "Singular 99.0 is not installed" in done.stderr
    assert "nowhere does not exist" in done.stderr


@pytest.mark.parametrize(
    ("project", "gate"),
    [
        ({"go.mod": "module a\n", "a_test.go": ""}, "go test -count=1 ./..."),
        ({"src/a.py": "", "tests/test_a.py": "def test_a(): pass"}, "python3 -m pytest"),
        ({"Makefile": "lint:\n\ttrue\ntest:\n\ttrue\n"}, None),
    ],
)
def test_init_writes_down_the_detected_gate_without_changing_it(local, project, gate):
    local.commit(project | {"singular.config.json": None})
    files = WorkingTree(local.root)
    detected = resolve_gate("auto", Config(), files)

    assert ask(local, "init") == (0, {"created": ["singular.config.json", TEMPLATE_PATH]})

    config, warnings = load_config(files)
    written = resolve_gate("auto", config, files)
    assert (config.gate_command, warnings) == (gate, ())
    assert (written.script, written.prewarm, config.env) == (
        detected.script,
        detected.prewarm,
        detected.commands[0].env,
    )


def test_init_overwrites_nothing(local):
    local.commit({TEMPLATE_PATH: "Ours", "singular.config.json": "{broken"})

    assert ask(local, "init") == (0, {"created": []})
    assert local.git("status", "--porcelain", "--ignored") == ""


def test_doctor_changes_nothing(local):
    local.commit(GREEN)

    code, report = ask(local, "doctor")

    assert (code, failures(report)) == (0, {})
    assert (local.git("status", "--porcelain", "--ignored"), local.home.exists()) == ("", False)


@pytest.mark.parametrize(
    ("files", "env", "name", "remedy"),
    [
        ({".singular-version": "99.0"}, {}, "version", "Run `singular setup` to install it"),
        ({".singular-version": "../x"}, {}, "version", "must hold one version"),
        ({".singular/loops/fix.md": ""}, {}, "configuration", "Put the settings first"),
        ({"singular.config.json": '{"gateCommand": "true"}'}, {}, "providers", "No coding agent is ready"),
        ({"singular.config.json": '{"runner": "/bin/sh"}'}, {}, "gate", "Set the command that runs your tests"),
        ({TASK: "Status: ready"}, {}, "tasks", "the task owns no file"),
        ({}, {"SINGULAR_HOME": "/dev/null/home", "SINGULAR_SANDBOX": "none"}, "worktrees", "Set SINGULAR_HOME"),
        ({}, {"SINGULAR_BASH_BIN": "/absent"}, "sandbox", "SINGULAR_BASH_BIN"),
    ],
)
def test_doctor_gives_a_remedy_for_each_failure(local, files, env, name, remedy):
    local.commit({"answer": "42"} | files)
    local.env |= env

    code, report = ask(local, "doctor")

    assert (code, list(failures(report))) == (1, [name])
    assert remedy in failures(report)[name]


def test_doctor_in_a_repository_with_no_commit(local):
    assert failures(ask(local, "doctor")[1]) == {
        "repository": "The repository has no commit yet. Commit the code first."
    }


@pytest.mark.parametrize(("version", "cause"), [("9.9", "is not installed"), ("../x", "is not a version")])
def test_the_pin_moves_only_to_an_installed_version(local, version, cause):
    code, report = ask(local, "update", version)

    assert (code, cause in report["error"], (local.root / ".singular-version").exists()) == (2, True, False)
