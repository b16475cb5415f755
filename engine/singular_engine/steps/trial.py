"""One run of a gate's commands on one commit, in a checkout that no agent can write."""

import os
from dataclasses import replace
from pathlib import Path

from singular_engine.gates.reading import CommandRun, read_gate, read_install
from singular_engine.gates.reports import report_env
from singular_engine.git.missing import missing
from singular_engine.model.agent import Fault
from singular_engine.model.base import Frozen
from singular_engine.model.events import Interrupted
from singular_engine.model.gate import Baseline, Gate, GateCommand, GateOutcome, Inventory, Reading
from singular_engine.shim.job import Command, Exit, Job
from singular_engine.steps import furnish
from singular_engine.steps.site import Site

_GATE = "gate-"
_NAMED = 5


class Trial(Frozen):
    gate: Gate
    commands: tuple[GateCommand, ...]  # the gate's, or only those that run tests
    commit: str
    untouched: bool  # no agent has had a hand in the commit
    vouched: bool  # the environment is known to be sound
    timeout: float


class Shown(Frozen):
    reading: Reading
    inventory: Inventory | None = None
    missing: tuple[str, ...] = ()
    rewritten: tuple[str, ...] = ()  # tracked files that the gate changed as it ran
    log: Path | None = None  # of the first command that failed, or else of the last


def plan(site: Site, trial: Trial) -> Job:
    checkout, config = site.workspace.checkout("gate"), site.spec.policy.config
    commands = furnish.furnish(site, checkout, trial.commit, trial.gate.prewarm, untouched=trial.untouched)
    files, access = site.workspace.objects.files(trial.commit), furnish.project_access(site, checkout)
    coverage = site.spec.policy.recipe.require_coverage_gain
    for number, each in enumerate(trial.commands):
        reports = _reports(site, number)
        env = {**each.env, **report_env(reports, each, config.env, files, coverage=coverage)}
        cwd = str(checkout.tree / each.cwd)
        command = Command(f"{_GATE}{number}", (each.run,), cwd, trial.timeout, env, keep_going=True)
        reach = replace(access, writable=(*access.writable, reports), services=config.services)
        commands.append(furnish.project_command(site, command, checkout, reach))
    commands.append(furnish.git_in(site, f"{furnish.OPTIONAL}rewritten", checkout, "ls-files", "-z", "--modified"))
    return site.job(commands)


def conclude(site: Site, trial: Trial, ending: Exit | None) -> Shown | Interrupted:
    if fault := site.mishap("gate", ending, _GATE, furnish.INSTALL, furnish.OPTIONAL):
        if fault.fault is Fault.OUTAGE:  # it lacks a submodule, and would be used again as it is
            site.workspace.checkout("gate").remove()
        return fault
    assert ending
    lacking = missing(site.workspace.objects, trial.commit)
    if len(lacking) > _NAMED:
        lacking[_NAMED:] = [f"{len(lacking) - _NAMED} more"]
    install = ending.commands.get(furnish.INSTALL)
    if install and not install.ok:
        log = site.spool.stdout(furnish.INSTALL)
        shown = Shown(
            reading=read_install(trial.gate.prewarm or "", install, log, untouched=not trial.vouched), log=log
        )
    else:
        shown = _read(site, trial, ending)
    reading = shown.reading
    if lacking and not trial.vouched and not reading.outcome.green:
        cause = f"The gate fails, and the checkout lacks {', '.join(lacking)}, which Singular could not fetch."
        reading = reading.model_copy(update={"outcome": GateOutcome.INCONCLUSIVE, "infrastructure": site.clean(cause)})
    refused = [reason for ended in ending.commands.values() if not ended.ok for reason in ended.refused]
    notes = (*reading.notes, *(f"The sandbox refused a connection: {reason}" for reason in dict.fromkeys(refused)))
    reading = reading.model_copy(update={"notes": notes})
    if refused and reading.infrastructure and not lacking:  # the log shows only that the network failed, not why
        cause = f"The sandbox refused a connection that the gate needs: {refused[0].rstrip('.')}."
        reading = reading.model_copy(update={"infrastructure": cause})
    return shown.model_copy(update={"reading": reading, "missing": tuple(map(site.clean, lacking))})


def baseline_for(site: Site, gate: Gate) -> Baseline | None:
    """A baseline is bound to the project's own commands, after which those that failed in CI may follow."""
    baseline = site.spec.policy.baseline
    starts = (gate.model_copy(update={"commands": gate.commands[: end + 1]}) for end in range(len(gate.commands)))
    return baseline if baseline and any(start.sha256 == baseline.command_sha256 for start in starts) else None


def _read(site: Site, trial: Trial, ending: Exit) -> Shown:
    checkout, policy = site.workspace.checkout("gate"), site.spec.policy
    runs = [
        CommandRun(each, ending.commands[f"{_GATE}{n}"], site.spool.stdout(f"{_GATE}{n}"), _reports(site, n))
        for n, each in enumerate(trial.commands)
    ]
    baseline = baseline_for(site, trial.gate)
    reading, inventory = read_gate(
        runs,
        checkout.tree,
        checkout.written(trial.commit),
        baseline=baseline,
        untouched=not trial.vouched,
        has_services=bool(policy.config.services),
        secrets=site.secrets,
    )
    listed = site.spool.stdout(f"{furnish.OPTIONAL}rewritten").read_bytes().split(b"\0")[:-1]
    rewritten = tuple(site.clean(os.fsdecode(path)) for path in listed)
    notes = list(reading.notes)
    if rewritten:
        names = ", ".join(rewritten[:_NAMED]) + (" and others" if len(rewritten) > _NAMED else "")
        notes.append(f"The gate changed {names} as it ran. That is not in the commit.")
    if policy.baseline and not baseline:
        notes.append("The baseline was made for other gate commands, so it was ignored. Run `singular gate baseline`.")
    log = next((run.log for run in runs if not run.ended.ok), runs[-1].log if runs else None)
    reading = reading.model_copy(update={"notes": tuple(notes)})
    return Shown(reading=reading, inventory=inventory, rewritten=rewritten, log=log)


def _reports(site: Site, number: int) -> Path:
    return site.spool.folder / f"reports-{number}"
