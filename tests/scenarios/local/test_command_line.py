"""The local commands as a user meets them. Whatever starts a run goes through the real program and its own host."""

import json
import os
import shutil
import signal
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from singular_engine.store.state_folder import StateFolder
from tests.support import runner
from tests.support.local import FIX, SHELL_PROJECT, wait_for
from tests.support.runner import turn, verdict, writes

PUBLIC_FIELDS = {"id", "kind", "repo", "status", "reason", "message", "turnCount", "costUsd", "branch", "headSha"}
PUBLIC_FIELDS |= {"treeSha", "prUrl", "finalizationError", "receipt", "turns"}
HELD = turn('until [ -e "$HOME/go" ]; do sleep 0.05; done; echo 42 > answer')


@pytest.fixture(autouse=True)
def project(local):
    local.script(maker=[writes(FIX)])
    local.recipe("quick", checker=None)
    local.commit(SHELL_PROJECT)
    yield
    for run in listed(local):  # a test that fails halfway must leave no agent and no host behind
        if run["status"] in ("queued", "running", "verifying", "checking"):
            local.singular("abort", run["id"])


def listed(local):
    return json.loads(local.call("runs", "--json").stdout)


def result(process):
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr
    return process.returncode, json.loads(stdout)


def in_its_turn(local):
    return wait_for(lambda: next((run for run in listed(local) if local.prompts(run)), None))


def release(local, run):
    [home] = local.home.glob(f"work/*/runs/{run['id']}/*/homes/implementer")
    (home / "go").touch()


def processes(*arguments):
    """The ids of the processes that were started with all of these arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if {os.fsencode(each) for each in arguments} <= set(path.read_bytes().split(b"\0")):
                found.append(int(path.parent.name))
    return found


def hosts(local):
    return processes("singular_engine.host", local.root)


def checkout(local):
    files = [path for path in local.root.rglob("*") if path.is_file()]
    apart = (".singular-state", ".git/objects", ".git/refs/heads/", ".git/logs/refs/heads/")
    return {path: path.read_bytes() for path in files if not str(path.relative_to(local.root)).startswith(apart)}


def refusal(done):
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def test_a_run_makes_a_branch_and_touches_nothing_else_of_the_users(local):
    hooks = ("pre-receive", "update", "post-receive", "reference-transaction", "post-checkout", "pre-commit")
    shadows = {f"{name}.py": "raise SystemExit('shadowed')\n" for name in ("json", "typer", "singular_engine")}
    head = local.commit(shadows)
    local.write({"staged": "staged"})
    local.git("add", "staged")
    local.write({"answer": "uncommitted", "untracked": "untracked"})
    local.write({f".git/hooks/{name}": f"#!/bin/sh\ntouch {local.folder}/hooked\n" for name in hooks})
    before, branch = checkout(local), "fix/#答え%;$(true)'"

    done = local.singular("run", "ci-autorepair", "--branch", branch)

    [run] = listed(local)
    assert done.returncode == 0
    assert done.stdout.startswith(f"Run {run['id']} (ci-autorepair): succeeded\nThe change is verified and published.")
    assert f"Branch: {branch}\n" in done.stdout
    assert "Your uncommitted changes are left out" in done.stderr
    assert "  Gate on the change: passed\n" in done.stderr
    assert f"attempt started      run={run['id']} " in (local.root / ".singular-state/host.log").read_text()
    assert (local.read(run, "answer"), local.git("rev-parse", f"{branch}^", "HEAD")) == ("42", f"{head}\n{head}")
    assert checkout(local) == before
    assert not (local.folder / "hooked").exists()
    assert ".singular-state" not in local.git("status", "--porcelain")
    assert "-41\n+42\n" in local.singular("show", run["id"], "--diff").stdout
    assert "already published" in refusal(local.call("retry", run["id"]))
    assert "nothing to approve" in refusal(local.call("approve", run["id"]))
    assert "already ended" in refusal(local.call("abort", run["id"]))
    wait_for(lambda: not hosts(local))
    assert not StateFolder.of_repository(local.root, local.home).hosted()


def test_a_shallow_clone_named_by_repo_waits_for_a_person_and_is_approved(local):
    local.script(maker=[writes(FIX)], checker=[verdict("escalate")])
    local.recipe()
    local.commit({"history": "long"})
    clone = local.folder / "a shallow clone"
    local.git("clone", "--quiet", "--depth=1", local.root.as_uri(), str(clone))

    status, run = result(local.start("run", "custom", "--repo", str(clone), "--json"))

    assert (status, run["status"], run["reason"], run["repo"]) == (3, "awaiting_human", "checker-escalated", str(clone))
    assert set(run) >= PUBLIC_FIELDS
    assert listed(local) == []
    shown = local.singular("show", run["id"], "--repo", str(clone))
    assert shown.returncode == 0
    assert f"singular approve {run['id']} --repo '{clone}'" in shown.stdout

    status, run = result(local.start("approve", run["id"], "--repo", str(clone), "--json"))

    assert (status, run["status"], run["turnCount"]) == (0, "succeeded", 1)
    assert local.git("rev-parse", f"{run['branch']}^{{tree}}", cwd=clone) == run["treeSha"]


@pytest.mark.parametrize("how", ["abort", "Ctrl-C"])
def test_stopping_a_run_ends_the_agents_processes(local, how):
    name = f"{local.folder}/lingerer"
    local.script(maker=[turn(f"(exec -a {name} sleep 200) & wait")])
    following = local.start("run", "quick", "--json")
    run = in_its_turn(local)
    wait_for(lambda: processes(name))

    if how == "abort":
        assert local.call("abort", run["id"]).returncode == 0
    else:
        os.killpg(following.pid, signal.SIGINT)
    status, run = result(following)

    assert (status, run["status"], processes(name), local.branches) == (1, "aborted", [], ["main"])


def test_killing_the_host_and_the_command_in_a_turn_repeats_no_turn(local):
    local.script(maker=[HELD])
    following = local.start("run", "quick")
    run = in_its_turn(local)
    [host] = hosts(local)

    following.kill()
    following.communicate()
    os.kill(host, signal.SIGKILL)
    wait_for(lambda: f"`singular retry {run['id']}" in local.call("show", run["id"]).stdout)
    release(local, run)
    status, run = result(local.start("retry", run["id"], "--json"))

    assert (status, run["turnCount"], run["costUsd"], len(local.prompts(run))) == (0, 1, 0.1, 1)
    assert local.read(run, "answer") == "42"


def test_a_second_run_waits_for_the_only_slot_and_the_command_replaces_a_killed_host(local):
    local.env["SINGULAR_MAX_CONCURRENT"] = "1"
    local.script(maker=[HELD])
    commands = [local.start("run", "quick", "--json")]
    first = in_its_turn(local)
    commands.append(local.start("run", "quick", "--json"))

    second = wait_for(lambda: next((run for run in listed(local) if run["reason"] == "capacity"), None))
    assert (second["status"], local.prompts(second)) == ("queued", [])
    [host] = hosts(local)
    os.kill(host, signal.SIGKILL)
    for run in (first, second):
        wait_for(lambda run=run: local.prompts(run))
        release(local, run)

    assert [(status, run["turnCount"]) for status, run in map(result, commands)] == [(0, 1), (0, 1)]
    assert [len(local.prompts(run)) for run in (first, second)] == [1, 1]


def test_the_daily_cap_holds_a_run_until_it_is_retried_under_a_higher_one(local):
    local.env["SINGULAR_MAX_DAILY_USD"] = "0.10"
    local.script(maker=[writes({"answer": "40\n"}), writes(FIX)])
    following = local.start("run", "quick", "--json")

    wait_for(lambda: "SINGULAR_MAX_DAILY_USD" in following.stderr.readline() or following.poll() is not None)
    [run] = listed(local)
    assert (run["status"], run["reason"], len(local.prompts(run))) == ("queued", "daily-cap", 1)
    following.send_signal(signal.SIGINT)
    assert result(following)[0] == 1
    assert hosts(local) == []  # one that lingered would take the retry, under the old cap
    local.env["SINGULAR_MAX_DAILY_USD"] = "1"
    status, run = result(local.start("retry", run["id"], "--json"))

    assert (status, run["turnCount"], run["costUsd"]) == (0, 2, 0.2)


def test_without_bubblewrap_nothing_runs_unless_the_user_says_so(local):
    programs = local.folder / "bin"
    programs.mkdir()
    for name in ("git", "bash", "sh", "cat", "ls", "grep", "cp", "mkdir"):
        (programs / name).symlink_to(shutil.which(name))
    local.env["PATH"] = str(programs)

    said = refusal(local.call("run", "quick"))
    assert "apt-get install bubblewrap" in said
    assert "SINGULAR_SANDBOX=none" in said
    assert listed(local) == []

    local.env["SINGULAR_SANDBOX"] = "none"
    status, run = result(local.start("run", "quick", "--json"))

    assert (status, run["receipt"]["sandboxed"]) == (0, False)
    assert "sandbox" in local.call("show", run["id"]).stdout


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"singular.config.json": '{"gateCommand": }'}, "singular.config.json"),
        ({".singular/loops/quick.md": "---\nkind: quick\nmaxTurns: many\n---\nGo.\n"}, "maxTurns"),
        ({"singular.config.json": "{}"}, "No gate was found"),
    ],
)
def test_bad_configuration_is_named_and_costs_nothing(local, files, cause):
    local.write(files)

    status, run = result(local.start("run", "quick", "--json"))

    assert (status, run["status"], run["reason"], run["costUsd"]) == (2, "failed", "invalid-configuration", 0)
    assert cause in run["message"]
    assert runner.prompts(local.home, run["id"]) == []
    assert "Start a new run" in refusal(local.call("retry", run["id"]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "quik"), "There is no loop called `quik`"),
        (("run", "quick", "--branch", "main"), "The branch main already exists"),
        (("run", "quick", "--branch", "main/fix"), "The branch main already exists"),
        (("run", "quick", "--branch", "two words"), "is not a name that git allows"),
        (("run", "quick", "--branch", ""), "is not a name that git allows"),
        (("run", "quick", "--branch", "答" * 90), "too long"),
        (("run", "quick", "--branch", os.fsdecode(b"caf\xe9")), "UTF-8"),
        (("show", "nothing"), "There is no run 'nothing'"),
        (("abort", "nothing"), "There is no run 'nothing'"),
        (("runs", "--limit", "0"), "limit"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(local, arguments, cause):
    assert cause in refusal(local.call(*arguments))
    assert not (local.root / ".singular-state").exists()


def test_a_fix_with_no_goal_gets_a_warning(local):
    local.configure(gateCommand=None)  # so that the run ends at once

    with local.host():
        said = [local.call("run", "fix", *goal).stderr for goal in ((), ("--goal", "It is 41."))]

    assert ["no --goal says which bug to fix" in each for each in said] == [True, False]


def test_an_error_is_also_one_json_value(local):
    local.env["SINGULAR_MAX_CONCURRENT"] = "many"

    done = local.call("run", "quick", "--json")

    del local.env["SINGULAR_MAX_CONCURRENT"]
    assert done.returncode == 2
    assert json.loads(done.stdout)["error"].startswith("SINGULAR_MAX_CONCURRENT: ")


def test_loops_lists_the_recipes_and_fails_on_an_invalid_one(local):
    assert "`verify: auto` runs sh check.sh" in local.call("loops").stdout
    local.recipe("broken", maxTurns="many")

    done = local.call("loops", "--json")

    errors = {entry["kind"]: entry["error"] for entry in json.loads(done.stdout)}
    assert (done.returncode, errors["quick"], errors["fix"]) == (2, None, None)
    assert "maxTurns" in errors["broken"]


def test_version(local):
    assert local.singular("version").stdout == f"singular {version('singular')}\n"
    assert json.loads(local.singular("version", "--json").stdout) == {
        "version": version("singular"),
        "pin": None,
        "pinSource": None,
    }
