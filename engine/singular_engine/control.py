"""Starts and steers runs, and says which actions a run allows. Every interface goes through this module.

Each function only writes rows, in the caller's transaction, so the change commits together with whatever asked
for it. The caller then wakes the host. A request that is not allowed raises `RefusedError` and writes nothing.

`Controls` is the same set of actions for an operator, who has no transaction of their own. The command line, the
API and the dashboard use it. A local repository and the App each have one implementation.
"""

import re
import secrets
import time
from enum import StrEnum
from typing import Annotated, Protocol

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import PydanticCustomError
from sqlmodel import Session, col, select, update

from singular_engine import runs
from singular_engine.config.catalogue import RecipeEntry
from singular_engine.config.syntax import NOT_A_BRANCH
from singular_engine.errors import RefusedError
from singular_engine.graph import storage
from singular_engine.model import events
from singular_engine.model.base import compact
from singular_engine.model.change import Rejection, RejectionKind
from singular_engine.model.code_review import ReviewThread
from singular_engine.model.config import Policy, Rewording
from singular_engine.model.graph import NodeState, TaskState
from singular_engine.model.run import APPROVABLE, GOAL_TASK, CiFailure, Reason, Repo, RunSpec, Status, TaskKind
from singular_engine.policy import flakes
from singular_engine.policy.budget import DAY
from singular_engine.policy.facts import Facts
from singular_engine.policy.history import History, grants_allowance
from singular_engine.policy.questions import unanswered
from singular_engine.policy.review_threads import current_threads
from singular_engine.policy.triage import ci_failure
from singular_engine.runs import Run
from singular_engine.store import flaky_tests, ledger
from singular_engine.store.tables import GraphRow, RunRow, TaskRow

FLAKES_REMEMBERED = 30 * DAY
LONGEST_TITLE = 200
LONGEST_TEXT = 65_536  # the same as for an issue's body
PUBLISHING = "The run's pull request is being opened. Try again once that has finished."

_COMMIT = re.compile(r"[0-9a-f]{40}")  # GitHub refuses this as a branch name
_START_AGAIN = "Run {} keeps the configuration that it started with. Start a new run instead."

create = ledger.create_run  # public since 0.1


class Action(StrEnum):
    """What a person can do to a run."""

    RETRY = "retry"
    APPROVE = "approve"
    ABORT = "abort"


def allowed(run: Run, replaced: bool = False) -> frozenset[Action]:
    """The actions to offer for a run. `replaced` means that the App has started a newer run in its place."""
    actions = frozenset(action for action in Action if refusal(run, action, replaced) is None)
    return actions - {Action.ABORT} if run.history.aborting else actions  # a second abort is harmless, but useless


def refusal(run: Run, action: Action, replaced: bool = False) -> str | None:
    """Why the run does not allow the action, or None if it does."""
    if run.id == storage.TASK_FILE_RUN:
        return "The repository's task files are steered with `singular stop`, `resume` and `unpark`."
    if run.spec and run.spec.task_kind is not TaskKind.GOAL:
        return f"That is one task of a graph. Steer the whole run, {run.id}."
    misconfigured = run.spec is None or run.reason is Reason.INVALID_CONFIGURATION
    match action:
        case Action.RETRY if run.status.active:
            return f"Run {run.id} is still {run.status}. Wait for it to stop, or abort it first."
        case Action.RETRY if replaced:
            return "A newer run has taken this one's place. Retry that one instead."
        case Action.RETRY if run.reason is Reason.FORK:
            return "An older version declined this pull request, as it comes from a fork. Start a new run instead."
        case Action.RETRY if misconfigured and run.repo.key == "local":  # the App starts a new run by itself
            return _START_AGAIN.format(run.id)
        case Action.APPROVE if not _asks_for_approval(run):
            return _nothing_to_approve(run, f"Run {run.id}")
        case Action.ABORT if run.status.finished:
            return f"Run {run.id} has already ended ({run.status})."
        case Action.ABORT if run.history.events and run.is_delivering:
            return PUBLISHING
    return None


def require(run: Run, action: Action, replaced: bool = False) -> None:
    if why := refusal(run, action, replaced):
        raise RefusedError(why)


def needs_new_run(run: Run, policy: Policy) -> bool:
    """Whether a retry should start a new run with `policy`: a run keeps its own, and this one has no work to lose."""
    return not (has_policy(run, policy) or run.has_work)


def has_policy(run: Run, policy: Policy) -> bool:
    return run.spec is not None and policy.model_dump(mode="json") == run.spec.policy.model_dump(mode="json")


def new_run_id() -> str:
    return secrets.token_hex(5)


def start(session: Session, run_id: str, spec: RunSpec, by: str) -> None:
    recent = col(RunRow.flaked_at) > time.time() - FLAKES_REMEMBERED
    flaky = session.exec(select(RunRow.id).where(RunRow.repo_key == spec.repo.key, recent).limit(1)).first()
    run = create(session, run_id, spec.policy.recipe.kind, spec.repo, spec.title)
    run.spec = compact(spec)
    if spec.policy.recipe.plan:
        run.root, run.ceiling_usd = GOAL_TASK, spec.policy.recipe.max_cost_usd
    session.add(TaskRow(run_id=run_id, id=run.root))
    _record(session, run_id, events.Started(by=by, flaky_gate=flaky is not None))


def decline(session: Session, run_id: str, kind: str, repo: Repo, title: str, by: str, stop: events.Stopped) -> None:
    """Records a run that cannot start, such as one with an invalid recipe."""
    run = create(session, run_id, kind, repo, title)
    ledger.append(session, run, events.Started(by=by))
    ledger.append(session, run, stop)


def retry(
    session: Session,
    run_id: str,
    by: str,
    guidance: str = "",
    head: str | None = None,
    *,
    threads: tuple[ReviewThread, ...] | None = None,
) -> None:
    """Continues from the saved work. `head` is the published branch's commit now, in case someone has moved it."""
    run, guidance = runs.load(session, run_id), guidance.strip()
    require(run, Action.RETRY)
    if run.spec is None or run.reason is Reason.INVALID_CONFIGURATION:
        raise RefusedError(_START_AGAIN.format(run_id))

    pushed = run.pushed
    published = bool(pushed and run.history.candidate and pushed.commit == run.history.commit_of(run.history.candidate))
    done = run.status is Status.SUCCEEDED and not run.finalization_error
    ours = (run.history.tip, *(made.commit for made in run.history.all(events.Made)))
    event: events.Event
    if pushed and head and head not in ours and _is_unfinished_plan(run, pushed):
        moved = Rejection(kind=RejectionKind.CONFLICT, message="Someone pushed to the draft.")
        _record(session, run_id, events.Redone(head=head, rejection=moved, keeps_work=True, on_branch=True))
        event = events.Retried(by=by, guidance=guidance)
    elif pushed and head and head not in ours and not done:
        event = _on_new_head(run, by, head, guidance, published)
    elif run.finalization_error and not guidance:
        event = events.Retried(by=by, republish=True)
    elif pushed and published and guidance and not run.history.draft:
        event = events.FollowedUp(by=by, head=head or pushed.commit, request=guidance, fresh_allowance=True)
    elif run.status is Status.SUCCEEDED and not guidance:
        raise RefusedError(f"Run {run_id} is already published. To take it further, retry it with guidance.")
    else:
        event = events.Retried(by=by, guidance=guidance)
    if threads is not None:
        event = event.model_copy(update={"threads": threads})
    _record(session, run_id, event)


def _is_unfinished_plan(run: Run, pushed: events.Pushed) -> bool:
    return History(tuple(each for each in run.history if each.seq <= pushed.seq)).draft is not None


def _on_new_head(run: Run, by: str, head: str, guidance: str, published: bool) -> events.FollowedUp:
    """Repeats the unfinished request on a branch that has moved. Work on the older commit can never be pushed."""
    unfinished = History(()) if published else run.history.request
    asked = unfinished.last(events.FollowedUp)
    earlier = (asked.request, *(each.guidance for each in unfinished.all(events.Retried))) if asked else ()
    request, ci = "\n\n".join(filter(None, (*earlier, guidance))), asked.ci if asked else None
    threads = current_threads(run.spec, unfinished) if asked and run.spec else ()
    base = asked.update if asked and not guidance else ""
    if not (request or ci or base or threads):
        raise RefusedError(
            f"The branch of run {run.id} has moved to {head[:7]}. To build on that commit, retry with guidance."
        )
    return events.FollowedUp(
        by=by, head=head, request=request, ci=ci, fresh_allowance=True, update=base, threads=threads
    )


def update_branch(session: Session, run_id: str, by: str, head: str, base: str, advice: str = "") -> None:
    """Merges the base branch into the run's published branch, with a new budget. `advice` is for conflicts."""
    run = runs.load(session, run_id)
    if why := update_refusal(run):
        raise RefusedError(why)
    _record(session, run_id, events.FollowedUp(by=by, head=head, request=advice, update=base, fresh_allowance=True))


def update_refusal(run: Run) -> str | None:
    if run.status.active:
        return refusal(run, Action.RETRY)
    if run.pushed is None:
        return f"Run {run.id} has not published its change yet. Retry it, and it is proved against the latest base."
    if _is_unfinished_plan(run, run.pushed):
        return "The plan is not finished. Retry the run to finish it, and it is proved against the latest base."
    if (
        run.status is Status.AWAITING_HUMAN
        and run.history.request.turns
        and not run.history.request.last(events.Pushed)
    ):
        return f"Run {run.id} has unpublished work that waits for an answer. Answer it, or abort the run, first."
    return None


def questions(session: Session, run: Run) -> dict[str, events.Made]:
    """The turns whose question waits for an answer, by task. A graph's other tasks go on working meanwhile."""
    if run.status.finished or run.history.aborting:
        return {}
    histories = {run.root: run.history} if run.reason is Reason.NEEDS_ANSWER else {}
    for task in run.board.tasks if run.board else ():
        if task.status is TaskState.PARKED and task.reason == Reason.NEEDS_ANSWER:
            histories[task.id] = ledger.history(session, run.id, task.id)
    return {task: made for task, history in histories.items() if (made := unanswered(history))}


def answer(session: Session, run_id: str, by: str, guidance: str, tasks: tuple[str, ...]) -> None:
    """Continues those of these tasks that wait for an answer, and no other task that is parked."""
    run = runs.load(session, run_id)
    if not (tasks := tuple(task for task in questions(session, run) if task in tasks)):
        raise RefusedError(f"Run {run_id} no longer waits for an answer.")
    if not run.status.active:
        _record(session, run_id, events.Retried(by=by, guidance=guidance, parts=tasks))
        return
    for task in tasks:
        storage.unpark(session, run_id, task, by, guidance)


def follow_up(
    session: Session,
    run_id: str,
    by: str,
    head: str,
    request: str,
    ci: CiFailure | None = None,
    *,
    threads: tuple[ReviewThread, ...] = (),
) -> None:
    """Asks for more work on a published branch, within the budget that is left."""
    run = runs.load(session, run_id)
    if not run.can_follow_up:
        raise RefusedError(f"Run {run_id} is {run.status}, and only a published run can be followed up.")
    _record(session, run_id, events.FollowedUp(by=by, head=head, request=request, ci=ci, threads=threads))


def reword(session: Session, run_id: str, by: str, lacking: tuple[Rewording, ...]) -> None:
    """Publishes the same trees again, with commit messages that follow these conventions. No agent runs."""
    run = runs.load(session, run_id)
    if run.status is not Status.SUCCEEDED or run.pushed is None or run.finalization_error:
        raise RefusedError(f"Run {run_id} is {run.status}, and only a published run's commits can be reworded.")
    _record(session, run_id, events.Retried(by=by, republish=True, reword=lacking))


def approve(session: Session, run_id: str, by: str) -> None:
    """Approves the plan or the change that the run is waiting with. The approval holds for that tree only."""
    run = runs.load(session, run_id)
    require(run, Action.APPROVE)
    if not (run.reason is Reason.TASKS_PARKED and approve_parts(session, run_id, by)):
        _record(session, run_id, approval(run, f"Run {run_id}", by))


def approval(run: Run, name: str, by: str) -> events.Approved:
    """The ledger entry that approves a run, or one task of a graph."""
    if run.status is not Status.AWAITING_HUMAN or run.reason is None or run.reason not in APPROVABLE:
        raise RefusedError(_nothing_to_approve(run, name))
    tree = None if run.reason is Reason.PLAN_APPROVAL else run.history.need(events.Made).tree
    return events.Approved(by=by, tree=tree, reason=run.reason)


def approve_parts(session: Session, run_id: str, by: str, only: str | None = None) -> bool:
    """Approves a graph's tasks and nodes that wait for approval. Returns whether there were any."""
    parked = storage.task_rows(session, run_id, TaskState.PARKED)
    tasks = [task for task in parked if task.reason in APPROVABLE and only in (None, task.id)]
    for task in tasks:
        storage.ready_again(task, approval(runs.load_task(session, run_id, task.id), task.id, by))
    nodes = [node for node in storage.nodes(session, run_id, NodeState.AWAITING_APPROVAL) if only in (None, node.id)]
    for node in nodes:
        node.approved = True
    if parts := (*(task.id for task in tasks), *(node.id for node in nodes)):
        _record(session, run_id, events.Approved(by=by, tree=None, reason=Reason.TASKS_PARKED, parts=parts))
    return bool(parts)


def _asks_for_approval(run: Run) -> bool:
    tasks, nodes = (run.board.tasks, run.board.nodes) if run.board and run.reason is Reason.TASKS_PARKED else ((), ())
    return run.status is Status.AWAITING_HUMAN and (
        run.reason in APPROVABLE
        or any(task.reason in APPROVABLE for task in tasks)
        or any(node.status is NodeState.AWAITING_APPROVAL for node in nodes)
    )


def _nothing_to_approve(run: Run, name: str) -> str:
    state = f"{run.status} ({run.reason})" if run.reason else run.status
    return (
        f"{name} has the status {state}, so there is nothing to approve. "
        "Approval is for a plan, for edits to the tests, and for a change that the checker left to a person."
    )


def abort(session: Session, run_id: str, by: str, message: str = "", reason: Reason | None = None) -> None:
    """The run becomes `aborted` once its processes have stopped.

    The owner of a run gives a `message` when it withdraws the run itself. That is allowed while the run is being
    published too, since the owner is the one who publishes.
    """
    run = runs.load(session, run_id)
    if not (message and run.status.active and run.id != storage.TASK_FILE_RUN):
        require(run, Action.ABORT)
    message = message or f"Aborted by {by}. Retry the run to continue from its saved work."
    aborted = events.Aborted(by=by, message=message, reason=reason)
    _record(session, run_id, aborted)
    if graph := session.get(GraphRow, run_id):
        graph.delegated = False
        for task in storage.active_tasks(session, run_id):
            ledger.tell(session, ledger.run_row(session, run_id), task, aborted)


def deliver(session: Session, run_id: str, pr_url: str | None = None, error: str | None = None) -> None:
    """Records the pull request that followed the push, or the error. Does nothing if the run is not waiting for it."""
    if runs.load(session, run_id).awaits_delivery:
        _record(session, run_id, events.Delivered(pr_url=pr_url, error=error))


def delay_delivery(session: Session, run_id: str, reason: Reason, message: str) -> None:
    """Shows why the run still waits for `deliver`. From now on it can be aborted."""
    if runs.load(session, run_id).awaits_delivery:
        row = ledger.run_row(session, run_id)
        ledger.show(row, session.get(TaskRow, (run_id, row.root)), Status.QUEUED, message, reason)


def answer_ci(session: Session, run_id: str, answer: events.CiAnswered) -> None:
    """Records CI's result for a commit. A run that needs it continues, even if it had given up waiting.

    For a run that has ended, it only completes the receipt. It does nothing to a run that is working, or was aborted.
    """
    run, row = runs.load(session, run_id), ledger.run_row(session, run_id)
    asked, history = run.ci_question, run.history
    pushed = history.since_retry.last(events.Pushed)
    gave_up = run.status is Status.AWAITING_HUMAN and history.last(events.CiGateChosen) and pushed
    if asked and (asked.question, asked.commit) == (answer.question, answer.commit):
        _record(session, run_id, answer)
        if answer.question == "rerun" and run.spec and (ci := ci_failure(Facts(run.spec, history))):
            flaky_tests.remember(session, row, flakes.in_ci(ci, answer), time.time())
    elif gave_up and pushed and pushed.commit == answer.commit:
        _record(session, run_id, answer)
    elif not (run.status.active or run.status is Status.ABORTED or run.finalization_error):
        ledger.append(session, row, answer)


def rename(session: Session, repo: Repo) -> None:
    """Records a repository's new name in all its runs."""
    session.exec(update(RunRow).where(col(RunRow.repo_key) == repo.key).values(repo=repo.name))


def _record(session: Session, run_id: str, event: events.Event) -> None:
    run = ledger.run_row(session, run_id)
    if run.ceiling_usd is not None and grants_allowance(event):
        run.ceiling_usd = run.cost_usd + RunSpec.model_validate(run.spec).policy.recipe.max_cost_usd
    if task := session.get(TaskRow, (run_id, run.root)):
        ledger.tell(session, run, task, event)
    else:  # the task-file run has no task of its own
        ledger.append(session, run, event)


# The operator's interface.


def _branch_name(name: str) -> str:
    if not name.isprintable() or NOT_A_BRANCH.search(name) or _COMMIT.fullmatch(name) or len(name.encode()) > 240:
        raise PydanticCustomError("branch", "That is not a name that git allows for a branch")
    return name


Branch = Annotated[str, AfterValidator(_branch_name)]
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
_REQUEST = ConfigDict(frozen=True, extra="forbid", defer_build=True)  # a misspelt `base` must not be ignored


class StartRequest(BaseModel):
    model_config = _REQUEST

    kind: str = Field(min_length=1, max_length=64, description="A template's kind.")
    repo: str = Field(min_length=1, max_length=4096, description="`owner/name`.")
    branch: Branch | None = Field(None, description="A new branch for the result.")
    base: Branch | None = Field(None, description="The branch to start from, if not the default one.")
    goal: Text | None = Field(None, description="Added to the template's goal. Its first line is the run's title.")


class RetryRequest(BaseModel):
    model_config = _REQUEST

    guidance: Text | None = Field(None, description="What the agent should do differently.")


class Controls(Protocol):
    """Each call commits its rows and wakes a host, or raises a `SingularError` and changes nothing."""

    @property
    def only_repo(self) -> str | None:
        """The local repository that the runs belong to. None for the App."""

    @property
    def by(self) -> str:
        """Who the actions are recorded for."""

    def templates(self, repo: str | None) -> list[RecipeEntry]: ...

    def start(self, request: StartRequest) -> str: ...

    def retry(self, run: Run, guidance: str) -> str:
        """Returns the run's id, or the id of a new run that replaces it."""

    def approve(self, run: Run) -> None: ...

    def abort(self, run: Run) -> None: ...
