"""Pushes the verified commit, provided that the branch is still where the run last saw it."""

from singular_engine.git import transfer
from singular_engine.model.events import FollowedUp, Made, Pushed
from singular_engine.model.orders import Publish
from singular_engine.remote import Endpoint
from singular_engine.shim.job import Exit, Job
from singular_engine.steps.site import Attempt, Outcome


def plan(attempt: Attempt, order: Publish) -> Job:
    site, destination = attempt.site, attempt.site.spec.destination
    endpoint = Endpoint(str(site.workspace.mirror.folder)) if destination.on_host else site.remote.destination()
    commit = attempt.history.need(Made).commit
    push = transfer.push("push", site.workspace.objects, endpoint, commit, destination.branch, _expected(attempt))
    return site.job([push], *transfer.secrets_of(endpoint))


def conclude(attempt: Attempt, order: Publish, ending: Exit | None) -> Outcome:
    site, made = attempt.site, attempt.history.need(Made)
    if ending and (ended := ending.commands.get("push")):
        output = site.clean(site.spool.stdout("push").read_text(errors="replace"))
        error = None if ended.ok else transfer.refusal(output, site.spec.destination.branch)
        if ended.ok or error:  # a push that landed is recorded even if the run was aborted meanwhile
            return Outcome(Pushed(commit=made.commit, tree=made.tree, error=error))
    fault = site.mishap("publish", ending)
    assert fault
    return Outcome(fault)


def _expected(attempt: Attempt) -> str | None:
    for event in reversed(attempt.history.events):
        if isinstance(event, Pushed) and not event.error:
            return event.commit
        if isinstance(event, FollowedUp):
            return event.head
    return attempt.site.spec.destination.expected
