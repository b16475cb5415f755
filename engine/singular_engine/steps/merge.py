"""Merges accepted tasks onto the target, one merge commit each. It needs no checkout, and moves no branch."""

from singular_engine.errors import ConfigurationError
from singular_engine.git.user_repository import TASK_TRAILER
from singular_engine.model.events import Blocked, Merged
from singular_engine.model.gate import Gate, GateCommand
from singular_engine.model.graph import Car
from singular_engine.model.orders import Merge
from singular_engine.model.run import Reason
from singular_engine.shim.job import Exit, Job
from singular_engine.steps import prepare
from singular_engine.steps.candidates import Candidates
from singular_engine.steps.checkpoints import restoration
from singular_engine.steps.site import Attempt, Outcome, Site
from singular_engine.text import inert_line


def plan(attempt: Attempt, order: Merge) -> Job | Outcome:
    site = attempt.site
    site.workspace.mirror.create()
    spec = site.spec
    missing = restoration(
        attempt, (spec.head, spec.policy_commit, spec.default_tip), (order.onto, *(car.commit for car in spec.cars))
    )
    if not missing.commands and all(map(site.workspace.mirror.has, missing.remote)):
        return _merge(attempt, order)
    return prepare.fetching(site, *missing.remote, spec.untouched, then=missing.commands)


def conclude(attempt: Attempt, order: Merge, ending: Exit | None) -> Outcome:
    fault = attempt.site.mishap("merge", ending)
    return Outcome(fault) if fault else _merge(attempt, order)


def _merge(attempt: Attempt, order: Merge) -> Outcome:
    site, objects = attempt.site, attempt.site.workspace.objects
    objects.create(borrowing=site.workspace.mirror)
    prepare.name_commits(site)
    cars, tip = {car.task: car for car in site.spec.cars}, order.onto
    merged: list[Car] = []
    conflicts: dict[str, tuple[str, ...]] = {}
    for car in map(cars.__getitem__, order.tasks):
        # Where a person has rewritten the target, a merge would bring back what they took out.
        merging = car.commit if objects.holds(order.onto, f"{car.commit}^") else ""
        tree, clashes = objects.merge(tip, merging) if merging else objects.carry(car.commit, tip)
        if clashes:
            conflicts[car.task] = tuple(map(site.clean, clashes))
            continue
        message = f"{inert_line(f'Merge {car.task}: {site.clean(car.title)}', 72)}\n\n{TASK_TRAILER}: {car.task}\n"
        tip = objects.commit(tree, tip, message, site.spec.author, attempt.created_at, merging)
        merged.append(car)
    try:
        gate, borrowed = _gate(site, [*map(cars.__getitem__, order.landed), *merged], tip)
    except ConfigurationError as error:
        return Outcome(Blocked(reason=Reason.INVALID_CONFIGURATION, message=str(error)))
    tree = objects.tree_of(tip)
    proved = any(
        (car.tree, car.gate.commands, car.gate.prewarm) == (tree, gate.commands, gate.prewarm) for car in merged
    )
    tasks = tuple(car.task for car in merged)
    return Outcome(
        Merged(tasks=tasks, conflicts=conflicts, commit=tip, tree=tree, gate=gate, proved=proved, borrowed=borrowed)
    )


def _gate(site: Site, cars: list[Car], commit: str) -> tuple[Gate, bool]:
    """The project's gate with the commands that the merged tasks name for themselves, and whether it has only those."""
    own = [GateCommand(run=command) for command in dict.fromkeys(car.own_command for car in cars) if command]
    try:
        gate = Candidates(site, commit).own_gate()
    except ConfigurationError:  # the project has none, or none yet
        if not (own := own or [command for car in site.spec.cars[:1] for command in car.gate.commands]):
            raise
        return site.spec.cars[0].gate.model_copy(update={"commands": tuple(own)}), True
    added = (each for each in own if each not in gate.commands)
    return gate.model_copy(update={"commands": (*gate.commands, *added)}), False
