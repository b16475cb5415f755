"""Reproduce before spending: run the gate on the untouched code, and stop if no model could help."""

import re

from singular_engine.model.events import FollowedUp, Gated, Prepared, Retried, Started, Stopped
from singular_engine.model.gate import Failure, Reading
from singular_engine.model.orders import Purpose, RunGate
from singular_engine.model.run import Duty, Reason, Status
from singular_engine.model.setback import Setback, SetbackKind
from singular_engine.policy.facts import Action, Facts, Start
from singular_engine.policy.history import History

ANYWAY = "Retry the run to go ahead regardless."


def triage(facts: Facts) -> Action | None:
    stint = facts.history.stint
    # A task's own gate may well name a test or a script that the task has yet to write.
    if _overruled(facts.history) or (facts.spec.duty is Duty.WORK and facts.recipe.verify != "auto"):
        return None if stint.gates(Purpose.BEFORE) else Start(RunGate(purpose=Purpose.BEFORE))
    if not stint.gates(Purpose.BEFORE):
        return _sound_out(facts)
    return _reproduce(facts) if facts.recipe.require_failure and facts.first_round else None


def targets(facts: Facts) -> tuple[Failure, ...]:
    """The failures that this run must fix, even where the baseline acknowledges them."""
    before = facts.history.stint.gates(Purpose.BEFORE)
    if not before:
        return ()
    reading = before[0].reading
    asks = [(facts.spec.request, facts.spec.ci), *((each.request, each.ci) for each in facts.history.all(FollowedUp))]
    texts = (f"{request}\n{ci.excerpt if ci else ''}" for request, ci in asks)
    asked = "\n".join((facts.spec.title, *texts))
    named = tuple(failure for failure in reading.known if _names(asked, failure))
    if facts.recipe.require_failure and facts.first_round and not (reading.failures or named):
        return reading.known
    return reading.failures + named


def flaked(history: History) -> bool:
    """Whether this run has seen the gate give two answers for one tree."""
    first: dict[tuple[Purpose, str], Reading] = {}
    for gated in history.round.all(Gated):
        if gated.conclusive and _differ(first.setdefault((gated.purpose, gated.tree), gated.reading), gated.reading):
            return True
    return False


def passes_needed(history: History) -> int:
    return 2 if history.need(Started).flaky_gate or flaked(history) else 1


def _overruled(history: History) -> bool:
    """A person has seen what the untouched code does, and asked to go on."""
    seen = any(
        gated.purpose is Purpose.BEFORE and gated.seq < history.stint.events[0].seq
        for gated in history.round.all(Gated)
    )
    return seen and isinstance(history.stint.events[0], Retried)


def _sound_out(facts: Facts) -> Action:
    """Gets a conclusive result for the untouched head, or blames the environment."""
    stint = facts.history.stint
    tries = [gated for gated in stint.all(Gated) if gated.purpose is Purpose.BEFORE]
    if not tries:
        return Start(RunGate(purpose=Purpose.BEFORE, vouched=False))
    last = tries[-1]
    if _has_base(stint) and not last.missing:
        if not _on_base(stint):
            return Start(RunGate(purpose=Purpose.BASE, vouched=False))
        if stint.gates(Purpose.BASE):  # the gate runs here, so it is the pull request that broke it
            return Start(RunGate(purpose=Purpose.BEFORE))
    elif len(tries) == 1 and not last.missing and not any(command.timed_out for command in last.reading.commands):
        return Start(RunGate(purpose=Purpose.BEFORE, vouched=False))
    return _environment(last.reading.infrastructure or "The gate could not run.", last.reading)


def _reproduce(facts: Facts) -> Action | None:
    stint = facts.history.stint
    first, *again = stint.gates(Purpose.BEFORE)
    failing = targets(facts)
    if not failing:
        message = (
            "The gate passes on the untouched code, so there is no failure to repair. "
            f"For a bug that no test shows yet, use the `fix` loop (`loop:fix`). {ANYWAY}"
        )
        return Stopped(status=Status.SKIPPED, reason=Reason.NOT_REPRODUCIBLE, message=message)

    if not again:
        last = stint.need(Gated)
        if last.conclusive or last.purpose is not Purpose.BEFORE:
            return Start(RunGate(purpose=Purpose.BEFORE, vouched=first.vouched))
        return _environment(last.reading.infrastructure or "The gate could not run.", last.reading)
    steady = _still_failing(failing, first.reading, again[0].reading)
    if not steady:
        message = f"The failure is flaky: it failed once and passed on a rerun of the same commit. {ANYWAY}"
        return _skipped(Reason.FLAKY, message, first.reading)

    if first.matches_ci is False:
        return _environment("The gate fails here, but not in the way that it failed in CI.", first.reading)

    if _has_base(stint):
        if not _on_base(stint):
            return Start(RunGate(purpose=Purpose.BASE, vouched=False))
        if any(steady <= _signatures(base.reading) for base in stint.gates(Purpose.BASE)):
            message = f"The base branch already fails in the same way, so mend it there first. {ANYWAY}"
            return _skipped(Reason.INHERITED, message, first.reading)
    return None


def _has_base(stint: History) -> bool:
    return stint.need(Prepared).fork_point is not None


def _on_base(stint: History) -> bool:
    return any(gated.purpose is Purpose.BASE for gated in stint.all(Gated))


def _signatures(reading: Reading) -> set[str]:
    return {failure.signature for failure in reading.failures + reading.known}


def _still_failing(failing: tuple[Failure, ...], first: Reading, second: Reading) -> set[str]:
    # Without a report a signature is a digest of the output, which noise can change: red twice is then red.
    if not first.itemised and second.failures:
        return {failure.signature for failure in failing}
    return {failure.signature for failure in failing} & _signatures(second)


def _differ(one: Reading, other: Reading) -> bool:
    if one.itemised and other.itemised:
        return _signatures(one) != _signatures(other)
    return one.outcome.green != other.outcome.green


def _names(text: str, failure: Failure) -> bool:
    """By its signature or its title. A name with no parameters stands for all of them."""
    test, bracket, parameters = failure.name.partition("[")
    name = test.rpartition("::")[2]
    spellings = filter(None, (failure.signature, name + bracket + parameters, name))
    return any(re.search(rf"(?<!\w){re.escape(each)}(?![\w\[])", text) for each in spellings)


def _evidence(reading: Reading) -> Setback:
    return Setback(
        kind=SetbackKind.RED_GATE,
        message="On the untouched code, the gate showed this.",
        failures=reading.failures or reading.known,
        detail=reading.excerpt,
    )


def _skipped(reason: Reason, message: str, reading: Reading) -> Stopped:
    return Stopped(status=Status.SKIPPED, reason=reason, message=message, setback=_evidence(reading))


def _environment(cause: str, reading: Reading) -> Stopped:
    message = (
        f"{cause} That is a fault of the environment, so no model was called. "
        f"A change to singular.config.json applies to a new run. {ANYWAY}"
    )
    return Stopped(
        status=Status.AWAITING_HUMAN, reason=Reason.INFRASTRUCTURE, message=message, setback=_evidence(reading)
    )
