"""Which task gets which host's next slot."""

from contextlib import closing

import pytest
from sqlmodel import select

from singular_engine import control, runs
from singular_engine.config.settings import Settings
from singular_engine.host.dispatch import Dispatcher, next_wake
from singular_engine.host.recovery import record_outcome
from singular_engine.model.events import Blocked
from singular_engine.model.run import Reason, Repo
from singular_engine.steps.context import AttemptOutcome
from singular_engine.store import hosts
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import AttemptRow, HostRow
from tests.support.ledgers import spec


@pytest.fixture
def session(tmp_path):
    with closing(StateFolder.of_app(tmp_path).open()) as database, database.write() as writing:
        yield writing


def dispatch(session, first=None):
    return {each.run_id: each.host for each in Dispatcher(session, Settings(), None, ()).run(first).started}


def start(session, *run_ids):
    """A run's first letter is its repository."""
    for run_id in run_ids:
        control.start(session, run_id, spec().model_copy(update={"repo": Repo(key=run_id[0], name="a/b")}), "someone")
    return dispatch(session)


def stop(session, run_id):
    attempt = session.exec(select(AttemptRow).where(AttemptRow.run_id == run_id)).one()
    return dispatch(
        session,
        record_outcome(session, attempt.id, AttemptOutcome(Blocked(reason=Reason.INFRASTRUCTURE, message="No."))),
    )


def test_repositories_take_turns_at_one_slot(session):
    session.add(HostRow(id="one", presence="up", slots=1))
    order = list(start(session, "a1", "a2", "a3", "a4", "b1", "b2", "c1"))

    while started := stop(session, order[-1]):
        order += started

    assert order == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_a_free_slot_goes_to_the_repository_that_holds_fewest(session):
    session.add(HostRow(id="one", presence="up", slots=4))
    start(session, "a1", "a2", "a3", "b1", "a4", "b2")

    assert stop(session, "a1") == {"b2": "one"}


def test_new_tasks_spread_over_the_hosts_that_can_take_them(session):
    unfit = ({"presence": "silent"}, {"presence": "stopped"}, {"draining": True}, {"disk_full": True})
    session.add_all(HostRow(**{"id": str(each), "presence": "up", "slots": 9} | each) for each in unfit)
    session.add_all([HostRow(id="large", presence="up", slots=4), HostRow(id="small", presence="up", slots=2)])

    assert sorted(start(session, "a1", "a2", "a3").values()) == ["large", "large", "small"]


@pytest.mark.parametrize(
    ("change", "goes_to", "says"),
    [
        ({}, "home", "Fetching"),
        ({"slots": 0}, None, "Waiting for a free slot"),
        ({"presence": "silent"}, None, "Waiting for the host that has the worktree"),
        ({"disk_full": True}, None, "the host's disk is full"),
        ({"presence": "lost"}, "other", "Fetching"),
        ({"draining": True}, "other", "Fetching"),
    ],
)
def test_a_task_stays_with_its_worktree_until_that_host_is_lost_or_drained(session, change, goes_to, says):
    session.add(home := HostRow(id="home", presence="up", slots=1))
    start(session, "a1")
    stop(session, "a1")
    session.add(HostRow(id="other", presence="up", slots=9))
    home.sqlmodel_update(change)

    control.retry(session, "a1", "someone")

    assert dispatch(session).get("a1") == goes_to
    run = runs.load(session, "a1")
    assert says in run.message
    assert [each.kind for each in run.history].count("move") == (goes_to == "other")
    hosts.wake_queue(session)
    assert dispatch(session) == {}


def test_a_change_of_hosts_wakes_only_the_queued_tasks_whose_reason_has_changed(session):
    session.add_all((HostRow(id="one", presence="up", slots=1), HostRow(id="two", presence="up", slots=1)))
    for run_id in ("a1", "a2", "a3"):
        start(session, run_id)
    assert "free slot" in runs.load(session, "a3").message

    hosts.drain(session, "one", True)
    assert next_wake(session) is None
    hosts.drain(session, "two", True)

    assert dispatch(session) == {}
    assert "each is drained or gone" in runs.load(session, "a3").message
