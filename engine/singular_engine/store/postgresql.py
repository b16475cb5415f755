"""PostgreSQL, which several hosts can share. As on SQLite, each repository has one writer at a time."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.engine import make_url
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session

from singular_engine.store.database import Database, compact_json

_WRITE_LOCK = 0x53696E67756C6172  # the advisory lock that a writer holds
# The repository's lock comes first, so that a writer who waits for it does not delay the writers of everything.
_LOCK_REPOSITORY = f"SELECT pg_advisory_xact_lock(1, hashtext(%s)), pg_advisory_xact_lock_shared({_WRITE_LOCK})"
_CHANNEL = "singular"
_RECONNECT_SECONDS = 1
# Give up on a server that stops responding after half a minute. The URL can override these.
_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "15", "keepalives_interval": "5", "tcp_user_timeout": "30000"}


class PostgreSQL(Database):
    shared = True

    def __init__(self, url: str, longest_stall: float) -> None:
        """The server rolls back a writer that is silent for `longest_stall` seconds, so a frozen host blocks nobody."""
        given = make_url(url)
        address = given.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **given.query})
        engine = create_engine(
            address,
            pool_size=8,
            max_overflow=-1,
            pool_pre_ping=True,
            hide_parameters=True,
            json_serializer=compact_json,
        )
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", self._begin)
        super().__init__(engine, given.set(query={}).render_as_string())
        self._reader = engine.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        self._unlocked_engine = engine.execution_options(unlocked=True)
        self._autocommit = self._autocommit.execution_options(isolation_level="AUTOCOMMIT")
        self._stall_ms = max(int(longest_stall * 1000), 1000)
        self._sender_id = secrets.token_hex(6)
        self._closed = threading.Event()
        self._listener: threading.Thread | None = None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """It ends with a commit, since psycopg drops a connection's prepared statements at each rollback."""
        with super().read() as session:
            yield session
            if session.in_transaction():
                session.connection().commit()

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Threads wait at the server, which is fair. With a local lock, a busy host's threads would share one place."""
        with self._transaction(self._writer) as session:
            yield session

    @contextmanager
    def write_repository(self, repo_key: str) -> Iterator[Session]:
        with self.write_unlocked() as session:
            session.connection().exec_driver_sql(_LOCK_REPOSITORY, (repo_key,))
            yield session

    def write_unlocked(self) -> AbstractContextManager[Session]:
        return self._transaction(self._unlocked_engine)

    def subscribe(self, topic: str, callback: Callable[[], None]) -> None:
        super().subscribe(topic, callback)
        if self._listener is None:
            self._listener = threading.Thread(target=self._listen, name="database-notifications", daemon=True)
            self._listener.start()

    def announce(self, topic: str) -> None:
        super().announce(topic)
        with suppress(DBAPIError), self._autocommit.connect() as connection:
            connection.exec_driver_sql("SELECT pg_notify(%s, %s)", (_CHANNEL, f"{self._sender_id} {topic}"))

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _begin(self, connection: Connection) -> None:
        options = connection.get_execution_options()
        if options.get("writes") or options.get("unlocked"):
            limit = f"SELECT set_config('idle_in_transaction_session_timeout', '{self._stall_ms}', true)"
            lock = f", pg_advisory_xact_lock({_WRITE_LOCK})" if options.get("writes") else ""
            connection.exec_driver_sql(limit + lock)

    def _listen(self) -> None:
        address = self.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while not self._closed.is_set():
            with suppress(psycopg.Error), psycopg.connect(address, autocommit=True) as connection:
                connection.execute(f"LISTEN {_CHANNEL}")
                for topic in list(self._subscribers):  # anything may have happened while we were not listening
                    super().announce(topic)
                while not self._closed.is_set():
                    for notification in connection.notifies(timeout=_RECONNECT_SECONDS):
                        sender_id, _, topic = notification.payload.partition(" ")
                        if sender_id != self._sender_id:
                            super().announce(topic)
            self._closed.wait(_RECONNECT_SECONDS)


class _Text(StrDumperUnknown):
    """PostgreSQL's text cannot hold a NUL, and logs do."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\ufffd"))


def _configure(connection: Any, _record: object) -> None:
    connection.adapters.register_dumper(str, _Text)
