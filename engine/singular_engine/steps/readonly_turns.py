"""The steps in which an agent only reads: the checker's review, the decider's answer, and planning."""

from dataclasses import replace

from singular_engine.agents import prompts
from singular_engine.agents.output import read_decider_answer, read_document, read_review
from singular_engine.agents.turn import Turn, TurnResult
from singular_engine.errors import ConfigurationError
from singular_engine.git.workspace import Checkout
from singular_engine.graph.dag_file import next_number, plan_problem, read_batch, read_nodes, task_id
from singular_engine.model.agent import Role
from singular_engine.model.events import Checked, DeciderAnswered, Made, Prepared, Proposed
from singular_engine.model.step_requests import Check, Decide, Plan
from singular_engine.policy.facts import Facts
from singular_engine.shim.job import Command, JobExit, ShimJob
from singular_engine.steps import agent_turn, base_branch, documents, project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext
from singular_engine.text import spelt_out

MAX_INLINE_DIFF = 400_000
"""In characters. A longer diff would not fit a model's context, so the checker reads it from a file, in parts."""

Request = Check | Decide | Plan


def plan(attempt: Attempt, request: Request) -> ShimJob | AttemptOutcome:
    """A planner sees the task's start. The checker and the decider see the same commit that the gate saw."""
    context, history = attempt.context, attempt.history
    checkout = context.workspace.checkout("review")
    commit = history.need(Prepared).commit if isinstance(request, Plan) else history.need(Made).commit

    def check_out(earlier: StepContext) -> list[Command]:
        checkout.create_empty()
        checkout.point_at(commit)
        return [project.check_out(earlier, "checkout", checkout, commit)]

    turn = _turn(attempt, request)
    first = check_out(context) if turn.agent.command else []  # a runner has no files to hide, so one job will do
    if not first and (fault := agent_turn.set_up(context, request.step, check_out)):
        return fault
    facts = Facts(context.spec, history)
    if isinstance(request, Check):
        prompt = _checker_prompt(context, facts, checkout, commit)
    elif isinstance(request, Decide):
        prompt = prompts.for_decider(facts, request.rejection)
    else:
        first_id = task_id(next_number(known.id for known in context.spec.known))
        prompt = prompts.for_planning(facts, request.complaint, first_id)
    job = agent_turn.job_for(context, turn, checkout, prompt)
    return replace(job, commands=(*first, *job.commands))


def conclude(attempt: Attempt, request: Request, ending: JobExit | None) -> AttemptOutcome:
    context, turn = attempt.context, _turn(attempt, request)
    result = agent_turn.result_of(context, request.step, turn, ending)
    if isinstance(result, AttemptOutcome):
        return result
    if isinstance(request, Check):
        tree, review = attempt.history.need(Made).tree, read_review(result)
        checked = Checked(tree=tree, checker=turn.agent, review=review)
        return AttemptOutcome(agent_turn.charged(checked, result), documents.of_review(context, tree, review))
    if isinstance(request, Decide):
        answer = read_decider_answer(result)
        evidence = documents.of_decider_answer(context, request.rejection, answer) if answer else {}
        return AttemptOutcome(agent_turn.charged(DeciderAnswered(answer=answer), result), evidence)
    return AttemptOutcome(agent_turn.charged(_proposed(turn, result), result))


def _turn(attempt: Attempt, request: Request) -> Turn:
    prepared, checkout = attempt.history.need(Prepared), attempt.context.workspace.checkout("review")
    if isinstance(request, Check):
        assert prepared.checker, "the policy requests no review without a checker"
        agent, role = prepared.checker, Role.CHECKER
    elif isinstance(request, Decide):
        agent, role = prepared.checker or prepared.maker, Role.DECIDER
    else:
        agent, role = prepared.maker, Role.PLANNER if attempt.context.spec.node else Role.ARCHITECT
    return agent_turn.turn_of(attempt, agent, role, checkout)


def _checker_prompt(context: StepContext, facts: Facts, checkout: Checkout, commit: str) -> str:
    before = base_branch.before_change(context, facts.history.need(Prepared))
    diff = context.clean(spelt_out(context.workspace.objects.diff(before, commit)))
    if len(diff) <= MAX_INLINE_DIFF:
        return prompts.for_checker(facts, diff, None)
    file = f"singular-change-{context.spool.folder.name}.diff"  # a name that the maker could not know
    (checkout.tree / file).write_text(diff, encoding="utf-8")
    return prompts.for_checker(facts, "", file)


def _proposed(turn: Turn, result: TurnResult) -> Proposed:
    """An architect proposes the nodes of a graph. A planner proposes the tasks of one node."""
    if (document := read_document(result)) is None:
        return Proposed(error=result.problem or "The answer was not one JSON object.")
    try:
        if turn.role is Role.PLANNER:
            return Proposed(definitions=read_batch(document))
        nodes = read_nodes(document)
    except ConfigurationError as error:
        return Proposed(error=str(error))
    return Proposed(error=problem) if (problem := plan_problem(nodes)) else Proposed(nodes=nodes)
