"""Which commands a failed job adds to the gate."""

import subprocess
from textwrap import dedent

import pytest

from singular_bot.ci.failure import describe_failure
from singular_engine.model.gate import GateCommand

PATH = ".github/workflows/ci.yml"


@pytest.fixture
def failure_of(github, repo, repository):
    def describe(workflow, job="test", steps=("Check",), on_branch=None):
        trusted = github.commit(repo, "main", {PATH: dedent(workflow) if isinstance(workflow, str) else workflow})
        sha = github.commit(repo, "topic", {PATH: on_branch} if on_branch else {"a": "1"})
        steps = [(step, "failure") if isinstance(step, str) else step for step in steps]
        for name in [job] if isinstance(job, str) else job:
            github.fail_job(repo, name, ref="topic", steps=steps, log=b"##[error]Failed")
        return describe_failure(repository, repository.check_runs(sha), [], repository.files(trusted))

    return describe


def one_step(step, job=""):
    return f"on: push\njobs:\n  test: {{runs-on: ubuntu-latest, {job} steps: [{{name: Check, {step}}}]}}\n"


def test_a_step_keeps_its_folder_its_variables_and_its_matrix_values(failure_of):
    workflow = """
        env: {COLOUR: no, TOKEN: "${{ secrets.TOKEN }}", LEVEL: workflow}
        defaults: {run: {working-directory: elsewhere}}
        jobs:
          test:
            runs-on: ${{ matrix.os }}
            strategy:
              matrix:
                os: [ubuntu-latest, windows-latest]
                package: [api, web]
                include: [{package: web, flags: --strict --quiet}]
            env: {LEVEL: job, ROOT: "${{ github.workspace }}/src"}
            defaults: {run: {working-directory: "./packages/${{ matrix.package }}"}}
            steps:
              - uses: actions/checkout@v4
              - name: Check ${{ matrix.package }}
                run: make check ${{ matrix.flags }} LEVEL=${{ env.LEVEL }}
                env: {PACKAGE: "${{ matrix.package }}"}
    """

    failure = failure_of(workflow, "test (ubuntu-latest, web)", [("Run actions/checkout@v4", "success"), "Check web"])

    env = {"COLOUR": "no", "LEVEL": "job", "ROOT": "../../src", "PACKAGE": "web"}
    assert failure.commands == (GateCommand(run="make check --strict --quiet LEVEL=job", cwd="packages/web", env=env),)
    assert failure.uncovered == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_workflow_saved_on_windows_reads_the_same(failure_of, encoding):
    workflow = "jobs:\r\n  test:\r\n    steps:\r\n      - run: |\r\n          ruff check .\r\n"

    assert failure_of(workflow.encode(encoding), steps=["Run ruff check ."]).commands == (
        GateCommand(run="ruff check ."),
    )


def test_the_branch_under_repair_cannot_choose_the_command(failure_of):
    failure = failure_of(one_step("run: make lint"), on_branch=one_step("run: 'true'"))

    assert failure.commands == (GateCommand(run="make lint"),)


def test_twelve_matrix_jobs_give_one_command_and_say_what_differs(github, failure_of):
    versions = [f"3.{minor}" for minor in range(12)]
    workflow = f"""
        jobs:
          test:
            name: Python ${{{{ matrix.python }}}}
            strategy: {{matrix: {{python: {versions}}}}}
            steps:
              - {{uses: actions/setup-python@v5, with: {{python-version: "${{{{ matrix.python }}}}"}}}}
              - {{name: Check, run: pytest}}
    """

    failure = failure_of(workflow, [f"Python {version}" for version in versions])

    assert (len(failure.jobs), failure.commands) == (12, (GateCommand(run="pytest"),))
    assert failure.uncovered[10] == (
        "The job `Python 3.10` ran with python-version 3.10; "
        "the gate runs its command with the version that is installed here."
    )
    assert len(github.traffic.matching("GET", "*/logs")) == 4


def test_steps_of_one_name_are_told_apart_by_their_order(failure_of):
    workflow = "jobs: {test: {steps: [{name: Check, run: first}, {name: Check, run: second}]}}"

    assert failure_of(workflow, steps=[("Check", "success"), "Check"]).commands == (GateCommand(run="second"),)


@pytest.mark.parametrize(("step", "status"), [("run: false | cat", 0), ("run: false | cat, shell: bash", 1)])
def test_a_pipe_fails_only_where_it_would_in_actions(failure_of, step, status):
    (command,) = failure_of(one_step(step)).commands

    assert subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command.run]).returncode == status


def test_a_jobs_name_supplies_no_value(failure_of):
    workflow = one_step(
        "run: 'make ${{ matrix.part }}'", "strategy: {matrix: '${{ fromJSON(needs.plan.outputs.m) }}'},"
    )

    failure = failure_of(workflow, "test (evil)")

    assert failure.commands == ()
    assert failure.uncovered == (
        "The gate does not cover the step `Check` of `test (evil)`, "
        "because it uses `matrix.part`, which only GitHub knows.",
    )


@pytest.mark.parametrize("value", ["$(touch x)", "a; b", 'a" "b', "`id`", "a > b", "*"])
def test_a_value_never_becomes_shell_code(failure_of, value):
    workflow = one_step("run: 'echo ${{ env.VALUE }}'", f"env: {{VALUE: '{value}'}},")

    failure = failure_of(workflow)

    assert failure.commands == ()
    assert failure.uncovered[0].endswith("because the value of `env.VALUE` would be read as shell code.")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)) + one_step("run: x")
UNREADABLE = f"`{PATH}` on the default branch could not be read as a workflow"
REASONS = {
    "action": (one_step("uses: acme/lint"), "it is the action `acme/lint`, not a command"),
    "event": (one_step("run: 'echo ${{ github.head_ref }}'"), "it uses `github.head_ref`, which only GitHub knows"),
    "secret": (one_step("run: x, env: {A: '${{ secrets.A }}'}"), "it uses `secrets.A`, which only GitHub knows"),
    "withheld": (one_step("run: x $A", "env: {A: '${{ secrets.A }}'},"), "it uses `$A`, which only GitHub knows"),
    "runner": (one_step("run: git diff $GITHUB_SHA"), "it uses `$GITHUB_SHA`, which only GitHub knows"),
    "shell": (one_step("run: x, shell: pwsh"), "its shell is `pwsh`"),
    "folder": (one_step("run: x, working-directory: a/../.."), "its working directory is outside the repository"),
    "root": (one_step("run: make && sudo make install"), "it runs `sudo`"),
    "release": (one_step("run: npm publish"), "it runs `npm publish`"),
    "system": (one_step("run: x").replace("ubuntu", "windows"), "it runs on windows-latest"),
    "container": (one_step("run: x", "container: node,"), "it runs in a container"),
    "services": (one_step("run: x", "services: {db: {image: postgres}},"), "it needs service containers"),
    "deployment": (one_step("run: x", "environment: live,"), "it deploys to an environment"),
    "new job": ("jobs: {other: {}}", "the workflow on the default branch has no such job"),
    "new step": ("jobs: {test: {steps: [{run: x}]}}", "the workflow on the default branch has no such step"),
    "new workflow": (None, "its workflow is not on the default branch"),
    "broken": ("jobs: [", UNREADABLE),
    "deep": ("[" * 5000, UNREADABLE),
    "aliases": (BOMB, UNREADABLE),
}


@pytest.mark.parametrize(("workflow", "reason"), REASONS.values(), ids=REASONS)
def test_what_cannot_run_here_is_said(failure_of, workflow, reason):
    failure = failure_of(workflow)

    (sentence,) = failure.uncovered
    assert failure.commands == ()
    assert sentence.endswith(f"`test`, because {reason}.")
