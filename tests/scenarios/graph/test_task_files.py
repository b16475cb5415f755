"""A repository's own task files, from `ready` to the target branch."""

import json
import os
import signal
import subprocess

from tests.support.graph import TARGET, batch, dag, task_id, task_text
from tests.support.local import wait_for
from tests.support.runner import script, turn, writes


def test_tasks_wait_for_their_dependencies_and_land_with_a_trailer(project):
    project.task(1, ["a"])
    project.task(2, ["b"], after=[1], does=[turn("cp a b")])

    board = project.auto()

    assert (board.states, board.exit_code) == ({1: "integrated", 2: "integrated"}, 0)
    assert project.on_target("b") == "1"
    assert project.git("log", "-1", "--format=%B", TARGET) == "Merge TASK-0002: Write b\n\nSingular-Task: TASK-0002"
    assert project.ledger.gates("merge") == []  # each merged tree was one that its task had already passed with
    assert "| TASK-0002 | integrated | Write b |" in (project.root / ".singular-state/STATUS.md").read_text()
    assert project.git("rev-parse", "--abbrev-ref", "HEAD") == "main"

    subprocess.run(("rm", "-r", project.root / ".singular-state"), check=True)

    assert project.board("status").states == {1: "integrated", 2: "integrated"}


def test_merge_commits_are_signed_off_where_the_repository_wants_that(project):
    (project.root / "CONTRIBUTING.md").write_text("Use `git commit --signoff`.\n")
    project.git("add", "CONTRIBUTING.md")
    project.git("commit", "-m", "Ask for sign-off")
    project.task(1, ["a"])

    assert project.auto().states == {1: "integrated"}
    assert "\nSingular-Task: TASK-0001\nSigned-off-by: " in project.git("log", "-1", "--format=%B", TARGET)


def test_a_report_changes_nothing(project):
    project.task(1, ["a"])

    board = project.board("reconcile")

    assert board["wouldStart"]["tasks"] == ["TASK-0001"]
    assert project.branches == ["main"] and not (project.root / ".singular-state").exists()


def test_a_cycle_returns_at_once_and_its_task_goes_on_to_accepted_by_itself(project):
    project.task(1, ["a"], does=[turn(f"{project.held()}; echo 1 > a")])

    started = json.loads(project.singular("reconcile", "--actuate", "--json").stdout)

    assert started["started"]["tasks"] == ["TASK-0001"]
    wait_for(lambda: project.prompts_of(1))
    assert project.board("status").task(1)["message"] == "The maker is working (turn 1)."
    project.release()
    wait_for(lambda: project.board("status").states == {1: "accepted"})
    assert project.git("rev-parse", TARGET) == project.git("rev-parse", "main")

    project.env["SINGULAR_DETACHED_DISPATCH"] = "0"
    assert project.singular("reconcile", "--actuate").returncode == 0
    assert project.on_target("a") == "1"


def test_tasks_whose_files_overlap_are_never_in_flight_together(project):
    project.task(1, ["src/"], does=[writes({"src/a.py": "1\n"})])
    project.task(2, ["src/a.py"], does=[turn("echo 2 >> src/a.py")])

    board = project.actuate()

    assert board.states == {1: "accepted", 2: "ready"}
    assert board.task(2)["message"] == "Waiting for TASK-0001, whose files overlap src/a.py."
    assert project.auto().exit_code == 0
    assert project.on_target("src/a.py") == "1\n2"


def test_both_ends_of_a_rename_are_held_against_the_scope(project):
    project.commit({"vieux café/a b.txt": "text\n", "api.py": "stable\n"})
    away = turn("mv 'vieux café/a b.txt' api.py")
    back = turn("mv api.py 'vieux café/né e.txt'; git show HEAD:api.py > api.py; echo note > NOTES")
    project.task(1, ["vieux café/"], forbids=["api.py"], does=[away, back])

    board = project.auto()

    decisions = [(each["outcome"], each["detail"]["setback"]["items"]) for each in project.ledger.entries("decision")]
    assert decisions == [("retry", ["api.py"]), ("amend-scope", ["NOTES"])]
    assert board.task(1)["ownedFiles"] == ["vieux café", "NOTES"]
    assert project.on_target("api.py") == "stable"


def test_of_two_tasks_that_fail_only_together_the_second_is_redone_and_the_rest_land(project):
    project.task(1, ["a"], does=[writes({"a": "unique\n"})])
    project.task(2, ["b"])
    project.task(3, ["c"], does=[writes({"c": "unique\n"}), turn("test -e a && echo 3 > c")])
    project.actuate()

    board = project.auto()

    assert set(board.states.values()) == {"integrated"}
    assert [project.on_target(path) for path in "abc"] == ["unique", "2", "3"]
    redo = project.prompts_of(3)[1]
    assert "the gate fails once it is merged" in redo and "+unique" in redo


def test_a_task_that_conflicts_with_the_target_is_redone_on_it(project):
    project.task(1, ["README.md"], does=[turn("sed -i '2s/$/, by the task/' README.md")])
    project.task(2, ["b"])
    project.actuate()
    project.git("switch", "--quiet", TARGET)
    project.write({"README.md": "one\ntwo, by hand\nthree\n"})
    project.git("commit", "--quiet", "--message", "Edit", "README.md")
    project.git("switch", "--quiet", "main")

    assert project.auto().exit_code == 0
    assert project.on_target("README.md") == "one\ntwo, by hand, by the task\nthree"
    assert "conflicts with work that has reached the target" in project.prompts_of(1)[1]


def test_eight_workers_start_at_once_and_are_gated_as_one_batch(project):
    project.env["SINGULAR_MAX_CONCURRENT"] = "8"
    project.recipe("implement", checker=None)
    for number in range(1, 9):
        project.task(number, [f"f{number}"], does=[turn(f"{project.held()}; echo > f{number}")])
    project.release_when(lambda: len(project.prompts_of("*")) == 8)

    assert set(project.actuate().states.values()) == {"accepted"}
    assert set(project.actuate().states.values()) == {"integrated"}
    assert project.ledger.gates("merge") == ["passed"]


def test_a_checked_out_target_moves_only_if_no_edit_is_lost(project):
    project.configure(targetBranch="main")
    project.task(1, ["README.md"])
    project.write({"README.md": "mine\n", "scratch": "also mine\n"})

    board = project.auto()

    assert (board.states, board.exit_code) == ({1: "accepted"}, 3)
    assert "would overwrite your edits to README.md" in board.task(1)["message"]
    assert (project.root / "README.md").read_text() == "mine\n"

    project.git("restore", "README.md")

    assert project.auto().exit_code == 0
    assert [(project.root / name).read_text() for name in ("README.md", "scratch")] == ["1\n", "also mine\n"]


def test_a_killed_worker_and_a_dead_holder_of_the_git_lock_need_no_operator(project):
    project.task(1, ["a"], does=[turn(project.held("never")), writes({"a": "1\n"})])

    def kill_the_worker():
        if not project.prompts_of(1):
            return False
        [lock] = project.home.glob("work/*/mirrors/*.lock")
        subprocess.run(("flock", "--close", lock, "sh", "-c", "kill -9 $PPID"), check=False)
        [spool] = project.home.glob("work/*/runs/tasks/TASK-0001/attempts/make-*")
        sandbox = json.loads((spool / "process.json").read_text())["pid"]
        os.killpg(_parent(_parent(sandbox)), signal.SIGKILL)  # the shim, which leads its own group
        return True

    project.release_when(kill_the_worker)

    assert project.auto().states == {1: "integrated"}
    assert [each["outcome"] for each in project.ledger.entries("fault")] == ["worker-lost"]


def _parent(pid):
    with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
        return int(stat.read().rpartition(")")[2].split()[1])


def test_an_unknown_id_a_cycle_and_a_malformed_file_are_named_and_the_rest_goes_on(project):
    project.task(1, ["a"])
    project.task(2, ["b"], after=[99])
    project.task(3, ["c"], after=[4])
    project.task(4, ["d"], after=[3])
    project.task(5, ["e"], Status="draft")
    project.write({"docs/orchestration/tasks/TASK-0006.md": b"\xff\xfe"})

    board = project.auto()

    assert (board.states[1], board.exit_code) == ("integrated", 3)
    reasons = [(task["status"], task["reason"]) for task in board["tasks"][1:]]
    assert reasons == [("blocked", why) for why in ("unknown-dependency", "cycle", "cycle", "not-ready", "malformed")]
    assert "TASK-0099" in board.task(2)["message"]
    assert "TASK-0003 needs TASK-0004 needs TASK-0003" in board.task(3)["message"]
    assert "TASK-0006.md" in board.task(6)["message"]


def test_parked_tasks_open_the_circuit_breaker_and_unpark_goes_on_with_guidance(project):
    project.configure(resources={"maxConcurrent": 1})
    project.recipe("implement", maxTurns=1, checker=None)
    for number in (1, 2, 3):
        project.task(number, [f"f{number}"], does=[writes({f"f{number}": text}) for text in ("broken\n", "ok\n")])
    project.task(4, ["f4"])

    board = project.auto()

    assert board.states == {1: "parked", 2: "parked", 3: "parked", 4: "ready"}
    assert (board.task(1)["reason"], board.task(4)["reason"]) == ("turn-budget", "breaker")
    assert project.call("unpark", "TASK-0004").returncode == 2

    project.call("unpark", "task-0001", "Say ok.")

    assert project.auto().states == {1: "integrated", 2: "parked", 3: "parked", 4: "integrated"}
    assert "Say ok." in project.prompts_of(1)[1]


def test_stop_lets_a_turn_end_but_begins_no_other_until_resume(project):
    project.task(1, ["a"], does=[turn(f"{project.held()}; echo 1 > a")])
    with project.host():
        project.board("reconcile", "--actuate")
        wait_for(lambda: project.prompts_of(1))

        assert project.board("stop") == {"stopped": True}

        project.release()
        board = project.board("auto")

    assert (board["stopped"], board.task(1)["reason"], board.exit_code) == (True, "stopped", 3)
    assert project.prompts_of(1, "auditor") == []
    with project.host():
        project.board("resume")
        assert project.board("auto").states == {1: "integrated"}


def test_auto_starts_no_turn_past_its_budget(project):
    project.task(1, ["a"], does=[writes({"a": "1\n"}, cost=2)])
    project.task(2, ["b"], after=[1])

    board = project.auto("--max-usd", "1")

    assert (board.exit_code, board["costUsd"], board.task(1)["reason"]) == (1, 2, "cost-budget")
    assert project.auto().exit_code == 0


def test_planners_take_a_bare_repository_to_the_end_of_its_graph(project):
    graph = dag(core=[], left=["core"], right=["core"])
    graph["nodes"][2]["authority"] = "operator"
    project.configure(areas={"left": ["left/"]})
    project.write({"docs/orchestration/dag.v0.json": json.dumps(graph)})
    project.script(
        planners={
            "core": [batch(task_text(1, ["core"]))],
            "left": [batch(task_text(2, ["elsewhere"])), batch(task_text(2, ["left/it"], after=[1]))],
            "right": [batch(task_text(2, ["right"]))],
        },
        maker=[turn("""file=$(sed -n 's/^- `\\([a-z/]*\\)`$/\\1/p' "$PROMPT"); mkdir -p left; echo ok > $file""")],
    )

    board = project.auto()

    assert board.states == {1: "integrated", 2: "integrated", 3: "integrated"}
    assert (board.nodes, board.exit_code) == ({"core": "complete", "left": "complete", "right": "awaiting-approval"}, 3)
    assert any("elsewhere, which is outside the node's area" in each for each in project.prompts_of("*", "planner"))

    assert project.call("approve", "right").returncode == 0
    assert project.auto().exit_code == 0
    assert [each["documents"]["gateResult"]["node"] for each in project.ledger.entries("node")][-1] == "right"


def test_planners_work_at_the_same_time_and_cannot_write(project):
    project.write({"docs/orchestration/dag.v0.json": json.dumps(dag(left=[], right=[]))})
    shell = f'{project.held()}; if touch planted; then echo wrote; else echo refused; fi > "$HOME/saw"'
    plans = {"left": task_text(1, ["left"]), "right": task_text(2, ["right"])}
    project.script(planners={node: [turn(shell, say=batch(text).say)] for node, text in plans.items()})
    project.release_when(lambda: len(project.prompts_of("*", "planner")) == 2)

    project.actuate()

    assert [saw.read_text() for saw in project.home.glob("work/*/runs/*/*/homes/planner/saw")] == ["refused\n"] * 2


def test_gc_frees_logs_and_keeps_the_ledger_and_the_commits(project):
    project.task(1, ["a"])
    project.auto()

    assert project.board("gc")["freedBytes"] > 0
    assert not [*project.home.glob("work/*/runs/*/*/attempts"), *project.home.glob("work/*/runs/*/*/checkouts")]
    assert "+1" in project.singular("show", "TASK-0001", "--diff").stdout


def test_a_providers_limit_pauses_its_turns_and_no_other_providers(project):
    reviewer = project.folder / "reviewer"
    reviewer.write_text(script(checker=[turn(failure="quota", retry_after=600, cost=0)]))
    reviewer.chmod(0o755)
    project.recipe("implement", checker={"provider": "command", "command": str(reviewer)})
    project.task(1, ["a"])
    project.task(2, ["b"], does=[turn(project.held()), writes({"b": "2\n"})])

    with project.host():
        project.board("reconcile", "--actuate")
        wait_for(lambda: project.board("status").task(1)["reason"] == "provider-limit")
        project.release()
        wait_for(lambda: project.board("status").task(2)["reason"] == "provider-limit")

    assert (len(project.prompts_of(2)), project.prompts_of(2, "auditor")) == (2, [])


def test_nothing_starts_on_a_full_disk(project):
    project.env["SINGULAR_MIN_FREE_MB"] = str(2**40)
    project.task(1, ["a"])

    board = project.auto()

    assert (board.task(1)["reason"], board.exit_code) == ("disk", 3)


def test_ten_thousand_tasks_work_and_past_the_limit_none_is_read(project):
    folder = project.root / "docs/orchestration/tasks"
    folder.mkdir(parents=True)
    for number in range(1, 10_001):
        (folder / f"{task_id(number)}.md").write_text(
            task_text(number, [f"f{number}"], after=[number - 1][: number - 1])
        )

    board = project.board("reconcile", "--apply")

    assert (len(board["tasks"]), board["wouldStart"]["tasks"]) == (10_000, ["TASK-0001"])

    for number in range(10_001, 20_002):
        (folder / f"{task_id(number)}.md").touch()

    assert project.board("status") == {"error": "docs/orchestration/tasks holds 20,001 tasks, and the limit is 20,000."}


def test_tasks_that_start_from_one_tree_share_its_gate_run(project):
    for number in (1, 2, 3):
        project.task(number, [f"file{number}"])

    assert project.auto().exit_code == 0

    gates = [each["detail"] for each in project.ledger.entries("gate")]
    assert [each["purpose"] for each in gates if each["runBy"]] == ["before"] * 2
    assert len(list(project.home.glob("work/*/runs/tasks/*/attempts/prepare-*/fetch.out"))) == 1
    assert [each["purpose"] for each in gates].count("change") == 3
