"""GitHub fails while a verified change is published. Waits are 1:500, so an hour takes seven seconds."""

from singular_engine.model.events import Interrupted
from tests.support.world import service  # noqa: F401

WAITING = "**Waiting for GitHub, which is unavailable.**"


def until_the_pull_request_fails(world):
    world.create()
    fault = world.github.faults.fail("POST", world.path("pulls"), times=None)
    issue = world.label_issue()
    world.wait_for(lambda: any(each.startswith(WAITING) for each in world.said(issue)))
    return issue, fault


def test_passing_refusals_after_a_paid_turn_need_nobody(world):
    world.create()
    faults = world.github.faults
    met = faults.lag_tokens(), faults.time_out_workflow_check(), faults.fail("POST", world.path("pulls"), 422)
    world.label_issue()

    run = world.settle()

    assert (run.status, run.pr_url, list(run.history.all(Interrupted))) == ("succeeded", world.url_of(world.fix), [])
    assert all(each.hits for each in met)
    fetches = [each for each in world.traffic if each.path.endswith("/info/refs") and "authorization" in each.headers]
    refused, served = ({each.headers["authorization"] for each in fetches if each.status == n} for n in (404, 200))
    assert refused == served  # so each was tried again with the same token


def test_a_pull_request_that_keeps_failing_is_given_up_and_a_retry_opens_it(world):
    issue, fault = until_the_pull_request_fails(world)

    run = world.settle()

    assert run.finalization_error == "GitHub answered 502: Server Error. Singular gave up after 35 tries."
    assert world.said(issue)[0].startswith("**Needs you: the change is verified, but was not published.**")
    fault.release()
    world.github.comment(issue, "/singular retry")
    assert (world.settle().pr_url, len(world.prompts())) == (world.url_of(world.fix), 1)


def test_a_run_whose_pull_request_keeps_failing_can_be_aborted(world):
    issue, fault = until_the_pull_request_fails(world)

    world.github.comment(issue, "/singular abort")
    world.wait_for(lambda: world.run.status == "aborted")
    world.quiet()
    fault.release()

    assert (world.settle().status, world.fixes) == ("aborted", [])


def test_closing_the_issue_ends_the_tries_to_open_its_pull_request(world):
    issue, fault = until_the_pull_request_fails(world)

    world.github.close(issue)
    run, tries = world.settle(), fault.hits
    fault.release()
    world.quiet()

    assert not run.status.active
    assert (len(world.github.traffic.matching("POST", world.path("pulls"))), world.fixes) == (tries, [])


def test_an_abort_closes_a_pull_request_that_github_opened_despite_its_error(world):
    world.create()
    faults, lookups = world.github.faults, []
    faults.lose_reply("POST", world.path("pulls"), 502)
    faults.before(
        "POST", world.path("pulls"), lambda: lookups.append(faults.fail("GET", world.path("pulls"), times=None))
    )
    issue = world.label_issue()
    world.wait_for(lambda: any(each.startswith(WAITING) for each in world.said(issue)))

    world.github.comment(issue, "/singular abort")
    world.wait_for(lambda: world.run.status == "aborted")
    lookups[0].release()

    assert (world.settle().status, world.fix.state) == ("aborted", "closed")
    assert f"GitHub had already opened pull request {world.fix.number}, so Singular closed it." in world.said(issue)[0]
