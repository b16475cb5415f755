"""`kill -9` of the server loses nothing and repeats nothing. pytest tries a sample, and `script/crash-suite` all."""

import os
import random
from contextlib import closing
from functools import cache, partial
from typing import get_args

import pytest

from singular_engine.model.step_requests import Purpose, StepRequest
from singular_engine.sandbox.spool import Spool
from tests.scenarios.crash import invariants
from tests.scenarios.crash.crashing import CrashingWorld
from tests.scenarios.crash.scenarios import SCENARIOS
from tests.support.breakpoints import Breakpoints
from tests.support.world import Service

SEED = os.environ["CRASH_SEED"]  # tests/conftest.py picks a new one for each run, unless it is given
ONLY = os.environ.get("CRASH_ONLY")  # every boundary whose name and moment hold this text; unset for a sample
SAMPLED = 0.07  # of the boundaries
PASSES = 3  # a boundary has this many moments at most, and a run passes it once

pytestmark = pytest.mark.timeout(300 if ONLY is None else 3600)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Plays a scenario on one server, kills the server where `pick` says, and checks the invariants."""
    with closing(Breakpoints(tmp_path_factory.mktemp("breakpoints"))) as breakpoints:
        env = breakpoints.env | {"SINGULAR_CATCH_UP_SECONDS": "3600"}  # one look, at each start
        with Service(tmp_path_factory.mktemp("service"), env) as service:

            def play_once(name, pick=lambda _boundary: None):
                scenario = SCENARIOS[name]
                world = CrashingWorld(
                    service, breakpoints, pick, partial(invariants.assert_no_duplicates, scenario=scenario)
                )
                with world.explaining_failure(SEED):
                    invariants.assert_succeeded(world, scenario, scenario.play(world))
                return world

            yield play_once


@pytest.fixture(scope="module")
def first_pass(play):
    """Plays each scenario once, to find its boundaries. When only a sample is wanted, this pass makes the kills."""

    def sampled(name, boundary):
        chance = random.Random(f"{SEED} {name} {boundary.name}")
        # So that no seed gives an empty sample, or misses a write that cannot be taken back if it is sent twice.
        always = (name == "label" and "git-receive-pack" in boundary.name) or "rerun-failed-jobs" in boundary.name
        always = always or "POST pulls/N/reviews" in boundary.name
        return chance.choice(boundary.moments) if ONLY is None and (always or chance.random() < SAMPLED) else None

    return cache(lambda name: play(name, partial(sampled, name)))


def report(world, record_property):
    print(*world.kills, sep="\n")
    record_property("kills", len(world.kills))


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_attempt_and_write_of_a_run_is_a_boundary_and_a_sample_is_survived(name, first_pass, record_property):
    world = first_pass(name)
    report(world, record_property)

    # A gate whose pass another task has supplied starts no process, so nothing outside the server sees it.
    events = [each for _, each in invariants.entries(world) if each.kind != "gate" or not each.run_by]
    attempts = {event.attempt for event in events if event.attempt and event.kind != "fault"}
    unstarted = (
        each for each in world.service.home.glob("work/*/runs/*/*/attempts/prepare-*") if not Spool(each).started
    )
    attempts -= {each.name for each in unstarted if name == "planned"}  # likewise, if another task has fetched its code
    assert attempts - {instance for _, instance in world.reached} == set()
    comments = ["POST issues/N/comments"] if SCENARIOS[name].comments else []
    for write in ("access_tokens", *comments, *SCENARIOS[name].writes, "POST check-runs"):
        assert any(write in boundary for boundary, _ in world.reached), write


def test_the_writes_of_the_wait_for_ci_are_boundaries(first_pass):
    reached = {name for name, _ in first_pass("ci-gate").reached}

    assert {"POST actions/runs/N/rerun-failed-jobs", "POST /graphql", "PATCH check-runs/N Verified"} <= reached


def test_the_scenarios_make_every_kind_of_attempt(first_pass):
    worlds = [first_pass(name) for name in SCENARIOS]
    made = {
        word
        for world in worlds
        for name, _ in world.reached
        if ", at" in name and not name.startswith("POST ")  # a comment may have these words too
        for word in name.split(",")[0].split()[1:]
    }

    assert {request.model_fields["step"].default for request in get_args(get_args(StepRequest)[0])} | {*Purpose} == made
    assert ONLY is not None or any(world.kills for world in worlds), "this seed's sample is empty"


if ONLY is not None:

    @pytest.mark.parametrize("turn", range(PASSES))
    @pytest.mark.parametrize("name", [*reversed(SCENARIOS)])
    def test_every_boundary(name, turn, play, first_pass, record_property):
        def pick(boundary):
            """The seed decides which of a boundary's moments each pass gets."""
            moments = [*boundary.moments, *[None] * (PASSES - len(boundary.moments))]
            random.Random(f"{SEED} {boundary.name}").shuffle(moments)
            return moments[turn] if ONLY in f"{boundary.name}: {moments[turn]}" else None

        undisturbed = first_pass(name)
        wanted = {(each, pick(each)) for each in undisturbed.reached.values() if pick(each)}
        if not wanted:
            pytest.skip("No boundary of this pass matches.")

        world = play(name, pick)
        report(world, record_property)

        assert wanted - {(kill.boundary, kill.moment) for kill in world.kills} == set(), "the run never got there"
        assert invariants.steps(world) == invariants.steps(undisturbed)
