"""A state folder: its database, the lock that its one host holds, and the pipe that wakes that host."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from singular_engine.errors import ConfigurationError

if TYPE_CHECKING:
    from singular_engine.store.database import Database
    from singular_engine.store.migrate import Migrations

LOCAL_STATE = ".singular-state"


@dataclass(frozen=True)
class State:
    folder: Path
    home: Path  # $SINGULAR_HOME

    @classmethod
    def of_app(cls, home: Path) -> "State":
        return cls(home / "app", home)

    @classmethod
    def of_repository(cls, root: Path, home: Path) -> "State":
        return cls(root / LOCAL_STATE, home)

    @property
    def database_file(self) -> Path:
        return self.folder / "singular.db"

    @property
    def wake_pipe(self) -> Path:
        return self.folder / "wake"

    @property
    def work(self) -> Path:
        """Mirrors, checkouts and spools. Never inside a user's checkout, and apart for each state folder."""
        if self.folder.is_relative_to(self.home):
            return self.home / "work" / self.folder.name
        return self.home / "work" / hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]

    def open(self, *more: "Migrations") -> "Database":
        """The database, created or upgraded if need be. Call it before taking the host's lock."""
        from sqlalchemy.exc import DatabaseError

        from singular_engine.store.database import Database
        from singular_engine.store.migrate import ENGINE

        for folder in (self.home, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._setting_up():
            if not (ignore := self.folder / ".gitignore").exists():
                ignore.write_text("*\n")
            database = Database(self.database_file)
            try:
                pending = [series for series in (ENGINE, *more) if series.pending(database)]
            except DatabaseError as error:
                raise ConfigurationError(
                    f"{self.database_file} cannot be opened: {error.orig}. "
                    f"Mend that, or move {self.folder} away to start again with no runs."
                ) from None
            if pending:
                if self._held():
                    raise ConfigurationError(f"An older Singular is still running on {self.folder}. Stop it first.")
                for series in pending:
                    series.apply(database)
        return database

    def lock(self) -> IO[bytes] | None:
        """The host's lock, held until the file is closed, or None when another process is the host."""
        with self._setting_up():
            return self._try_lock()

    def hosted(self) -> bool:
        with self._setting_up():
            return self._held()

    def _held(self) -> bool:
        if lock := self._try_lock():
            lock.close()
        return lock is None

    def wake(self) -> None:
        """Tells the host, if there is one, that rows have changed."""
        with suppress(OSError):  # no host is listening, or it has a pipeful of wake-ups already
            pipe = os.open(self.wake_pipe, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, b".")
            finally:
                os.close(pipe)

    def _try_lock(self) -> IO[bytes] | None:
        file = (self.folder / "host.lock").open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """Held while migrating, and while probing the host's lock, so that a probe is never mistaken for a host."""
        with (self.folder / "setup.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
