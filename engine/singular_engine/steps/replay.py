"""Runs the gate outside any run's ledger, in a checkout of its own: for `singular verify` and `singular gate`."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from singular_engine.errors import SingularError
from singular_engine.git.objects import Objects
from singular_engine.git.program import Git
from singular_engine.git.workspace import Workspace, spool_folder
from singular_engine.host.sandbox import Sandbox
from singular_engine.host.spool import Spool
from singular_engine.host.state import State
from singular_engine.model.gate import Gate
from singular_engine.model.run import FIRST_TASK, RunSpec
from singular_engine.remote import Remote
from singular_engine.settings import Settings
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import furnish, prepare, project, trial
from singular_engine.steps.candidates import Candidates
from singular_engine.steps.site import Site
from singular_engine.steps.trial import Shown, Trial


@contextmanager
def scratch_site(state: State, settings: Settings, spec: RunSpec, remote: Remote) -> Iterator[Site]:
    name = secrets.token_hex(5)
    folder = state.work / "replays" / name
    folder.mkdir(parents=True)
    workspace = Workspace(Git(settings.environ), state.work, spec.repo.key, folder)
    sandbox = Sandbox(settings, private=(state.folder,))
    try:
        yield Site(settings, sandbox, remote, workspace, Spool(spool_folder(folder, name)), spec, name, FIRST_TASK)
    finally:
        remove_tree(folder)


def fetch_gate(site: Site) -> Gate:
    """Fetches the spec's head, and finds the repository's own gate."""
    spec, fetching = site.spec, replace(site, spool=Spool(site.spool.folder / "fetch"))
    job = prepare.fetching(fetching, spec.head, spec.default_tip, tags=True)
    if fault := fetching.mishap("fetch", _run(fetching.spool, job), furnish.OPTIONAL):
        raise SingularError(fault.message)
    site.workspace.objects.create(borrowing=site.workspace.mirror)
    prepare.name_commits(site)
    return Candidates(site, spec.head).own_gate(or_job=not spec.own_gate_only)


def gate_head(site: Site, gate: Gate) -> Shown:
    return _try(site, gate, site.spec.head, vouched=False)


def gate_kept(site: Site, kept: Objects, gate: Gate, commit: str, tree: str) -> Shown:
    """Runs a receipt's gate on a commit from the repository that a task left behind."""
    if not (kept.folder.exists() and kept.has(commit) and kept.tree_of(commit) == tree):
        raise SingularError(f"The tree {tree} is no longer in {kept.folder}, so it cannot be replayed.")
    site.workspace.objects.create(borrowing=site.workspace.mirror)
    site.workspace.objects.copy_from(kept, commit)
    prepare.name_commits(site)
    return _try(site, gate, commit, vouched=True)


def _try(site: Site, gate: Gate, commit: str, vouched: bool) -> Shown:
    timeout, untouched = project.longest_command(site), commit == site.spec.untouched
    planned = Trial(
        gate=gate, commands=gate.commands, commit=commit, untouched=untouched, vouched=vouched, timeout=timeout
    )
    shown = trial.conclude(site, planned, _run(site.spool, trial.plan(site, planned)))
    if not isinstance(shown, Shown):
        raise SingularError(shown.message)
    return shown


def _run(spool: Spool, job: Job) -> Exit | None:
    spool.launch(job)
    try:
        return spool.wait()
    except KeyboardInterrupt:
        spool.cancel()
        spool.wait()
        raise
