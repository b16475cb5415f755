"""The operator's orders for a local repository's runs. They do what the commands of the same names do."""

import threading
from pathlib import Path

from singular_bot.controls.orders import FieldError, StartOrder
from singular_engine import control
from singular_engine.cli import steering
from singular_engine.cli.hosting import Hosting
from singular_engine.cli.place import Place
from singular_engine.errors import ConfigurationError
from singular_engine.git.user_repository import UserRepository
from singular_engine.recipes.catalogue import Entry, UnknownKindError, catalogue
from singular_engine.recipes.working_tree import WorkingTree
from singular_engine.store.runs import Run


class LocalControls:
    def __init__(self, place: Place, repository: UserRepository) -> None:
        self._place, self._repository = place, repository
        self._hosting: Hosting | None = None  # until something is asked for, looking starts no host
        self._lock = threading.Lock()

    @property
    def only_repo(self) -> str:
        return self._repository.repo.name

    def templates(self, repo: str | None) -> list[Entry]:
        self._require_ours(repo or self.only_repo)
        return catalogue(WorkingTree(self._repository.root))

    def start(self, order: StartOrder) -> str:
        self._require_ours(order.repo)
        if order.base and not self._repository.tip(order.base):
            raise FieldError("base", f"The repository has no branch {order.base}.")
        try:
            if order.branch:
                self._repository.require_free(order.branch)
        except ConfigurationError as error:
            raise FieldError("branch", str(error).removesuffix(" with --branch.") + ".", 409) from None
        try:
            run_id = steering.begin(self._place, order.kind, order.goal or "", order.branch, order.base)
        except UnknownKindError as error:
            raise FieldError("kind", str(error)) from None
        self._wake()
        return run_id

    def retry(self, run: Run, guidance: str) -> str:
        run_id = steering.resume(self._place, run, guidance)
        self._wake()
        return run_id

    def approve(self, run: Run) -> None:
        steering.accept(self._place, run)
        self._wake()

    def abort(self, run: Run) -> None:
        by = self._place.user
        with self._place.database.write() as session:
            control.abort(session, run.id, by)
        self._wake()

    def keep_hosted(self) -> None:
        """Call it now and then: a host that has died with work left is replaced."""
        with self._lock:
            hosting, self._hosting = self._hosting, None  # one that keeps dying is given up, until the next order
            if hosting:
                hosting.ensure()
            self._hosting = hosting

    def _wake(self) -> None:
        with self._lock:
            self._hosting = self._hosting or Hosting(self._place)
        self._place.wake()
        self.keep_hosted()

    def _require_ours(self, repo: str) -> None:
        if Path(repo) != self._repository.root:
            raise FieldError("repo", f"This console works only on {self.only_repo}.", 404)
