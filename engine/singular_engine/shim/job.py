"""What the host asks of the shim, and what it gets back. A job travels by pipe, so it may hold secrets."""

from dataclasses import dataclass, field
from typing import Literal

MODEL_URL = "{singular-model-url}"
"""In a command's arguments and variables, stands for the address at which its `ModelRoute` answers."""


@dataclass(frozen=True)
class ModelRoute:
    """A model API that a command may call with a placeholder key. The proxy puts the real one in `header`."""

    upstream: str  # the base URL that MODEL_URL stands for
    header: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class Command:
    name: str  # unique in its job; names its files in the spool
    argv: tuple[str, ...]
    cwd: str
    timeout: float
    env: dict[str, str] = field(default_factory=dict, repr=False)  # the whole environment
    stdin: str | None = None  # a file
    # log: both streams in one file. stream: apart. Both are redacted and capped. raw: apart, and stdout untouched.
    output: Literal["log", "stream", "raw"] = "log"
    keep_going: bool = False  # the job goes on when this command fails
    lock: str | None = None  # a file held exclusively while the command runs
    model: ModelRoute | None = None


@dataclass(frozen=True)
class Job:
    commands: tuple[Command, ...]
    secrets: tuple[str, ...] = field(default=(), repr=False)  # values to redact from output


@dataclass(frozen=True)
class Ended:
    """How one command ended. A signal's exit code is 128 plus its number."""

    exit_code: int
    seconds: float
    timed_out: bool = False
    problem: str | None = None  # the command never ran: no such program, the sandbox or a service did not start

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and self.problem is None


@dataclass(frozen=True)
class Exit:
    """How a job ended. Commands that were not reached are absent."""

    commands: dict[str, Ended]
    seconds: float
    cancelled: bool = False
