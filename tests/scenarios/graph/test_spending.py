"""A graph pays for no turn that cannot help, and keeps to the budget that it was given."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.local import wait_for
from tests.support.runner import turn


def test_a_target_that_already_fails_the_projects_gate_gets_no_task_redone(project):
    project.commit({"old": "broken\n"})
    project.task(1, ["a"], Gate_command="test -e a")

    board = project.auto()

    assert (board.states, board.exit_code, len(project.prompts_of(1))) == ({1: "accepted"}, 3, 1)
    assert board.task(1)["message"].startswith("The project's gate already fails on the target")


def test_a_task_that_passes_only_its_own_gate_is_redone(project):
    project.task(1, ["a"], Gate_command="test -e a", does=[turn("echo broken > a"), turn("echo 1 > a")])

    assert project.auto().exit_code == 0
    assert project.ledger.gates("merge") == ["failed-product", "passed", "passed"]


def test_another_command_leaves_a_running_autos_budget_alone(project):
    project.task(1, ["a"], does=[turn(f"{project.held()}; echo 1 > a", cost=2)])

    with project.host(), ThreadPoolExecutor() as pool:
        first = pool.submit(project.singular, "auto", "--max-usd", "1")
        try:
            wait_for(lambda: project.prompts_of(1))

            assert project.call("reconcile", "--actuate").returncode == 0
            assert "Another `singular auto` is running" in project.call("auto").stderr
        finally:
            project.release()
        assert first.result().returncode == 1
