"""Frees what finished work leaves on disk, apart from its commits, which a retry and `verify` need."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from sqlmodel import and_, col, delete, or_, select

from singular_engine.git.workspace import task_folder
from singular_engine.model.run import Status
from singular_engine.shim.files import remove_tree
from singular_engine.store.database import Database
from singular_engine.store.tables import LogRow, RunRow, TaskRow

_DISPOSABLE = ("checkouts", "attempts", "homes")


def collect(database: Database, work: Path) -> int:
    """Returns the bytes freed."""
    trash = work / f"garbage-{secrets.token_hex(6)}"
    trash.mkdir(parents=True)
    ended = [status for status in Status if status.finished]
    abandoned = and_(col(TaskRow.status) == Status.AWAITING_HUMAN, col(RunRow.status).in_(ended))
    finished = select(TaskRow.run_id, TaskRow.id).join(RunRow).where(or_(col(TaskRow.status).in_(ended), abandoned))
    with database.read() as session:
        ids = session.exec(finished).all()
    for run_id, task_id in ids:
        folders = [path for name in _DISPOSABLE if (path := task_folder(work, run_id, task_id) / name).exists()]
        if not folders:
            continue
        with database.write() as session:  # renaming is quick, and meanwhile no retry can start the task again
            if session.exec(finished.where(TaskRow.run_id == run_id, TaskRow.id == task_id)).first():
                for folder in folders:
                    with suppress(FileNotFoundError):
                        folder.rename(trash / secrets.token_hex(6))
    with database.write() as session:
        for run_id, task_id in session.exec(finished).all():
            session.exec(delete(LogRow).where(col(LogRow.run_id) == run_id, col(LogRow.task_id) == task_id))
    freed = 0
    for each in work.glob("garbage-*"):  # also what an interrupted collection left
        with suppress(OSError, RecursionError):
            freed += sum(Path(top, name).lstat().st_size for top, _, names in os.walk(each) for name in names)
        remove_tree(each)
    return freed
