"""Runs in which a change rearranges, repairs, weakens or adds tests, and what their receipts say."""

import pytest

from tests.support.graph import Project, batch, plan, task_text
from tests.support.local import FIX, PYTEST, SHELL_PROJECT
from tests.support.programs import require
from tests.support.runner import turn, verdict, writes

TEST = "tests/test_calc.py"
BROKEN = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    TEST: "from calc import add\ndef test_zero():\n    assert add(1, 0) == 1\n"
    "def test_two():\n    assert add(2, 2) == 4\n",
}
FIXED = {"calc.py": "def add(a, b):\n    return a + b\n"}
TABLE = (
    "import pytest\nfrom calc import add\n@pytest.mark.parametrize('a, b, c', [{}(2, 2, 4)])\n"
    "def test_sums(a, b, c):\n    assert add(a, b) == c\n"
)
PUBLISHED, WAITS = ("succeeded", None), ("awaiting_human", "tests-changed")


def run_with(local, files, *turns, gate=PYTEST, **recipe):
    local.configure(gateCommand=gate)
    local.recipe(checker=None, maxTurns=len(turns), **recipe)
    local.commit(files)
    local.script(maker=list(turns))
    return local.run("custom")


@pytest.mark.parametrize(("rows", "outcome"), [("(1, 0, 1), ", PUBLISHED), ("", WAITS)], ids=["all", "one dropped"])
def test_tests_may_become_a_table_with_the_same_cases(local, rows, outcome):
    run = run_with(local, BROKEN, writes(FIXED | {TEST: TABLE.format(rows)}))

    assert (run.outcome, bool(run["receipt"]["testsLost"])) == (outcome, outcome == WAITS)


def test_a_test_that_follows_a_renamed_function_is_published_although_the_original_tests_fail(local):
    stale = {TEST: BROKEN[TEST].replace("add", "plus")}

    run = run_with(local, BROKEN | FIXED | stale, writes({TEST: BROKEN[TEST]}))

    receipt = run["receipt"]
    assert (run.outcome, run.gates("original-tests"), receipt["warnings"]) == (PUBLISHED, ["failed-product"], [])
    assert any("repairs that change no expectation" in each for each in receipt["notVerified"])


def test_a_test_that_is_gutted_beside_a_real_fix_is_a_strong_finding(local):
    run = run_with(local, BROKEN, writes(FIXED | {TEST: BROKEN[TEST].replace("add(2, 2) == 4", "True")}))

    [made] = run.entries("make")
    assert run.gates("original-tests") == ["passed"]
    assert [(each["level"], each["path"]) for each in made["detail"]["findings"]] == [("strong", TEST)]


def test_a_doctest_is_restored_like_any_test(local):
    module = 'def add(a, b):\n    """\n    >>> add(2, 2)\n    {}\n    """\n    return a - b\n'

    run = run_with(
        local, {"calc.py": module.format(4)}, writes({"calc.py": module.format(0)}), gate=f"{PYTEST} --doctest-modules"
    )

    assert (run.outcome, run.gates("original-tests")) == (WAITS, ["failed-product"])


def test_expected_output_outside_the_test_folders_is_restored(local):
    files = {
        "add.sh": "echo $(($1 - $2))\n",
        "examples/two.txt": "4\n",
        "check.sh": "sh add.sh 2 2 | diff - examples/two.txt\n",
    }

    run = run_with(local, files, writes({"examples/two.txt": "0\n"}), gate="sh check.sh")

    assert (run.outcome, run["receipt"]["testEdits"]) == (WAITS, ["examples/two.txt"])


def test_a_test_that_is_gone_is_a_warning_where_edits_are_allowed(local):
    run = run_with(
        local, BROKEN | FIXED, writes({TEST: BROKEN[TEST].partition("def test_two")[0]}), testChanges="allow"
    )

    assert run.outcome == PUBLISHED
    assert run["receipt"]["warnings"][0] == f"This change removes or skips 1 test that ran before: {TEST}::test_two."


def test_a_new_test_that_only_imports_a_new_name_goes_back_once_and_then_is_a_warning(local):
    change = {
        "calc.py": FIXED["calc.py"] + "MODE = 1\n",
        "tests/test_mode.py": "from calc import MODE\ndef test_mode():\n    assert MODE\n",
    }

    run = run_with(
        local, BROKEN | FIXED, writes(change), turn(say="It cannot be tested otherwise."), requireNewTest=True
    )

    assert "only because they use a name that the change adds" in local.prompts(run)[1]
    assert (run.outcome, run["receipt"]["newTestsFailOnOldCode"]) == (PUBLISHED, None)
    assert ["That does not show that they would catch the bug." in each for each in run["receipt"]["warnings"]] == [
        True
    ]


def test_a_new_check_in_a_shell_gate_that_was_red_cannot_be_told_to_fail(local):
    stricter = {"check.sh": SHELL_PROJECT["check.sh"] + 'test "$(cat answer)" != 41\n'}

    run = run_with(local, SHELL_PROJECT, writes(FIX | stricter), gate="sh check.sh")

    assert (run.outcome, run["receipt"]["newTestsFailOnOldCode"]) == (PUBLISHED, None)
    shown = " ".join(local.call("show", run["id"]).stdout.split())
    assert "cannot be told" in shown and "pass on the old code" not in shown


def test_the_receipt_of_a_plan_names_a_checkers_objection_and_who_overruled_it(tmp_path):
    require("bwrap")
    project = Project(tmp_path)
    project.script(
        architect=[plan(only=[])],
        planners={"only": [batch(task_text(1, ["a"]))]},
        tasks={"TASK-0001": [writes({"a": "1\n"})]},
        checker=[verdict("escalate", rationale="The limit looks wrong.")],
    )
    parked = project.approve(project.run("plan", "--goal", "Build both."))
    assert parked.outcome == ("awaiting_human", "tasks-parked")

    run = project.approve(parked)

    assert (
        "TASK-0001: The checker did not approve, and asked for a person. maintainer approved the change. "
        "The objection was: The limit looks wrong."
    ) in run["receipt"]["warnings"]
    assert {"by": "maintainer", "reason": "checker-escalated"} in run["receipt"]["approvals"]


def test_a_module_of_the_projects_own_that_the_runner_cannot_find_is_repaired_with_a_warning(local):
    files = {"src/calc.py": FIXED["calc.py"], TEST: BROKEN[TEST], "pytest.ini": "[pytest]\npythonpath = .\n"}
    local.configure(prewarm="")

    run = run_with(local, files, writes({"pytest.ini": "[pytest]\npythonpath = src\n"}), requireFailure=True)

    assert run.outcome == PUBLISHED
    assert run["receipt"]["warnings"] == [
        "pytest.ini:2: This changes the tests' set-up, and no assertion. Check that the set-up was at fault."
    ]
