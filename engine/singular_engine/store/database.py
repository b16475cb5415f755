"""Connections, transactions and migrations, with SQLite. `postgresql.py` does the same for several hosts."""

import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Engine,
    MetaData,
    String,
    Table,
    bindparam,
    column,
    create_engine,
    event,
    inspect,
    select,
    table,
)
from sqlalchemy.engine import URL
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.orm import class_mapper
from sqlmodel import Session, SQLModel

from singular_engine import without_highlighting
from singular_engine.errors import ConfigurationError, SingularError
from singular_engine.store import journal, tables

BUSY_SECONDS = 30
_LAST, _READ = "last statements", "rows read by key"  # keys of `Session.info`
_ROWS = 500  # in one statement
_CAPS_LOCK = 0x53696E6743617073  # an advisory lock


class DatabaseDownError(SingularError):
    """The database cannot be reached or written at the moment. The request itself was valid."""


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def is_outage(error: BaseException) -> bool:
    if not isinstance(error, DBAPIError):
        return isinstance(error, DatabaseDownError)
    # Both drivers also report some errors in the statement itself as "operational".
    bad_statement = getattr(error.orig, "sqlite_errorcode", 0) == sqlite3.SQLITE_ERROR
    bad_statement |= (getattr(error.orig, "sqlstate", None) or "").startswith("54")
    return error.connection_invalidated or (isinstance(error, OperationalError | InterfaceError) and not bad_statement)


class _Session(Session):
    def get(self, entity: Any, ident: Any, **options: Any) -> Any:
        """Each step reads a dozen rows by key, and building such a statement costs more than running it."""
        key = ident if isinstance(ident, tuple) else (ident,)
        if isinstance(ident, dict) or any(options.values()) or self.identity_key(entity, key) in self.identity_map:
            return super().get(entity, ident, **options)
        found = self.scalar(_by_key(entity), {f"key{number}": value for number, value in enumerate(key)})
        self.info.setdefault(_READ, []).append(found)  # the session would forget a row that nobody holds
        return found


@cache
def _by_key(entity: type[SQLModel]) -> Any:
    columns = enumerate(class_mapper(entity).primary_key)
    return select(entity).where(*(column == bindparam(f"key{number}") for number, column in columns))


class Database:
    shared = False  # with other hosts

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.name = engine, name
        self._reader, self._writer = engine, engine.execution_options(writes=True)
        self._autocommit = engine.execution_options(autocommit=True)  # each statement is a transaction
        self._lock = threading.Lock()  # threads wait here, because SQLite waits by sleeping and retrying
        self._subscribers: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with self._translating_outages(), _Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """An exclusive write transaction, durable when the block ends. Do no I/O in it, and never nest it."""
        with self._lock, self._transaction(self._writer) as session:
            yield session

    def write_repository(self, repo_key: str) -> AbstractContextManager[Session]:
        """Like `write`, but it changes only this repository's rows, so other repositories may be written meanwhile."""
        return self.write()

    def write_unlocked(self) -> AbstractContextManager[Session]:
        """A write that does not depend on what it read, so it does not need the write lock that hosts share."""
        return self.write()

    def insert_new(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        """Durably adds the rows whose keys are new. `into` is SQL: a table, and its columns in brackets.

        One autocommit statement inserts many rows, because each call into the driver must get the GIL again.
        """
        row = f"({', '.join(('%s' if self.shared else '?',) * len(rows[0]))})"
        with (
            nullcontext() if self.shared else self._lock,
            self._translating_outages(),
            self._autocommit.connect() as connection,
        ):
            for start in range(0, len(rows), _ROWS):
                some = rows[start : start + _ROWS]
                statement = f"INSERT INTO {into} VALUES {', '.join((row,) * len(some))} ON CONFLICT DO NOTHING"
                connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))

    def subscribe(self, topic: str, callback: Callable[[], None]) -> None:
        """The callback should only wake a loop. Notifications can be lost, so that loop must also poll."""
        self._subscribers[topic].append(callback)

    def announce(self, topic: str) -> None:
        """Notifies the topic's subscribers that rows have been committed."""
        for callback in self._subscribers.get(topic, ()):
            callback()

    def back_up(self, label: str) -> Path | None:
        """Makes a copy next to the database. Returns None if the operator is responsible for backups."""
        return None

    def close(self) -> None:
        self._subscribers.clear()
        self.engine.dispose()

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Session]:
        with self._translating_outages(), _Session(engine, expire_on_commit=False) as session, session.begin():
            yield session
            for statement, row in session.info.pop(_LAST, ()):
                session.flush()
                session.connection().execute(statement, row)
        journal.write_out(session)

    @contextmanager
    def _translating_outages(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if not is_outage(error):
                raise
            cause = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
            raise DatabaseDownError(f"The database {self.name} is not available: {cause}.") from None


class SQLite(Database):
    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)  # SQLite gives its -wal and -shm files the same mode
        self._path = path
        url = URL.create("sqlite", database=str(path))
        engine = create_engine(
            url,
            connect_args={"timeout": BUSY_SECONDS},
            max_overflow=-1,
            pool_use_lifo=True,  # reuse one connection, as a write by another clears its page cache
            hide_parameters=True,
            json_serializer=compact_json,
        )
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        super().__init__(engine, str(path))

    def back_up(self, label: str) -> Path:
        copy, draft = (self._path.with_name(f"{self._path.name}.{each}") for each in (label, "draft"))
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        try:
            copy_sqlite(self._path, draft)
        except sqlite3.Error as error:
            draft.unlink()
            raise DatabaseDownError(f"{self._path} could not be backed up, so it was not upgraded: {error}.") from None
        return draft.replace(copy)


def copy_sqlite(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # we say when a transaction begins
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A transaction that reads and then writes must take the write lock first, or it fails when another writes.
    if not (options := connection.get_execution_options()).get("autocommit"):
        connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writes") else "BEGIN")


@dataclass(frozen=True)
class Migrations:
    """A series of forward-only migrations. The engine and the App each have their own, in one database."""

    folder: Path  # holds `NNNN_what.py`, whose revision is `NNNN`
    version_table: str
    tables: Sequence[type[SQLModel]] = ()  # as the last migration leaves them

    def current(self, database: Database) -> str | None:
        """The applied revision. It does not import Alembic, because every command calls it."""
        with database.read() as session:
            connection = session.connection()
            if not inspect(connection).has_table(self.version_table):
                return None
            return str(connection.scalar(select(table(self.version_table, column("version_num")))))

    def pending(self, database: Database) -> bool:
        known, current = self._revisions(), self.current(database)
        if current and current not in known:
            raise ConfigurationError(f"{database.name} was written by a newer Singular. Upgrade Singular to open it.")
        return current != known[-1]

    def apply(self, database: Database) -> None:
        if self.tables and self.current(database) is None:
            self._create(database)
        else:
            self.migrate(database)

    def _revisions(self) -> list[str]:
        return sorted(path.name[:4] for path in self.folder.glob("[0-9]*.py"))

    def _create(self, database: Database) -> None:
        """A new database needs no Alembic, which takes a fifth of a second and 6 MB for as long as a server runs."""
        version = Table(self.version_table, MetaData(), Column("version_num", String(32), primary_key=True))
        with database.write() as session:
            if not inspect(connection := session.connection()).has_table(version.name):  # or another host was first
                wanted = [SQLModel.metadata.tables[str(each.__tablename__)] for each in self.tables]
                SQLModel.metadata.create_all(connection, wanted, checkfirst=False)
                version.create(connection)
                connection.execute(version.insert().values(version_num=self._revisions()[-1]))

    def migrate(self, database: Database) -> None:
        with without_highlighting():
            from alembic import command
            from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", _literal(Path(__file__).parent / "alembic"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", _literal(self.folder))
        with database.write() as session:
            disable_idle_timeout(session)
            config.attributes.update(connection=session.connection(), version_table=self.version_table)
            command.upgrade(config, "head")


def lock_daily_caps(session: Session) -> None:
    """Lets one `write_repository` at a time reserve money, as all repositories share a cap. Held until the commit."""
    if (connection := session.connection()).dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_CAPS_LOCK})")


def execute_last(session: Session, statement: Any, row: dict[str, Any]) -> None:
    """Runs a statement at the end of a write transaction."""
    session.info.setdefault(_LAST, []).append((statement, row))


def upsert(session: Session, into: type[SQLModel], on_conflict: Callable[[Any], Any]) -> Any:
    """An INSERT with the ON CONFLICT clause that the function adds. Both databases write it in the same way."""
    return _upsert(session.get_bind().dialect.name, into, on_conflict)


@cache
def _upsert(dialect: str, into: type[SQLModel], on_conflict: Callable[[Any], Any]) -> Any:
    return on_conflict(import_module(f"sqlalchemy.dialects.{dialect}").insert(into))


def disable_idle_timeout(session: Session) -> None:
    """Turns off the idle timeout, for a long write that no running host waits for."""
    if (connection := session.connection()).dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def _literal(path: Path) -> str:
    return str(path).replace("%", "%%")


ENGINE = Migrations(Path(__file__).parent / "migrations", "engine_version", tables.TABLES)
