"""Pushes the verified commit, provided that the branch is still where the run last saw it."""

from dataclasses import replace
from pathlib import Path

from singular_engine.git import transfer
from singular_engine.git.offer import make_offer
from singular_engine.git.user_repository import UserRepository
from singular_engine.model.events import Made, Merged, Pushed
from singular_engine.model.step_requests import Publish
from singular_engine.shim.job import JobExit, ShimJob
from singular_engine.steps import base_branch, rewriting
from singular_engine.steps.context import Attempt, AttemptOutcome


def plan(attempt: Attempt, request: Publish) -> ShimJob | AttemptOutcome:
    context, destination = attempt.context, attempt.context.spec.destination
    if not destination.on_host:
        context.remote.destination()  # first, so that a remote can use the same credentials to fetch the base
    if instead := base_branch.look_before_push(attempt):
        return instead
    objects, mirror, branch = context.workspace.objects, context.workspace.mirror, destination.branch
    commit, expected = _verified(attempt).commit, attempt.history.tip or destination.expected
    if destination.on_host:
        (mirror.folder / f"refs/heads/{branch}.lock").unlink(missing_ok=True)  # left by a git process that was killed
        return context.job([transfer.push_to_mirror("push", objects, mirror, commit, branch)])
    if isinstance(outgoing := rewriting.prepare(attempt, commit, expected), AttemptOutcome):
        return outgoing
    commit, expected, endpoint = outgoing.commit, outgoing.expected, context.remote.destination()
    command = transfer.push("push", objects, endpoint, commit, branch, expected)
    if destination.may_be_checked_out:
        if expected and (checkout := UserRepository(Path(endpoint.url)).checkout_of(branch)):
            command = transfer.fast_forward("push", objects, checkout, commit, branch, expected, context.sandbox.bash)
        command = replace(command, lock=str(mirror.folder.with_suffix(".lock")))
    return context.job([*rewriting.cleanup(context, outgoing, endpoint), command], *transfer.secrets_of(endpoint))


def conclude(attempt: Attempt, request: Publish, ending: JobExit | None) -> AttemptOutcome:
    context, made = attempt.context, _verified(attempt)
    if ending and (ended := ending.commands.get("push")):
        output = context.clean(context.spool.stdout("push").read_text(errors="replace"))
        error = None if ended.ok else transfer.refusal(output, context.spec.destination.branch)
        if ended.ok and context.spec.offers_change:
            offer = make_offer(context.workspace.objects, context.spec.head, context.spec.base, made.commit)
            return AttemptOutcome(Pushed(commit=made.commit, tree=made.tree, offer=offer))
        if ended.ok or error:  # a push that succeeded is recorded even if the run was aborted meanwhile
            pushed = Pushed(commit=made.commit, tree=made.tree, error=error, moved=transfer.moved(output))
            return AttemptOutcome(rewriting.as_sent(attempt, pushed))
    fault = context.infrastructure_error("publish", ending, "cleanup")
    assert fault
    return AttemptOutcome(fault)


def _verified(attempt: Attempt) -> Made | Merged:
    return attempt.history.last(Merged) or attempt.history.need(Made)
