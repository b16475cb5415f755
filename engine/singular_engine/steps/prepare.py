"""Fetches the code, chooses the gate and the agents, and looks for every obstacle that can be known for free."""

from collections.abc import Sequence

from singular_engine.agents.choice import NoProviderError, choose, obstacle
from singular_engine.errors import ConfigurationError
from singular_engine.git import transfer
from singular_engine.git.workspace import checkouts_folder
from singular_engine.model.agent import Agent
from singular_engine.model.events import Blocked, FollowedUp, Made, Prepared, Settled
from singular_engine.model.gate import Gate
from singular_engine.model.orders import Prepare
from singular_engine.model.run import CiFailure, Reason
from singular_engine.policy.history import History
from singular_engine.recipes.detect import resolve_gate
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Command, Exit, Job
from singular_engine.steps import runners
from singular_engine.steps.checkpoints import restoration
from singular_engine.steps.site import Attempt, Outcome, Site

RETRY = "Retry the run once that is mended; nothing was spent."


def plan(attempt: Attempt, order: Prepare) -> Job | Outcome:
    site, spec = attempt.site, attempt.site.spec
    if problem := site.sandbox.problem():
        return Outcome(Blocked(reason=Reason.INFRASTRUCTURE, message=problem))
    if problem := site.remote.obstacle():
        return Outcome(Blocked(reason=Reason.NOT_DELIVERABLE, message=f"{problem} {RETRY}"))
    remove_tree(checkouts_folder(site.workspace.folder))  # a retry often follows a repair of the host
    followed = attempt.history.last(FollowedUp)
    commits = (spec.head, spec.untouched, followed.head if followed else None, spec.base, spec.policy_commit)
    kept = (each.commit for each in (attempt.history.last(Made), attempt.history.last(Settled)) if each)
    site.workspace.mirror.create()
    missing = restoration(attempt, (*commits, _earlier_start(attempt.history)), kept)
    return fetching(site, *missing.remote, branch=_moving_base(attempt), then=missing.commands)


def conclude(attempt: Attempt, order: Prepare, ending: Exit | None) -> Outcome:
    site, spec = attempt.site, attempt.site.spec
    if fault := site.mishap("prepare", ending):
        return Outcome(fault)
    objects, commit = site.workspace.objects, _start(attempt)
    objects.create(borrowing=site.workspace.mirror)
    try:
        gate = _with_failed_steps(own_gate(site, spec.head), _ci_failures(spec.ci, attempt.history))
        maker, checker = _agents(attempt)
        maker, checker = runners.placed(site, maker), checker and runners.placed(site, checker)
    except ConfigurationError as error:
        return Outcome(Blocked(reason=Reason.INVALID_CONFIGURATION, message=str(error)))
    except NoProviderError as error:
        return Outcome(Blocked(reason=Reason.INFRASTRUCTURE, message=f"{error} {RETRY}"))
    for agent in filter(None, (maker, checker)):
        if problem := obstacle(agent, site.settings):
            return Outcome(Blocked(reason=Reason.INFRASTRUCTURE, message=f"{problem} {RETRY}"))
    prepared = Prepared(
        gate=gate,
        maker=maker,
        checker=checker,
        commit=commit,
        tree=objects.tree_of(commit),
        fork_point=objects.fork_point(spec.head, spec.base) if spec.base else None,
        sandboxed=site.settings.sandbox != "none"
        and all(each.sandboxed for each in attempt.history.stint.all(Prepared)),
    )
    return Outcome(prepared)


def fetching(site: Site, *commits: str | None, branch: str | None = None, then: Sequence[Command] = ()) -> Job:
    site.workspace.mirror.create()
    source = site.remote.source()
    named = {branch: _base_ref(site)} if branch else {}
    fetch = transfer.fetch("fetch", site.workspace.mirror, source, list(filter(None, commits)), named)
    return site.job([fetch, *then], *transfer.secrets_of(source))


def own_gate(site: Site, otherwise: str) -> Gate:
    """Detected from the trusted commit, where there is one, so that a branch cannot choose what judges it."""
    policy = site.spec.policy
    files = site.workspace.objects.files(site.spec.policy_commit or otherwise)
    return resolve_gate(policy.recipe.verify, policy.config, files)


def _moving_base(attempt: Attempt) -> str | None:
    """A plan takes long, so its result is proved against the base branch as that is by then."""
    return attempt.site.spec.base_branch if isinstance(attempt.history.round.events[0], Settled) else None


def _earlier_start(history: History) -> str | None:
    """Kept work stays on the commit that it started from, and so does the evidence of a task that has moved."""
    return history.need(Prepared).commit if history.candidate or history.stint.last(Prepared) else None


def _agents(attempt: Attempt) -> tuple[Agent, Agent | None]:
    """A task that has moved keeps its agents, since the receipt names them. A runner has to be found again."""
    policy, earlier = attempt.site.spec.policy, attempt.history.stint.last(Prepared)
    if earlier and not any(agent and agent.command for agent in (earlier.maker, earlier.checker)):
        return earlier.maker, earlier.checker
    return choose(policy.recipe, policy.config, attempt.site.settings)


def _start(attempt: Attempt) -> str:
    site = attempt.site
    if earlier := _earlier_start(attempt.history):
        return earlier
    if _moving_base(attempt):
        return site.workspace.mirror.run("rev-parse", _base_ref(site)).decode().strip()
    followed = attempt.history.last(FollowedUp)
    return followed.head if followed else attempt.site.spec.head


def _base_ref(site: Site) -> str:
    return f"refs/fetched/{site.spool.folder.name}/base"


def _ci_failures(first: CiFailure | None, history: History) -> list[CiFailure]:
    return list(filter(None, (first, *(each.ci for each in history.all(FollowedUp)))))


def _with_failed_steps(gate: Gate, failures: list[CiFailure]) -> Gate:
    commands = list(gate.commands)
    for command in (command for failure in failures for command in failure.commands):
        if command not in commands:
            commands.append(command)
    if len(commands) == len(gate.commands):
        return gate
    return gate.model_copy(update={"commands": tuple(commands), "origin": f"{gate.origin}, plus what failed in CI"})
