"""Fetches the code, chooses the gate and the agents, and finds the problems that need no model call to see."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from singular_engine.agents.choice import NoProviderError, choose, obstacle
from singular_engine.ecosystems import registry
from singular_engine.ecosystems.versions import tools_for
from singular_engine.errors import ConfigurationError
from singular_engine.gates.detection import gate_or_job, resolve_gate
from singular_engine.gates.manifests import is_manifest
from singular_engine.gates.matching import most_varied
from singular_engine.git import transfer
from singular_engine.git.transfer import external_files
from singular_engine.git.workspace import checkouts_folder
from singular_engine.model.agent import NO_AGENT, Agent
from singular_engine.model.events import BaseMerge, Blocked, FollowedUp, GraphFinished, Made, Prepared, Redone, Selected
from singular_engine.model.files import Files
from singular_engine.model.gate import Candidate, Gate, GateCommand, Options
from singular_engine.model.job import Trigger
from singular_engine.model.run import CiFailure, Reason, TaskKind
from singular_engine.model.step_requests import Prepare, StepRequest
from singular_engine.policy.base_branch import kept_head, new_base, only_updates
from singular_engine.policy.facts import Facts
from singular_engine.policy.fixers import may_suffice
from singular_engine.policy.history import History
from singular_engine.policy.selection import MAX_TRIED, not_run
from singular_engine.policy.triage import ci_failure
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Command, JobExit, ShimJob
from singular_engine.steps import agent_turn, base_branch, bisect, describing, project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext, plan_restore
from singular_engine.text import inert_line, some
from singular_engine.workflows import jobs

RETRY = "Retry the run once that is fixed; nothing was spent."
FORK_NEEDS_SANDBOX = "Code from a fork runs only in the sandbox, which SINGULAR_SANDBOX switches off on this host."
MAX_PASSING_JOBS = 2  # test jobs that passed in CI, of which one joins a gate that would otherwise run no tests


@dataclass(frozen=True)
class Found:
    gate: Gate
    options: Options | None = None
    not_run: tuple[str, ...] = ()


def plan(attempt: Attempt, request: Prepare) -> ShimJob | AttemptOutcome:
    context, spec = attempt.context, attempt.context.spec
    if problem := context.sandbox.problem():
        return AttemptOutcome(Blocked(reason=Reason.INFRASTRUCTURE, message=problem))
    if spec.from_fork and context.settings.sandbox == "none":
        return AttemptOutcome(Blocked(reason=Reason.INFRASTRUCTURE, message=f"{FORK_NEEDS_SANDBOX} {RETRY}"))
    if problem := context.remote.obstacle():
        return AttemptOutcome(Blocked(reason=Reason.NOT_DELIVERABLE, message=f"{problem} {RETRY}"))
    if not isinstance(attempt.history.events[-1], Selected):  # choosing the gate has just installed it
        remove_tree(checkouts_folder(context.workspace.folder))  # a retry often follows a repair of the host
    starts = (spec.head, spec.untouched, kept_head(Facts(spec, attempt.history)))
    commits = (*starts, spec.base, spec.policy_commit, spec.default_tip)
    kept = (each.commit for each in (attempt.history.last(Made), *attempt.history.all(GraphFinished)) if each)
    context.workspace.mirror.create()
    bases = _newer_bases(attempt.history, None).values()
    missing = plan_restore(attempt, (*commits, *bases, _earlier_start(attempt.history)), kept)
    branch, tags = _latest_base_branch(attempt), spec.task_kind is TaskKind.GOAL
    mirror = context.workspace.mirror
    if shared_fetch(attempt, request) and not missing.commands and transfer.was_fetched(mirror, missing.remote):
        return conclude(attempt, request, JobExit({}, 0))
    also = partial(base_branch.fetch_base, attempt)
    return fetching(context, *missing.remote, branch=branch, then=missing.commands, tags=tags, also=also)


def shared_fetch(attempt: Attempt, request: StepRequest) -> tuple[str, str] | None:
    """Names the fetch, if it is for a graph's task. Those need only commits, and often the same ones."""
    context = attempt.context
    is_shared = isinstance(request, Prepare) and context.spec.task_kind is TaskKind.WORK
    return (context.run_id, context.spec.head) if is_shared else None


def conclude(attempt: Attempt, request: Prepare, ending: JobExit | None) -> AttemptOutcome:
    context, spec = attempt.context, attempt.context.spec
    if fault := context.infrastructure_error("prepare", ending, project.OPTIONAL):
        return AttemptOutcome(fault)
    objects = context.workspace.objects
    objects.create(borrowing=context.workspace.mirror)
    selected = attempt.history.round.last(Selected)
    merged = spec.base if selected and selected.merge else None
    if isinstance(start := _start(attempt), Blocked):
        return AttemptOutcome(start)
    commit, merge = (_merge(attempt) if merged and not attempt.history.candidate else None) or start[0], start[1]
    fork_point = merge.tip if merge else merged or (objects.fork_point(spec.head, spec.base) if spec.base else None)
    parent = fork_point or objects.parent_of(commit)
    name_commits(context, _newer_bases(attempt.history, merge))
    try:
        found = _gates(attempt, parent, fork_point)
        gate = _with_failed_steps(found.gate, spec.ci, attempt.history)
        maker, checker, no_agent = _ready_agents(attempt)
    except ConfigurationError as error:
        return AttemptOutcome(Blocked(reason=Reason.INVALID_CONFIGURATION, message=str(error)))
    facts, redone = Facts(spec, attempt.history), new_base(attempt.history)
    if no_agent and not (may_suffice(facts) or only_updates(facts) or redone):
        return AttemptOutcome(Blocked(reason=Reason.INFRASTRUCTURE, message=no_agent))
    prepared = Prepared(
        gate=gate,
        maker=maker,
        checker=checker,
        no_agent=no_agent,
        conventions=describing.read_conventions(attempt),
        commit=commit,
        tree=objects.tree_of(commit),
        fork_point=fork_point,
        parent=parent,
        ancestors=() if redone else bisect.ancestors(context, commit),
        merged=merged,
        merge=merge,
        options=found.options,
        to_install=context.toolchains.to_install(gate.all_tools),
        not_run=tuple(map(context.clean, found.not_run)),
        sandboxed=context.settings.sandbox != "none"
        and all(each.sandboxed for each in attempt.history.since_retry.all(Prepared)),
    )
    return AttemptOutcome(prepared)


def fetching(
    context: StepContext,
    *commits: str | None,
    branch: str | None = None,
    then: Sequence[Command] = (),
    tags: bool = False,
    also: Callable[[transfer.Endpoint], list[Command]] = lambda _source: [],
) -> ShimJob:
    mirror = context.workspace.mirror
    mirror.create()
    source = context.remote.source()
    named = {branch: _base_ref(context)} if branch else {}
    commands = [transfer.fetch("fetch", mirror, source, list(filter(None, commits)), named), *also(source)]
    if tags:  # versions are derived from them, and a gate that finds none says so itself
        fetch_tags = transfer.fetch_tags(f"{project.OPTIONAL}fetch-tags", mirror, source)
        commands.append(replace(fetch_tags, keep_going=True))
    return context.job([*commands, *then], *transfer.secrets_of(source))


def name_commits(context: StepContext, newer: Mapping[str, str] = {}) -> None:
    """Creates branches and tags, since scripts compare with `origin/main` and describe the commit by its tags."""
    spec, objects, branches = context.spec, context.workspace.objects, {}
    if trigger := spec.trigger:
        default = spec.policy_commit or spec.default_tip or spec.untouched
        tips = {trigger.branch: spec.untouched, trigger.default_branch: default, trigger.base_branch: spec.base}
        branches = {name: tip for name, tip in tips.items() if name and tip}
    objects.name_commits(context.workspace.mirror, spec.untouched, {**branches, **newer})


def _newer_bases(history: History, merge: BaseMerge | None) -> dict[str, str]:
    """The commits of the base that the work has taken in. A script that compares with the base must see the latest."""
    tips: dict[str, str] = {}
    for each in (*(event.merge if isinstance(event, Prepared) else event for event in history), merge):
        if isinstance(each, BaseMerge):
            tips[each.branch] = each.tip
        elif isinstance(each, Redone) and each.base:
            tips[each.base] = each.head
    return tips


def _gates(attempt: Attempt, parent: str | None, fork_point: str | None) -> Found:
    """A gate is chosen once in a round, and a later round may add to it."""
    spec, history = attempt.context.spec, attempt.history
    facts, selected = Facts(spec, history), history.last(Selected)
    if selected and selected in history.round:
        return Found(selected.gate, not_run=history.need(Prepared).not_run)
    if new_base(history):
        return Found(history.need(Prepared).gate, not_run=history.need(Prepared).not_run)
    base_moved = facts.first_round and facts.recipe.require_failure and fork_point not in (None, spec.base)
    merge = _merge(attempt) if base_moved and not history.candidate else None
    current = selected.gate if selected else None
    candidates = Candidates(attempt.context, spec.head)
    if history.candidate or not (facts.first_round or ci_failure(facts)):
        return Found(current or candidates.own_gate())
    current = current or (None if facts.first_round else candidates.own_gate())
    return candidates.find(ci_failure(facts), parent, merge, current)


def _merge(attempt: Attempt) -> str | None:
    """Merges a pull request with its base. None if they conflict. Every host makes the same commit."""
    spec, objects = attempt.context.spec, attempt.context.workspace.objects
    assert spec.base
    tree, conflicts = objects.merge(spec.head, spec.base)
    if conflicts or tree == objects.tree_of(spec.head):
        return None
    merge = BaseMerge(branch=spec.trigger.base_branch if spec.trigger else "the base", head=spec.head, tip=spec.base)
    return base_branch.commit_merge(attempt, tree, merge, attempt.history.events[0].at)


def _latest_base_branch(attempt: Attempt) -> str | None:
    """A plan takes long, so its result is proved against the latest base branch."""
    spec, history = attempt.context.spec, attempt.history
    finished = isinstance(history.round.events[0], GraphFinished)
    return spec.base_branch if finished and not kept_head(Facts(spec, history)) else None


def _earlier_start(history: History) -> str | None:
    """Kept work stays on the commit that it started from, and so does the evidence of a task that has moved."""
    return history.need(Prepared).commit if history.candidate or history.since_retry.last(Prepared) else None


def _ready_agents(attempt: Attempt) -> tuple[Agent, Agent | None, str | None]:
    """The maker, the checker, and why one of them cannot run."""
    context = attempt.context
    try:
        maker, checker = _agents(attempt)
    except NoProviderError as error:
        return NO_AGENT, None, f"{error} {RETRY}"
    maker, checker = agent_turn.locate_runner(context, maker), checker and agent_turn.locate_runner(context, checker)
    problems = (obstacle(agent, context.settings) for agent in filter(None, (maker, checker)))
    return maker, checker, next((f"{problem} {RETRY}" for problem in problems if problem), None)


def _agents(attempt: Attempt) -> tuple[Agent, Agent | None]:
    """A task that has moved keeps its agents, since the receipt names them. A runner has to be found again."""
    policy, earlier = attempt.context.spec.policy, attempt.history.since_retry.last(Prepared)
    if (
        earlier
        and not earlier.no_agent
        and not any(agent and agent.command for agent in (earlier.maker, earlier.checker))
    ):
        return earlier.maker, earlier.checker
    return choose(policy.recipe, policy.config, attempt.context.settings)


def _start(attempt: Attempt) -> tuple[str, BaseMerge | None] | Blocked:
    """The commit that the round starts from, and the merge with the base that made it, if any."""
    context, history = attempt.context, attempt.history
    if earlier := _earlier_start(history):
        return earlier, history.need(Prepared).merge
    if head := kept_head(Facts(context.spec, history)):
        return base_branch.merge_base_branch(attempt, head)
    if _latest_base_branch(attempt):
        return context.workspace.mirror.run("rev-parse", _base_ref(context)).decode().strip(), None
    redone = new_base(history)
    return redone.head if redone else context.spec.head, None


def _base_ref(context: StepContext) -> str:
    return f"refs/fetched/{context.spool.folder.name}/base"


def _with_failed_steps(gate: Gate, first: CiFailure | None, history: History) -> Gate:
    added: list[GateCommand] = []
    for failure in filter(None, (first, *(each.ci for each in history.all(FollowedUp)))):
        for command in failure.commands:
            if command not in (*gate.commands, *added):
                added.append(command)
    update = {"commands": (*gate.commands, *added), "origin": f"{gate.origin}, plus what failed in CI"}
    return gate.model_copy(update=update) if added else gate


@dataclass(frozen=True)
class _TrustedFiles:
    """The trusted commit's files, with the manifests of the code under test, so that versions are as in CI."""

    trusted: Files
    code: Files

    def read(self, path: str) -> bytes | None:
        versions = is_manifest(path, "") and not path.startswith(".github/")
        return (self.code.read(path) if versions else None) or self.trusted.read(path)

    def names(self, folder: str) -> list[str]:
        return self.trusted.names(folder)


class Candidates:
    """Finds what could be a run's gate: the project's own commands, and the jobs of its workflows."""

    def __init__(self, context: StepContext, commit: str) -> None:
        """The gate comes from the trusted commit, if there is one, so that a branch cannot choose its own checks."""
        self._spec, workspace = context.spec, context.workspace
        self._trusted = workspace.objects.files(context.spec.policy_commit or commit)
        self._files = _TrustedFiles(self._trusted, workspace.objects.files(commit))
        self._trigger = context.spec.trigger or Trigger()
        self._external_files = external_files(workspace.git, workspace.folder / "neighbours", context.remote)
        self._find_job = partial(jobs.find_job, self._files, external_files=self._external_files)

    def own_gate(self, or_job: bool = False) -> Gate:
        """The jobs that a person named, or else the configured commands, or else the detected ones."""
        policy = self._spec.policy
        if self._spec.jobs:
            named = {job.title: job for job in (self._find_job(name, self._trigger) for name in self._spec.jobs)}
            return Gate(commands=tuple(map(GateCommand.of_job, named.values())), origin="chosen with --job")
        arguments = (policy.recipe.verify, policy.config, self._trusted)
        if (gate := gate_or_job(*arguments, self._trigger) if or_job else resolve_gate(*arguments)).jobs:
            return gate
        return gate.model_copy(update={"tools": tools_for(self._files, f"{gate.prewarm or ''}\n{gate.script}")})

    def find(self, ci: CiFailure | None, parent: str | None, merge: str | None, current: Gate | None) -> Found:
        """`current` is the gate of the run's earlier rounds. Raises `ConfigurationError` if nothing could be one."""
        spec, policy = self._spec, self._spec.policy
        chosen = bool(current or spec.jobs or policy.config.gate_command) or policy.recipe.verify != "auto"
        # Each task of a graph would have to choose again, and might choose otherwise.
        fixed = chosen or spec.own_gate_only or spec.task_kind is not TaskKind.GOAL or policy.recipe.plan
        try:
            gate, undetected = current or self.own_gate(), None
        except ConfigurationError as error:  # also for a malformed manifest, which a failed job may be about
            if fixed:
                raise
            gate, undetected = Gate(commands=(), origin="no gate was detected"), error
        failed, refused, unknown = self._failed(ci, parent, gate) if ci and not policy.recipe.plan else ([], [], [])
        others = [] if fixed else self._others(ci, bool(failed or refused))
        left_to_ci = undetected and ci and policy.config.ci_gate
        if undetected and not (failed or refused or others or left_to_ci):
            raise ConfigurationError(" ".join((str(undetected), *unknown, *list(self._left_out(gate, []))[:5])))
        candidates = (*failed, *others)
        options = Options(own_is_fixed=fixed, candidates=candidates, refused=tuple(refused), merge=merge)
        lists_unrun = policy.recipe.require_failure and not (ci or current)
        return Found(
            gate,
            options if candidates or refused or merge or left_to_ci else None,
            (*unknown, *(self._left_out(gate, candidates, fixed) if lists_unrun else ())),
        )

    def _failed(self, ci: CiFailure, parent: str | None, gate: Gate) -> tuple[list[Candidate], list[str], list[str]]:
        """The jobs that can be tried, and a sentence for each that cannot run here, and for each that is unknown."""
        earlier = ci.earlier.jobs if ci.earlier and ci.earlier.commit == parent else ()
        before = {(result.name, result.workflow): result.passed for result in earlier}
        found: dict[str, Candidate] = {}
        refused, unknown = [], []
        for failed in most_varied(sorted(ci.failed, key=lambda job: not job.excerpt)):  # those with a log first
            trigger = self._trigger.model_copy(update={"event": failed.event})
            try:
                job = self._find_job(failed.name, trigger, workflow=failed.workflow)
            except jobs.NoSuchJob as error:
                unknown.append(not_run(failed.name, error.reason))
            except jobs.CannotRun as error:
                refused.append(not_run(failed.name, error.reason))
            else:
                if failed.steps and set(failed.steps) <= set(job.dropped):
                    refused.append(not_run(failed.name, f"its failed step `{failed.steps[0]}` is not run here"))
                elif job.title not in {each.title for each in gate.jobs}:
                    passed = before.get((failed.name, failed.workflow))
                    candidate = Candidate(job=job, in_ci="failed", seen=failed, passed_on_parent=passed)
                    found.setdefault(job.title, candidate)
        return list(found.values()), refused, unknown

    def _others(self, ci: CiFailure | None, failed: bool) -> list[Candidate]:
        """More jobs to try. With results from CI, only test jobs that passed there, to catch regressions."""
        if ci is None:
            usual = (listed.job for listed in jobs.usual_jobs(self._listed) if listed.job)
            return [Candidate(job=job) for job in usual][:MAX_TRIED]
        passed = {(result.name, result.workflow) for result in ci.passed}
        if not (failed and passed):
            return []
        green = jobs.usual_jobs([each for each in self._listed if (each.name, each.workflow) in passed])
        testing = [each.job for each in green if each.job and each.job.runs_tests]
        return [Candidate(job=job, in_ci="passed") for job in testing[:MAX_PASSING_JOBS]]

    def _left_out(self, gate: Gate, candidates: Sequence[Candidate], fixed: bool = False) -> Iterator[str]:
        """A sentence for each check that is not run, for the report of a run that finds no failure."""
        running = [*gate.jobs, *(candidate.job for candidate in candidates)]
        titles = {job.title for job in running}
        usual = jobs.usual_jobs(self._listed)
        for listed in (each for each in usual if each.title not in titles):
            why = "the gate was chosen for this run" if fixed else "only the first jobs are tried"
            yield not_run(listed.title, listed.reason or f"{why}; `--job` runs it")
        titles |= {listed.title for listed in usual}
        if rest := [each.title for each in self._listed if each.title not in titles]:
            yield f"These jobs were not run either: {inert_line(some(rest, 8), 600)}."
        ran = "\n".join((gate.script, *(step.run for job in running for step in job.steps)))
        for path, program in registry.merge(lambda each: each.other_checks).items():
            if program not in ran and self._trusted.read(path) is not None:
                yield f"The checks in {path} were not run, since nothing in the gate calls {program}."

    @cached_property
    def _listed(self) -> list[jobs.ListedJob]:
        return jobs.list_jobs(self._files, self._trigger, self._external_files)
