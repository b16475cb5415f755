import queue
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event
from sqlalchemy import text as sql
from sqlalchemy.exc import DBAPIError
from sqlmodel import SQLModel

from singular_bot.app.commands import copy_database  # noqa: F401 - importing adds every table
from singular_bot.app.database import APP
from singular_bot.github.payloads import POLL
from singular_bot.intake.delivery import ROUTINE, DeliveryRow
from singular_bot.intake.inbox import Backlog
from singular_bot.triggers import polls
from singular_engine import control
from singular_engine.config.settings import Settings
from singular_engine.errors import ConfigurationError
from singular_engine.host.membership import Membership
from singular_engine.model.host import Checkpoint, LogTail
from singular_engine.store import ledger
from singular_engine.store.database import ENGINE, DatabaseDownError, Migrations, lock_daily_caps
from singular_engine.store.postgresql import PostgreSQL
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import AttemptRow
from tests.support.ledgers import made, spec
from tests.support.local import wait_for
from tests.support.postgresql import database_url, postgresql_server  # noqa: F401


@pytest.fixture
def settings(database_url):  # noqa: F811
    return Settings(database_url=database_url, host_timeout_seconds=6)


@pytest.fixture
def connect(settings, tmp_path):
    """Each call is another host's connection."""
    opened = []

    def open_one(*more):
        opened.append(StateFolder.of_app(tmp_path / str(len(opened)), settings).open(APP, *more))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


def start(database):
    with database.write() as session:
        control.start(session, "a", spec(), "maintainer")
    return database


@pytest.mark.parametrize("migrated", [True, False])
def test_the_migrations_and_a_new_database_have_exactly_the_models_tables(connect, database_url, migrated):  # noqa: F811
    with closing(PostgreSQL(database_url, 1)) as empty:
        for series in (ENGINE, APP) if migrated else ():
            series.migrate(empty)

    with connect().engine.connect() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), SQLModel.metadata)
        assert connection.scalar(sql("SELECT count(*) FROM pg_index WHERE indpred IS NOT NULL")) == 3
    assert sorted((kind, table.name) for kind, table in differences) == [
        ("remove_table", "app_version"),
        ("remove_table", "engine_version"),
    ]


def test_writers_on_several_hosts_lose_no_entry(connect):
    databases = [start(connect()), connect(), connect()]

    def append(database):
        for number in range(10):
            with database.write() as session:
                ledger.append(session, ledger.run_row(session, "a"), made(str(number)))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append, databases))

    with databases[0].read() as session:
        assert [event.seq for event in ledger.history(session, "a")] == list(range(1, 32))


def test_a_host_that_freezes_in_a_write_blocks_nobody_and_its_write_is_rolled_back(connect):
    frozen, other = start(connect()), connect()

    with pytest.raises(DatabaseDownError), frozen.write() as session:
        ledger.run_row(session, "a").title = "late"
        session.flush()
        with other.write() as theirs:
            ledger.run_row(theirs, "a").message = "with a \0 in it"

    with other.read() as session:
        run = ledger.run_row(session, "a")
        assert (run.title, run.message) == (spec().title, "with a \ufffd in it")


def test_notifications_reach_other_hosts(connect):
    listener, speaker, heard = connect(), connect(), queue.Queue()
    listener.subscribe("topic", lambda: heard.put(True))
    assert heard.get(timeout=30)  # once it listens, for whatever it has missed

    speaker.announce("topic")

    assert heard.get(timeout=30)


def test_no_upgrade_happens_under_a_running_host(connect, settings, tmp_path):
    def migration(number, before):
        text = f"revision, down_revision = '000{number}', {before!r}\ndef upgrade(): pass\n"
        (tmp_path / f"000{number}_test.py").write_text(text)

    series = Migrations(tmp_path, "test_version")
    migration(1, None)
    member = Membership(connect(series), settings.model_copy(update={"host_timeout_seconds": 600}), "elsewhere", False)
    member.join()
    member.reconcile(lambda: None)
    migration(2, "0001")

    with pytest.raises(ConfigurationError, match="still running on elsewhere"):
        connect(series)

    member.leave()
    with closing(connect(series)) as database:
        assert not series.pending(database)


def test_a_repository_s_lock_excludes_only_its_own_writers_and_the_write_lock(connect):
    database = connect()
    impatient = PostgreSQL(f"{database.engine.url.render_as_string(False)}&options=-c%20lock_timeout%3D100", 60)

    def gets(transaction, then=lambda _session: None):
        with suppress(DatabaseDownError), transaction as session:
            session.connection()
            then(session)
            return True
        return False

    with closing(impatient), database.write_repository("a") as session:
        assert gets(impatient.write_repository("b"), lock_daily_caps) and gets(impatient.write_unlocked())
        assert not gets(impatient.write_repository("a")) and not gets(impatient.write())
        lock_daily_caps(session)
        assert gets(impatient.write_repository("b")) and not gets(impatient.write_repository("b"), lock_daily_caps)


def test_two_attempts_may_store_the_same_checkpoint_at_once(connect):
    database, saved = start(connect()), Checkpoint("t", "commit", ("base",), b"pack")
    blocked = sql("SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")

    def store():
        with database.write_unlocked() as session:
            ledger.put_checkpoint(session, "a", saved)

    with ThreadPoolExecutor() as pool:
        with database.write_unlocked() as session:
            ledger.put_checkpoint(session, "a", saved)
            session.flush()
            second = pool.submit(store)
            while not (second.done() or session.scalar(blocked)):
                wait([second], timeout=0.01)
        second.result()

    with database.read() as session:
        assert ledger.checkpoint(session, "a", "commit") == saved


def test_a_log_that_was_read_early_does_not_replace_the_final_one(connect):
    database = start(connect())
    attempt = AttemptRow(id="make-1", run_id="a", task_id="t", host="h", budget_usd=1, created_at=0)

    def store(text, **when):
        with database.write_unlocked() as session:
            ledger.put_logs(session, attempt, {"agent.out": LogTail(text)}, **when)
            return [row.text for row in ledger.logs(session, "a")]

    assert store("a", read_at=time.time()) == ["a"]
    assert store("ab", read_at=time.time()) == ["ab"]
    early = time.time() - 1
    assert store("abcd") == store("abc", read_at=early) == ["abcd"]


def test_a_read_commits_no_change_and_keeps_its_prepared_statements(connect):
    database = start(connect())

    with database.read() as session:
        ledger.run_row(session, "a").title = "Changed by mistake"
    with pytest.raises(DBAPIError, match="read-only"), database.read() as session:
        session.exec(sql("DELETE FROM ledger"))
    for _ in range(100):
        with database.read() as session:
            assert ledger.run_row(session, "a").title == spec().title
            prepared = session.exec(sql("SELECT count(*) FROM pg_prepared_statements")).one()[0]

    assert prepared > 0


def test_a_poll_can_be_changed_while_the_inbox_marks_it_done(connect):
    leader, other = connect(), connect()
    with leader.write() as session:
        session.add(DeliveryRow(guid=f"{POLL}-a-1", event=POLL, repository_id=1, body=b"{}", received_at=1, due_at=1))
    backlog = Backlog(leader, lambda _: True, bool)
    poll = backlog.take()
    poll.without_effect = ROUTINE.outcome
    backlog.release(poll, handled=True)

    def change():
        with other.write_repository("one") as session:
            polls.make_due(session, "a")

    def is_waiting():
        with other.read() as session:
            return session.exec(sql("SELECT count(*) FROM pg_locks WHERE NOT granted")).one()[0]

    with ThreadPoolExecutor() as pool:
        changes = []

        @event.listens_for(leader.engine, "commit", once=True)
        def meanwhile(_connection):
            changes.append(pool.submit(change))
            wait_for(is_waiting)

        backlog.flush()

    assert [each.exception() for each in changes] == [None]
