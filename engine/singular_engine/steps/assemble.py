"""Makes a plan's finished work into one change on the base as it now is, to be proved like any maker's."""

from singular_engine.model.events import Made, Prepared, Settled
from singular_engine.model.orders import Assemble
from singular_engine.shim.job import Exit
from singular_engine.steps import committing
from singular_engine.steps.site import Attempt, Outcome


def plan(attempt: Attempt, order: Assemble) -> Outcome:
    site, settled = attempt.site, attempt.history.need(Settled)
    tree, conflicts = site.workspace.objects.merge(attempt.history.need(Prepared).commit, settled.commit)
    lines = ["Done:", *(f"- {each}" for each in settled.done)]
    if settled.left:
        lines += ["", "Not done:", *(f"- {each}" for each in settled.left)]
    made = committing.commit(attempt, tree, "\n".join(lines))
    if isinstance(made, Made):
        made = made.model_copy(update={"assembled": True, "conflicts": tuple(map(site.clean, conflicts))})
    return Outcome(made)


def conclude(attempt: Attempt, order: Assemble, ending: Exit | None) -> Outcome:
    return plan(attempt, order)
