"""Notices the tasks whose work a person has taken off the target, or put back."""

from collections.abc import Collection, Mapping

from sqlmodel import Session

from singular_engine.git.user_repository import Move
from singular_engine.model.events import Made
from singular_engine.model.graph import OFF_TARGET, Card, TaskState
from singular_engine.policy.scope import overlaps
from singular_engine.reconcile.task_files import carrier_of
from singular_engine.store import graphs, ledger
from singular_engine.store.tables import CardRow, GraphRow


def follow_target(session: Session, graph: GraphRow, landed: Collection[str], move: Move) -> None:
    """A lost task stays integrated, since its work may have been taken elsewhere, but nothing is built on it."""
    for row in graphs.cards(session, graph.run_id, TaskState.INTEGRATED) if landed or move != Move() else ():
        if row.id in move.dropped or row.reason == OFF_TARGET:
            if row.id in landed or _shows_in(session, row, move.edited):
                graphs.move(row, TaskState.INTEGRATED)
            else:
                graphs.move(row, TaskState.INTEGRATED, "Its merge is no longer on the target.", OFF_TARGET)
    lost = graphs.off_target(session, graph.run_id)
    for row in graphs.cards(session, graph.run_id, TaskState.ACCEPTED) if lost else ():
        if lost.intersection(Card.model_validate(row.card).depends_on) and not carrier_of(session, graph, row):
            graphs.move(row, TaskState.READY)  # it keeps its work, and frees its files for whatever redoes the loss


def _shows_in(session: Session, row: CardRow, edited: Mapping[str, int]) -> bool:
    """Work that was squashed or rebased, and perhaps edited since, shows only as a later change to its files."""
    history = ledger.history(session, row.run_id, row.id)
    if made := history.last(Made):
        paths, since = [change.path for change in made.changes], int(history.round.events[0].at)
    else:
        paths, since = row.card.get("owned", []), 0
    return any(at >= since and overlaps(path, paths) for path, at in edited.items())
