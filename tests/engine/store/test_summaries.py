"""What lists show is kept beside the ledger, and an upgrade computes it for the runs that were there before."""

from contextlib import closing

from sqlmodel import select

from singular_engine import control
from singular_engine.model.events import Delivered, Retried, Stopped
from singular_engine.model.run import Status
from singular_engine.store import ledger, results, search
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import LedgerRow
from tests.support import ledgers

URL = "https://github.example/acme/widgets/pull/1"
UNPUBLISHED = Stopped(status=Status.SUCCEEDED, message="Verified.", finalization_error="Refused.")
STORIES = {
    "stranded": (ledgers.made("a", cost_usd=2), Retried(by="me"), ledgers.made("b", cost_usd=1), UNPUBLISHED),
    "republished": (
        ledgers.made("a", cost_usd=2),
        UNPUBLISHED,
        Retried(by="me", republish=True),
        Delivered(pr_url=URL),
    ),
}
AS_BEFORE = (
    *(f"DROP INDEX ix_runs_{name}" for name in ("stranded", "by_status", "by_kind", "by_repo", "by_day")),
    *(f"DROP INDEX ix_runs_{name}" for name in ("by_update", "unpublished")),
    *(f"ALTER TABLE runs DROP {name}" for name in ("keywords", "dismissed_by", "dismissed_at", "replaced_by")),
    *(f"ALTER TABLE runs DROP {name}" for name in ("stranded", "budget_usd", "pr_url", "finalization_error")),
    "DROP TABLE timings",
    "DROP TABLE images",
    "DROP TABLE flakes",
    "DROP TABLE results",
    "UPDATE engine_version SET version_num = '0002'",
)


def summaries(database):
    with database.read() as session:
        lines = search.lines(session, search.newest(session, search.Filter(), (), 10))
    return {line.id: (line.budget_usd, line.pr_url, line.finalization_error, line.unpublished) for line in lines}


def test_summaries_follow_the_ledger_and_an_upgrade_finds_the_same(tmp_path):
    state, expected = (
        StateFolder.of_app(tmp_path),
        {"stranded": (7, None, "Refused.", True), "republished": (5, URL, None, False)},
    )
    with closing(state.open()) as database:
        with database.write() as session:
            for run_id, story in STORIES.items():
                control.start(session, run_id, ledgers.spec(max_cost_usd=5), "me")
                for event in story:
                    ledger.append(session, ledger.run_row(session, run_id), event)
        assert summaries(database) == expected
        with database.write() as session:
            for row in session.exec(select(LedgerRow)):  # that release stored every field
                row.event = ledger.parse(row.event).model_dump(mode="json")
            session.flush()
            for statement in AS_BEFORE:
                session.connection().exec_driver_sql(statement)

    with closing(state.open()) as upgraded:
        assert summaries(upgraded) == expected
        with upgraded.read() as session:
            [loop] = results.by_loop(session)
            found = search.lines(session, search.newest(session, search.Filter(text="#1"), (), 10))
    assert (loop.runs, loop.usd, loop.opened) == (2, 5, 1)
    assert [line.id for line in found] == ["republished"]
