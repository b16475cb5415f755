"""What to do about a setback. A table answers; a model is asked only where the table has no row."""

from itertools import takewhile

from singular_engine.model.agent import Remedy
from singular_engine.model.events import Decided, Made, Retried, Ruled, Stopped
from singular_engine.model.orders import Decide, Make
from singular_engine.model.run import APPROVABLE, Reason, Status
from singular_engine.model.setback import Setback
from singular_engine.model.setback import SetbackKind as Kind
from singular_engine.policy.budget import out_of_turns, turns_left
from singular_engine.policy.facts import Action, Facts, Start
from singular_engine.policy.scope import overlaps

READONLY_STRIKES = 2

# The setbacks that put a question to a person, and the reason under which the run then waits.
QUESTIONS = {
    Kind.SECRET: Reason.SECRET_FOUND,
    Kind.READONLY: Reason.READONLY_VIOLATION,
    Kind.TESTS_CHANGED: Reason.TESTS_CHANGED,
    Kind.ESCALATED: Reason.CHECKER_ESCALATED,
    Kind.NO_VERDICT: Reason.NO_VERDICT,
}
# Meeting these several times is how a task normally goes.
ORDINARY = frozenset({Kind.RED_GATE, Kind.NO_CHANGES, Kind.CHANGES_REQUESTED, Kind.SCOPE})


def respond(setback: Setback, facts: Facts) -> Action:
    """First the decision, which goes in the ledger, and on the next call what follows from it."""
    decided = next((each for each in facts.history.turn.all(Decided) if _is_about(each, setback)), None)
    if decided is None:
        row = _look_up(setback, facts) or _ruling(setback, facts)
        if row is None:
            return Start(Decide(setback=setback))
        return Decided(remedy=row[0], why=row[1], tree=facts.history.need(Made).tree, setback=setback)
    return Start(Make(setback=setback)) if decided.remedy is Remedy.RETRY else _stop(decided, setback, facts)


def _is_about(decided: Decided, setback: Setback) -> bool:
    """By the facts alone, since another version may have worded the stored one."""

    def essence(each: Setback) -> tuple[object, ...]:
        return each.kind, each.items, [failure.signature for failure in each.failures]

    return decided.setback is not None and essence(decided.setback) == essence(setback)


def _look_up(setback: Setback, facts: Facts) -> tuple[Remedy, str] | None:
    kind, stint = setback.kind, facts.history.stint
    tree = facts.history.need(Made).tree
    earlier = [(each.setback.kind, each.tree) for each in stint.all(Decided) if each.setback]
    in_a_row = len(list(takewhile(lambda each: each[0] is kind, reversed(earlier))))
    no_turns = turns_left(facts) <= 0

    # The person has seen this setback. A secret is still the same one after the host has moved the work.
    seen = not stint.turns if kind is Kind.SECRET else stint.last(Made) is None
    if seen and isinstance(stint.events[0], Retried) and kind is not Kind.NO_VERDICT:
        return Remedy.RETRY, "a person asked for another try"
    if kind in (Kind.SECRET, Kind.ESCALATED, Kind.NO_VERDICT):
        return Remedy.ESCALATE, "only a person can settle this"
    if kind is Kind.READONLY:
        if in_a_row >= READONLY_STRIKES or no_turns:
            return Remedy.ESCALATE, "the maker keeps its edits to read-only files"
        return Remedy.RETRY, f"strike {in_a_row + 1} of {READONLY_STRIKES}"
    if kind is Kind.TESTS_CHANGED:
        if any(met is kind for met, _ in earlier) or no_turns:
            return Remedy.ESCALATE, "the maker stands by its edits to the tests"
        return Remedy.RETRY, "the maker may fix the code instead, or say why the test is wrong"
    if _can_amend(setback, facts):
        return Remedy.AMEND_SCOPE, "no other task holds these files"
    if no_turns:
        return Remedy.PARK, "no turns are left"
    if (kind, tree) in earlier:
        return Remedy.PARK, "the same tree failed in the same way again"
    if in_a_row and (kind not in ORDINARY or facts.spec.scope.owned):
        return None
    return Remedy.RETRY, "the maker gets the evidence"


def _can_amend(setback: Setback, facts: Facts) -> bool:
    taken = (*facts.spec.scope.forbidden, *facts.leased)
    return setback.kind is Kind.SCOPE and not any(overlaps(path, taken) for path in setback.items)


def _ruling(setback: Setback, facts: Facts) -> tuple[Remedy, str] | None:
    ruled = facts.history.turn.last(Ruled)
    if ruled is None:
        return None
    # Where the scope may be amended the table has done so already, so a model that asks for it asks too much.
    if ruled.ruling is None or ruled.ruling.remedy is Remedy.AMEND_SCOPE:
        return Remedy.PARK, "the decider model gave no valid answer"
    return ruled.ruling.remedy, "the decider model chose this"


def _stop(decided: Decided, setback: Setback, facts: Facts) -> Stopped:
    reason = QUESTIONS.get(setback.kind)
    if reason is None and turns_left(facts) <= 0:
        return out_of_turns(facts)
    if reason in APPROVABLE:
        next_step = "Approve the run to accept this tree, or retry it with guidance."
    elif reason:
        next_step = "Retry the run to have the maker undo that, or make the change by hand."
    else:
        next_step = f"The run stopped because {decided.why}. Retry it with guidance."
    return Stopped(
        status=Status.AWAITING_HUMAN,
        reason=reason or Reason.NO_PROGRESS,
        message=f"{setback.message} {next_step}",
        setback=setback,
    )
