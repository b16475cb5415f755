"""`singular run plan`: a goal becomes a graph, and then one verified branch."""

import pytest

from tests.support.graph import batch, plan, task_text
from tests.support.runner import turn, verdict, writes

TWO_PARTS = {
    "architect": [plan(first=[], second=["first"])],
    "planners": {"first": [batch(task_text(1, ["a"]))], "second": [batch(task_text(2, ["b"]))]},
}


@pytest.fixture
def start(project):
    def start(first=None, second=None, **roles):
        tasks = {"TASK-0001": first or [writes({"a": "1\n"})], "TASK-0002": second or [writes({"b": "2\n"})]}
        project.script(**TWO_PARTS | roles, tasks=tasks)
        return project.run("plan", "--goal", "Build both.")

    return start


def test_nothing_is_built_until_the_plan_is_approved_and_then_it_lands_on_the_base_as_it_is_by_then(project, start):
    waiting = start()

    assert (waiting.outcome, waiting["turnCount"]) == (("awaiting_human", "plan-approval"), 0)
    assert [node["id"] for node in waiting["plan"]] == ["first", "second"]

    moved = project.commit({"meanwhile": "by hand\n"})
    run = project.approve(waiting)

    assert (run.outcome, run["turnCount"], run["costUsd"]) == (("succeeded", None), 2, 0.65)
    assert project.git("rev-parse", f"{run['branch']}^") == moved
    assert project.git("diff", "--name-only", "main", run["branch"]) == "a\nb"
    assert sorted(project.branches) == ["main", run["branch"]]
    [whole] = project.prompts_of("GOAL", "auditor", run["id"])
    assert "Build both." in whole and "+1" in whole and "+2" in whole
    assert {entry["taskId"] for entry in run.entries("make")} == {"TASK-0001", "TASK-0002", "GOAL"}


def test_a_plan_with_a_cycle_goes_back_and_guidance_revises_one_that_waits(project, start):
    waiting = start(architect=[plan(a=["b"], b=["a"]), plan(a=[], b=["a"]), plan(whole=[])])

    revised = project.retry(waiting, "One part will do.")

    _, second, third = project.prompts_of("GOAL", "architect", waiting["id"])
    assert "There is a cycle: a needs b needs a." in second
    assert "One part will do." in third and "b (after: a): Build b." in third
    assert (revised["reason"], [node["id"] for node in revised["plan"]]) == ("plan-approval", ["whole"])


def test_a_retry_redoes_only_what_is_parked(project, start):
    parked = project.approve(start(second=[turn(), turn(), writes({"b": "2\n"})]))

    assert parked.outcome == ("awaiting_human", "tasks-parked")
    assert [task["status"] for task in parked["tasks"]] == ["integrated", "parked"]

    run = project.retry(parked, "Write b.")

    assert run.outcome == ("succeeded", None)
    assert len(project.prompts_of(1, run=run["id"])) == 1
    assert "Write b." in project.prompts_of(2, run=run["id"])[-1]


def test_when_the_budget_ends_first_the_verified_part_is_a_draft_and_a_retry_finishes_it(project, start):
    project.recipe("plan", plan=True, maxCostUsd=1)

    draft = project.approve(start(second=[writes({"b": "2\n"}, cost=0.9)]))

    assert (draft.outcome, draft.exit_code) == (("failed", "cost-budget"), 1)
    assert project.git("diff", "--name-only", "main", draft["branch"]) == "a"
    assert any("not reviewed as a whole" in gap for gap in draft["receipt"]["notVerified"])

    run = project.retry(draft)

    assert (run.outcome, run["turnCount"]) == (("succeeded", None), 2)
    assert project.git("diff", "--name-only", "main", run["branch"]) == "a\nb"
    assert run["receipt"]["review"]["verdict"] == "approve"


def test_a_retry_at_the_operators_ceiling_names_it_and_leaves_the_draft_alone(project, start):
    project.env["SINGULAR_MAX_RUN_USD"] = "1"
    draft = project.approve(start(second=[writes({"b": "2\n"}, cost=0.9)]))

    again = project.retry(draft)

    assert (again.outcome, again["costUsd"]) == (("failed", "cost-budget"), draft["costUsd"])
    assert "must raise SINGULAR_MAX_RUN_USD" in again["message"]
    assert again.entries("publish") == draft.entries("publish")

    project.env["SINGULAR_MAX_RUN_USD"] = "5"

    assert project.retry(again).outcome == ("succeeded", None)


def test_a_conflict_with_the_base_and_the_whole_reviews_findings_go_to_a_maker(project, start):
    asks = '[ $SINGULAR_TASK_ID != GOAL ] || [ -e NOTES ] || echo \'{"verdict": "request_changes"}\' > "$MESSAGE"'
    waiting = start(
        maker=[turn("grep '<<<<<<<' a && echo both > a"), writes({"NOTES": "Why.\n"})], checker=[verdict(shell=asks)]
    )
    project.commit({"a": "by hand\n"})

    run = project.approve(waiting)

    assert run.outcome == ("succeeded", None)
    assert (project.read(run, "a"), project.read(run, "NOTES")) == ("both", "Why.")


def test_conflict_markers_that_a_maker_leaves_are_not_published(project, start):
    again = turn(say='{"action": "retry", "rationale": "One more."}')
    waiting = start(maker=[turn("echo more >> a"), writes({"a": "both\n"})], decider=[again])
    project.commit({"a": "by hand\n"})

    run = project.approve(waiting)

    assert (run.outcome, project.read(run, "a")) == (("succeeded", None), "both")


def test_abort_stops_every_task_and_a_retry_goes_on(project, start):
    waiting = start(first=[turn(project.held("never")), writes({"a": "1\n"})])
    project.release_when(
        lambda: project.prompts_of(1, run=waiting["id"]) and project.singular("abort", waiting["id"]), "aborted"
    )

    aborted = project.approve(waiting)

    assert aborted.outcome == ("aborted", None)
    assert [entry["taskId"] for entry in aborted.entries("stop")][-2:] == ["TASK-0001", "GOAL"]
    assert project.retry(aborted).outcome == ("succeeded", None)
