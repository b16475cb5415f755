"""Workers are killed, the machine restarts, and the operator stops the server or starts a second."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from singular_engine.agents.turn import UNMETERED_USD
from singular_engine.model.events import Interrupted
from tests.support import leftovers, runner, workers
from tests.support.world import Service, held


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its own, since these tests take every process in its work folder for their run's."""
    with Service(tmp_path_factory.mktemp("service"), {"SINGULAR_HOST_TIMEOUT_SECONDS": "3600"}) as running:
        yield running


def finished(world, issue):
    """The run's faults, its turns as the agent counted them, and its cost."""
    run = world.settle()
    assert (run.status, run.pr_url, run.turns) == ("succeeded", world.url_of(world.fix), 1)
    assert (len(issue.comments), [check.conclusion for check in world.repo.check_runs]) == (1, ["success"])
    leftovers.assert_none(world)
    faults = [(each.step, each.fault) for each in run.history.all(Interrupted)]
    return faults, len(world.prompts()), run.cost_usd


def in_a_turn(world):
    world.create(maker=[held()])
    issue = world.label_issue()
    world.held()
    return issue


@pytest.mark.parametrize("victim", workers.KILL_TARGETS)
def test_a_killed_worker_is_noticed_at_once_and_only_its_turn_is_repeated(world, victim):
    issue = in_a_turn(world)
    first, killed_at = workers.agent_of(world.service), time.time()

    workers.kill(workers.KILL_TARGETS[victim](world.service))

    lost = world.held(turn=2).history.need(Interrupted)
    assert lost.at - killed_at < 10  # so no heartbeat noticed it; tests/benchmarks/loss.py has the figure
    assert workers.agent_of(world.service) != first  # and there is only one in the worktree
    world.release()
    assert finished(world, issue) == ([("make", "worker-lost")], 2, 0.25)


def test_an_agent_that_is_killed_every_time_goes_to_a_person(world):
    world.create(maker=[runner.turn("kill -9 $$")])
    world.label_issue()

    run = world.settle()

    assert (run.status, run.turns, run.cost_usd) == ("awaiting_human", 0, 0.3)
    assert run.message == (
        "The agent was killed during the make step, perhaps for lack of memory. "
        "That happened 3 times in a row. Retry the run once it is fixed."
    )
    assert list(world.service.home.glob(f"work/*/runs/{run.id}/*/attempts/make-*/snapshot.out")) == []


@pytest.mark.parametrize(("step", "transfer"), [("prepare", "git-upload-pack"), ("publish", "git-receive-pack")])
def test_a_shim_that_is_killed_during_a_transfer_costs_nothing(world, step, transfer):
    world.create()
    world.github.faults.after("POST", f"*/{transfer}", lambda: workers.kill(workers.shim_of(world.service)))

    assert finished(world, world.label_issue()) == ([(step, "worker-lost")], 1, 0.15)


def test_the_lock_of_a_git_that_died_does_not_block_the_gate(world):
    world.create(maker=[held()])
    issue = world.label_issue()
    [gate] = world.service.home.glob(f"work/*/runs/{world.held().id}/*/repo.git/worktrees/gate")
    (gate / "index.lock").touch()

    world.release()

    assert finished(world, issue) == ([], 1, 0.15)


def test_the_lock_of_a_git_that_died_does_not_block_a_branch_that_is_kept_on_the_host(world):
    world.create(maker=[held()], recipe={"completionPolicy": "commit-only"})
    world.label_issue()
    branch = world.held().spec.destination.branch
    for mirror in world.service.home.glob("work/*/mirrors/*.git"):
        (lock := mirror / f"refs/heads/{branch}.lock").parent.mkdir(exist_ok=True)
        lock.touch()

    world.release()
    run = world.settle()

    assert (run.status, run.finalization_error) == ("succeeded", None)


def power_off(world):
    world.service.kill()
    everything = leftovers.processes(world.service)
    for number in (signal.SIGSTOP, signal.SIGKILL):  # none may see another die
        for each in everything:
            with suppress(ProcessLookupError):
                os.kill(each.pid, number)
    world.wait_for(lambda: not leftovers.processes(world.service))


def test_a_host_that_is_restored_without_its_work_goes_on_from_the_checkpoint(world):
    second_half = 'if [ ! -e half ]; then touch half; exit; fi; until [ -e "$HOME/go" ]; do sleep 0.05; done'
    world.create(maker=[runner.turn(f"{second_half}; echo 42 > answer")])
    world.label_issue()
    world.held(turn=2)
    power_off(world)
    shutil.rmtree(world.service.home / "work")
    (world.service.home / "work/app/replays").mkdir(parents=True)  # as `singular doctor --app` leaves it

    world.service.start()
    world.held()
    world.release()
    run = world.settle()

    assert (run.status, run.turns, len(world.prompts())) == ("succeeded", 2, 1)
    assert [(each.fault, each.cost_usd) for each in run.history.all(Interrupted)] == [("worker-lost", UNMETERED_USD)]


def test_a_finished_turn_that_cannot_be_read_is_still_charged(world):
    in_a_turn(world)
    world.service.kill()
    world.release()
    world.wait_for(lambda: not leftovers.processes(world.service))
    (world.service.home / "repos" / f"{world.account}/widgets.env").mkdir(parents=True)

    world.service.start()
    fault = world.settle().history.all(Interrupted)[0]

    assert (fault.step, fault.cost_usd, fault.cost_estimated) == ("make", UNMETERED_USD, True)


def test_a_reboot_repeats_only_the_turn_in_flight(world):
    issue, service = in_a_turn(world), world.service
    power_off(world)

    service.start()
    world.held(turn=2)
    world.release()

    assert finished(world, issue) == ([("make", "worker-lost")], 2, 0.25)


def test_sigterm_stops_the_server_and_leaves_the_turn_running(world):
    issue, service = in_a_turn(world), world.service
    agent = workers.agent_of(service)

    service.process.terminate()

    assert service.process.wait(60) == 0
    with service.process.stdout as printed:
        assert printed.read().splitlines()[1:] == ["Singular has stopped."]  # after the dashboard's address
    service.start()
    assert workers.agent_of(service) == agent
    world.release()
    assert finished(world, issue) == ([], 1, 0.15)


def test_a_second_server_on_the_same_state_is_refused_and_disturbs_nothing(world):
    issue, service = in_a_turn(world), world.service

    second = subprocess.run(service.process.args, env=service.env, capture_output=True, text=True, timeout=60)

    assert (second.returncode, second.stdout) == (2, "")
    assert f"Singular is already running on {service.home}/app. Stop it first." in " ".join(second.stderr.split())
    world.release()
    assert finished(world, issue) == ([], 1, 0.15)
