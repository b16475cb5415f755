"""Removes what has outlived its time: rows from the database, and folders from this host's disk."""

import fcntl
import secrets
from contextlib import suppress
from pathlib import Path

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from singular_engine.git.objects import Objects
from singular_engine.git.program import Git
from singular_engine.git.workspace import repo_folder_name
from singular_engine.model.host import Presence
from singular_engine.model.run import Status
from singular_engine.policy.budget import DAY
from singular_engine.shim.files import remove_tree
from singular_engine.store import tables
from singular_engine.store.database import Database
from singular_engine.store.hosts import NOWHERE
from singular_engine.store.tables import AttemptRow, HostRow, LogRow, RunRow, TaskRow

MOST_FETCHES = 100  # that a mirror remembers one by one, each with a ref and often a pack

_OF_A_RUN = (tables.LedgerRow, LogRow, tables.CheckpointRow, tables.CardRow, tables.NodeRow, tables.GraphRow, TaskRow)


def stopped_before(before: float) -> tuple[ColumnElement[bool], ...]:
    stopped = col(RunRow.status).in_([status for status in Status if not status.active])
    return stopped, col(RunRow.updated_at) < before, col(RunRow.id).not_in(select(AttemptRow.run_id))


def forget_run(session: Session, run_id: str, before: float) -> bool:
    """False when it has been taken up again meanwhile."""
    if not session.exec(select(RunRow.id).where(RunRow.id == run_id, *stopped_before(before))).first():
        return False
    for table in _OF_A_RUN:
        session.exec(delete(table).where(col(table.run_id) == run_id))
    session.exec(delete(RunRow).where(col(RunRow.id) == run_id))
    return True


def forget_logs(database: Database, before: float) -> None:
    old = select(LogRow.run_id).join(RunRow).where(LogRow.updated_at < before, *stopped_before(before))
    with database.read() as session:
        run_ids = session.exec(old.distinct()).all()
    for run_id in run_ids:
        with database.write() as session:
            session.exec(delete(LogRow).where(col(LogRow.run_id) == run_id, col(LogRow.updated_at) < before))


def forget_hosts(database: Database, before: float) -> None:
    gone = select(HostRow).where(HostRow.presence == Presence.LOST, HostRow.seen_at < before)
    with database.write() as session:
        for host in session.exec(gone).all():
            session.exec(update(TaskRow).where(col(TaskRow.host) == host.id).values(host=NOWHERE, untidy=False))
            session.delete(host)
        session.exec(delete(tables.ShareRow).where(col(tables.ShareRow.served_at) < before - DAY))


def sweep_disk(database: Database, work: Path, host_id: str, before: float) -> None:
    """Removes the folders of tasks that have expired, moved away or been forgotten. Checkpoints bring them back."""
    trash = _trash(work)
    for folder in list(work.glob("runs/*/*")):
        with database.read() as session:
            if not _disposable(session, folder, host_id, before):
                continue
        with database.write() as session:  # renaming is quick, and meanwhile no retry can start the task again
            if _disposable(session, folder, host_id, before):
                if (task := session.get(TaskRow, (folder.parent.name, folder.name))) and task.host == host_id:
                    task.host = NOWHERE
                folder.rename(trash / secrets.token_hex(6))
                with suppress(OSError):
                    folder.parent.rmdir()
    remove_tree(trash)


def sweep_mirrors(database: Database, git: Git, work: Path, host_id: str, before: float) -> None:
    """Removes the mirror and the package cache of each repository that has no task here, and packs the others."""
    trash = _trash(work)
    in_use = select(RunRow.repo_key).join(TaskRow).where(TaskRow.host == host_id).distinct()
    with database.read() as session:
        used = set(map(repo_folder_name, session.exec(in_use)))
    for mirror in list(work.glob("mirrors/*.git")):
        if mirror.stem in used:
            _compact(Objects(git, mirror))
        elif (mirror / "objects").stat().st_mtime < before:  # a newer one may be `singular doctor`'s
            with database.write() as session:
                if mirror.stem not in map(repo_folder_name, session.exec(in_use)):
                    for folder in (mirror, mirror.with_suffix(".lock"), work / "caches" / mirror.stem):
                        with suppress(FileNotFoundError):
                            folder.rename(trash / secrets.token_hex(6))
    remove_tree(trash)


def _disposable(session: Session, folder: Path, host_id: str, before: float) -> bool:
    task = session.get(TaskRow, (folder.parent.name, folder.name))
    if task is None or task.host != host_id:
        return True
    return session.exec(select(RunRow.id).where(RunRow.id == task.run_id, *stopped_before(before))).first() is not None


def _compact(mirror: Objects) -> None:
    """No object is dropped, since tasks borrow them. The refs only tell a fetch what it need not ask for."""
    listing = mirror.run("for-each-ref", "--sort=-committerdate", "--format=delete %(refname)", "refs/fetched")
    refs = [
        line for line in listing.splitlines(keepends=True) if not line.endswith(b"/base\n")
    ]  # a step may read those
    if len(refs) <= MOST_FETCHES:
        return
    with mirror.folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mirror.git.run(mirror.folder, "update-ref", "--stdin", stdin=b"".join(refs[MOST_FETCHES // 5 :]))
        mirror.run("pack-refs", "--all")
        mirror.run("repack", "-a", "-d", "--keep-unreachable", "--quiet", "--no-write-bitmap-index")


def _trash(work: Path) -> Path:
    (trash := work / "expired").mkdir(parents=True, exist_ok=True)
    return trash
