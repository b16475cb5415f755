"""One turn of an agent: what is asked, how it is started, and what came of it."""

from dataclasses import dataclass, field
from pathlib import Path

from singular_engine.model.agent import Agent, Conversation, Fault, Role
from singular_engine.shim.job import Command

COMMAND_NAME = "agent"


@dataclass(frozen=True)
class Turn:
    """Every path exists. The agent can write `home` and `scratch`, so nothing found there is trusted."""

    agent: Agent
    role: Role
    run_id: str
    task_id: str
    workspace: Path  # already checked out: `launch` looks there for files to hide
    home: Path  # persists for each task and role
    scratch: Path  # this attempt's
    prompt: Path  # outside scratch
    timeout: float
    budget_usd: float
    conversation: Conversation | None = None
    node_id: str | None = None  # a planner's


@dataclass(frozen=True)
class Launch:
    """The command, with only the provider's own variables, and what it needs beyond the turn's paths."""

    command: Command
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    hosts: tuple[str, ...] = ()  # a subscription login talks to its provider directly


@dataclass(frozen=True)
class TurnResult:
    text: str = ""
    structured: object | None = None
    conversation: Conversation | None = None  # what to resume next time; None means start afresh
    cost_usd: float = 0.0
    estimated: bool = False
    fault: Fault | None = None
    problem: str = ""  # what went wrong, and the next step
    retry_after: float | None = None  # seconds, when the provider said
    cut_short: bool = False  # it met its deadline, budget or turn limit; no fault, so its work is still judged
