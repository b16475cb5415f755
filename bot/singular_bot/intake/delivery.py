"""What the inbox hands to the bot, and what it expects back."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlmodel import Session

from singular_bot.github.payloads import Event

NO_INTEREST = "of no interest"  # most deliveries, which only a debugging log mentions


@dataclass(frozen=True)
class Delivery:
    guid: str
    name: str  # as in `X-GitHub-Event`
    event: Event
    received_at: float


Effect = Callable[[Session], str]
"""Writes rows in the transaction that marks the delivery done, does no I/O, and says in a few words what it did."""


@dataclass(frozen=True)
class NoEffect:
    """The effect that writes nothing, and so needs no transaction of its own."""

    outcome: str

    def __call__(self, _session: Session) -> str:
        return self.outcome


Handler = Callable[[Delivery], Effect]
"""Only reads, since it may be called again. Called for one delivery of a repository at a time, on several threads."""


class Later(Exception):
    """Hand me this delivery again in so many seconds. Others go ahead of it meanwhile."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds
