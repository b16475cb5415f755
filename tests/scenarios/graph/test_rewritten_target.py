"""A target that a person resets, squashes, rebases or deletes."""

import pytest

from tests.support.graph import TARGET
from tests.support.runner import turn


def test_a_merge_does_not_bring_back_a_commit_that_was_taken_out(on_main):
    on_main.by_hand({"regretted": "x\n"})
    on_main.task(1, ["a"])
    on_main.actuate()
    on_main.git("reset", "--hard", "HEAD~")

    assert (on_main.auto().states, len(on_main.prompts_of(1))) == ({1: "integrated"}, 1)
    assert on_main.git("ls-tree", "--name-only", "main", "a", "regretted") == "a"
    assert on_main.git("log", "main", "--", "regretted") == ""


def test_a_change_to_what_was_taken_out_is_redone(on_main):
    on_main.by_hand({"a": "regretted\n"})
    on_main.task(1, ["a"], does=[turn("echo 1 >> a")] * 2)
    on_main.actuate()
    on_main.git("reset", "--hard", "HEAD~")

    assert (on_main.auto().states, on_main.on_target("a", "main")) == ({1: "integrated"}, "1")


@pytest.mark.parametrize("target", [TARGET, "another"])
def test_nothing_is_built_on_a_task_that_the_target_has_lost(project, target):
    project.task(1, ["a"])
    project.auto()
    landed = project.git("rev-parse", TARGET)
    if target == TARGET:
        project.git("branch", "--delete", "--force", TARGET)
    project.configure(targetBranch=target)
    project.task(2, ["b"], after=[1], does=[turn("cp a b")])

    project.auto()
    project.task(1, ["a"], Note="Edited.")
    board = project.auto()

    assert (board.states, board.exit_code) == ({1: "integrated", 2: "blocked"}, 3)
    assert [task["reason"] for task in board["tasks"]] == ["off-target", "dependency-off-target"]

    project.git("branch", "--force", target, landed)

    assert [task["reason"] for task in project.auto()["tasks"]] == [None, None]
    assert project.on_target("b", target) == "1"


def test_a_target_that_was_squashed_and_deleted_has_lost_nothing(project):
    project.task(1, ["a"])
    project.auto()
    project.git("merge", "--squash", TARGET)
    project.git("commit", "--quiet", "--message", "Take the work")
    project.git("branch", "--delete", "--force", TARGET)
    project.task(2, ["b"], after=[1], does=[turn("cp a b")])

    assert project.auto().states == {1: "integrated", 2: "integrated"}


def test_each_task_is_looked_for_on_a_rewritten_target_whatever_was_edited_since(on_main):
    start = on_main.git("rev-parse", "HEAD")
    on_main.task(1, ["a"])
    on_main.task(2, ["b"])
    on_main.auto()
    on_main.git("reset", "--hard", start)
    on_main.by_hand({"a": "1, and edited\n"})

    assert [task["reason"] for task in on_main.auto()["tasks"]] == [None, "off-target"]

    on_main.by_hand({"b": "2\n"})

    assert [task["reason"] for task in on_main.auto()["tasks"]] == [None, None]


def test_a_commit_from_before_the_task_does_not_hide_its_loss(project):
    project.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"
    project.commit({"a": "one\ntwo\nthree\n"})
    project.git("branch", TARGET)
    project.by_hand({"a": "ONE\ntwo\nthree\n"})
    project.task(1, ["a"], does=[turn("echo four >> a")])
    project.auto()

    project.git("branch", "--delete", "--force", TARGET)

    assert project.auto().task(1)["reason"] == "off-target"


@pytest.mark.parametrize("flags", [(), ("--committer-date-is-author-date",)])
def test_a_target_that_was_rebased_edited_and_deleted_has_lost_nothing(project, flags):
    project.commit({})
    project.task(1, ["a"])
    project.task(2, ["b"], after=[1])
    project.auto()
    project.git("rebase", *flags, "main", TARGET)
    project.git("checkout", "main")
    project.git("merge", "--ff-only", TARGET)
    project.by_hand({"b": "edited\n"})

    project.git("branch", "--delete", "--force", TARGET)

    assert [task["reason"] for task in project.auto()["tasks"]] == [None, None]


def test_an_accepted_task_does_not_land_without_what_it_depends_on(on_main):
    start = on_main.git("rev-parse", "HEAD")
    on_main.task(1, ["a"])
    on_main.auto()
    on_main.task(2, ["b", "a"], after=[1])
    assert on_main.actuate().states[2] == "accepted"
    on_main.git("reset", "--hard", start)

    board = on_main.auto()

    assert (board.task(2)["reason"], board.exit_code) == ("dependency-off-target", 3)

    on_main.task(3, ["a"])
    on_main.task(2, ["b", "a"], after=[3])

    assert set(on_main.auto().states.values()) == {"integrated"}
    assert on_main.git("log", "--first-parent", "--format=%s", f"{start}..").split("\n") == [
        "Merge TASK-0002: Write b",
        "Merge TASK-0003: Write a",
    ]
