"""Runs the gate for a purpose. The purpose decides the tree: the old one, the new one, or a mix of the two."""

from singular_engine.gates import originals
from singular_engine.gates.commands import testing_commands, without_thresholds
from singular_engine.gates.erosion import erosion
from singular_engine.gates.matching import compare, names_code, same_failure
from singular_engine.model.change import FileChange, Overlay
from singular_engine.model.events import Gated, Made, Merged, Prepared
from singular_engine.model.files import Files
from singular_engine.model.gate import CaseStatus, Comparison, Erosion, Gate, GateCommand, Inventory, Reading
from singular_engine.model.job import FailedJob
from singular_engine.model.orders import Purpose, RunGate
from singular_engine.policy.facts import Facts
from singular_engine.policy.triage import reported
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import documents, passes, project, trial
from singular_engine.steps.site import Attempt, Outcome
from singular_engine.steps.trial import Shown, Trial

_TRIAL = "trial.json"
# A change may make a gate that passed this many times slower, and this many seconds on top, before it counts as a hang.
SLOWDOWN, SLACK = 10, 60


def plan(attempt: Attempt, order: RunGate) -> Job | Outcome:
    site, history = attempt.site, attempt.history
    if known := passes.recall(attempt, order):
        tree = history.need(Prepared).tree
        gated = Gated(purpose=order.purpose, tree=tree, reading=known.reading, vouched=order.vouched, run_by=known.task)
        return Outcome(gated, {documents.INVENTORY: known.inventory})
    gate, commit = _gate(attempt, order), _commit(attempt, order)
    planned = Trial(
        gate=gate,
        commands=_commands(attempt, order.purpose, gate, commit),
        commit=commit,
        untouched=_is_untouched(attempt, order, commit),
        vouched=order.vouched,
        timeout=_timeout(attempt, order.purpose),
    )
    (site.spool.folder / _TRIAL).write_text(planned.model_dump_json())
    return trial.plan(site, planned)


def conclude(attempt: Attempt, order: RunGate, ending: Exit | None) -> Outcome:
    site, history, purpose = attempt.site, attempt.history, order.purpose
    planned = Trial.model_validate_json((site.spool.folder / _TRIAL).read_bytes())
    shown = trial.conclude(site, planned, ending)
    if not isinstance(shown, Shown):
        return Outcome(shown)
    about_change = purpose not in (Purpose.BEFORE, Purpose.BASE, Purpose.MERGE, Purpose.TRIAL)
    ci = site.spec.ci if purpose is Purpose.BEFORE and planned.untouched else None
    gated = Gated(
        purpose=purpose,
        tree=history.need(Made).tree if about_change else site.workspace.objects.tree_of(planned.commit),
        reading=shown.reading,
        vouched=order.vouched,
        erosion=_erosion(attempt, purpose, shown),
        matches_ci=same_failure(shown.reading, ci.excerpt) if ci else None,
        comparison=_comparison(attempt, order, shown.reading),
        names_code=purpose is Purpose.TRIAL
        and names_code(shown.reading, site.workspace.objects.files(planned.commit).entries),
        job=order.job,
        on=order.on,
        missing=shown.missing,
    )
    passes.remember(site, planned.gate, gated, shown.inventory)
    evidence = documents.of_gate(site, planned, shown, purpose)
    return Outcome(gated, evidence | ({documents.INVENTORY: shown.inventory} if purpose is Purpose.BEFORE else {}))


def tests_before(attempt: Attempt) -> Inventory:
    """Every test that the gate reported on the untouched code."""
    before = attempt.history.stint.gates(Purpose.BEFORE)
    saved = attempt.documents(before[0].seq).get(documents.INVENTORY) if before else None
    return {test: CaseStatus(status) for test, status in (saved or {}).items()}


def _gate(attempt: Attempt, order: RunGate) -> Gate:
    if order.purpose is Purpose.MERGE:
        return attempt.history.need(Merged).gate
    prepared = attempt.history.need(Prepared)
    jobs = (each.job for each in (prepared.options.candidates if prepared.options else ()))
    job = next((each for each in jobs if each.title == order.job), None)
    return Gate(commands=(GateCommand.of_job(job),), origin="CI's job") if job else prepared.gate


def _is_untouched(attempt: Attempt, order: RunGate, commit: str) -> bool:
    """In a follow-up, the commit that the work starts from and its parent may both be an agent's."""
    if commit == attempt.site.spec.untouched:
        return True
    prepared = attempt.history.last(Prepared)
    if prepared and order.purpose is Purpose.BASE and prepared.fork_point:
        return True
    first = prepared is not None and (prepared.merged or prepared.commit == attempt.site.spec.untouched)
    return bool(first) and order.purpose in (Purpose.BEFORE, Purpose.BASE, Purpose.TRIAL)


def _comparison(attempt: Attempt, order: RunGate, reading: Reading) -> Comparison | None:
    """Only while the gate is being chosen."""
    prepared, ci = attempt.history.last(Prepared), reported(Facts(attempt.site.spec, attempt.history))
    if not (prepared and prepared.options and ci) or reading.outcome.green:
        return None
    failed = {each.job.title: each for each in prepared.options.candidates if each.seen}
    if (tried := failed.pop(order.job, None)) and tried.seen:
        others = {title: each.seen for title, each in failed.items() if each.seen}
        return compare(reading, tried.seen, tried.job, others)
    logs = "\n".join(each.excerpt for each in ci.failed) if ci.failed else ci.excerpt
    return compare(reading, FailedJob(name="", excerpt=logs), None)


def _commands(attempt: Attempt, purpose: Purpose, gate: Gate, commit: str) -> tuple[GateCommand, ...]:
    if purpose not in (Purpose.ORIGINAL_TESTS, Purpose.RED_PROOF):
        return gate.commands
    commands = testing_commands(gate, attempt.site.workspace.objects.files(commit))
    # The change has met the project's threshold already, unless it may have lowered it.
    met = purpose is Purpose.ORIGINAL_TESTS and not originals.edits_settings(*_sides(attempt))
    return without_thresholds(commands) if met else commands


def _sides(attempt: Attempt) -> tuple[tuple[FileChange, ...], Files, Files, Gate]:
    prepared, made, objects = attempt.history.need(Prepared), attempt.history.need(Made), attempt.site.workspace.objects
    return made.changes, objects.files(prepared.commit), objects.files(made.commit), prepared.gate


def _commit(attempt: Attempt, order: RunGate) -> str:
    purpose = order.purpose
    if purpose is Purpose.MERGE:
        return attempt.history.need(Merged).commit
    prepared = attempt.history.need(Prepared)
    if purpose is Purpose.BASE or order.on == "parent":
        return prepared.fork_point or prepared.parent or prepared.commit
    if order.on == "merge" and prepared.options and prepared.options.merge:
        return prepared.options.merge
    if purpose in (Purpose.BEFORE, Purpose.TRIAL):
        return prepared.commit
    made = attempt.history.need(Made)
    sides = _sides(attempt)
    if purpose is Purpose.ORIGINAL_TESTS:
        overlay = originals.original_tests(*sides, known_tests=tests_before(attempt))
        return _mix(attempt, made.commit, prepared.commit, overlay)
    if purpose is Purpose.RED_PROOF:
        return _mix(attempt, prepared.commit, made.commit, originals.new_tests(*sides))
    return made.commit


def _mix(attempt: Attempt, commit: str, other: str, overlay: Overlay) -> str:
    objects, spec = attempt.site.workspace.objects, attempt.site.spec
    return objects.commit(objects.mix(commit, other, overlay), commit, "A trial", spec.author, attempt.created_at)


def _timeout(attempt: Attempt, purpose: Purpose) -> float:
    """A gate that failed may have stopped early, so only one that passed says how long a gate should take."""
    longest = project.longest_command(attempt.site)
    green = [each.reading for each in attempt.history.stint.gates(Purpose.BEFORE) if each.reading.outcome.green]
    if not green or purpose in (Purpose.BEFORE, Purpose.BASE, Purpose.TRIAL):
        return longest
    return min(longest, SLOWDOWN * sum(command.seconds for command in green[0].commands) + SLACK)


def _erosion(attempt: Attempt, purpose: Purpose, shown: Shown) -> Erosion:
    if purpose not in (Purpose.CHANGE, Purpose.ORIGINAL_TESTS):
        return Erosion()
    return erosion(tests_before(attempt), shown.inventory)
