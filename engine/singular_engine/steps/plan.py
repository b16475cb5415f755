"""An architect's turn, which gives a graph, or a planner's, which gives one node's tasks. Both only read."""

from singular_engine.agents import prompts
from singular_engine.agents.answers import read_document
from singular_engine.agents.turn import Turn, TurnResult
from singular_engine.errors import ConfigurationError
from singular_engine.model.agent import Role
from singular_engine.model.events import Prepared, Proposed
from singular_engine.model.orders import Plan
from singular_engine.policy.facts import Facts
from singular_engine.policy.proposals import flaw_in_plan
from singular_engine.recipes.task_graph import read_batch, read_nodes
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import agent_turn
from singular_engine.steps.site import Attempt, Outcome


def plan(attempt: Attempt, order: Plan) -> Job | Outcome:
    site = attempt.site
    if fault := agent_turn.set_up_review(site, "plan", attempt.history.need(Prepared).commit):
        return fault
    prompt = prompts.for_planning(Facts(site.spec, attempt.history), order.complaint)
    return agent_turn.job_for(site, _turn(attempt), site.workspace.checkout("review"), prompt)


def conclude(attempt: Attempt, order: Plan, ending: Exit | None) -> Outcome:
    turn = _turn(attempt)
    result = agent_turn.result_of(attempt.site, "plan", turn, ending)
    return result if isinstance(result, Outcome) else Outcome(agent_turn.charged(_proposed(turn, result), result))


def _proposed(turn: Turn, result: TurnResult) -> Proposed:
    if (document := read_document(result)) is None:
        return Proposed(error=result.problem or "The answer was not one JSON object.")
    try:
        if turn.role is Role.PLANNER:
            return Proposed(cards=read_batch(document))
        nodes = read_nodes(document)
    except ConfigurationError as error:
        return Proposed(error=str(error))
    return Proposed(error=flaw) if (flaw := flaw_in_plan(nodes)) else Proposed(nodes=nodes)


def _turn(attempt: Attempt) -> Turn:
    site = attempt.site
    role = Role.PLANNER if site.spec.node else Role.ARCHITECT
    return agent_turn.turn_of(attempt, attempt.history.need(Prepared).maker, role, site.workspace.checkout("review"))
