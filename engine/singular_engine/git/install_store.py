"""The store of finished installs on a host. A checkout gets a copy of one, and no sandbox can reach the store."""

import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from singular_engine.git import install_copy
from singular_engine.git.install_copy import DRAFT, RECORD
from singular_engine.git.workspace import Checkout, Install, Workspace, repo_folder_name
from singular_engine.shim.files import SYSTEM_PATH, read_document, remove_tree
from singular_engine.shim.job import OWN_PYTHON, Command

MAX_ENTRIES = 32
MAX_BYTES = 8 << 30
_COPY_SECONDS = 600


@dataclass(frozen=True)
class StoredInstall:
    folder: Path
    install: Install
    copied: frozenset[str]  # the project's files of which it holds a copy


@dataclass(frozen=True)
class InstallStore:
    """One repository's installs, each under a key for its inputs and the commit that it ran on."""

    workspace: Workspace

    def find(self, key: str, commit: str = "*") -> Iterator[StoredInstall]:
        for folder in _newest_first(self._folder.glob(f"{key}-{commit}")):
            record = read_document(folder / RECORD)
            if record.get("expires", 0) > time.time():
                yield StoredInstall(folder, Install(record["commit"], record["stamps"]), frozenset(record["copied"]))

    def restore_command(self, name: str, stored: StoredInstall, checkout: Checkout) -> Command:
        with suppress(OSError):
            os.utime(stored.folder)
        return self._command(name, "restore", checkout.root, stored.folder, self._place(checkout))

    def save_command(self, name: str, key: str, checkout: Checkout, commit: str, seconds: float) -> Command:
        """Follows the command that records the install. The entry expires after `seconds`."""
        prune(self.workspace.work, room=1)
        sources = {path: (entry.size, entry.sha) for path, entry in checkout.objects.files(commit).entries.items()}
        plan = checkout.admin / "saving.json"
        plan.write_text(json.dumps({"place": self._place(checkout), "sources": sources, "seconds": seconds}))
        return self._command(name, "save", checkout.root, self._folder / f"{key}-{commit}", checkout.record, plan)

    @property
    def _folder(self) -> Path:
        return self.workspace.work / "installs" / repo_folder_name(self.workspace.repo_key)

    def _place(self, checkout: Checkout) -> str:
        """The part of the path that differs between checkouts. It has no character that a script or a URL quotes."""
        return str(checkout.root.relative_to(self.workspace.work))

    def _command(self, name: str, *arguments: str | Path) -> Command:
        env = {name: value for name, value in self.workspace.git.env.items() if name == "LD_LIBRARY_PATH"}
        argv = (*OWN_PYTHON, install_copy.__file__, *map(str, arguments))
        return Command(name, argv, cwd="/", timeout=_COPY_SECONDS, env={**env, "PATH": SYSTEM_PATH})


def prune(work: Path, room: int = 0) -> int:
    """Removes expired and damaged entries, and the least recently used beyond the limits. Returns the bytes freed."""
    kept, total, freed, now = room, 0, 0, time.time()
    for folder in _newest_first(work.glob("installs/*/*")):
        if folder.name.startswith(DRAFT) and _used_at(folder) > now - _COPY_SECONDS:
            continue
        record = read_document(folder / RECORD)
        size, usable = record.get("bytes", 0), record.get("expires", 0) > now and not folder.name.startswith(DRAFT)
        if usable and kept < MAX_ENTRIES and total + size <= MAX_BYTES:
            kept, total = kept + 1, total + size
        elif _remove(folder):
            freed += size
    return freed


def clear(work: Path) -> int:
    """Removes every entry that is not being copied. Returns the bytes freed."""
    return prune(work, room=MAX_ENTRIES)


def _remove(folder: Path) -> bool:
    """It is renamed first, so that a crash leaves no partial entry under a name that `find` looks for."""
    trash = folder.with_name(f"removed-{secrets.token_hex(6)}")
    try:
        with (folder / RECORD).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.rename(trash)
            (trash / RECORD).unlink()
    except OSError:  # it is being copied, or someone else has removed it
        return False
    remove_tree(trash)
    return True


def _newest_first(folders: Iterator[Path]) -> list[Path]:
    return sorted(folders, key=_used_at, reverse=True)


def _used_at(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:
        return 0
