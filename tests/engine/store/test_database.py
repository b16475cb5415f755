import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData
from sqlmodel import SQLModel

from singular_engine import control
from singular_engine.errors import ConfigurationError
from singular_engine.store import ledger, tables
from singular_engine.store.database import ENGINE, Migrations, SQLite
from singular_engine.store.state_folder import StateFolder
from tests.support.ledgers import made, spec


@pytest.fixture
def state(tmp_path):
    return StateFolder.of_app(tmp_path / "100% odd? home")


@pytest.fixture
def database(state):
    umask = os.umask(0)
    try:
        with closing(state.open()) as opened:
            with opened.write() as session:
                control.start(session, "a", spec(), "maintainer")
            yield opened
    finally:
        os.umask(umask)


@pytest.mark.parametrize("build", [ENGINE.migrate, ENGINE.apply])
def test_the_migrations_and_a_new_database_have_exactly_the_models_tables(tmp_path, build):
    models = MetaData()  # SQLModel's own also has the App's tables, once those are imported
    for model in vars(tables).values():
        if isinstance(model, type) and issubclass(model, SQLModel) and model is not SQLModel:
            model.__table__.to_metadata(models)

    with closing(SQLite(tmp_path / "new.db")) as database:
        build(database)

        with database.engine.connect() as connection:
            context = MigrationContext.configure(
                connection, opts={"version_table": ENGINE.version_table, "compare_server_default": True}
            )
            assert compare_metadata(context, models) == []
            assert context.get_current_revision() == ENGINE.current(database)
        assert not ENGINE.pending(database)


def test_a_database_from_a_newer_version_is_refused_and_left_alone(state, database):
    with closing(sqlite3.connect(state.database_file, isolation_level=None)) as raw:
        raw.execute("UPDATE engine_version SET version_num = '9999'")
        before = list(raw.iterdump())

        with pytest.raises(ConfigurationError, match="written by a newer Singular"):
            state.open()

        assert list(raw.iterdump()) == before


def test_a_damaged_database_is_named_and_left_alone(state):
    state.folder.mkdir(parents=True)
    state.database_file.write_text("Not a database. " * 100)

    with pytest.raises(ConfigurationError, match=r"singular\.db cannot be opened: file is not a database"):
        state.open()

    assert state.database_file.read_text() == "Not a database. " * 100


def test_it_is_private_and_durable(state, database):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in state.folder.glob("singular.db*")}

    assert modes == dict.fromkeys(("singular.db", "singular.db-wal", "singular.db-shm"), 0o600)
    assert stat.S_IMODE(state.folder.stat().st_mode) == 0o700
    with database.engine.connect() as connection:
        pragmas = ("journal_mode", "synchronous", "foreign_keys")
        assert [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas] == ["wal", 2, 1]


def test_a_transaction_that_fails_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError), database.write() as session:
        entry = ledger.append(session, ledger.run_row(session, "a"), made("tree", cost_usd=1))
        session.flush()
        raise ZeroDivisionError

    with database.read() as session:
        assert (ledger.history(session, "a").turns, ledger.spent_on(session, entry.at)) == (0, {})


def test_writers_with_connections_of_their_own_lose_no_entry(state, database):
    def append(writer):
        with closing(state.open()) as own:
            for number in range(10):
                with own.write() as session:
                    ledger.append(session, ledger.run_row(session, "a"), made(f"{writer}-{number}"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))

    with database.read() as session:
        assert [event.seq for event in ledger.history(session, "a")] == list(range(1, 42))


def test_an_upgrade_is_backed_up_first_and_one_that_fails_changes_nothing(state, database, tmp_path):
    def migration(number, *statements):
        revisions = f"revision, down_revision = '000{number}', {f'000{number - 1}' if number > 1 else None!r}"
        body = "".join(f"    op.execute({each!r})\n" for each in statements)
        (tmp_path / f"000{number}_test.py").write_text(f"from alembic import op\n{revisions}\ndef upgrade():\n{body}")

    def titles(file):
        with closing(sqlite3.connect(file)) as raw:
            return raw.execute("SELECT title FROM runs").fetchall()

    series, before = Migrations(tmp_path, "test_version"), titles(state.database_file)
    migration(1, "SELECT 1")
    state.open(series).close()

    migration(2, "UPDATE runs SET title = 'upgraded'", "SELECT * FROM nowhere")
    with pytest.raises(ConfigurationError, match="no such table"):
        state.open(series)
    assert titles(state.database_file) == before

    migration(2, "UPDATE runs SET title = 'upgraded'")
    state.open(series).close()

    [backup] = state.folder.glob("singular.db.format-*-0001")
    assert (titles(backup), titles(state.database_file)) == (before, [("upgraded",)])
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
