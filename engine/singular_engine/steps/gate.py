"""Runs the gate for a purpose. The purpose decides the tree: the old one, the new one, or a mix of the two."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from singular_engine.gates import failed_tests, originals
from singular_engine.gates.commands import testing_commands, without_thresholds
from singular_engine.gates.edited_tests import only_lacks_new_names
from singular_engine.gates.fix_plan import fixable
from singular_engine.gates.lost_tests import find_lost_tests
from singular_engine.gates.matching import compare, names_code, same_failure
from singular_engine.model.base import Frozen
from singular_engine.model.change import FileChange, Overlay
from singular_engine.model.events import Gated, Made, Merged, Prepared, Retried
from singular_engine.model.files import SearchableFiles
from singular_engine.model.gate import (
    CaseStatus,
    Comparison,
    Gate,
    GateCommand,
    GateOutcome,
    GateRunResult,
    Inventory,
    LostTests,
)
from singular_engine.model.job import FailedJob
from singular_engine.model.run import TaskKind
from singular_engine.model.step_requests import Purpose, RunGate, StepRequest
from singular_engine.policy.facts import Facts
from singular_engine.policy.short_runs import is_slow
from singular_engine.policy.triage import ci_failure
from singular_engine.shim.job import JobExit, ShimJob
from singular_engine.steps import bisect, documents, gate_run, project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext
from singular_engine.steps.gate_run import GateOutput, GateRequest

_REQUEST = "trial.json"
# A change may make a gate that passed this many times slower, and this many seconds on top, before it counts as a hang.
SLOWDOWN, SLACK = 10, 60
CACHE_SECONDS = 3600  # a pass also shows that the machine can run the gate, and that can change


def plan(attempt: Attempt, request: RunGate) -> ShimJob | AttemptOutcome:
    context, history = attempt.context, attempt.history
    if known := _cached_pass(attempt, request):
        gated = Gated(
            purpose=request.purpose,
            tree=history.need(Prepared).tree,
            result=known.result,
            environment_verified=request.environment_verified,
            run_by=known.task,
        )
        return AttemptOutcome(gated, {documents.INVENTORY: known.inventory})
    if request.purpose is Purpose.BISECT and (answer := bisect.without_running(attempt, request.commit)):
        return AttemptOutcome(answer)
    gate, commit = _gate(attempt, request), _commit(attempt, request)
    if not gate.commands:  # CI is the whole gate
        made = None if request.purpose is Purpose.BEFORE else history.candidate
        result = GateRunResult(outcome=GateOutcome.PASSED, notes=("No check can run on this host.",))
        return AttemptOutcome(Gated(purpose=request.purpose, tree=(made or history.need(Prepared)).tree, result=result))
    if reused := _reused_trial(attempt, request):
        return reused
    only = request.only if failed_tests.are_tests(request.only) else ()
    is_start = request.purpose in (Purpose.BEFORE, Purpose.TRIAL) and request.on != "parent"
    planned = GateRequest(
        gate=gate,
        commands=_commands(attempt, request.purpose, gate, commit, bool(only)),
        commit=commit,
        untouched=_is_untouched(attempt, request, commit),
        environment_verified=request.environment_verified,
        timeout=_timeout(attempt, request.purpose),
        only=only,
        sharing="take-and-give" if is_start else "take",
    )
    (context.spool.folder / _REQUEST).write_text(planned.model_dump_json())
    job = gate_run.plan(context, planned)
    return bisect.within_limit(attempt, job) if request.purpose is Purpose.BISECT else job


def conclude(attempt: Attempt, request: RunGate, ending: JobExit | None) -> AttemptOutcome:
    context, history, purpose = attempt.context, attempt.history, request.purpose
    planned = GateRequest.model_validate_json((context.spool.folder / _REQUEST).read_bytes())
    output = gate_run.conclude(context, planned, ending)
    if not isinstance(output, GateOutput):
        return AttemptOutcome(output)
    about_change = purpose in (Purpose.CHANGE, Purpose.ORIGINAL_TESTS, Purpose.RED_PROOF)
    keeps_tests = purpose in (Purpose.CHANGE, Purpose.ORIGINAL_TESTS) and not request.only
    ci = context.spec.ci if purpose is Purpose.BEFORE and planned.untouched else None
    gated = Gated(
        purpose=purpose,
        tree=history.need(Made).tree if about_change else context.workspace.objects.tree_of(planned.commit),
        result=_without_own_module(context, planned, output.result),
        environment_verified=request.environment_verified,
        lost_tests=find_lost_tests(tests_before(attempt), output.inventory) if keeps_tests else LostTests(),
        lacks_new_names=purpose is Purpose.RED_PROOF and _lacks_new_names(attempt, output.result),
        matches_ci=same_failure(output.result, ci.excerpt) if ci else None,
        comparison=_comparison(attempt, request, output.result),
        names_code=purpose is Purpose.TRIAL
        and names_code(output.result, context.workspace.objects.files(planned.commit).entries),
        job=request.job,
        on=request.on,
        commit=request.commit,
        mark=bisect.mark(attempt, request.commit, output.result, output.inventory) if request.commit else None,
        missing=output.missing,
        fixable=()
        if output.result.outcome is GateOutcome.PASSED
        else fixable(planned.gate, output.result, context.workspace.objects.files(planned.commit)),
        only=request.only,
        selectable=output.selectable,
    )
    if request.only:  # the documents are evidence about the whole gate
        return AttemptOutcome(gated)
    _cache_pass(context, planned.gate, gated, output.inventory)
    evidence = documents.of_gate(context, planned, output, purpose)
    if purpose in (Purpose.BEFORE, Purpose.TRIAL):
        evidence[documents.INVENTORY] = output.inventory
    return AttemptOutcome(gated, evidence)


def _without_own_module(context: StepContext, planned: GateRequest, result: GateRunResult) -> GateRunResult:
    """The host is not to blame if the commands that the project chose cannot import one of its own modules."""
    config = context.spec.policy.config
    if not (result.lacks and config.gate_command and config.prewarm is not None) or planned.gate.jobs:
        return result
    files, top = context.workspace.objects.files(planned.commit), re.split(r"[./]", result.lacks)[0]
    own = {name.partition(".")[0] for path in files.entries for name in path.split("/")}
    return result.model_copy(update={"lacks": None}) if top in ("@", "~") or top in own - {""} else result


def tests_before(attempt: Attempt) -> Inventory:
    """Every test that the gate reported on the untouched code."""
    before = attempt.history.since_retry.gates(Purpose.BEFORE)
    saved = attempt.documents(before[0].seq).get(documents.INVENTORY) if before else None
    return {test: CaseStatus(status) for test, status in (saved or {}).items()}


def _reused_trial(attempt: Attempt, request: RunGate) -> AttemptOutcome | None:
    """When a slow job has become the whole gate, its trial was the gate's first run on the untouched code."""
    since_retry = attempt.history.since_retry
    if request.purpose is not Purpose.BEFORE or since_retry.since_selection.all(Gated):
        return None
    prepared = attempt.history.need(Prepared)
    tried = (each.job for old in since_retry.all(Prepared) if old.options for each in old.options.candidates)
    job = next((each for each in tried if prepared.gate.commands == (GateCommand.of_job(each),)), None)
    trials = (each for each in since_retry.all(Gated) if job and (each.job, each.tree) == (job.title, prepared.tree))
    trial = next(trials, None)
    if not (trial and trial.conclusive and is_slow(trial.result)) or prepared.gate.excused:
        return None
    saved = attempt.documents(trial.seq)
    if documents.INVENTORY not in saved:
        return None
    gated = Gated(
        purpose=Purpose.BEFORE,
        tree=trial.tree,
        result=trial.result,
        environment_verified=request.environment_verified,
        matches_ci=True if trial.comparison and trial.comparison.verdict == "same" else None,
        missing=trial.missing,
        fixable=trial.fixable,
        from_trial=True,
        selectable=trial.selectable,
    )
    return AttemptOutcome(gated, saved)


def _gate(attempt: Attempt, request: RunGate) -> Gate:
    if request.purpose is Purpose.MERGE:
        return attempt.history.need(Merged).gate
    prepared = attempt.history.need(Prepared)
    jobs = (each.job for each in (prepared.options.candidates if prepared.options else ()))
    job = next((each for each in jobs if each.title == request.job), None)
    return Gate(commands=(GateCommand.of_job(job),), origin="CI's job") if job else prepared.gate


def _is_untouched(attempt: Attempt, request: RunGate, commit: str) -> bool:
    """In a follow-up, the commit that the work starts from and its parent may both be an agent's."""
    if commit == attempt.context.spec.untouched:
        return True
    prepared = attempt.history.last(Prepared)
    if prepared and request.purpose is Purpose.BASE and prepared.fork_point:
        return True
    first = prepared is not None and (prepared.merged or prepared.commit == attempt.context.spec.untouched)
    return bool(first) and request.purpose in (Purpose.BEFORE, Purpose.BASE, Purpose.TRIAL)


def _comparison(attempt: Attempt, request: RunGate, result: GateRunResult) -> Comparison | None:
    """Only while the gate is being chosen."""
    prepared, ci = attempt.history.last(Prepared), ci_failure(Facts(attempt.context.spec, attempt.history))
    if not (prepared and prepared.options and ci) or result.outcome.green:
        return None
    failed = {each.job.title: each for each in prepared.options.candidates if each.seen}
    if (tried := failed.pop(request.job, None)) and tried.seen:
        others = {title: each.seen for title, each in failed.items() if each.seen}
        return compare(result, tried.seen, tried.job, others)
    logs = "\n".join(each.excerpt for each in ci.failed) if ci.failed else ci.excerpt
    return compare(result, FailedJob(name="", excerpt=logs), None)


def _commands(attempt: Attempt, purpose: Purpose, gate: Gate, commit: str, short: bool) -> tuple[GateCommand, ...]:
    if purpose is Purpose.BISECT:
        return bisect.commands(attempt)
    if not short and purpose not in (Purpose.ORIGINAL_TESTS, Purpose.RED_PROOF):
        return gate.commands
    commands = testing_commands(gate, attempt.context.workspace.objects.files(commit))
    # The change has met the project's threshold already, unless it may have lowered it.
    met = short or (purpose is Purpose.ORIGINAL_TESTS and not originals.edits_settings(*_change(attempt)))
    return without_thresholds(commands) if met else commands


def _change(attempt: Attempt) -> tuple[tuple[FileChange, ...], SearchableFiles, SearchableFiles, Gate]:
    prepared, made = attempt.history.need(Prepared), attempt.history.need(Made)
    objects = attempt.context.workspace.objects
    return made.changes, objects.files(prepared.commit), objects.files(made.commit), prepared.gate


def _commit(attempt: Attempt, request: RunGate) -> str:
    purpose = request.purpose
    if purpose is Purpose.BISECT:
        return request.commit
    if purpose is Purpose.MERGE:
        return attempt.history.need(Merged).commit
    prepared = attempt.history.need(Prepared)
    if purpose is Purpose.BASE or request.on == "parent":
        return prepared.fork_point or prepared.parent or prepared.commit
    if purpose is Purpose.BRANCH and prepared.merge:
        return prepared.merge.head
    if request.on == "merge" and prepared.options and prepared.options.merge:
        return prepared.options.merge
    if purpose in (Purpose.BEFORE, Purpose.TRIAL):
        return prepared.commit
    made = attempt.history.need(Made)
    change = _change(attempt)
    if purpose is Purpose.ORIGINAL_TESTS:
        overlay = originals.original_tests(*change, known_tests=tests_before(attempt))
        return _mixed_commit(attempt, made.commit, prepared.commit, overlay)
    if purpose is Purpose.RED_PROOF:
        return _mixed_commit(attempt, prepared.commit, made.commit, originals.new_tests(*change))
    return made.commit


def _lacks_new_names(attempt: Attempt, result: GateRunResult) -> bool:
    before = attempt.history.since_retry.gates(Purpose.BEFORE)[0].result
    return only_lacks_new_names(originals.ClassifiedChange(*_change(attempt)), before, result)


def _mixed_commit(attempt: Attempt, commit: str, other: str, overlay: Overlay) -> str:
    objects, spec = attempt.context.workspace.objects, attempt.context.spec
    return objects.commit(objects.mix(commit, other, overlay), commit, "A trial", spec.author, attempt.created_at)


def _timeout(attempt: Attempt, purpose: Purpose) -> float:
    """A gate that failed may have stopped early, so only one that passed shows how long a gate should take."""
    longest = project.longest_command(attempt.context)
    before = attempt.history.since_retry.gates(Purpose.BEFORE)
    passed_runs = [each.result for each in before if each.result.outcome.green]
    if not passed_runs or purpose in (Purpose.BEFORE, Purpose.BASE, Purpose.TRIAL):
        return longest
    return min(longest, SLOWDOWN * sum(command.seconds for command in passed_runs[0].commands) + SLACK)


class CachedPass(Frozen):
    result: Annotated[GateRunResult, Field(alias="reading")]
    inventory: Inventory | None
    task: str


def _cache_pass(context: StepContext, gate: Gate, gated: Gated, inventory: Inventory | None) -> None:
    """Keeps a pass on this host for an hour, since a graph's tasks start from the same few trees."""
    complete = gated.purpose in (Purpose.BEFORE, Purpose.CHANGE, Purpose.MERGE) and not gated.missing
    if not (complete and gated.result.outcome.green and context.spec.task_kind in (TaskKind.WORK, TaskKind.MERGE)):
        return
    with suppress(OSError):  # it only saves time
        (file := _cache_file(context, gate, gated.tree)).parent.mkdir(exist_ok=True)
        passed = CachedPass(result=gated.result, inventory=inventory, task=context.task_id)
        file.write_text(passed.model_dump_json(), "utf-8")
        for old in filter(_stale, file.parent.iterdir()):
            old.unlink()


def _cached_pass(attempt: Attempt, request: StepRequest) -> CachedPass | None:
    """Only a task's first run, on its untouched code, uses the cache. A run that proves a change is never skipped."""
    with suppress(OSError, ValidationError):
        if (file := cache_file_for(attempt, request)) and not _stale(file):
            return CachedPass.model_validate_json(file.read_bytes())
    return None


def cache_file_for(attempt: Attempt, request: StepRequest) -> Path | None:
    """The cache file for this request, if it may use one. After a manual retry the gate always runs."""
    is_first_run = isinstance(request, RunGate) and request.purpose is Purpose.BEFORE and not request.only
    if not is_first_run or attempt.context.spec.task_kind is not TaskKind.WORK:
        return None
    prepared = attempt.history.need(Prepared)
    return (
        None
        if attempt.history.since_retry.last(Retried)
        else _cache_file(attempt.context, prepared.gate, prepared.tree)
    )


def _cache_file(context: StepContext, gate: Gate, tree: str) -> Path:
    policy, checks = context.spec.policy, (gate.commands, gate.prewarm, gate.tools)
    key = (context.run_id, tree, *checks, policy.config, policy.baseline, context.settings.sandbox)
    return context.workspace.work / "passes" / hashlib.sha256(ascii(key).encode()).hexdigest()


def _stale(file: Path) -> bool:
    return file.stat().st_mtime < time.time() - CACHE_SECONDS
