"""A receipt as named lines, which the terminal, Markdown and HTML each format and escape in their own way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from singular_engine.model.agent import Verdict
from singular_engine.model.events import FollowedUp
from singular_engine.model.gate import Counts, GateOutcome
from singular_engine.model.receipt import GateSummary, Receipt
from singular_engine.policy.history import History
from singular_engine.policy.receipt import receipt as receipt_of
from singular_engine.text import counted
from singular_engine.views.reasons import Tone

if TYPE_CHECKING:
    from singular_engine.runs import Run

_OUTCOMES = {  # as a verb, and as a colour
    GateOutcome.PASSED: ("passed", "green"),
    GateOutcome.PASSED_WITH_BASELINE: ("passed, except for acknowledged failures", "green except for the baseline"),
    GateOutcome.FAILED: ("failed", "red"),
    GateOutcome.INCONCLUSIVE: ("could not run", "inconclusive"),
}
VERDICTS: dict[Verdict | None, tuple[str, Tone]] = {
    Verdict.APPROVE: ("approved by {}", "good"),
    Verdict.REQUEST_CHANGES: ("changes requested by {}", "bad"),
    Verdict.ESCALATE: ("left to a person by {}", "warn"),
    None: ("no verdict from {}", "warn"),
}


class Code(str):
    """A path, a command or a hash."""


@dataclass(frozen=True)
class Line:
    name: str
    template: str  # only our own words. Text from anywhere else goes in `values`, which are escaped
    values: tuple[str, ...] = ()
    tone: Tone | None = None

    def format(self, text: Callable[[str], str] = str, code: Callable[[str], str] = str) -> str:
        return self.template.format(*(code(each) if isinstance(each, Code) else text(each) for each in self.values))


def outcome(result: GateOutcome, counts: Counts | None) -> str:
    return _OUTCOMES[result][0] + _counts(counts)


def proofs(receipt: Receipt) -> Iterator[Line]:
    """Each proof and its result."""
    gates = (("Before", receipt.before), ("After", receipt.after), ("Original tests", receipt.original_tests))
    for name, gate in gates:
        if gate:
            tone: Tone = "good" if gate.outcome.green else "bad"
            yield Line(name, _gate_result(gate), tone=None if gate is receipt.before else tone)
    yield from _new_tests(receipt)
    yield from findings(receipt)
    if receipt.review:
        yield _review(receipt)
    yield from _ci(receipt)
    for approval in receipt.approvals:
        yield Line("Approved", "by {}, for {}", (approval.by, approval.reason), "good")


def findings(receipt: Receipt) -> Iterator[Line]:
    """What the search for code that hides a failure found, and what it cannot find."""
    if receipt.findings is not None:
        found = counted(len(receipt.findings), "finding") if receipt.findings else "no findings"
        limit = "Only a reviewer can tell whether the logic is right"
        yield Line("Diff", f"{found} in a search for silenced checks, special cases and hidden errors. {limit}")


def highlights(run: "Run") -> Iterator[Line]:
    """The proofs in fewer lines, for a comment. A follow-up that has changed nothing has proved nothing."""
    receipt = run.receipt
    if receipt is None or not run.history.candidate:
        return
    yield from _fixers(receipt)
    before, after = receipt.before, receipt.after
    gates = (((_first_receipt(run) or receipt).before, "before"), (after, "after"))
    results = ", ".join(f"{_OUTCOMES[gate.outcome][1]} {when}{_counts(gate.counts)}" for gate, when in gates if gate)
    if commands := [_command(*each) for each in _commands(receipt)]:
        more = f" and {len(commands) - 1} more" if commands[1:] else ""
        yield Line("Gate", f"{results or 'not run'}, with {commands[0].template}{more}", commands[0].values)
    yield from _culprit(receipt)
    yield from _new_tests(receipt)
    if receipt.test_edits:
        original = receipt.original_tests
        originals = f"; the originals are {_OUTCOMES[original.outcome][1]} on the new code" if original else ""
        yield Line("Edited tests", counted(len(receipt.test_edits), "file") + originals)
    if before and after and None not in (before.coverage, after.coverage):
        yield Line("Coverage", f"{before.coverage:.1f}% before, {after.coverage:.1f}% after")
    yield _review(receipt)
    yield from _ci(receipt)


def inputs(receipt: Receipt) -> Iterator[Line]:
    """What was verified, under which policy, and by which agents and commands."""
    yield Line("Tree", "{}", (Code(receipt.tree_sha),))
    yield Line("Commit", "{}, made on {}", (Code(receipt.head_sha), Code(receipt.start_sha[:12])))
    yield from _culprit(receipt)
    source = Code(receipt.policy_commit[:12]) if receipt.policy_commit else "the working tree"
    yield Line("Policy", "{} recipe, from {}", (receipt.recipe, source))
    yield Line("Maker", "{}", (str(receipt.maker),))
    yield from _fixers(receipt)
    yield Line("Checker", "{}", (str(receipt.checker or "none"),))
    if receipt.gate.prewarm:
        yield Line("Install", "{}", (Code(receipt.gate.prewarm),))
    yield Line("Gate", "{}", (receipt.gate.origin,))
    results = receipt.after.commands if receipt.after else ()
    for result in results:
        yield _command(result.run, result.job, f": exit {result.exit_code} in {result.seconds:.1f} s")
    ran = {result.job or result.run for result in results}
    yield from (_command(run, job) for run, job in _commands(receipt) if (job or run) not in ran)


def lists(receipt: Receipt) -> list[tuple[str, tuple[str, ...]]]:
    """The lists of files and tests that are not empty, each with its name."""
    before, after, original = receipt.before, receipt.after, receipt.original_tests
    named = (
        ("Changed files", receipt.changed_files),
        ("Left out", receipt.left_out),
        ("Edited tests", receipt.test_edits),
        ("Findings", tuple(map(str, receipt.findings or ()))),
        ("Lost tests", receipt.tests_lost),
        ("Failing before", before.failing if before else ()),
        ("Failing after", after.failing if after else ()),
        ("Failing originals", original.failing if original else ()),
        ("Known failures", after.acknowledged if after else ()),
    )
    return [(name, items) for name, items in named if items]


def not_verified(receipt: Receipt) -> list[str]:
    return list(dict.fromkeys(receipt.not_verified))


def spent(receipt: Receipt) -> Line:
    about = "about " if receipt.cost_estimated else ""
    return Line("Spent", f"{counted(receipt.turns, 'turn')}, {about}${receipt.cost_usd:.2f}")


def _first_receipt(run: "Run") -> Receipt | None:
    """The first round's. A follow-up starts with a passing gate, which must not hide the original failure."""
    first_round = takewhile(lambda event: not isinstance(event, FollowedUp), run.history)
    return receipt_of(run.spec, History(tuple(first_round))) if run.spec else None


def _gate_result(gate: GateSummary) -> str:
    coverage = f"; coverage {gate.coverage:.2f}%" if gate.coverage is not None else ""
    return outcome(gate.outcome, gate.counts) + coverage + (f"; run {gate.runs} times" if gate.runs > 1 else "")


def _fixers(receipt: Receipt) -> Iterator[Line]:
    if receipt.fixers:
        how = ", together with the maker" if receipt.turns else ", with no model call"
        yield Line("Fixed by", ", ".join("{}" for _ in receipt.fixers) + how, tuple(map(Code, receipt.fixers)))


def _culprit(receipt: Receipt) -> Iterator[Line]:
    """A hash is plain text, so that GitHub links it. A name is code, so that it mentions nobody."""
    if (found := receipt.culprit) is None:
        return
    newest, good = found.commits[0], found.last_good[:12]
    if found.commits[1:]:
        template = f"one of the {len(found.commits)} commits after {{}}, up to {{}}"
        yield Line("Culprit", template, (good, newest.sha[:12]))
    else:
        why = "CI passed on its parent" if found.evidence == "ci" else "its parent does not have this failure"
        values = (newest.sha[:12], Code(newest.subject), Code(newest.author))
        yield Line("Culprit", f"{{}} ({{}}), by {{}}; {why}", values)


def _new_tests(receipt: Receipt) -> Iterator[Line]:
    if receipt.new_tests_fail_on_old_code:
        yield Line("New tests", "fail on the old code", tone="good")
    elif receipt.new_tests_fail_on_old_code is not None:
        yield Line("New tests", "pass on the old code too", tone="warn")


def _ci(receipt: Receipt) -> Iterator[Line]:
    if (ci := receipt.ci) is None:
        return
    jobs = tuple(map(Code, ci.jobs[:3]))
    listed = ", ".join(["{}"] * len(jobs)) + (f" and {len(ci.jobs) - 3} more" if ci.jobs[3:] else "")
    yield {
        "pending": Line("CI", "has not confirmed this commit yet", tone="warn"),
        "passed": Line("CI", f"agreed: {listed} passed on this commit", jobs, "good"),
        "failed": Line("CI", f"disagreed: {listed} failed on this commit", jobs, "bad"),
        "not-run": Line("CI", "has not run. {}", (ci.cause,), "warn"),
    }[ci.outcome]


def _review(receipt: Receipt) -> Line:
    if receipt.review is None:
        return Line("Review", "none")
    template, tone = VERDICTS[receipt.review.verdict]
    return Line("Review", template, (str(receipt.checker),), tone)


def _commands(receipt: Receipt) -> list[tuple[str, str | None]]:
    return [(each.run, each.job.title if each.job else None) for each in receipt.gate.commands]


def _command(run: str, job: str | None, ending: str = "") -> Line:
    return Line("Command", ("the job {}" if job else "{}") + ending, (Code(job or run),))


def _counts(counts: Counts | None) -> str:
    numbers = counts.model_dump() if counts else {}
    listed = ", ".join(f"{numbers[name]} {name}" for name in ("failed", "passed", "skipped") if numbers.get(name))
    return f" ({listed})" if listed else ""
