"""After an attempt has failed, looks for the cause in the task's files on this host, and removes what is damaged."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from singular_engine.agents.turn import COMMAND_NAME
from singular_engine.gates.results import install_failure_is_explained
from singular_engine.git import repair
from singular_engine.git.workspace import DISCARDED_CACHE, checkouts_folder
from singular_engine.model.agent import Fault
from singular_engine.model.events import Event, Gated, Interrupted, Merged, Moved, Prepared
from singular_engine.policy.history import History
from singular_engine.shim.files import remove_tree
from singular_engine.steps import project
from singular_engine.steps.context import Attempt

MAX_MOVES = 5  # so that a failing disk stops the run in the end
CACHE_SECONDS = 3600  # a repository's package cache is emptied at most once in this time

_LOST = "The run's files on this host were deleted or damaged, so it goes on from its last checkpoint."
_MIRROR = "The host's copy of the repository was damaged, so it is fetched again."
_GONE = "The run's commit was deleted or damaged on this host, and has no checkpoint. Start a new run."
_CACHE = "The install failed, so it runs again with an empty package cache."


@dataclass(frozen=True)
class Repair:
    message: str  # for the fault that takes the place of the attempt's result
    starts_over: bool = False  # the task needs its commits and its checkouts again


def repair_files(attempt: Attempt, event: Event) -> Repair | None:
    """None if nothing on the disk explains the event. A command's output is never evidence of damage."""
    context = attempt.context
    if isinstance(event, Prepared):
        repair.restore_branches(context.workspace.mirror)
    done = None
    if isinstance(event, Gated) and not event.result.outcome.green:
        done = _empty_cache(attempt)
    elif isinstance(event, Interrupted) and event.fault in (Fault.INFRASTRUCTURE, Fault.LOST):
        ending = context.spool.result
        failed = [name for name, each in ending.commands.items() if not each.ok] if ending else []
        done = None if failed == [COMMAND_NAME] else _repair_repositories(attempt, event)
    return done


def _repair_repositories(attempt: Attempt, fault: Interrupted) -> Repair | None:
    workspace, history = attempt.context.workspace, attempt.history
    objects, mirror = workspace.objects, workspace.mirror
    if fault.fault is Fault.LOST and all((each.folder / "HEAD").exists() for each in (objects, mirror)):
        return None  # a process was killed, and the retry should not wait for a search of every object
    for checkout in checkouts_folder(workspace.folder).glob("*"):
        if checkout.name != "work":  # the maker's may hold edits that are not committed yet
            workspace.checkout(checkout.name).remove()
    was_damaged = repair.repair_mirror(mirror)
    # A power cut can leave an empty object that nothing needs. The rest may be the only copy of a commit.
    lost_objects = repair.remove_damaged_objects(objects) and not repair.is_complete(objects, *_commits(history))
    if lost_objects or not repair.can_open(objects):
        was_damaged |= objects.folder.exists()
        remove_tree(objects.folder)
    if fault.step in ("prepare", "merge"):  # they fetch what they need
        return Repair(_MIRROR) if was_damaged else None

    if not was_damaged and repair.is_complete(objects, *_commits(history)):
        return None
    work = history.candidate
    if work and not (attempt.checkpoint(work.commit) or (objects.folder.exists() and objects.has(work.commit))):
        return Repair(_GONE)
    return Repair(_LOST, starts_over=True) if len(history.since_stop.all(Moved)) < MAX_MOVES else None


def _commits(history: History) -> list[str]:
    return [each.commit for each in (history.last(Merged) or history.last(Prepared), history.candidate) if each]


def _empty_cache(attempt: Attempt) -> Repair | None:
    """No tool can tell us that its cache is damaged, so an install that fails on unchanged code is tried without."""
    context = attempt.context
    if context.spec.from_fork:  # a stranger's install can fail at will, and the cache is every run's
        return None
    ending = context.spool.result
    commands = ending.commands if ending and not attempt.history.candidate else {}
    failed = {name: each for name, each in commands.items() if name.startswith(project.INSTALL) and not each.ok}
    if all(install_failure_is_explained(each, context.spool.stdout(name)) for name, each in failed.items()):
        return None
    cache = context.workspace.cache
    discarded = cache.with_suffix(DISCARDED_CACHE)
    if _changed_at(discarded) > time.time() - CACHE_SECONDS or not _has_file_before(cache, attempt.created_at):
        return None
    remove_tree(discarded)
    cache.rename(discarded)  # it is deleted later, as other sandboxes may have it mounted
    os.utime(discarded)
    cache.mkdir(exist_ok=True)  # other attempts have planned commands that mount it
    return Repair(_CACHE)


def _has_file_before(folder: Path, moment: float) -> bool:
    files = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return any(0 < _changed_at(file) < moment for file in files)


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_ctime
    return 0
