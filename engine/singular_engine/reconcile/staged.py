"""Imports the tasks that planners have staged. A batch that does not fit goes back to its planner with the reason."""

from sqlmodel import Session

from singular_engine.model.events import Proposed, Refused
from singular_engine.model.graph import Card, Node, NodeState
from singular_engine.model.run import RunSpec, Status
from singular_engine.policy.proposals import adopted, area_of, flaw_among, flaw_in_batch
from singular_engine.policy.schedule import GIVEN_UP
from singular_engine.store import graphs, ledger
from singular_engine.store.tables import RunRow, TaskRow


def import_staged(session: Session, run: RunRow) -> None:
    policy = RunSpec.model_validate(run.spec).policy
    for row in graphs.nodes(session, run.id, NodeState.PLANNING):
        planner = session.get_one(TaskRow, (run.id, row.planner))
        if planner.status != Status.SUCCEEDED:
            continue
        node, batch = Node.model_validate(row.node), ledger.history(session, run.id, planner.id).need(Proposed).cards
        rows = graphs.cards(session, run.id)
        existing = {each.id: Card.model_validate(each.card) for each in rows}
        cards, given_up = adopted(batch, node, existing), {each.id for each in rows if each.state in GIVEN_UP}
        flaw = flaw_in_batch(batch, area_of(node, policy.config), existing, policy.recipe.readonly)
        if flaw := flaw or flaw_among(cards, existing, given_up):
            ledger.tell(session, run, planner, Refused(message=flaw))
            continue
        for card in cards:
            graphs.add_card(session, run.id, card)
        row.state = NodeState.RUNNING
