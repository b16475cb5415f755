"""Requests to GitHub follow commits, not jobs: from the first finished job to the pull request."""

import time
from collections import Counter

import pytest


def test_the_repair_of_a_commit_with_250_jobs_takes_under_60_requests(world):
    repo, github = world.create(), world.github
    failing, *others = [github.start_job(repo, f"test ({number})") for number in range(250)]

    github.finish_job(failing, "failure", log="wrong answer\n##[error]Process completed with exit code 1.\n")
    for job in others:
        github.finish_job(job)
    run = world.settle()

    assert (run.status, run.pr_url) == ("succeeded", world.url_of(world.fix))
    requests = Counter(f"{each.method} {each.path}" for each in world.traffic if each.origin == "api")
    assert requests.total() < 60, requests


@pytest.mark.parametrize("at_once", [1, 4])
def test_so_does_one_whose_jobs_are_created_as_others_end(world, at_once):
    repo, github = world.create(), world.github
    earlier = len(world.traffic)
    failing, *running = [github.start_job(repo, f"first ({number})") for number in range(at_once + 1)]

    github.finish_job(failing, "failure", log="wrong answer\n##[error]Process completed with exit code 1.\n")
    for number in range(249 - at_once):
        github.drain()
        running.append(github.start_job(repo, f"later ({number})"))
        github.finish_job(running.pop(0))
        time.sleep(0.01)  # the pace of the jobs, so that their events are not handled in one batch
    assert world.repo.pulls == []
    for job in running:
        github.finish_job(job)
    run = world.settle()

    assert (run.status, run.pr_url) == ("succeeded", world.url_of(world.fix))
    requests = Counter(f"{each.method} {each.path}" for each in world.traffic[earlier:] if each.origin == "api")
    assert requests.total() < 60, requests
