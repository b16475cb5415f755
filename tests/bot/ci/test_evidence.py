"""What a run is told of a failure."""

import tracemalloc

import pytest

from singular_bot.ci.failure import describe_failure
from singular_bot.ci.logs import LONGEST_LINE, log_excerpt
from singular_bot.simulator import Annotation

STAMP = b"2026-01-28T18:10:19.4236771Z "
TOKEN = "ghs_1234_eyJhbGciOiJSUzI1NiJ9.eyJpc3MiOiJ3aWRnZXRzIn0.c2lnbmF0dXJlLXZhbHVl"


@pytest.fixture
def describe(repo, repository):
    def run(secrets=()):
        sha = repo.head("main")
        checks, statuses = repository.check_runs(sha), repository.statuses(sha)
        return describe_failure(repository, checks, statuses, repository.files(sha), secrets)

    return run


def in_chunks(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


def test_every_kind_of_ci_is_described_and_only_failures_are(github, repo, describe):
    note = Annotation(path="a.py", start_line=3, end_line=3, annotation_level="failure", message="Unused import")
    github.fail_job(repo, "lint", log=b"\xef\xbb\xbf" + STAMP + b"\x1b[31mF401\x1b[0m \xff\r\n", annotations=[note])
    github.pass_job(repo, "docs")
    github.report_check(repo, "build", title="2 errors", summary="Password hunter2-hunter2")
    github.set_status(repo, "jenkins", "error", description="Build 7 broke")

    failure = describe(secrets=["hunter2-hunter2"])

    assert failure.jobs == ("lint", "build", "jenkins")
    assert failure.excerpt == (
        "== jenkins ==\nBuild 7 broke\n\n"
        "== lint ==\na.py:3: failure: Unused import\nF401 \ufffd\n\n"
        "== build ==\n2 errors\nPassword [redacted]"
    )
    assert failure.uncovered[-1] == (
        "The gate does not cover the failed job `jenkins`, because it does not run on GitHub Actions."
    )


def test_an_expired_log_is_said_to_be_missing(github, repo, describe):
    github.fail_job(repo, "test").log_expired = True

    assert describe().excerpt == (
        "== test ==\nThe log is missing. GitHub no longer has it. Reproduce the failure locally."
    )


@pytest.mark.parametrize(("faults", "said"), [(1, "error: boom"), (None, "GitHub's storage answered 503.")])
def test_a_download_is_tried_twice(github, repo, describe, faults, said):
    github.fail_job(repo, "test", log=b"error: boom")
    github.faults.fail("GET", "/job-logs.txt", 503, times=faults)

    assert said in describe().excerpt


def test_an_app_that_may_not_read_actions_says_so(github, repo, describe):
    github.fail_job(repo, "test")
    github.change_grant(repo, actions=None)

    failure = describe()

    assert "The log is missing. GitHub answered 403" in failure.excerpt
    assert "its steps could not be read" in failure.uncovered[0]


def test_many_noisy_jobs_share_one_bound(github, repo, describe):
    for number in range(6):
        log = "".join(f"FAILED tests/test_{number}.py::test_{line} - 壊れた\n" for line in range(2000))
        github.fail_job(repo, f"job {number}", log=log.encode())

    excerpt = describe().excerpt

    assert 10_000 < len(excerpt.encode()) < 16_000
    assert all(f"test_{number}.py::test_0 " in excerpt for number in range(4))


@pytest.mark.parametrize("ending", [b"\n", b" "], ids=["lines", "one line"])
def test_a_40_mb_log_is_never_held_whole(ending):
    noise = (STAMP + b"ok " * 1000 + ending) * 85
    failure = b"\n" + STAMP + b"\x1b[31mE   assert 1 == 2 \xff\n" + STAMP + b"##[error]Exit code 1.\n"
    chunks = [noise] * 82 + [failure] + [noise] * 82
    assert sum(map(len, chunks)) > 40 * 2**20

    tracemalloc.start()
    try:
        excerpt = log_excerpt(chunks, 12_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert "E   assert 1 == 2" in excerpt
    assert peak < 20 * 2**20


@pytest.mark.parametrize("size", [1, 7, 50, 10_000])
def test_no_chunk_boundary_lets_a_secret_through(github, size):
    key = github.app.private_key
    log = b"".join(STAMP + line.encode() + b"\n" for line in [f"error: \x1b[1m{TOKEN} é", *key.splitlines()])

    excerpt = log_excerpt(in_chunks(log, size), 12_000)

    assert excerpt.startswith("error: [redacted] é\n")
    assert not any(line in excerpt for line in key.splitlines()[1:-1])


def test_a_secret_across_the_cut_of_an_endless_line_leaves_no_piece():
    log = b"error: " + b"x " * (LONGEST_LINE // 2 - 10) + TOKEN.encode() + b" y" * LONGEST_LINE + b"\nnext"

    excerpt = log_excerpt(in_chunks(log, 4096), 12_000)

    assert excerpt.endswith("x […]\nnext")
