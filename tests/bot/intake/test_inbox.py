import json
import threading

import pytest
from sqlalchemy import event
from sqlmodel import col, select

from singular_bot.github.errors import NotFound, NotInstalled, RateLimited, Unavailable
from singular_bot.intake.delivery import CatchUpRow, DeliveryRow, Later, NoEffect
from singular_bot.intake.inbox import BATCH, USUAL_BODY_BYTES, Inbox
from singular_bot.intake.outcome import Outcome
from singular_bot.intake.webhook import Arrival
from singular_engine.store.database import DatabaseDownError


@pytest.fixture
def deliver(recorder):
    def store(guid, repository=1, event="repository", size=0):
        body = json.dumps({"repository": {"id": repository}}).encode().rjust(size)
        recorder.record(Arrival.read(guid, event, body)).result()

    return store


@pytest.fixture
def start(database):
    started = []

    def start_with(handler, **how):
        started.append(Inbox(database, handler, lambda: None, backoff_seconds=0.01, **how))
        started[-1].start()
        return started[-1]

    yield start_with
    for inbox in started:
        inbox.stop()


@pytest.fixture
def outcomes(github, rows):
    """Every outcome so far, once those of the named deliveries are in."""

    def so_far():
        return {row.guid: row.outcome for row in rows() if row.due_at is None}

    return lambda *guids: github.wait_for(lambda: so_far().keys() >= set(guids)) and so_far()


def done(_session):
    return Outcome("done")


def test_a_repositorys_deliveries_are_handled_in_order_and_never_again(deliver, start, outcomes, rows):
    guids, seen = [str(number) for number in range(20)], []

    def handler(delivery):
        seen.append(delivery.guid)
        return done

    for guid in guids:
        deliver(guid)
    first = start(handler)
    outcomes(*guids)
    first.stop()
    second = start(handler)
    deliver("0")
    deliver("last")
    second.wake()
    outcomes("last")

    assert seen == [*guids, "last"]
    assert {row.body for row in rows()} == {None}


def test_a_delivery_that_arrives_while_its_repository_is_busy_needs_no_second_wake(deliver, start, outcomes):
    busy, go_on = threading.Event(), threading.Event()

    def handler(delivery):
        if delivery.guid == "first":
            busy.set()
            go_on.wait()
        return NoEffect(Outcome("nothing"))

    deliver("first")
    inbox = start(handler)
    busy.wait()
    deliver("second")
    deliver("elsewhere", repository=2)
    inbox.wake()
    assert "second" not in outcomes("elsewhere")
    go_on.set()

    assert outcomes("first", "second").keys() == {"first", "second", "elsewhere"}


def test_handled_deliveries_give_their_space_back(database, deliver, start, outcomes, rows):
    def pages_in_use():
        with database.engine.connect() as connection:
            count = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
            return connection.exec_driver_sql(count).scalar()

    guids, empty = [str(number) for number in range(BATCH)], pages_in_use()
    for guid in guids:
        deliver(guid, size=11_000)
    before = [(row.number, row.guid, row.event, row.repository_id, row.received_at) for row in rows()]

    start(lambda _: NoEffect(Outcome("nothing")))
    outcomes(*guids)

    assert [(row.number, row.guid, row.event, row.repository_id, row.received_at) for row in rows()] == before
    assert pages_in_use() - empty < BATCH / 4


def test_an_effect_that_fails_half_way_leaves_nothing_behind(database, deliver, start, outcomes):
    tries = []

    def effect(session):
        tries.append(len(tries) + 1)
        session.add(CatchUpRow(app_id=tries[-1], began_at=0, reached_at=0))
        session.flush()
        if len(tries) == 1:
            raise RuntimeError
        return Outcome("done")

    deliver("one")
    start(lambda _delivery: effect)

    assert outcomes("one") == {"one": "done"}
    with database.read() as session:
        assert [bool(session.get(CatchUpRow, number)) for number in (1, 2)] == [False, True]


@pytest.mark.parametrize(("error", "failures"), [(Later(0.05), 0), (RateLimited(0.05), 0), (Unavailable("502"), 2)])
def test_a_delivery_comes_back_until_it_is_handled(deliver, start, outcomes, rows, error, failures):
    errors = [error, error]

    def handler(_delivery):
        if errors:
            raise errors.pop()
        return done

    deliver("one")
    start(handler)

    assert outcomes("one") == {"one": "done"}
    assert rows()[0].failures == failures


def test_no_delivery_holds_up_the_rest(deliver, start, outcomes, rows):
    answer = threading.Event()
    errors = {"later": Later(3600), "broken": KeyError(), "gone": NotFound("404."), "left": NotInstalled("Removed.")}

    def handler(delivery):
        if delivery.guid == "slow":
            answer.wait()
        if delivery.guid in errors:
            raise errors[delivery.guid]
        return done

    deliver("slow", repository=2)
    for guid in errors:
        deliver(guid)
    deliver("odd", event="issues")
    deliver("good")
    start(handler)

    assert outcomes("good", "gone") == {
        "gone": "given up: 404.",
        "left": "ignored: Removed.",
        "odd": "ignored: the payload is not understood at issue",
        "good": "done",
    }
    assert [row.outcome for row in rows() if row.guid == "broken"] == ["failing: KeyError"]
    states = ["waiting", "waiting", "failing", "given up", "no access", "ignored", "handled"]
    assert [row.state for row in rows()] == states
    answer.set()
    assert outcomes("slow")["slow"] == "done"


def test_a_delivery_that_a_new_leader_has_handled_is_not_acted_on_again(deliver, start, outcomes):
    frozen, thaw, effects = threading.Event(), threading.Event(), []

    def slow(delivery):
        frozen.set()
        thaw.wait()
        return lambda _session: effects.append(delivery.guid) or Outcome("late")

    deliver("one")
    old = start(slow)
    frozen.wait()
    new = start(lambda _delivery: done)
    outcomes("one")
    new.stop()
    deliver("two")
    thaw.set()
    old.wake()

    assert (outcomes("two"), effects) == ({"one": "done", "two": "late"}, ["two"])


@pytest.mark.parametrize("in_burst", [False, True])
def test_deliveries_that_change_nothing_share_their_commits(database, deliver, start, outcomes, rows, in_burst):
    guids, seen, commits = [str(number) for number in range(BATCH + 20)], [], []
    for guid in guids:
        deliver(guid)
    event.listen(database.engine, "commit", commits.append)
    start(lambda delivery: seen.append(delivery.guid) or NoEffect(Outcome(delivery.guid)), in_burst=lambda: in_burst)

    assert outcomes(*guids) == {guid: guid for guid in guids}
    assert (seen, {row.body for row in rows()}) == (guids, {None})
    assert len(commits) <= 4


def test_no_effect_is_committed_while_an_earlier_delivery_could_come_again(deliver, start, outcomes):
    def name_the_pending(session):
        return Outcome(str(session.exec(select(DeliveryRow.guid).where(col(DeliveryRow.due_at).is_not(None))).all()))

    deliver("idle")
    deliver("acting")
    start(lambda delivery: NoEffect(Outcome("ignored")) if delivery.guid == "idle" else name_the_pending)

    assert outcomes("acting") == {"idle": "ignored", "acting": "[]"}


def test_a_delivery_keeps_its_place_through_an_outage_of_the_database(deliver, start, outcomes):
    seen = []

    def handler(delivery):
        seen.append(delivery.guid)
        if len(seen) == 1:
            raise DatabaseDownError("Away.")
        return done

    deliver("one")
    deliver("two")
    start(handler)
    outcomes("one", "two")

    assert seen == ["one", "one", "two"]


def test_a_slow_repository_with_a_long_queue_holds_up_no_other(deliver, start, outcomes):
    answer = threading.Event()
    for number in range(BATCH + 1):
        deliver(f"slow {number}")
    deliver("large", repository=2, size=USUAL_BODY_BYTES + 1)
    start(lambda delivery: (delivery.guid == "large" or answer.wait()) and NoEffect(Outcome("read")))

    assert outcomes("large") == {"large": "read"}
    answer.set()
