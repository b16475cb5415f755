"""The checker's review of the whole change, in a read-only checkout of the very tree that was gated."""

from singular_engine.agents import prompts
from singular_engine.agents.answers import read_review
from singular_engine.agents.turn import Turn
from singular_engine.model.agent import Role
from singular_engine.model.events import Checked, Made, Prepared
from singular_engine.model.orders import Check
from singular_engine.policy.facts import Facts
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import agent_turn, documents
from singular_engine.steps.site import Attempt, Outcome
from singular_engine.text import spelt_out

LONGEST_INLINE_DIFF = 400_000
"""In characters. A longer one would not fit a model's context, so the checker reads it from a file, in parts."""


def plan(attempt: Attempt, order: Check) -> Job | Outcome:
    site, made = attempt.site, attempt.history.need(Made)
    if fault := agent_turn.set_up_review(site, "check", made.commit):
        return fault
    checkout = site.workspace.checkout("review")
    diff = site.clean(spelt_out(site.workspace.objects.diff(attempt.history.need(Prepared).commit, made.commit)))
    file = None
    if len(diff) > LONGEST_INLINE_DIFF:
        file = f"singular-change-{site.spool.folder.name}.diff"  # a name that the maker could not know
        (checkout.tree / file).write_text(diff, encoding="utf-8")
    prompt = prompts.for_checker(Facts(site.spec, attempt.history), "" if file else diff, file)
    return agent_turn.job_for(site, _turn(attempt), checkout, prompt)


def conclude(attempt: Attempt, order: Check, ending: Exit | None) -> Outcome:
    site, turn, tree = attempt.site, _turn(attempt), attempt.history.need(Made).tree
    result = agent_turn.result_of(site, "check", turn, ending)
    if isinstance(result, Outcome):
        return result
    review = read_review(result)
    checked = Checked(tree=tree, checker=turn.agent, review=review)
    return Outcome(agent_turn.charged(checked, result), documents.of_review(site, tree, review))


def _turn(attempt: Attempt) -> Turn:
    checker = attempt.history.need(Prepared).checker
    assert checker, "the policy orders no review without a checker"
    return agent_turn.turn_of(attempt, checker, Role.CHECKER, attempt.site.workspace.checkout("review"))
