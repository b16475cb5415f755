"""Everything that a decision may depend on, and everything that it may ask for."""

import math
from dataclasses import dataclass

from singular_engine.model.events import Decided, FollowedUp, Stopped
from singular_engine.model.orders import Order
from singular_engine.model.recipe import Recipe
from singular_engine.model.run import Reason, RunSpec
from singular_engine.policy.history import History


@dataclass(frozen=True)
class Limits:
    """The operator's limits, as they stand now."""

    run_usd: float = math.inf
    left_today_usd: float = math.inf
    slot_free: bool = True
    backoff_seconds: float = 5


@dataclass(frozen=True)
class Facts:
    spec: RunSpec
    history: History
    now: float = 0
    in_flight: bool = False
    limits: Limits = Limits()
    leased: tuple[str, ...] = ()  # paths that other tasks hold

    @property
    def recipe(self) -> Recipe:
        return self.spec.policy.recipe

    @property
    def first_round(self) -> bool:
        """The recipe's goal is being pursued, as opposed to a follow-up on what was published."""
        return self.history.last(FollowedUp) is None


@dataclass(frozen=True)
class Start:
    order: Order


@dataclass(frozen=True)
class Wait:
    reason: Reason | None
    message: str
    until: float | None = None  # None: until something happens


@dataclass(frozen=True)
class Cancel:
    """Stop the attempt in flight."""


Action = Start | Wait | Cancel | Decided | Stopped
"""`Decided` and `Stopped` are appended to the ledger."""
