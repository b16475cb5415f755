"""The published documents that go into the ledger with an entry. Each is validated as it is written."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from singular_engine.model.agent import Remedy, Review, Ruling, Verdict
from singular_engine.model.documents import (
    AuditVerdict,
    DeciderVerdict,
    FailureSignature,
    GateEvidence,
    GateReport,
    GateResult,
    PacketEvidence,
    SourceIntegrity,
    StatePacket,
)
from singular_engine.model.events import Made, Prepared
from singular_engine.model.gate import Failure, GateOutcome
from singular_engine.model.orders import Purpose
from singular_engine.model.setback import Setback
from singular_engine.recipes.baseline import BASELINE_PATH
from singular_engine.schemas import to_json
from singular_engine.steps.site import Site
from singular_engine.steps.trial import Shown, Trial, baseline_for

INVENTORY = "inventory"
"""The host's own list of tests, which is kept beside the documents and is not one of them."""

_VERDICTS: dict[Verdict | None, Literal["accepted", "needs-fix", "blocked", "needs-human"]] = {
    Verdict.APPROVE: "accepted",
    Verdict.REQUEST_CHANGES: "needs-fix",
    Verdict.ESCALATE: "needs-human",
    None: "blocked",
}
_ACTIONS: dict[Remedy, Literal["retry", "amend-scope", "escalate-parked"]] = {
    Remedy.RETRY: "retry",
    Remedy.AMEND_SCOPE: "amend-scope",
    Remedy.ESCALATE: "escalate-parked",
    Remedy.PARK: "escalate-parked",
}


def of_turn(site: Site, prepared: Prepared, made: Made) -> dict[str, Any]:
    packet = StatePacket(
        packet_id=site.spool.folder.name,
        run_id=site.run_id,
        task_id=_task_id(site),
        area=site.spec.policy.recipe.kind,
        role="implementer",
        status="needs-review",
        base_ref=prepared.commit,
        branch=site.spec.destination.branch,
        head_sha=made.commit,
        workspace=str(site.workspace.checkout("work").tree),
        owned_files=site.spec.scope.owned,
        changed_files=tuple(change.path for change in made.changes),
        commands=(),  # what an agent says that it ran is not evidence
        tests=(),
        evidence=(PacketEvidence(kind="tree", ref=made.tree), PacketEvidence(kind="logs", ref=str(site.spool.folder))),
        blockers=tuple({"kind": "read-only", "path": path} for path in made.protected),
        next_action="gate",
        created_at=datetime.now(UTC),
    )
    return {"statePacket": to_json(packet)}


def of_gate(site: Site, trial: Trial, shown: Shown, purpose: Purpose) -> dict[str, Any]:
    reading, now = shown.reading, datetime.now(UTC)
    log = shown.log.read_bytes() if shown.log else b""
    log_ref, log_sha = str(shown.log or site.spool.folder), hashlib.sha256(log).hexdigest()
    exit_code = next((command.exit_code for command in reading.commands if command.exit_code), 0)
    baseline = baseline if (baseline := baseline_for(site, trial.gate)) and baseline.sha256 else None  # of a file
    binding = "\n".join((trial.commit, trial.gate.sha256, log_sha, reading.outcome))
    report = GateReport(
        task_id=_task_id(site),
        run_id=site.run_id,
        head_sha=trial.commit,
        command=trial.gate.script,
        command_sha256=trial.gate.sha256,
        evidence_binding_sha256=hashlib.sha256(binding.encode()).hexdigest(),
        baseline_ref=BASELINE_PATH if baseline else None,
        baseline_sha256=baseline.sha256 if baseline else None,
        outcome=reading.outcome.value,
        expected_failures=signatures(reading.known),
        unexpected_failures=signatures(reading.failures),
        resolved_expected_failures=signatures(reading.fixed),
        raw_exit_code=exit_code,
        log_ref=log_ref,
        log_sha256=log_sha,
        log_bytes=len(log),
        duration_ms=round(1000 * sum(command.seconds for command in reading.commands)),
        phase="worker" if purpose is Purpose.CHANGE else "integration" if purpose is Purpose.MERGE else "other",
        workspace_kind="disposable",
        source_integrity=SourceIntegrity(
            status="violation" if shown.rewritten else "verified", changed_paths=shown.rewritten
        ),
        infrastructure_signals=(reading.infrastructure,) if reading.infrastructure else None,
        recorded_at=now,
    )
    evidence = GateEvidence(
        kind="command-log",
        ref=log_ref,
        command=trial.gate.script,
        exit_code=exit_code,
        sha256=log_sha,
        head_sha=trial.commit,
    )
    result = GateResult(
        node=site.task_id,
        status="passed" if reading.outcome.green else "failed" if reading.outcome is GateOutcome.FAILED else "blocked",
        authoritative=True,
        evidence_class=purpose.value,
        evidence=(evidence,),
        decided_by="singular",
        rationale=reading.infrastructure,
        recorded_at=now,
    )
    return {"gateReport": to_json(report), "gateResult": to_json(result)}


def of_review(site: Site, tree: str, review: Review) -> dict[str, Any]:
    verdict = AuditVerdict(
        task_id=_task_id(site),
        run_id=site.run_id,
        branch=site.spec.destination.branch,
        verdict=_VERDICTS[review.verdict],
        evidence_reviewed=(f"tree {tree}",),
        commands_run=(),
        findings=review.findings,
        required_fixes=review.required_fixes,
        rationale=review.rationale or "The checker gave no reason.",
    )
    return {"auditVerdict": to_json(verdict)}


def of_ruling(site: Site, setback: Setback, ruling: Ruling) -> dict[str, Any]:
    verdict = DeciderVerdict(
        failure_class=setback.kind.value,
        task_id=_task_id(site),
        action=_ACTIONS[ruling.remedy],
        rationale=ruling.rationale or "The decider gave no reason.",
        next_owner="implementer" if ruling.remedy is Remedy.RETRY else "operator",
    )
    return {"deciderVerdict": to_json(verdict)}


def _task_id(site: Site) -> str:
    """The documents know only numbered tasks, so a train and a planned run's own task share the number 0."""
    return site.task_id if site.task_id.startswith("TASK-") else "TASK-0000"


def signatures(failures: Iterable[Failure]) -> tuple[FailureSignature, ...]:
    return tuple(FailureSignature(signature=each.signature, title=each.title or None) for each in failures)
