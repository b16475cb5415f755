"""Scenarios that together make every kind of attempt and of write, each with the result that it must have."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tests.scenarios.crash import invariants
from tests.support import runner, workflows
from tests.support.graph import batch, plan, task_text
from tests.support.runner import writes
from tests.support.world import FIX, GREEN, LABEL, PROJECT

_LOG = "wrong answer\n##[error]Process completed with exit code 1.\n"


@dataclass(frozen=True)
class Scenario:
    play: Callable  # plays it to its end, and returns the issue or pull request that it began with
    turns: dict[str, int]  # by task and role
    cost_usd: float
    checks: list[str]  # the conclusions of the App's own
    comments: int = 1  # by the App, on the issue or pull request; a run for a branch has neither
    writes: tuple[str, ...] = ("git-receive-pack", "POST pulls")  # beyond the token, the comments and the checks
    assert_published: Callable = invariants.assert_pull_opened
    status: str = "succeeded"


def _create(world, files, config=None, recipe=None, **roles):
    """Every turn, gate and install stops at a breakpoint."""
    stop_at = world.breakpoints.stop_at

    def stopping(turns):
        if isinstance(turns, dict):
            return {key: stopping(each) for key, each in turns.items()}
        return [replace(turn, shell=f"{stop_at('agent')}\n{turn.shell}") for turn in turns]

    files = files | {"check.sh": f"{stop_at('gate')}\n{files['check.sh']}"}
    roles = {role: stopping(turns) for role, turns in ({"checker": [runner.verdict()]} | roles).items()}
    return world.create(files, config={"prewarm": stop_at("install")} | (config or {}), recipe=recipe, **roles)


def _label(world):
    """The maker twice leaves out the required test, so the decider is asked. Then it adds one and edits another."""
    tests = {"tests/test_old.sh": "test -s answer # still\n", "tests/test_new.sh": "grep -q 42 answer\n"}
    _create(
        world,
        PROJECT | {"tests/test_old.sh": "test -s answer\n", "check.sh": 'for t in tests/*; do sh "$t" || exit; done\n'},
        recipe={"requireFailure": False, "requireNewTest": True},
        maker=[writes(FIX), writes({"notes": "No test is needed.\n"}), writes(tests)],
        decider=[runner.turn(say='{"action": "retry", "rationale": "It is close."}', cost=0.02)],
    )
    issue = world.send_webhook("label", world.label_issue)
    world.settle()
    return issue


def _check(world):
    """The failed job is tried, and becomes the gate."""
    files = GREEN | workflows.workflow(test=workflows.job("sh check.sh"))
    _create(world, files, {"autorepair": "all", "gateCommand": None}, maker=[writes(FIX)])
    pull = world.open_pull()
    job = world.github.start_job(pull)
    world.quiet()
    world.send_webhook("failed check", lambda: world.github.finish_job(job, "failure", log=_LOG))
    world.settle()
    return pull


def _fixer(world):
    """The repository's own fixer repairs the failure, with no agent."""
    _create(world, PROJECT, {"fixCommand": f"{world.breakpoints.stop_at('gate')}\necho 42 > answer"})
    issue = world.send_webhook("label", world.label_issue)
    world.settle()
    return issue


def _ci_gate(world):
    """A Windows job is run again and fails again. The draft fails in CI once, and is then confirmed."""
    github, tries = world.github, [writes({"notes": "First try."}), writes({"notes": "Second try."})]
    files = GREEN | workflows.workflow(test=workflows.job("./check.ps1", runs_on="windows-latest"))
    repo = _create(world, files, {"autorepair": "all", "ciGate": True}, maker=tries)
    github.change_grant(repo, actions="write")
    pull = world.open_pull({"notes": "Harmless."})
    first = github.fail_job(pull)

    world.wait_for(lambda: first.run.attempt > 1)
    world.send_webhook("re-run", lambda: github.finish_job(repo.checks("test")[-1], "failure"))
    for turn, conclusion in enumerate(("failure", "success"), 1):
        world.wait_for(lambda turn=turn: world.run.turns == turn and world.run.reason == "awaiting-ci")
        world.quiet()
        assert world.fix.draft
        job = github.start_job(world.fix)
        world.send_webhook(f"draft's {conclusion}", partial(github.finish_job, job, conclusion, log="error: again"))
    world.settle()
    assert (first.run.attempt, world.fix.draft) == (2, False)
    return pull


def _draft_again(world):
    """A pull request that CI has confirmed gets another commit, and is a draft until CI confirms that one too."""
    github, tries = world.github, [writes({"notes": "First try."}), writes({"notes": "With a note."})]
    files = GREEN | workflows.workflow(test=workflows.job("./check.ps1", runs_on="windows-latest"))
    github.fail_job(_create(world, files, {"ciGate": True, "rerunFlaky": False}, maker=tries))
    for turn in (1, 2):
        world.wait_for(lambda turn=turn: world.runs and world.run.turns == turn and world.run.reason == "awaiting-ci")
        world.quiet()
        assert world.fix.draft
        github.pass_job(world.fix)
        assert (world.settle().status, world.fix.draft) == ("succeeded", False)
        if turn == 1:
            world.send_webhook("retry", lambda: github.comment(world.fix, "/singular retry Add a note."))


def _assert_confirmed(world, _scenario, _source):
    assert (world.repo.tree(world.fix.head), len(world.repo.pushes)) == (world.run.receipt.tree_sha, 2)


def _green_base(world):
    """A pull request fails because its base does, and is told when a person has fixed the base."""
    github, repo = world.github, _create(world, PROJECT, {"autorepair": "all"})
    pull = world.open_pull({"notes": "Harmless."})
    github.fail_job(pull, log=_LOG)
    assert world.settle().reason == "inherited"
    github.commit(repo, "main", FIX)
    job = github.start_job(repo)
    world.quiet()
    world.send_webhook("passed check", lambda: github.finish_job(job, "success"))
    world.wait_for(lambda: len(world.said(pull)) == 2)
    world.settle()
    return pull


def _assert_told(world, _scenario, pull):
    assert world.said(pull)[1].startswith("`main` is green again"), world.said(pull)
    assert world.fixes == []


def _conventions(world):
    """Our pull request fails a check of its sign-off, and then one of its title."""
    title = workflows.workflow(title=workflows.job({"uses": "amannn/action-semantic-pull-request@v5"}))
    _create(world, PROJECT | title, {"commits": {"style": "plain"}}, maker=[writes(FIX)])
    issue = world.label_issue()
    world.settle()
    world.send_webhook("failed sign-off", lambda: world.github.report_check(world.fix, "DCO", app="dco"))
    world.settle()
    job = world.github.start_job(world.fix, "title")
    world.quiet()
    world.send_webhook("failed title", lambda: world.github.finish_job(job, "failure"))
    world.settle()
    return issue


def _assert_conforming(world, _scenario, _issue):
    fix = world.fix
    assert (world.repo.tree(fix.head), fix.title) == (world.run.receipt.tree_sha, "fix: fix answer")
    assert (world.repo.message(fix.head).count("Signed-off-by:"), len(world.repo.pushes)) == (1, 2)
    assert [each.partition(" failed, so ")[0] for each in world.said(fix)] == ["`DCO`", "`title`"]


def _culprit(world):
    """The default branch fails, and CI has no result for the parent, so the gate runs there."""
    repo = _create(world, GREEN, maker=[writes(FIX)])
    world.github.commit(repo, "main", {"answer": "41\n"})
    job = world.github.start_job(repo)
    world.quiet()
    world.send_webhook("failed check", lambda: world.github.finish_job(job, "failure", log=_LOG))
    world.settle()


def _planned(world):
    """Both tasks start from one commit, so they are in flight together, and their merge has to be gated."""
    _create(
        world,
        GREEN,
        architect=[plan(all=[])],
        planners={"all": [batch(task_text(1, ["left"]), task_text(2, ["right"]))]},
        tasks={"TASK-0001": [writes({"left": "1\n"})], "TASK-0002": [writes({"right": "2\n"})]},
    )
    issue = world.send_webhook("label", lambda: world.label_issue("Build both", label="loop:plan"))
    world.settle()
    world.send_webhook("approval", lambda: world.github.comment(issue, "/singular approve"))
    world.settle()
    return issue


def _fork(world):
    """A fork's pull request has a review thread. The maker asks a question, and then its fix is offered."""
    github, asks = world.github, runner.turn(say="QUESTION: Is it 42 or 43?")
    _create(world, GREEN, maker=[asks, writes(FIX, say="Fixed the answer.\n\nTHREAD 1: changed: It is 42 again.")])
    fork = github.fork(world.repo, f"outsider-of-{world.account}")
    github.commit(fork, "main", {"answer": "0\n"}, by=fork.owner.login)
    pull = github.open_pull(world.repo, "main", fork=fork)
    github.review(pull, "commented", comments=[("answer", 1, "This is wrong.")])
    world.quiet()
    world.send_webhook("label", lambda: github.label(pull, LABEL))
    assert world.settle().reason == "needs-answer"
    world.send_webhook("answer", lambda: github.comment(pull, "It is 42."))
    world.settle()
    return pull


def _assert_offered(world, _scenario, pull):
    asked, offer, reply = pull.reviews
    assert (world.repo.pushes, world.fixes) == ([], [])
    assert [each.body for each in offer.comments] == ["```suggestion\n42\n```"]
    assert pull.replies_to(asked.comments[0]) == reply.comments
    assert reply.comments[0].body.startswith(f"Changed in the fix that is offered for {pull.head_sha[:7]}.")
    status, question = world.said(pull)
    assert status.startswith("**Verified: the fix is offered") and "> Is it 42 or 43?" in question


def _update(world):
    """A person's branch and its base each pass, and their merge fails until the maker has fixed it."""
    gate = 'test ! -e left || test ! -e right || test -e both || { echo "they clash"; exit 1; }\n'
    repo = _create(world, {"check.sh": gate}, maker=[writes({"both": "1\n"})])
    pull = world.open_pull({"left": "1\n"})
    world.github.commit(repo, "main", {"right": "1\n"})
    world.quiet()
    world.send_webhook("command", lambda: world.github.comment(pull, "/singular update"))
    world.settle()
    return pull


def _assert_updated(world, _scenario, pull):
    assert (world.repo.tree(pull.head), world.fixes) == (world.run.receipt.tree_sha, [])
    assert [world.repo.read(name, pull.head) for name in ("left", "right", "both")] == ["1\n"] * 3


SCENARIOS = {
    "label": Scenario(
        _label, {"TASK-0001 implementer": 3, "TASK-0001 decider": 1, "TASK-0001 auditor": 1}, 0.37, ["success"]
    ),
    "check": Scenario(_check, {"TASK-0001 implementer": 1, "TASK-0001 auditor": 1}, 0.15, ["neutral", "success"]),
    "fixer": Scenario(_fixer, {}, 0, ["success"]),
    "ci-gate": Scenario(
        _ci_gate,
        {"TASK-0001 implementer": 2, "TASK-0001 auditor": 2},
        0.3,
        ["neutral", "neutral", "neutral", "success"],
    ),
    "draft-again": Scenario(
        _draft_again,
        {"TASK-0001 implementer": 2, "TASK-0001 auditor": 2},
        0.3,
        ["neutral", "success", "neutral", "success"],
        comments=0,
        writes=("git-receive-pack", "POST pulls", "POST /graphql"),
        assert_published=_assert_confirmed,
    ),
    "green-base": Scenario(
        _green_base,
        {},
        0,
        ["neutral"],
        comments=2,
        writes=("POST issues/N/comments `main` is green",),
        assert_published=_assert_told,
        status="skipped",
    ),
    "conventions": Scenario(
        _conventions,
        {"TASK-0001 implementer": 1, "TASK-0001 auditor": 1},
        0.15,
        ["success", "success"],
        comments=2,
        writes=("git-receive-pack", "PATCH pulls/N fix: fix answer", "POST issues/N/comments `DCO` failed"),
        assert_published=_assert_conforming,
    ),
    "culprit": Scenario(
        _culprit, {"TASK-0001 implementer": 1, "TASK-0001 auditor": 1}, 0.15, ["neutral", "success"], comments=0
    ),
    "planned": Scenario(
        _planned,
        {"GOAL architect": 1, "GOAL auditor": 1, "PLAN planner": 1}
        | {f"TASK-000{number} {role}": 1 for number in (1, 2) for role in ("implementer", "auditor")},
        0.55,
        ["success"],
    ),
    "fork": Scenario(
        _fork,
        {"TASK-0001 implementer": 2, "TASK-0001 auditor": 1},
        0.25,
        ["neutral", "neutral"],
        comments=2,
        writes=(
            "POST issues/N/comments The maker has a question",
            "POST pulls/N/reviews",
            "POST pulls/N/comments/N/replies",
        ),
        assert_published=_assert_offered,
    ),
    "update": Scenario(
        _update,
        {"TASK-0001 implementer": 1, "TASK-0001 auditor": 1},
        0.15,
        ["neutral", "success"],
        writes=("git-receive-pack",),
        assert_published=_assert_updated,
    ),
}
