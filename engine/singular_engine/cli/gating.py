"""`gate run`, `gate baseline` and `verify`. None of them calls a model or adds to a ledger."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent
from typing import Any

from singular_engine.cli import terminal
from singular_engine.cli.ledger_lines import outcome
from singular_engine.cli.place import Place
from singular_engine.errors import RefusedError
from singular_engine.gates.signatures import is_opaque
from singular_engine.model.documents import GateBaseline
from singular_engine.model.gate import Gate, GateOutcome, Reading
from singular_engine.model.run import Destination, RunSpec
from singular_engine.policy.receipt import agrees
from singular_engine.recipes.baseline import BASELINE_PATH
from singular_engine.recipes.policy import load_policy
from singular_engine.recipes.working_tree import WorkingTree
from singular_engine.remote import LocalRemote
from singular_engine.schemas import to_json
from singular_engine.steps import replay
from singular_engine.steps.documents import signatures
from singular_engine.text import counted
from singular_engine.untrusted import write_untrusted


def run(path: Path, kind: str, as_json: bool, jobs: Sequence[str] = ()) -> int:
    gate, reading = gate_working_tree(Place.find(path), kind, with_baseline=True, jobs=jobs)
    if as_json:
        terminal.say_json(_json(gate, reading))
    else:
        _say(reading)
    return _status(reading)


def baseline(path: Path, kind: str, as_json: bool) -> int:
    place = Place.find(path)
    assert place.repository
    gate, reading = gate_working_tree(place, kind, with_baseline=False)
    unclear = (failure.message for failure in reading.failures if is_opaque(failure.signature))
    if cause := reading.infrastructure or next(unclear, None):
        raise RefusedError(f"No baseline was written. {cause}")
    document = to_json(
        GateBaseline(
            command_sha256=gate.sha256,
            failures=signatures(reading.failures),
            acknowledged_by=place.user,
            recorded_at=datetime.now(UTC),
        )
    )
    write_untrusted(place.repository.root, BASELINE_PATH, f"{json.dumps(document, indent=2)}\n".encode())
    if as_json:
        terminal.say_json(document)
        return 0
    for failure in reading.failures:
        terminal.say(f"  known  {failure.name}")
    terminal.say(f"Acknowledged {counted(len(reading.failures), 'failure')} in {BASELINE_PATH}. Commit it for the App.")
    return 0


def verify(path: Path, of_app: bool, run_id: str, as_json: bool) -> int:
    place = Place.find(path, of_app)
    run, spec, receipt = place.load_change(run_id)
    place.require_sandbox()
    if of_app:
        place.require_work(run)
    terminal.progress(f"Replaying the gate on the tree {receipt.tree_sha}.", "dim")
    kept, spec = place.workspace(run).objects, spec.model_copy(update={"repo": run.repo})
    with replay.scratch_site(place.state, place.settings, spec, LocalRemote(kept.folder)) as site:
        reading = replay.gate_kept(site, kept, receipt.gate, receipt.head_sha, receipt.tree_sha).reading
    holds = receipt.verified and agrees(receipt, reading)
    if as_json:
        verdict = {"id": run.id, "treeSha": receipt.tree_sha, "holds": holds, "verified": receipt.verified}
        terminal.say_json(verdict | _json(receipt.gate, reading))
    else:
        _say(reading)
        for warning in receipt.warnings:
            terminal.say(f"Warning: {warning}", "bold yellow")
        if receipt.verified:
            terminal.say("The receipt holds." if holds else "The replay does not bear the receipt out.", "bold")
        else:
            terminal.say(f"The run never verified this tree. `singular show {run.id}` says why.", "bold")
    return 0 if holds else _status(reading) or 1


def gate_working_tree(place: Place, kind: str, with_baseline: bool, jobs: Sequence[str] = ()) -> tuple[Gate, Reading]:
    repository = place.repository
    assert repository
    policy = load_policy(WorkingTree(repository.root), kind, with_baseline=with_baseline)
    terminal.warn(policy.warnings)
    place.require_sandbox()
    spec = RunSpec(
        repo=repository.repo,
        policy=policy,
        title="",
        jobs=tuple(jobs),
        trigger=repository.trigger,
        default_tip=repository.default_tip,
        head=repository.snapshot(),
        trusted_head=True,
        destination=Destination(branch=""),
    )
    with replay.scratch_site(place.state, place.settings, spec, LocalRemote(repository.root)) as site:
        gate = replay.fetch_gate(site)
        terminal.progress(f"Gate: {gate}", "dim")
        if lacking := [str(tool) for tool in gate.tools + gate.job_tools if site.toolchains.lacks(tool)]:
            terminal.progress(f"Installing {', '.join(lacking)}.", "dim")
        return gate, replay.gate_head(site, gate).reading


def _json(gate: Gate, reading: Reading) -> dict[str, Any]:
    shown = reading.model_dump(mode="json")
    return {"gate": gate.model_dump(mode="json"), "new": shown.pop("failures"), **shown}


def _say(reading: Reading) -> None:
    if reading.excerpt and not reading.outcome.green:
        terminal.say(f"{indent(reading.excerpt, '    ')}\n")
    groups = (("known", reading.known, "yellow"), ("new", reading.failures, "red"), ("fixed", reading.fixed, "green"))
    for name, failures, style in groups:
        for failure in failures:
            terminal.say(f"  {name:<7}{failure.name}", style)
    for note in filter(None, (reading.infrastructure, *reading.notes)):
        terminal.say(note, "yellow")
    tally = ", ".join(f"{len(failures)} {name}" for name, failures, _ in groups)
    terminal.say(f"The gate {outcome(reading.outcome, reading.counts)}. Failures: {tally}.", "bold")


def _status(reading: Reading) -> int:
    return 0 if reading.outcome.green else 3 if reading.outcome is GateOutcome.INCONCLUSIVE else 1
