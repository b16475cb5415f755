"""Makes a plan's finished work into one change on the base as it now is, to be proved like any maker's."""

from singular_engine.model.events import Made, Prepared, Settled
from singular_engine.model.orders import Assemble
from singular_engine.shim.job import Exit
from singular_engine.steps import inspection
from singular_engine.steps.make import SUMMARY_LIMIT, commit_message
from singular_engine.steps.site import Attempt, Outcome
from singular_engine.text import shortened


def plan(attempt: Attempt, order: Assemble) -> Outcome:
    site, objects = attempt.site, attempt.site.workspace.objects
    base, settled = attempt.history.need(Prepared).commit, attempt.history.need(Settled)
    tree, conflicts = objects.merge(base, settled.commit)
    commit = objects.commit(tree, base, commit_message(attempt), site.spec.author, attempt.created_at)
    if too_large := inspection.oversized(site, base, commit):
        return Outcome(too_large)
    lines = ["Done:", *(f"- {each}" for each in settled.done)]
    if settled.left:
        lines += ["", "Not done:", *(f"- {each}" for each in settled.left)]
    made = Made(
        commit=commit,
        tree=tree,
        changes=(),
        summary=shortened(site.clean("\n".join(lines)), SUMMARY_LIMIT),
        assembled=True,
        conflicts=tuple(map(site.clean, conflicts)),
    )
    return Outcome(inspection.inspected(attempt, made))


def conclude(attempt: Attempt, order: Assemble, ending: Exit | None) -> Outcome:
    return plan(attempt, order)
