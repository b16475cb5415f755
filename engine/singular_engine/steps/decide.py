"""Asks a model what to do about a setback for which the decider's table has no row."""

from singular_engine.agents import prompts
from singular_engine.agents.answers import read_ruling
from singular_engine.agents.turn import Turn
from singular_engine.model.agent import Role
from singular_engine.model.events import Made, Prepared, Ruled
from singular_engine.model.orders import Decide
from singular_engine.policy.facts import Facts
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import agent_turn, documents
from singular_engine.steps.site import Attempt, Outcome


def plan(attempt: Attempt, order: Decide) -> Job | Outcome:
    site = attempt.site
    if fault := agent_turn.set_up_review(site, "decide", attempt.history.need(Made).commit):
        return fault
    prompt = prompts.for_decider(Facts(site.spec, attempt.history), order.setback)
    return agent_turn.job_for(site, _turn(attempt), site.workspace.checkout("review"), prompt)


def conclude(attempt: Attempt, order: Decide, ending: Exit | None) -> Outcome:
    result = agent_turn.result_of(attempt.site, "decide", _turn(attempt), ending)
    if isinstance(result, Outcome):
        return result
    ruling = read_ruling(result)
    evidence = documents.of_ruling(attempt.site, order.setback, ruling) if ruling else {}
    return Outcome(agent_turn.charged(Ruled(ruling=ruling), result), evidence)


def _turn(attempt: Attempt) -> Turn:
    prepared, checkout = attempt.history.need(Prepared), attempt.site.workspace.checkout("review")
    return agent_turn.turn_of(attempt, prepared.checker or prepared.maker, Role.DECIDER, checkout)
