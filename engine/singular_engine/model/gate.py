"""The gate: the repository's own commands, and what a run of them showed."""

import hashlib
from enum import StrEnum

from singular_engine.model.base import Frozen
from singular_engine.model.job import Job, Tool


class GateCommand(Frozen):
    run: str
    cwd: str = ""
    env: dict[str, str] = {}
    job: Job | None = None  # runs in place of `run`, which then only shows its steps, in a checkout of its own


class Gate(Frozen):
    commands: tuple[GateCommand, ...]
    prewarm: str | None = None
    tools: tuple[Tool, ...] = ()  # that the project asks for, for `prewarm` and the commands that are not jobs
    origin: str  # how the commands were chosen, such as "detected from uv.lock"

    def __str__(self) -> str:
        return f"{'; '.join(command.run for command in self.commands)} ({self.origin})"

    @property
    def script(self) -> str:
        return "\n".join(command.run for command in self.commands)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.script.encode()).hexdigest()


class GateOutcome(StrEnum):
    PASSED = "passed"
    PASSED_WITH_BASELINE = "passed-with-acknowledged-baseline"
    FAILED = "failed-product"
    INCONCLUSIVE = "inconclusive-infrastructure"

    @property
    def green(self) -> bool:
        return self in (GateOutcome.PASSED, GateOutcome.PASSED_WITH_BASELINE)


class Failure(Frozen):
    """One thing that failed. The signature is the same on every run, in every folder, at any speed."""

    signature: str
    title: str = ""
    message: str = ""
    path: str | None = None
    line: int | None = None

    @property
    def name(self) -> str:
        return self.title or self.signature


class Baseline(Frozen):
    """Failures that a maintainer has acknowledged, for one gate."""

    command_sha256: str
    failures: tuple[Failure, ...]
    sha256: str  # of the file


class CaseStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


Inventory = dict[str, CaseStatus]
"""Every test in a gate's reports, by signature."""


class Counts(Frozen):
    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CommandResult(Frozen):
    run: str
    exit_code: int
    seconds: float
    timed_out: bool = False


class Reading(Frozen):
    """What one run of the gate showed."""

    outcome: GateOutcome
    commands: tuple[CommandResult, ...] = ()
    failures: tuple[Failure, ...] = ()  # not acknowledged; a red reading has at least one
    known: tuple[Failure, ...] = ()  # acknowledged, and still failing
    fixed: tuple[Failure, ...] = ()  # acknowledged, and no longer failing
    itemised: bool = False  # the failures come from a report, not from an exit code
    counts: Counts | None = None
    coverage: float | None = None  # per cent of lines
    infrastructure: str | None = None  # why the outcome is inconclusive, and what to do
    excerpt: str = ""  # of the log, around the failure
    notes: tuple[str, ...] = ()  # such as a report that could not be read


class Erosion(Frozen):
    """How the tests that ran on a change fall short of those that ran before it."""

    vanished: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    renamed: tuple[tuple[str, str], ...] = ()  # innocent, provided that the original tests pass

    @property
    def lost(self) -> tuple[str, ...]:
        return self.vanished + self.skipped
