"""Requests to GitHub follow commits, not jobs. Every request counts here, even one that is answered with 304."""

import json
from types import SimpleNamespace

import pytest

from singular_bot.triggers.ci.coalescing import FREE_READS, NEXT_STAGE_SECONDS, STAGED_READS, CheckResult, CommitChecks
from singular_bot.triggers.decisions.checks import Interest

JOBS = 250


def requests(github):
    return sum(each.origin == "api" for each in github.traffic)


def start_jobs(github, repo, count=JOBS, **where):
    return [github.start_job(repo, f"test ({number})", **where) for number in range(count)]


@pytest.mark.parametrize(("failing", "one_by_one"), [({0}, True), ({100}, False), (set(range(JOBS)), True)])
def test_a_commit_with_many_jobs_starts_its_run_at_the_last_one(inline_bot, github, repo, failing, one_by_one):
    for number, job in enumerate(start_jobs(github, repo)):
        assert inline_bot.runs == []
        github.finish_job(job, "failure" if number in failing else "success")
        if one_by_one:
            inline_bot.deliver_events()
            inline_bot.postponed.clear()  # the inline bot would poll at once

    assert len(inline_bot.deliver_events()) == 1
    assert requests(github) < 60


def test_jobs_that_are_listed_only_after_the_run_has_started_cost_nothing(inline_bot, github, repo):
    github.fail_job(repo)
    inline_bot.deliver_events()
    before = requests(github)

    for number in range(20):
        github.pass_job(repo, f"later ({number})")
    inline_bot.deliver_events()

    assert (requests(github), inline_bot.postponed) == (before, [])


def test_the_failed_job_passing_withdraws_the_run_while_others_still_run(inline_bot, github, repo):
    github.fail_job(repo, "test")
    inline_bot.deliver_events()
    github.commit(repo, "main", {"a": "1"})
    fixed, others = github.start_job(repo, "test"), start_jobs(github, repo, 20)
    for job in others[:-1]:
        github.finish_job(job)
    assert not inline_bot.deliver_events()[0].history.aborting

    github.finish_job(fixed)

    assert inline_bot.deliver_events()[0].history.aborting


def test_another_commits_jobs_are_postponed_together_while_the_default_branch_fails(inline_bot, github, repo):
    github.fail_job(repo)
    inline_bot.deliver_events()
    other, before = github.commit(repo, "topic", {"a": "1"}), requests(github)

    for job in start_jobs(github, repo, 30, ref=other):
        github.finish_job(job)
    inline_bot.deliver_events()
    github.wait_for(lambda: inline_bot.deliver_events() and not inline_bot.postponed)

    assert requests(github) - before <= FREE_READS + 10


def test_with_repairs_off_no_pull_requests_are_listed(inline_bot, github, repo):
    github.commit(repo, "main", {"singular.config.json": json.dumps({"autorepair": "off"})})
    github.commit(repo, "topic", {"a": "1"})
    github.fail_job(github.open_pull(repo, "topic"))

    assert inline_bot.deliver_events() == []
    assert github.traffic.matching("GET", "*/pulls*") == []


def in_stages(running):
    """A commit's checks after several reads, the last at the time 1000."""
    checks = CommitChecks()
    checks.note_read(SimpleNamespace(running={running.id: running.name}, failing=set(), checks=[]), now=1000)
    for number in range(STAGED_READS):
        checks.note_decision(f"earlier {number}", running, None, now=1000)
    return checks


def test_a_job_that_ends_just_before_the_next_is_created_costs_no_read():
    one, two = (CheckResult("sha", id, f"job {id}", "success", failed=False) for id in (1, 2))
    checks, interest = in_stages(one), Interest(polled=True)

    assert checks.coalesce("one", one, interest, now=1001).wait_seconds == NEXT_STAGE_SECONDS
    checks.note_start(2)
    checks.note_start(1)  # it is late
    assert checks.coalesce("one", one, interest, now=1006).wait_seconds == NEXT_STAGE_SECONDS
    assert checks.coalesce("two", two, interest, now=1010).wait_seconds == NEXT_STAGE_SECONDS
    assert checks.coalesce("two", two, interest, now=1015) is None


def test_a_job_that_never_ends_delays_the_read_of_the_others_by_a_minute():
    test, interest = CheckResult("sha", 1, "test", "success", failed=False), Interest(watched=True)
    checks = in_stages(test)
    checks.note_start(2)  # a deploy that waits for approval

    assert [checks.coalesce("test", test, interest, now).wait_seconds for now in (1001, 1060)] == [5, 5]
    assert checks.coalesce("test", test, interest, now=1062) is None


def test_a_job_that_never_ends_does_not_hide_the_last_result_after_another_read():
    lint, test, docs = (CheckResult("sha", id, name, "success", False) for id, name in enumerate(("a", "test", "b"), 1))
    checks, interest = in_stages(lint), Interest(jobs=(frozenset({"test"}),), watched=True)
    for each in (test, docs):
        checks.note_start(each.id)
    assert checks.coalesce("lint", lint, interest, now=1001).wait_seconds == NEXT_STAGE_SECONDS
    assert checks.coalesce("test", test, interest, now=1002) is None
    read = SimpleNamespace(running={docs.id: docs.name}, failing=set(), failed=False, checks=[])
    checks.note_read(read, now=1002)
    checks.note_decision("test", test, read, now=1002)
    checks.note_start(4)

    assert checks.coalesce("docs", docs, interest, now=1004).wait_seconds == NEXT_STAGE_SECONDS
    assert checks.coalesce("docs", docs, interest, now=1070) is None


def test_a_check_that_fails_passes_and_fails_again_starts_a_run(inline_bot, github, repo):
    slow, check = github.start_job(repo, "slow"), github.report_check(repo, "e2e", "failure")
    inline_bot.deliver_events()
    github.conclude(check, "success")
    inline_bot.deliver_events()
    github.finish_job(slow)
    assert inline_bot.deliver_events() == []
    github.wait_for(lambda: not (inline_bot.deliver_events() or inline_bot.postponed))

    github.conclude(check, "failure")

    assert len(github.wait_for(inline_bot.deliver_events)) == 1


@pytest.mark.parametrize("polled_by_itself", [False, True])
def test_a_check_that_fails_again_after_a_rerun_is_read_again(polled_by_itself):
    failed, interest = CheckResult("sha", 1, "e2e", "failure", failed=True), Interest()
    checks = in_stages(failed)
    listed = SimpleNamespace(id=1, conclusion="failure", finished=True, failed=True)
    checks.note_decision("first", failed, SimpleNamespace(failed=True, checks=[listed]), now=1001)
    if polled_by_itself:
        assert checks.coalesce("first", failed, None, now=1002) is None
    checks.note_read(SimpleNamespace(running={1: "e2e"}, failing=set(), checks=[]), now=1002)

    assert checks.coalesce("second", failed, interest, now=1010).wait_seconds == NEXT_STAGE_SECONDS
    assert checks.coalesce("second", failed, interest, now=1015) is None
