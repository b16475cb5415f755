"""Attributes what a worker, a planner or a train has done to the graph that it works for."""

from sqlmodel import Session

from singular_engine.model.events import Stopped
from singular_engine.model.graph import NodeState, TaskState
from singular_engine.model.run import Duty, RunSpec, Status
from singular_engine.policy.history import History
from singular_engine.policy.scope import granted
from singular_engine.policy.train import progress
from singular_engine.reconcile.task_files import obey_file
from singular_engine.store import graphs, ledger
from singular_engine.store.tables import CardRow, GraphRow, TaskRow

MOST_REDOS = 3


def reap(session: Session, graph: GraphRow, task: TaskRow, spec: RunSpec, history: History) -> None:
    """Called each time that the task has advanced. To do it twice changes nothing but the breaker's count."""
    last = history.events[-1]
    stop = last if isinstance(last, Stopped) else None
    if spec.duty is Duty.WORK:
        _worker(graph, session.get_one(CardRow, (task.run_id, task.id)), history, stop)
    elif spec.duty is Duty.MERGE:
        _train(session, graph, spec, history, stop)
    elif stop and stop.status is not Status.SUCCEEDED:
        for node in graphs.nodes(session, task.run_id, NodeState.PLANNING):
            if node.planner == task.id:
                node.state, node.message = NodeState.PARKED, stop.message
                graph.failures += stop.status is not Status.ABORTED
    graph.due |= not (task.attempt_id or task.wake_at or task.queued_at)


def _worker(graph: GraphRow, card: CardRow, history: History, stop: Stopped | None) -> None:
    card.granted = list(granted(history))
    if stop is None or card.state != TaskState.RUNNING:
        return
    if stop.status is Status.SUCCEEDED and not stop.finalization_error:
        graphs.move(card, TaskState.ACCEPTED)
        graph.merge_error = None  # it may mend what stopped the last train
        graph.failures = 0 if graph.failures < graphs.BREAKER else graph.failures
    else:
        graphs.move(card, TaskState.PARKED, stop.finalization_error or stop.message, stop.reason or stop.status)
        graph.failures += stop.status is not Status.ABORTED
    obey_file(card)


def _train(session: Session, graph: GraphRow, spec: RunSpec, history: History, stop: Stopped | None) -> None:
    now = progress(spec, history)
    for car in spec.cars:
        card = session.get_one(CardRow, (graph.run_id, car.task))
        if car.task in now.landed and not card.landed:
            card.landed = graph.due = True
            graphs.move(card, TaskState.INTEGRATED)
            target = spec.policy.config.target_branch if spec.destination.on_host else spec.destination.branch
            graph.tips, graph.landings = graph.tips | {target: now.tip}, graph.landings + 1
        elif stop and (setback := now.rejected.get(car.task)) and card.state == TaskState.ACCEPTED:
            # Only now, so that it is redone on all that this train has landed.
            card.redo, card.redos = setback.model_dump(mode="json"), card.redos + 1
            if card.redos > MOST_REDOS:
                graphs.move(
                    card, TaskState.PARKED, f"{setback.message} It was redone {MOST_REDOS} times.", setback.kind
                )
            else:
                graphs.move(card, TaskState.READY)
        if stop:
            obey_file(card)
    if now.tip_is_green is not None:
        current = {tip: green for tip, green in graph.gated.items() if tip in graph.tips.values()}
        graph.gated = current | {now.tip: now.tip_is_green}
    if stop:
        graph.train = None
        blocked = stop.status in (Status.AWAITING_HUMAN, Status.FAILED) or stop.finalization_error
        if blocked and not _missed(session, graph, history):
            graph.merge_error = stop.finalization_error or stop.message


def _missed(session: Session, graph: GraphRow, train: History) -> bool:
    """Whether a task was accepted after this train had left."""
    accepted = graphs.cards(session, graph.run_id, TaskState.ACCEPTED)
    return any(ledger.history(session, row.run_id, row.id).events[-1].seq > train.events[0].seq for row in accepted)
