"""A graph of work. Nodes are units of planning; tasks have their own dependencies, and run with or without nodes."""

from enum import StrEnum

from singular_engine.model.base import Frozen

MOST_TASKS = 20_000
MOST_NODES = 2_000


class Card(Frozen):
    """What a task file, or a planner's proposal, says about one task."""

    id: str
    title: str
    text: str  # the whole Markdown, which is the maker's goal
    status: str = "ready"  # as written, in lower case
    node: str | None = None
    gate_command: str | None = None
    target_branch: str | None = None
    depends_on: tuple[str, ...] = ()
    owned: tuple[str, ...] = ()  # relative, with no `./` and no trailing slash; none means every file
    forbidden: tuple[str, ...] = ()


class Node(Frozen):
    id: str
    area: str = ""
    description: str = ""
    required_completion: str = ""
    depends_on: tuple[str, ...] = ()
    needs_person: bool = False  # it has a `humanGate`, or `authority: operator`


class TaskState(StrEnum):
    READY = "ready"
    RUNNING = "running"
    ACCEPTED = "accepted"
    INTEGRATED = "integrated"
    PARKED = "parked"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"
    SUPERSEDED = "superseded"


class NodeState(StrEnum):
    WAITING = "waiting"
    PLANNING = "planning"
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting-approval"
    COMPLETE = "complete"
    PARKED = "parked"
