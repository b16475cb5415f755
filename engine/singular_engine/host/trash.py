"""Deletes what a finished task no longer needs, without making the host or a command wait for a large folder."""

import fcntl
import os
import secrets
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from singular_engine.agents.providers import ADAPTERS
from singular_engine.git.workspace import checkouts_folder
from singular_engine.shim.files import SYSTEM_PATH, remove_tree

_SMALL_ENTRIES, _SMALL_BYTES = 200, 1 << 20
_CONVERSATIONS = tuple(each.state_folder for each in ADAPTERS.values() if each.state_folder)
# Git's files for the checkouts, other repositories that were read, and our plugins for test runners.
_MADE_AGAIN = (
    "repo.git/worktrees",
    "neighbours",
    "attempts/prepare-*/owner",
    "attempts/gate-*/reports-*/reporters",
    "attempts/gate-*/reports-*/*.whl",
)
_REMOVE = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'


def disposable(task: Path) -> list[Path]:
    """What a finished task can make again, and the large folders in its agents' homes. Conversations stay."""
    caches = (folder for home in task.glob("homes/*") for folder in _large_folders(home, ""))
    return [checkouts_folder(task), *(path for pattern in _MADE_AGAIN for path in task.glob(pattern)), *caches]


def _large_folders(home: Path, inside: str) -> Iterator[Path]:
    with suppress(OSError):
        for entry in list(os.scandir(home / inside)):
            path = f"{inside}{entry.name}"
            if path in _CONVERSATIONS or not entry.is_dir(follow_symlinks=False):
                continue
            if any(each.startswith(f"{path}/") for each in _CONVERSATIONS):
                yield from _large_folders(home, f"{path}/")
            elif not _is_small(home / path):
                yield home / path


def discard(trash: Path, folders: list[Path]) -> None:
    """Moves them into one new folder of the trash, which is ours to open whatever their permissions are."""
    (batch := trash / secrets.token_hex(6)).mkdir(parents=True)
    for number, folder in enumerate(folders):
        with suppress(FileNotFoundError, PermissionError):  # a read-only folder in a HOME expires with its run
            folder.rename(batch / str(number))


def empty(trash: Path) -> None:
    """Deletes small folders at once, and each large one in a process that may outlive this one."""
    for folder in trash.glob("*"):
        with suppress(BlockingIOError, FileNotFoundError):  # such a process has it, or has just finished
            _delete(folder)
    with suppress(OSError):
        trash.rmdir()


def _delete(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_small(folder):
            remove_tree(folder)
            return
        quiet, argv = subprocess.DEVNULL, ("nice", "sh", "-c", _REMOVE, folder)
        process = subprocess.Popen(
            argv, cwd="/", env={"PATH": SYSTEM_PATH}, stdin=lock, stdout=quiet, stderr=quiet, start_new_session=True
        )
    finally:
        os.close(lock)
    threading.Thread(target=process.wait, name="reap-rm", daemon=True).start()


def _is_small(folder: Path) -> bool:
    """It reads no more entries than a small folder has."""
    pending, entries, size = [str(folder)], 0, 0
    while pending:
        try:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    entries, size = entries + 1, size + entry.stat(follow_symlinks=False).st_size
                    if entries > _SMALL_ENTRIES or size > _SMALL_BYTES:
                        return False
                    pending += [entry.path] if entry.is_dir(follow_symlinks=False) else []
        except OSError:
            return False
    return True
