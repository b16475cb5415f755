"""Invariants that must hold wherever the server is killed."""

from collections import Counter, defaultdict

import pytest
from sqlmodel import func, select

from singular_engine.model.agent import Fault
from singular_engine.model.events import Interrupted
from singular_engine.store import ledger
from singular_engine.store.tables import SpendRow
from tests.scenarios.crash.boundaries import task_name
from tests.support import leftovers


def assert_no_duplicates(world, scenario):
    """Holds at every instant, so that a failure comes right after the kill that caused it."""
    assert len(world.runs) <= 1
    assert len(world.fixes) <= 1
    allowed = max(scenario.comments, 1)
    assert [each.number for each in world.repo.numbered.values() if len(world.said(each)) > allowed] == []
    assert [key for key, count in Counter(each.external_id for each in _checks(world)).items() if count > 1] == []
    assert _turns(world) - Counter(scenario.turns) == {}, "a turn was repeated"


def assert_succeeded(world, scenario, source):
    assert_no_duplicates(world, scenario)
    run = world.run
    assert (run.status, run.finalization_error) == (scenario.status, None), run.finalization_error or run.message
    scenario.assert_published(world, scenario, source)
    assert [check.conclusion for check in _checks(world)] == scenario.checks
    assert _turns(world) == scenario.turns
    with world.service.database.read() as session:
        spent = session.exec(select(func.sum(SpendRow.usd)).where(SpendRow.repo_key == run.repo.key)).one()
    assert [run.cost_usd, spent or 0] == pytest.approx([scenario.cost_usd] * 2)
    assert [
        each.message for _, each in entries(world) if isinstance(each, Interrupted) and not _is_expected(each)
    ] == []
    leftovers.assert_none(world)


def assert_pull_opened(world, scenario, source):
    run, fix = world.run, world.fix
    assert run.pr_url == world.url_of(fix)
    assert world.repo.tree(fix.head) == run.receipt.tree_sha
    assert [branch for branch in world.repo.branches if branch.startswith("singular/")] == [fix.head]
    if scenario.comments:
        [status] = world.said(source)
        assert status.startswith("**Verified") and f"the change is in #{fix.number}" in status
    assert fix.comments == []


def entries(world):
    run_id = world.run.id
    with world.service.database.read() as session:
        return ledger.entries(session, run_id)


def steps(world):
    """Each task's attempts that had a result, in order. Trains are left out, since their number varies."""
    found = defaultdict(list)
    for task, event in entries(world):
        if event.attempt and not isinstance(event, Interrupted) and task_name(task) != "MERGE":
            found[task_name(task)].append((event.kind, getattr(event, "purpose", None)))
    return found


def _is_expected(fault):
    """A push that the suite cut, or another task's job that the server was launching as it died."""
    return fault.step == "publish" or (fault.fault is Fault.LOST and not fault.cost_usd)


def _checks(world):
    return [each for each in world.repo.check_runs if each.name.startswith("Singular")]


def _turns(world):
    """As the scripted agent counted them, whatever the ledger says."""
    prompts = (
        path for run in world.runs for path in world.service.home.glob(f"work/*/runs/{run.id}/*/homes/*/prompt-*")
    )
    return Counter(f"{task_name(path.parents[2].name)} {path.parent.name}" for path in prompts)
