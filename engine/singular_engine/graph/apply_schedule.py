"""Applies the scheduler's decisions: completes nodes, and starts merge trains, planners and workers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlmodel import Session

from singular_engine.graph import storage
from singular_engine.graph.dag_file import area_of, assign_ids, batch_problem, dependency_problem
from singular_engine.graph.scheduler import WITHDRAWN, Graph, Schedule, schedule
from singular_engine.model import events
from singular_engine.model.base import compact
from singular_engine.model.change import Rejection, RejectionKind
from singular_engine.model.documents import GateEvidence, GateResult
from singular_engine.model.graph import MergeCandidate, Node, NodeState, TaskDefinition, TaskState, WaitReason
from singular_engine.model.run import Destination, RunSpec, Scope, Status, TaskKind
from singular_engine.model.step_requests import Purpose
from singular_engine.policy.history import History
from singular_engine.schemas import to_json
from singular_engine.store import ledger
from singular_engine.store.tables import GraphRow, GraphTaskRow, NodeRow, RunRow, TaskRow

SCHEDULER = "the scheduler"
_TASKS_SHOWN_TO_A_PLANNER = 200
_EDITED = "The task has been edited since your last turn. Update your work to match the new text."
_RED_START = Rejection(
    kind=RejectionKind.RED_GATE, message="The gate failed where it started, and the target has moved."
)
_ONE_TASK = (
    "Do the one task below, completely and with nothing else added. It is part of a larger plan, and other agents "
    "are doing the other parts at the same time. Add tests for what you write, in the files that the task owns."
)


def apply_schedule(session: Session, run: RunRow, graph: GraphRow, slots: int, hold: WaitReason | None) -> Schedule:
    """The caller's write transaction is the lock that lets only one scheduler run at a time."""
    spec = RunSpec.model_validate(run.spec)
    target = spec.policy.config.target_branch
    while True:
        facts = storage.facts(session, run, graph, slots, hold)
        decided = schedule(facts)
        for id, state in decided.node_changes.items():
            session.get_one(NodeRow, (run.id, id)).state = state
            if state is NodeState.COMPLETE:
                tasks = tuple(task.definition.id for task in facts.tasks.values() if task.definition.node == id)
                completed = events.NodeCompleted(node=id, tasks=tasks, commit=graph.tips[target])
                ledger.append(session, run, completed, _gate_result(completed))
        if NodeState.COMPLETE not in decided.node_changes.values():  # a completed node may unblock others
            break
    if decided.merge is not None:
        _start_train(session, run, graph, spec, [facts.tasks[id].definition for id in decided.merge])
    for id in decided.plan:
        _start_planner(session, run, graph, spec, facts, facts.nodes[id].node)
    for id in decided.work:
        _start_worker(session, run, graph, spec, session.get_one(GraphTaskRow, (run.id, id)))
    graph.due = False
    return decided


def _start_train(
    session: Session, run: RunRow, graph: GraphRow, spec: RunSpec, definitions: Sequence[TaskDefinition]
) -> None:
    target = (definitions and definitions[0].target_branch) or spec.policy.config.target_branch
    histories = {each.id: ledger.history(session, run.id, each.id) for each in definitions}
    candidates = []
    for definition in sorted(definitions, key=lambda each: _merge_order(each, histories[each.id], graph.tips[target])):
        made, gate = histories[definition.id].need(events.Made), histories[definition.id].need(events.Prepared).gate
        candidates.append(
            MergeCandidate(
                task=definition.id,
                title=definition.title,
                commit=made.commit,
                tree=made.tree,
                gate=gate,
                own_command=definition.gate_command,
            )
        )
    graph.train = _next_task_id(graph, "MERGE")
    _create_task(session, run, graph.train, train_spec(spec, run.id, candidates, target, graph.tips[target]))


def _merge_order(definition: TaskDefinition, history: History, tip: str) -> tuple[bool, ...]:
    """Bisecting a failed batch ends at its first task, so the most likely fix for the target goes first."""
    if not _started_red(history):
        return (True,)
    return False, bool(definition.gate_command), history.need(events.Prepared).commit != tip


def _start_planner(session: Session, run: RunRow, graph: GraphRow, spec: RunSpec, facts: Graph, node: Node) -> None:
    row, head = session.get_one(NodeRow, (run.id, node.id)), graph.tips[spec.policy.config.target_branch]
    known = [task.definition for task in facts.tasks.values()][-_TASKS_SHOWN_TO_A_PLANNER:]
    guidance, row.planner, row.state = row.message, _next_task_id(graph, "PLAN"), NodeState.PLANNING
    task = _create_task(session, run, row.planner, planner_spec(spec, node, known, head))
    if guidance:  # a person's own words, saved when the node was unparked
        ledger.tell(session, run, task, events.Retried(by=SCHEDULER, guidance=guidance))
    row.message = ""


def _start_worker(session: Session, run: RunRow, graph: GraphRow, spec: RunSpec, row: GraphTaskRow) -> None:
    definition = storage.definition_of(row).model_copy(update={"text": row.text})
    tip = graph.tips[definition.target_branch or spec.policy.config.target_branch]
    if (task := session.get(TaskRow, (run.id, row.id))) is None:
        _create_task(session, run, row.id, worker_spec(spec, run.id, definition, tip))
    else:
        # Saved work stays on its starting commit, unless the gate failed there. The task file may have changed.
        before = RunSpec.model_validate(task.spec)
        history = ledger.history(session, run.id, row.id)
        resume = ledger.parse(row.resume) if row.resume else events.Retried(by=SCHEDULER)
        retried = isinstance(resume, events.Retried)
        keeps_work = row.redo is None and history.candidate is not None
        entries: list[events.Event] = []
        if row.redo:
            entries.append(events.Redone(head=tip, rejection=Rejection.model_validate(row.redo)))
        elif keeps_work and retried and tip != before.head and _blocked_by_start_commit(history):
            entries.append(events.Redone(head=tip, rejection=_RED_START, keeps_work=True))
        after = worker_spec(spec, run.id, definition, before.head if keeps_work and not entries else tip)
        task.spec = compact(after)
        if row.resume or not row.redo:
            edited = not spec.policy.recipe.plan and after.request != before.request  # only task files get edits
            if edited and history.last(events.Made) and isinstance(resume, events.Retried):
                resume = resume.model_copy(update={"guidance": resume.guidance or _EDITED})  # forces a turn
            entries.append(resume)
        for entry in entries:
            ledger.tell(session, run, task, entry)
    storage.move(row, TaskState.RUNNING)
    row.redo = row.resume = None


def _started_red(history: History) -> bool:
    before = [gated for gated in history.round.all(events.Gated) if gated.purpose is Purpose.BEFORE]
    return bool(before) and not before[-1].result.outcome.green


def _blocked_by_start_commit(history: History) -> bool:
    """Whether a failing start commit blocks the work. Work that passed the gate stays, to keep its review."""
    gates = history.round.gates(Purpose.CHANGE, history.need(events.Made).tree)
    return _started_red(history) and not (gates and gates[-1].result.outcome.green)


def _create_task(session: Session, run: RunRow, task_id: str, spec: RunSpec) -> TaskRow:
    task = TaskRow(run_id=run.id, id=task_id, spec=compact(spec))
    session.add(task)
    ledger.tell(session, run, task, events.Started(by=SCHEDULER, flaky_gate=run.flaked_at is not None))
    return task


def _next_task_id(graph: GraphRow, kind: str) -> str:
    graph.last_task_number += 1
    return f"{kind}-{graph.last_task_number:04}"


def _gate_result(completed: events.NodeCompleted) -> dict[str, Any]:
    result = GateResult(
        node=completed.node,
        status="passed",
        authoritative=True,
        evidence_class="merge",
        evidence=(
            GateEvidence(kind="task-set", ref=completed.node, task_ids=completed.tasks, head_sha=completed.commit),
        ),
        decided_by="singular",
        recorded_at=datetime.now(UTC),
    )
    return {"gateResult": to_json(result)}


def import_proposed_tasks(session: Session, run: RunRow) -> None:
    policy = RunSpec.model_validate(run.spec).policy
    for row in storage.nodes(session, run.id, NodeState.PLANNING):
        planner = session.get_one(TaskRow, (run.id, row.planner))
        if planner.status != Status.SUCCEEDED:
            continue
        node = Node.model_validate(row.node)
        batch = ledger.history(session, run.id, planner.id).need(events.Proposed).definitions
        rows = storage.task_rows(session, run.id)
        existing = {each.id: storage.definition_of(each) for each in rows}
        definitions = assign_ids(batch, node, existing)
        withdrawn = {each.id for each in rows if each.state in WITHDRAWN}
        problem = batch_problem(batch, area_of(node, policy.config), existing, policy.recipe.readonly)
        if problem := problem or dependency_problem(definitions, existing, withdrawn):
            ledger.tell(session, run, planner, events.ProposalRejected(message=problem))
            continue
        for definition in definitions:
            storage.add_task(session, run.id, definition)
        row.state = NodeState.RUNNING


def worker_spec(run: RunSpec, run_id: str, definition: TaskDefinition, head: str) -> RunSpec:
    """A worker's result is not pushed. It stays on the host, where the merge train finds it."""
    planned = run.policy.recipe.plan
    changes: dict[str, object] = {"goal": _ONE_TASK} if planned else {}
    if definition.gate_command:
        changes["verify"] = (definition.gate_command,)
    overall_goal = f"\n\n# The goal that the whole plan serves\n\n{run.title}\n\n{run.request}" if planned else ""
    return _derived(
        run,
        TaskKind.WORK,
        head,
        changes,
        title=definition.title,
        request=definition.text + overall_goal,
        scope=Scope(owned=definition.owned, forbidden=definition.forbidden),
        destination=Destination(branch=f"singular/{run_id}/{definition.id}", on_host=True),
    )


def planner_spec(run: RunSpec, node: Node, known: Sequence[TaskDefinition], head: str) -> RunSpec:
    scope = Scope(owned=tuple(filter(None, area_of(node, run.policy.config))))
    return _derived(run, TaskKind.PLAN, head, {}, node=node, known=tuple(known), scope=scope)


def train_spec(run: RunSpec, run_id: str, candidates: Sequence[MergeCandidate], branch: str, head: str) -> RunSpec:
    """A planned run's target branch stays on the host, because only the complete result is published."""
    if run.policy.recipe.plan:
        destination = Destination(branch=f"singular/{run_id}/target", on_host=True)
    else:
        destination = Destination(branch=branch, expected=head, may_be_checked_out=True)
    return _derived(run, TaskKind.MERGE, head, {}, merge_candidates=tuple(candidates), destination=destination)


def _derived(run: RunSpec, task_kind: TaskKind, head: str, recipe: dict[str, object], **fields: object) -> RunSpec:
    # These requirements of the recipe apply to the complete change, not to each task.
    disabled = dict.fromkeys(("plan", "require_failure", "require_new_test", "require_coverage_gain"), False)
    policy = run.policy.model_copy(update={"recipe": run.policy.recipe.model_copy(update=disabled | recipe)})
    own = {"task_kind": task_kind, "policy": policy, "head": head, "original": run.head, "base": None, "ci": None}
    return run.model_copy(update=own | fields)
