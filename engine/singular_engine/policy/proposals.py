"""Whether an architect's graph, or a planner's tasks, may be taken in. A complaint goes back to the agent."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from singular_engine.model.config import Config
from singular_engine.model.graph import MOST_TASKS, Card, Node
from singular_engine.policy.dependencies import cycles
from singular_engine.policy.scope import beneath, protected


def flaw_in_plan(nodes: Sequence[Node]) -> str | None:
    needs = {node.id: node.depends_on for node in nodes}
    return _flaw_in_order(needs, needs)


def area_of(node: Node, config: Config) -> tuple[str, ...]:
    """The paths that a node's tasks may own. Where the configuration says nothing, that is any path."""
    if node.area in config.areas:
        return config.areas[node.area]
    return (f"{config.area_prefix.rstrip('/')}/{node.area}".strip("/"),) if config.area_prefix is not None else ("",)


def flaw_in_batch(
    batch: Sequence[Card], area: Sequence[str], existing: Mapping[str, Card], readonly: Sequence[str]
) -> str | None:
    if len(existing) + len(batch) > MOST_TASKS:
        return f"A graph may have at most {MOST_TASKS:,} tasks."
    seen = {_likeness(card): card.id for card in existing.values()}
    for card in batch:
        if outside := [path for path in card.owned or ("",) if not any(beneath(path, folder) for folder in area)]:
            return f"{card.id} owns {outside[0] or 'every file'}, which is outside the node's area: {', '.join(area)}."
        if barred := protected(card.owned, readonly):
            return f"{card.id} owns {barred[0]}, which no task may change."
        if (twin := seen.get(_likeness(card))) is not None:
            return f"{card.id} repeats {twin}: it has the same title and the same files."
        seen[_likeness(card)] = card.id
    needs = {card.id: card.depends_on for card in batch}
    return _flaw_in_order(needs, {*needs, *existing})


def flaw_among(cards: Sequence[Card], existing: Mapping[str, Card], given_up: Collection[str]) -> str | None:
    """For adopted tasks that could never start. They have no file in which a person could mend that."""
    if gone := [other for card in cards for other in card.depends_on if other in given_up]:
        return f"{gone[0]} has been given up, so no task may depend on it."
    tangled = cycles({card.id: card.depends_on for card in (*cards, *existing.values())})
    return next((f"There is a cycle: {tangled[card.id]}." for card in cards if card.id in tangled), None)


def adopted(batch: Sequence[Card], node: Node, used: Collection[str]) -> list[Card]:
    """Planners work at the same time and cannot know each other's ids, so one that is taken is replaced."""
    fresh = map(task_id, count(next_number((*used, *(card.id for card in batch)))))
    ids = {card.id: next(fresh) if card.id in used else card.id for card in batch}
    return [
        card.model_copy(
            update={
                "id": ids[card.id],
                "text": card.text.replace(card.id, ids[card.id], 1),
                "depends_on": tuple(ids.get(other, other) for other in card.depends_on),
                "node": node.id,
                "target_branch": None,  # where work lands is not a planner's to say
            }
        )
        for card in batch
    ]


def next_number(ids: Iterable[str]) -> int:
    return 1 + max((int(id.removeprefix("TASK-")) for id in ids), default=0)


def task_id(number: int) -> str:
    return f"TASK-{number:04}"


def _likeness(card: Card) -> tuple[str, frozenset[str]]:
    return " ".join(card.title.casefold().split()), frozenset(card.owned)


def _flaw_in_order(needs: Mapping[str, Sequence[str]], known: Collection[str]) -> str | None:
    for id, others in needs.items():
        if unknown := [other for other in others if other not in known]:
            return f"{id} depends on {unknown[0]}, which does not exist."
    return next((f"There is a cycle: {cycle}." for cycle in cycles(needs).values()), None)
