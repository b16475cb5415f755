"""Steers a local repository's runs, and starts their host. The command line and `singular console` use it."""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sqlmodel import select

from singular_engine import control
from singular_engine.config.catalogue import BUILT_IN, NEED_A_GOAL, RecipeEntry, UnknownKindError, catalogue
from singular_engine.config.policy import load_policy
from singular_engine.control import LONGEST_TITLE, StartRequest
from singular_engine.errors import ConfigurationError, FieldError, SingularError
from singular_engine.git.user_repository import UserRepository, WorkingTree
from singular_engine.graph.storage import PENDING, TASK_FILE_RUN
from singular_engine.host import standby
from singular_engine.host.context import CommandContext
from singular_engine.model.config import Policy
from singular_engine.model.events import Stopped
from singular_engine.model.run import Destination, Reason, RunSpec, Status
from singular_engine.runs import Run
from singular_engine.store import hosts, search
from singular_engine.store.tables import TaskRow
from singular_engine.text import visible
from singular_engine.views import terminal

_LONGEST_REF_PART = 250  # a file name has at most 255 bytes, and git adds ".lock"
_MOST_FAILURES = 3
_EXIT_SECONDS = 10


class LocalControls:
    def __init__(self, context: CommandContext, repository: UserRepository, wake: Callable[[], None]) -> None:
        self._context, self._repository, self._wake = context, repository, wake

    @property
    def only_repo(self) -> str:
        return self._repository.repo.name

    @property
    def by(self) -> str:
        return self._context.user

    def templates(self, repo: str | None) -> list[RecipeEntry]:
        self._require_ours(repo or self.only_repo)
        return catalogue(WorkingTree(self._repository.root))

    def start(self, request: StartRequest) -> str:
        self._require_ours(request.repo)
        if request.base and not self._repository.tip(request.base):
            raise FieldError("base", f"The repository has no branch {request.base}.")
        if request.branch and (other := self._repository.clashing_branch(request.branch)):
            raise FieldError("branch", f"The branch {other} already exists. Name a new one.", 409)
        try:
            return self.begin(request.kind, request.goal or "", request.branch, request.base)
        except UnknownKindError as error:
            raise FieldError("kind", str(error)) from None

    def begin(self, kind: str, goal: str, branch: str | None, base: str | None = None, jobs: Sequence[str] = ()) -> str:
        """Starts a run from the branch `base`, or else from HEAD, and returns its id."""
        context, repository = self._context, self._repository
        goal, run_id, by = context.storable(goal), control.new_run_id(), context.user
        head = (base and repository.tip(base)) or repository.head
        try:
            policy = load_policy(WorkingTree(repository.root), kind)
        except UnknownKindError:
            raise
        except ConfigurationError as error:
            stop = Stopped(status=Status.FAILED, reason=Reason.INVALID_CONFIGURATION, message=str(error))
            with context.database.write() as session:
                control.decline(session, run_id, visible(kind), repository.repo, goal[:LONGEST_TITLE], by, stop)
            return run_id

        branch = _usual_branch(policy.recipe.kind, run_id) if branch is None else branch
        _require_storable(branch)
        repository.require_new_branch(branch)
        probe = context.sandbox.start_probe()
        database = context.database  # meanwhile, since a new one takes as long to make
        probe.join()
        context.require_sandbox()
        terminal.warn(policy.warnings)
        if not goal and policy.recipe.source == BUILT_IN and (missing := NEED_A_GOAL.get(policy.recipe.kind)):
            terminal.progress(f"Warning: no --goal says {missing}, so the maker must guess. Ctrl-C aborts.", "yellow")
        if repository.dirty:
            terminal.progress("Your uncommitted changes are left out, except Singular's own configuration.", "yellow")
        spec = RunSpec(
            repo=repository.repo,
            policy=policy,
            title=goal.partition("\n")[0][:LONGEST_TITLE] or policy.recipe.name,
            request=goal,
            jobs=tuple(map(context.storable, jobs)),
            trigger=repository.trigger,
            default_tip=repository.default_tip,
            head=head,
            base_branch=base or repository.branch,
            trusted_head=head == repository.head,
            destination=Destination(branch=branch),
            author=repository.author,
        )
        with database.write() as session:
            control.start(session, run_id, spec, by)
        terminal.progress(f"Run {run_id}: {policy.recipe.name}, from {head[:12]}", "bold")
        self._wake()
        return run_id

    def retry(self, run: Run, guidance: str) -> str:
        context = self._context
        by, guidance = context.user, context.storable(guidance)
        if policy := self._current_policy(run):
            if control.needs_new_run(run, policy):
                return self._replace(run, policy, guidance)
            if not control.has_policy(run, policy):
                notice = "The configuration has changed, but this run keeps the one that it started with."
                terminal.progress(f"{notice} A new run would use the new one.", "yellow")
        if run.history.candidate and not (run.status is Status.SUCCEEDED and run.pushed):
            context.require_resumable(run)
        lost_its_host = run.status.active and not context.state.hosted()  # after a reboot, say
        if guidance or not lost_its_host or run.id == TASK_FILE_RUN:
            head = self._repository.tip(run.spec.destination.branch) if run.spec else None
            with context.database.write() as session:
                control.retry(session, run.id, by, guidance, head or None)
        self._wake()
        return run.id

    def approve(self, run: Run) -> None:
        by = self._context.user
        if run.history.candidate and run.status is Status.AWAITING_HUMAN:
            self._context.require_resumable(run)
        with self._context.database.write() as session:
            control.approve(session, run.id, by)
        self._wake()

    def abort(self, run: Run) -> None:
        by = self._context.user
        with self._context.database.write() as session:
            control.abort(session, run.id, by)
        self._wake()

    def _current_policy(self, run: Run) -> Policy | None:
        """The working tree's policy, for a stopped run. An invalid one does not block a run that has saved work."""
        if run.spec is None or run.status.active or run.id == TASK_FILE_RUN:
            return None
        try:
            return load_policy(WorkingTree(self._repository.root), run.kind)
        except ConfigurationError:
            if run.has_work:
                return None
            raise

    def _replace(self, old: Run, policy: Policy, guidance: str) -> str:
        assert old.spec
        run_id, by, branch = control.new_run_id(), self._context.user, old.spec.destination.branch
        branch = _usual_branch(old.kind, run_id) if branch == _usual_branch(old.kind, old.id) else branch
        self._repository.require_new_branch(branch)
        terminal.warn(policy.warnings)
        changes = {
            "repo": self._repository.repo,
            "policy": policy,
            "request": "\n\n".join(filter(None, (old.spec.request, guidance))),
            "destination": Destination(branch=branch),
        }
        with self._context.database.write() as session:
            if not old.status.finished:
                control.abort(session, old.id, by, f"Run {run_id} took its place.", Reason.SUPERSEDED)
            control.start(session, run_id, old.spec.model_copy(update=changes), by)
            search.mark_replaced(session, old.id, run_id)
        terminal.progress(f"The configuration has changed, so run {run_id} takes the place of {old.id}.", "bold")
        self._wake()
        return run_id

    def _require_ours(self, repo: str) -> None:
        if Path(repo) != self._repository.root:
            raise FieldError("repo", f"This console works only on {self.only_repo}.", 404)


def _usual_branch(kind: str, run_id: str) -> str:
    return f"singular/{kind}-{run_id}"


def _require_storable(branch: str) -> None:
    """Git's rules allow these names, but creating the branch would fail, after the work was paid for."""
    try:
        longest = max(map(len, branch.encode().split(b"/")))
    except UnicodeEncodeError:
        raise ConfigurationError(f"{branch!r} is not UTF-8. Give the branch another name.") from None
    if longest > _LONGEST_REF_PART:
        raise ConfigurationError(f"The branch's name is too long: at most {_LONGEST_REF_PART} bytes between slashes.")


class HostLauncher:
    """Starts the host of a local repository. The host is detached, so it outlives the command that started it."""

    def __init__(self, context: CommandContext) -> None:
        self._context = context
        self._host: subprocess.Popen[bytes] | None = None
        self._failures = 0

    @property
    def absent(self) -> bool:
        return (self._host is None or self._host.poll() is not None) and not self._context.hosted

    def ensure(self) -> None:
        """Starts a host if there is work for one. Call it repeatedly while waiting, to replace a host that died."""
        context = self._context
        if context.repository is None or not self.absent:
            standby.dismiss()
            return
        with context.database.read() as session:
            if not hosts.has_work(session):
                return
        log = context.state.folder / "host.log"
        self._failures += self._host is not None and self._host.returncode != 0
        if self._failures == _MOST_FAILURES:
            raise SingularError(f"The host keeps stopping, and {log} says why. Nothing is lost.")
        with log.open("ab") as output:
            self._host = standby.take(context.repository.root, context.settings.home, log) or subprocess.Popen(
                (*standby.HOST, context.repository.root),
                cwd="/",
                env={**context.settings.environ, "SINGULAR_HOME": str(context.settings.home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_for_exit(self) -> None:
        """Waits for our host to exit if it is idle. Otherwise it would run the next command's work with our keys."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._host and self._host.poll() is None and time.monotonic() < deadline:
            with self._context.database.read() as session:
                if session.exec(select(TaskRow.run_id).where(PENDING).limit(1)).first():
                    return
            with suppress(subprocess.TimeoutExpired):
                self._host.wait(0.02)


class HostOnDemand:
    """A `HostLauncher` for a server's threads. It starts no host until the first `wake`."""

    def __init__(self, context: CommandContext) -> None:
        self._context, self._lock = context, threading.Lock()
        self._launcher: HostLauncher | None = None

    def wake(self) -> None:
        with self._lock:
            self._launcher = self._launcher or HostLauncher(self._context)
        self._context.wake()
        self.ensure()

    def ensure(self) -> None:
        with self._lock:
            launcher, self._launcher = self._launcher, None  # if it raises, give up until the next `wake`
            if launcher:
                launcher.ensure()
            self._launcher = launcher
