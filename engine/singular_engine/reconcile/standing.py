"""One cycle over a repository's own task files: import, recover, integrate, dispatch and snapshot."""

from dataclasses import dataclass
from enum import Enum, auto

from sqlmodel import Session, select

from singular_engine import control, graph_control
from singular_engine.errors import ConfigurationError
from singular_engine.git.user_repository import Move, UserRepository
from singular_engine.model.events import Started
from singular_engine.model.graph import Board, TaskState
from singular_engine.model.run import GOAL_TASK, Destination, Reason, RunSpec, Status
from singular_engine.policy.schedule import Schedule, schedule
from singular_engine.policy.scope import overlaps
from singular_engine.recipes.policy import load_policy
from singular_engine.recipes.working_tree import WorkingTree
from singular_engine.reconcile import task_files
from singular_engine.reconcile.conditions import disk_hold, free_mb
from singular_engine.reconcile.frontier import SCHEDULER, actuate
from singular_engine.reconcile.lost_work import follow_target
from singular_engine.reconcile.staged import import_staged
from singular_engine.settings import Settings
from singular_engine.store import graphs, ledger, runs
from singular_engine.store.database import Database
from singular_engine.store.graphs import STANDING_RUN
from singular_engine.store.tables import GraphRow, RunRow

RECIPE = "implement"
TITLE = "The repository's task files"


class Depth(Enum):
    REPORT = auto()  # changes nothing
    IMPORT = auto()
    ACTUATE = auto()


@dataclass(frozen=True)
class Cycle:
    board: Board
    decided: Schedule  # what was started or, short of actuating, what would be
    moving: bool
    cost_usd: float
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Standing:
    repository: UserRepository
    database: Database
    settings: Settings

    def cycle(self, depth: Depth) -> Cycle:
        """Files and branches are read first, and the origin lock is then held only to write rows."""
        spec = self._spec()
        while True:
            with self.database.read() as session:
                graph = session.get(GraphRow, STANDING_RUN) or GraphRow(run_id=STANDING_RUN)
                seen, landings = dict(graph.tips), graph.landings
                stored = session.exec(select(RunRow.spec).where(RunRow.id == STANDING_RUN)).first()
                known, named = task_files.stamps(session, STANDING_RUN), graphs.targets(session, STANDING_RUN)
            found = task_files.read(self.repository.root, known)
            named |= self._usable_targets(found, beside={*named, spec.destination.branch})
            create = depth is Depth.ACTUATE and not graph.stopped and bool(known or found.stamps or found.nodes)
            tips = {name: self._tip(name, spec.head, create) for name in {*named, spec.destination.branch}}
            landed = self.repository.landed_tasks({*tips.values()} - {*seen.values()}, since=seen.values())
            was = stored and seen.get(RunSpec.model_validate(stored).destination.branch)
            move = self.repository.move(was, tips[spec.destination.branch]) if was else Move()
            hold = disk_hold(self.settings, free_mb(self.settings))
            with self.database.write() as session:
                run, graph = self._rows(session)
                if graph.landings != landings:  # a train has just landed, and its dependants must start after it
                    continue
                run.spec, graph.tips = spec.model_dump(mode="json"), tips
                follow_target(session, graph, landed, move)
                task_files.apply(session, run, graph, found, landed)
                import_staged(session, run)
                slots = self.settings.max_concurrent
                if depth is Depth.ACTUATE:
                    decided = actuate(session, run, graph, slots, hold)
                else:
                    decided = schedule(graphs.facts(session, run, graph, slots, hold))
                board, moving = graphs.board(session, run, slots, hold), graphs.moving(session, run.id)
                assert board
                _summarise(run, board, moving)
                result = Cycle(board, decided, moving, run.cost_usd, spec.policy.warnings)
                if depth is Depth.REPORT:
                    session.rollback()
                return result

    def begin(self, budget_usd: float | None, keep_budget: bool = False) -> float:
        """A person has asked for work: a merge that was blocked is tried again, and this budget holds from now.

        Returns what had been spent before.
        """
        with self.database.write() as session:
            run, graph = self._rows(session)
            graph.merge_error = None
            if not keep_budget:
                run.ceiling_usd = None if budget_usd is None else round(run.cost_usd + budget_usd, 6)
            graph_control.wake_held(session, run.id)
            return run.cost_usd

    def set_stopped(self, stopped: bool) -> None:
        """Reads no configuration, so that a broken one cannot keep the engine from being stopped."""
        with self.database.write() as session:
            self._rows(session)
            (graph_control.stop if stopped else graph_control.resume)(session, STANDING_RUN)

    def _rows(self, session: Session) -> tuple[RunRow, GraphRow]:
        if session.get(GraphRow, STANDING_RUN) is None:
            run = control.create(session, STANDING_RUN, RECIPE, self.repository.repo, TITLE)
            run.root, run.status, run.message = GOAL_TASK, Status.SKIPPED, "There are no tasks yet."
            session.add(GraphRow(run_id=run.id))
            ledger.append(session, run, Started(by=SCHEDULER))
        return runs.row(session, STANDING_RUN), session.get_one(GraphRow, STANDING_RUN)

    def _spec(self) -> RunSpec:
        policy = load_policy(WorkingTree(self.repository.root), RECIPE)
        return RunSpec(
            repo=self.repository.repo,
            policy=policy.model_copy(update={"recipe": policy.recipe.model_copy(update={"plan": False})}),
            title=TITLE,
            head=self.repository.head,
            trusted_head=True,
            destination=Destination(branch=policy.config.target_branch),
            author=self.repository.author,
        )

    def _usable_targets(self, found: task_files.Found, beside: set[str]) -> set[str]:
        """Those of the ready tasks that were read. One that git cannot make blocks only the tasks that name it."""
        cards = found.changed.values()
        wanted = {card.id: card.target_branch for card in cards if card.target_branch and card.status == "ready"}
        usable: set[str] = set()
        for target in sorted(set(wanted.values())):
            try:
                if not self.repository.tip(target):
                    self.repository.require_free(target)
                free = not overlaps(target, (beside | usable) - {target})
            except ConfigurationError:
                free = False
            if free:
                usable.add(target)
        for id, target in wanted.items():
            if target not in usable:
                found.refuse(id, f"Its target branch {target} clashes with the name of another branch. Choose another.")
        return usable

    def _tip(self, branch: str, head: str, create: bool) -> str:
        if tip := self.repository.tip(branch):
            return tip
        if create:
            self.repository.create_branch(branch, head)
        return head


def _summarise(run: RunRow, board: Board, moving: bool) -> None:
    done = sum(task.status is TaskState.INTEGRATED for task in board.tasks)
    message = f"{done} of {len(board.tasks)} tasks are integrated. `singular status` has the details."
    if moving or not board.unfinished:
        ledger.show(run, None, Status.RUNNING if moving else Status.SUCCEEDED, message)
    elif any(each.status == TaskState.PARKED for each in board.unfinished):
        ledger.show(run, None, Status.AWAITING_HUMAN, message, Reason.TASKS_PARKED)
    else:
        ledger.show(run, None, Status.QUEUED, message, Reason.STOPPED if board.stopped else None)
