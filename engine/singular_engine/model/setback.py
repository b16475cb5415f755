"""The ways in which a maker's turn can fall short."""

from enum import StrEnum

from singular_engine.model.base import Frozen
from singular_engine.model.gate import Failure


class SetbackKind(StrEnum):
    SECRET = "secret"
    READONLY = "readonly-violation"
    SCOPE = "scope-violation"
    CONFLICT = "merge-conflict"
    RED_MERGE = "red-merge"
    PARKED = "tasks-parked"
    NO_CHANGES = "no-changes"
    BUMP_REVERTED = "bump-reverted"
    RED_GATE = "red-gate"
    TESTS_CHANGED = "tests-changed"
    NO_FAILING_TEST = "no-failing-test"
    NO_COVERAGE_GAIN = "no-coverage-gain"
    CHANGES_REQUESTED = "changes-requested"
    ESCALATED = "checker-escalated"
    NO_VERDICT = "no-verdict"


class Setback(Frozen):
    kind: SetbackKind
    message: str  # the host's own sentence; what came from a log, a path or an agent is in the fields below
    items: tuple[str, ...] = ()  # paths, tests or findings
    failures: tuple[Failure, ...] = ()
    detail: str = ""  # a log's excerpt, or the checker's rationale
