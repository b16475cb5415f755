"""Starts a run for a source: freezes its policy, chooses where the result goes, and replaces the run before it."""

from dataclasses import dataclass, replace

from sqlmodel import Session

from singular_bot.github.resources import Pull
from singular_bot.intake.delivery import Effect
from singular_bot.reports import words
from singular_bot.reports.report import aborting, retire, unfinished
from singular_bot.sources import Source, source_id
from singular_bot.triggers.occasion import Scene, Trusted, Work, current, ignored
from singular_bot.triggers.results import failure_at
from singular_engine import control
from singular_engine.errors import ConfigurationError
from singular_engine.model.config import Policy
from singular_engine.model.events import Stopped
from singular_engine.model.recipe import CompletionPolicy
from singular_engine.model.run import CiFailure, Destination, Reason, RunSpec, Status
from singular_engine.recipes.catalogue import UnknownKindError
from singular_engine.recipes.policy import load_policy
from singular_engine.store import runs, search
from singular_engine.versions.pin import refuse_newer_pin

AUTOREPAIR = "ci-autorepair"
BUDGETS = (Reason.TURN_BUDGET, Reason.COST_BUDGET, Reason.TIME_BUDGET)


@dataclass(frozen=True)
class Errand:
    """What the operator asks for, in place of an issue."""

    source_id: str
    base: str  # the branch to start from, and to open the pull request into
    branch: str | None = None  # for the result


@dataclass(frozen=True)
class Start:
    """Where the work begins."""

    branch: str
    commit: str


@dataclass(frozen=True)
class Ask:
    kind: str
    by: str
    number: int | None  # None for the default branch, and for an errand
    title: str
    request: str = ""  # as a reader saw it
    pull: Pull | None = None
    automatic: bool = False  # no person asked, so nobody is answered and no new budget is granted
    continues: bool = False  # it shares the last run's budget and status comment
    note: str = ""
    errand: Errand | None = None


def start(scene: Scene, ask: Ask, previous: Work | None) -> Effect:
    def refuse(body: str, why: str) -> Effect:
        return ignored(why) if ask.automatic else scene.reply(ask.number, body, f"refused: {why}")

    ask = replace(ask, title=scene.clean(ask.title), request=scene.clean(ask.request))
    trusted = scene.trusted
    if trusted is None:
        return refuse(words.EMPTY_REPOSITORY, "the repository is empty")
    at = _where(scene, ask, trusted)
    if at is None:
        return refuse(words.BASE_GONE, "the base branch is gone")
    fix = scene.open_fix(previous.source) if previous else None
    if previous and fix and fix.head.sha != previous.source.own_tip:
        return refuse(words.pull_is_shared(fix.number), "our pull request holds a person's commits")

    run_id = control.new_run_id()
    outcome: RunSpec | Stopped
    try:
        refuse_newer_pin(trusted.files)  # first, since a newer engine's settings may not parse here
        policy = load_policy(trusted.files, ask.kind)
    except ConfigurationError as error:
        if isinstance(error, UnknownKindError) and ask.number and not ask.automatic:
            return refuse(words.unknown_kind(ask.kind, error.kinds), "no such loop")
        outcome = Stopped(status=Status.FAILED, reason=Reason.INVALID_CONFIGURATION, message=str(error))
    else:
        if ask.pull and ask.pull.from_fork:
            outcome = Stopped(status=Status.SKIPPED, reason=Reason.FORK, message=words.FORK)
        else:
            destination = _destination(policy, ask, trusted, fix, run_id)
            outcome = _spec(scene, ask, trusted, at, policy, destination)
    return lambda session: _begin(session, scene, ask, at, previous, fix, run_id, outcome)


def handed_over(work: Work) -> bool:
    """A person has the work now, and only a person starts it again."""
    run = work.run
    stopped_by_person = (run.status is Status.ABORTED or aborting(run)) and not work.source.mended
    return work.source.dismissed or run.reason in BUDGETS or stopped_by_person


def with_budget(spec: RunSpec, turns: int, dollars: float) -> RunSpec:
    recipe = spec.policy.recipe.model_copy(update={"max_turns": turns, "max_cost_usd": dollars})
    return spec.model_copy(update={"policy": spec.policy.model_copy(update={"recipe": recipe})})


def _where(scene: Scene, ask: Ask, trusted: Trusted) -> Start | None:
    if ask.pull:
        return Start(ask.pull.head.ref, ask.pull.head.sha)
    if ask.errand and ask.errand.base != trusted.branch:
        commit = scene.repository.head(ask.errand.base)
        return Start(ask.errand.base, commit) if commit else None
    return Start(trusted.branch, trusted.commit)


def _destination(policy: Policy, ask: Ask, trusted: Trusted, fix: Pull | None, run_id: str) -> Destination:
    completion = policy.recipe.completion_policy
    branch, expected = "-".join(filter(None, (f"singular/{policy.recipe.kind}", str(ask.number or ""), run_id))), None
    if completion is CompletionPolicy.PUSH and ask.pull and ask.pull.head.ref != trusted.branch:
        branch, expected = ask.pull.head.ref, ask.pull.head.sha
    elif completion is CompletionPolicy.PR and fix:
        branch, expected = fix.head.ref, fix.head.sha
    elif ask.errand and ask.errand.branch:
        branch = ask.errand.branch
    on_host = completion is CompletionPolicy.COMMIT_ONLY
    return Destination(
        branch=branch, expected=expected, default_branch=trusted.branch, on_host=on_host, handover=not on_host
    )


def _spec(scene: Scene, ask: Ask, trusted: Trusted, at: Start, policy: Policy, destination: Destination) -> RunSpec:
    repository, pull, head = scene.repository, ask.pull, at.commit
    about_checks = policy.recipe.require_failure or policy.recipe.kind == AUTOREPAIR
    return RunSpec(
        repo=repository.repo,
        policy=policy,
        policy_commit=trusted.commit,
        title=_title(ask, policy.recipe.kind, at),
        request=ask.request,
        ci=failure_at(scene, head) if about_checks and (pull or ask.number is None) else None,
        head=head,
        base=(repository.head(pull.base.ref) or pull.base.sha) if pull else None,
        base_branch=None if pull else at.branch,
        trusted_head=head == trusted.commit,
        destination=destination,
        author=scene.app.author(repository),
    )


def _title(ask: Ask, kind: str, at: Start) -> str:
    if (ask.number and not ask.pull) or (ask.errand and ask.title):
        return ask.title
    return words.repair_title(at.branch) if kind == AUTOREPAIR else f"{kind}: {ask.title or at.branch}"


def _begin(
    session: Session,
    scene: Scene,
    ask: Ask,
    at: Start,
    previous: Work | None,
    fix: Pull | None,
    run_id: str,
    outcome: RunSpec | Stopped,
) -> str:
    repository, pull = scene.repository, ask.pull
    if previous:
        previous = current(session, previous)
        if not previous.run.status.finished:
            control.abort(session, previous.run.id, ask.by, words.REPLACED, Reason.SUPERSEDED)
        search.dismiss(session, previous.run.id)
        source = previous.source
        if unfinished(previous.run) and not ask.continues:
            retire(session, source, previous.run)
    else:
        id = ask.errand.source_id if ask.errand else source_id(repository.id, ask.number)
        source = Source(id=id, repository_id=repository.id, run_id=run_id)
        session.add(source)

    source.installation_id = scene.installation_id
    source.wanted_branch = ask.errand.branch if ask.errand else None
    source.earlier_runs = _that_spent(session, source) if ask.continues else []
    source.series = source.series if ask.continues else run_id
    source.number, source.run_id, source.title, source.request = ask.number, run_id, ask.title, ask.request
    source.head, source.target = at.commit, at.branch
    source.branch = source.target if pull or ask.number is None else None
    source.dismissed, source.mended, source.withdrawn, source.note = False, False, None, ask.note
    if fix is None:
        source.pull_number, source.pull_open, source.own_tip = None, False, None

    if isinstance(outcome, Stopped):
        control.decline(session, run_id, ask.kind, repository.repo, _title(ask, ask.kind, at), ask.by, outcome)
        return f"declined run {run_id}: {outcome.reason}"
    if outcome.ci:
        source.failed_sha, source.failed_jobs = outcome.head, list(outcome.ci.jobs)
    elif ask.continues and previous and previous.run.spec and (old := previous.run.spec.ci):
        # CI has not spoken about this commit yet, but the gate must still hold the steps that failed before.
        ci = CiFailure(jobs=old.jobs, commands=old.commands, uncovered=old.uncovered)
        outcome = outcome.model_copy(update={"ci": ci})
    elif not ask.continues:
        source.failed_sha, source.failed_jobs = None, []
    control.start(session, run_id, _within_budget(session, outcome, source.earlier_runs), ask.by)
    return f"started run {run_id}"


def _that_spent(session: Session, source: Source) -> list[str]:
    """The last run always counts, since a turn that it has in flight is charged only once that has stopped."""
    earlier = (runs.row(session, run_id) for run_id in source.earlier_runs)
    return [*(run.id for run in earlier if run.turns or run.cost_usd), source.run_id]


def _within_budget(session: Session, spec: RunSpec, earlier_runs: list[str]) -> RunSpec:
    """With nothing left the run still starts: it costs nothing to see that the failure has gone."""
    earlier = [runs.load(session, run_id) for run_id in earlier_runs]
    used = [run if run.board else run.history.allowance for run in earlier]  # a graph's tasks have spent too
    recipe = spec.policy.recipe
    turns = recipe.max_turns - sum(each.turns for each in used)
    dollars = recipe.max_cost_usd - sum(each.cost_usd for each in used)
    return with_budget(spec, max(turns, 0), max(dollars, 0))
