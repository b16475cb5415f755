"""Pushes the verified commit, provided that the branch is still where the run last saw it."""

from dataclasses import replace
from pathlib import Path

from singular_engine.git import transfer
from singular_engine.git.user_repository import UserRepository
from singular_engine.model.events import Made, Merged, Pushed
from singular_engine.model.orders import Publish
from singular_engine.shim.job import Exit, Job
from singular_engine.steps.site import Attempt, Outcome


def plan(attempt: Attempt, order: Publish) -> Job:
    site, destination = attempt.site, attempt.site.spec.destination
    objects, mirror, branch = site.workspace.objects, site.workspace.mirror, destination.branch
    commit, expected = _proved(attempt).commit, attempt.history.tip or destination.expected
    if destination.on_host:
        (mirror.folder / f"refs/heads/{branch}.lock").unlink(missing_ok=True)  # of a git that died with an earlier try
        return site.job([transfer.keep("push", objects, mirror, commit, branch)])
    endpoint = site.remote.destination()
    command = transfer.push("push", objects, endpoint, commit, branch, expected)
    if destination.may_be_checked_out:
        if expected and (checkout := UserRepository(Path(endpoint.url)).checkout_of(branch)):
            command = transfer.fast_forward("push", objects, checkout, commit, branch, expected, site.sandbox.bash)
        command = replace(command, lock=str(mirror.folder.with_suffix(".lock")))
    return site.job([command], *transfer.secrets_of(endpoint))


def conclude(attempt: Attempt, order: Publish, ending: Exit | None) -> Outcome:
    site, made = attempt.site, _proved(attempt)
    if ending and (ended := ending.commands.get("push")):
        output = site.clean(site.spool.stdout("push").read_text(errors="replace"))
        error = None if ended.ok else transfer.refusal(output, site.spec.destination.branch)
        if ended.ok or error:  # a push that landed is recorded even if the run was aborted meanwhile
            return Outcome(Pushed(commit=made.commit, tree=made.tree, error=error, moved=transfer.moved(output)))
    fault = site.mishap("publish", ending)
    assert fault
    return Outcome(fault)


def _proved(attempt: Attempt) -> Made | Merged:
    return attempt.history.last(Merged) or attempt.history.need(Made)
