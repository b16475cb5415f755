import pytest

NOTE = {"path": "a.py", "start_line": 1, "end_line": 1, "annotation_level": "failure", "message": "Wrong"}
BUTTON = {"label": "Retry", "identifier": "retry", "description": "Try again"}
OUTPUT = {"title": "Failed", "summary": "It failed"}


def create(api, repo, **fields):
    return api.post("/check-runs", json={"name": "Singular", "head_sha": repo.head()} | fields)


def test_a_check_run_past_any_limit_is_refused(repo, api):
    wrong = [
        {"status": "completed"},
        {"conclusion": "stale"},
        {"head_sha": "1" * 40},
        {"output": {"title": "No summary"}},
        {"output": OUTPUT | {"summary": "é" * 32_768}},
        {"output": OUTPUT | {"text": "é" * 32_768}},
        {"output": OUTPUT | {"annotations": [NOTE] * 51}},
        {"output": OUTPUT | {"annotations": [NOTE | {"end_line": 2, "start_column": 1}]}},
        {"actions": [BUTTON] * 4},
        {"actions": [BUTTON | {"description": "x" * 41}]},
    ]
    fullest = {"summary": "x" * 65_535, "text": "x" * 65_535, "annotations": [NOTE] * 50}

    assert [create(api, repo, **fields).status_code for fields in wrong] == [422] * len(wrong)
    assert repo.check_runs == []
    assert create(api, repo, output=OUTPUT | fullest, actions=[BUTTON] * 3).status_code == 201


def test_a_repeated_update_repeats_its_annotations(repo, api):
    output = OUTPUT | {"annotations": [NOTE]}

    updated = api.patch(f"/check-runs/{create(api, repo, output=output).json()['id']}", json={"output": output})

    assert updated.json()["output"]["annotations_count"] == 2


def test_a_button_shows_only_once_the_run_is_complete(github, repo, api):
    create(api, repo, actions=[BUTTON])
    (check,) = repo.check_runs

    with pytest.raises(LookupError, match="shows no button"):
        github.press(check, "retry")
    api.patch(f"/check-runs/{check.id}", json={"conclusion": "failure"})
    github.press(check, "retry")
    github.drain()
    assert github.deliveries[-1].payload["requested_action"] == {"identifier": "retry"}


def test_another_apps_run_cannot_be_changed(github, repo, api):
    check = github.report_check(repo, "lint")

    assert api.patch(f"/check-runs/{check.id}", json={"conclusion": "success"}).status_code == 403
    assert check.conclusion == "failure"


def test_a_rerun_hides_the_earlier_job_unless_all_are_asked_for(github, repo, api):
    github.finish_job(github.rerun(github.fail_job(repo)))

    def conclusions(**query):
        return [run["conclusion"] for run in api.get("/commits/main/check-runs", params=query).json()["check_runs"]]

    assert (conclusions(), conclusions(filter="all")) == (["success"], ["success", "failure"])


def test_the_latest_status_of_each_context_counts(github, repo, api):
    states = [api.get("/commits/main/status").json()["state"]]
    for state in ("error", "success"):
        github.set_status(repo, "ci", state)
        states.append(api.get("/commits/main/status").json()["state"])

    assert states == ["pending", "failure", "success"]


def test_a_log_is_behind_a_short_lived_link_that_takes_no_token(github, repo, api, connect):
    job, anyone = github.start_job(repo), connect(github)
    path = f"/actions/jobs/{job.id}/logs"
    assert api.get(path).status_code == 404
    github.finish_job(job, "failure", log=b"\xef\xbb\xbfBroken \xff")

    link = api.get(path).headers["location"]

    assert anyone.get(link).content == b"\xef\xbb\xbfBroken \xff"
    assert api.get(link).status_code == 401
    github.clock_skew, job.log_expired = 60, True
    assert (anyone.get(link).status_code, api.get(path).status_code) == (403, 410)


def test_a_forks_check_names_no_pull_request_or_branch(github, repo, api):
    fork = github.fork(repo)
    sha = github.commit(fork, "main", {"a.py": "a = 1\n"})
    job = github.fail_job(github.open_pull(repo, "main", fork=fork))
    github.drain()

    check = next(each for each in github.deliveries if each.name == "check_run.completed").payload["check_run"]
    run = api.get(f"/actions/runs/{job.run.id}").json()

    assert (check["pull_requests"], check["check_suite"]["head_branch"]) == ([], None)
    assert api.get(f"/commits/{sha}/pulls").json() == []
    assert (run["head_branch"], run["head_repository"]["full_name"]) == ("main", "outsider/widgets")


def test_a_new_run_of_a_workflow_leaves_the_old_failure_listed(github, repo, api):
    old = github.fail_job(repo)
    github.start_workflow(repo)
    new, nightly = github.pass_job(repo), github.fail_job(repo, event="schedule")
    github.pass_job(repo, ref=github.commit(repo, "topic", {"a": "1"}))

    checks = api.get("/commits/main/check-runs").json()["check_runs"]
    runs = api.get("/actions/runs", params={"head_sha": repo.head()}).json()["workflow_runs"]

    assert [each["id"] for each in checks] == [nightly.id, new.id, old.id]
    assert [each["check_suite"]["id"] for each in checks] == [each["check_suite_id"] for each in runs]
    assert [each["event"] for each in runs] == ["schedule", "push", "push"]
