import pytest

from singular_bot.simulator import Refusal


def test_links_lead_through_every_page(github, repo, api):
    issue = github.open_issue(repo, "Busy")
    for number in range(105):
        github.comment(issue, str(number))

    first = api.get("/issues/1/comments?per_page=500")
    second = api.get(first.links["next"]["url"])

    assert len(api.get("/issues/1/comments").json()) == 30
    assert [each["body"] for each in first.json() + second.json()] == [str(number) for number in range(105)]
    assert (len(first.json()), sorted(second.links)) == (100, ["first", "prev"])


@pytest.mark.parametrize(
    ("method", "path", "field", "longest"),
    [
        ("POST", "/issues/1/comments", "body", "🙂" * 65_536),
        ("PATCH", "/pulls/1", "body", "é" * 65_536),
        ("PATCH", "/pulls/1", "title", "é" * 256),
        ("POST", "/labels", "name", "é" * 50),
    ],
    ids=["comment", "body", "title", "label"],
)
def test_text_is_refused_just_past_its_limit(api, pull, method, path, field, longest):
    assert api.request(method, path, json={field: longest + "x"}).status_code == 422
    assert api.request(method, path, json={field: longest}).json()[field] == longest


def test_a_malformed_body_is_refused(api, pull):
    assert api.post("/issues/1/comments", content=b"{").status_code == 400
    assert api.post("/issues/1/comments", content=b"[" * 100_000).status_code == 400
    assert api.post("/issues/1/comments", json={"body": 7}).status_code == 422
    assert pull.comments == []


def test_a_comment_keeps_its_history_and_one_reaction_of_a_kind(api, pull):
    path = f"/issues/comments/{api.post('/issues/1/comments', json={'body': 'Working'}).json()['id']}"
    api.patch(path, json={"body": "Done"})

    assert [api.post(f"{path}/reactions", json={"content": "eyes"}).status_code for _ in range(2)] == [201, 200]
    (comment,) = pull.comments_by("singular[bot]")
    assert (comment.history, api.get(path).json()["reactions"]["eyes"]) == (["Working", "Done"], 1)


def test_labels_ignore_letter_case(github, api, pull):
    github.label(pull, "loop:fix")

    assert api.post("/labels", json={"name": "Loop:Fix"}).json()["errors"][0]["code"] == "already_exists"
    assert [api.delete("/issues/1/labels/LOOP%3Afix").status_code for _ in range(2)] == [200, 404]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"head": "acme:topic"}, {"message": "A pull request already exists for acme:topic."}),
        ({"head": "main", "base": "topic"}, {"message": "No commits between topic and main"}),
        ({"head": "missing"}, {"field": "head", "code": "invalid"}),
        ({"base": "missing"}, {"field": "base", "code": "invalid"}),
        ({"title": " "}, {"field": "title", "code": "missing_field"}),
        ({"draft": True}, {"message": "Draft pull requests are not supported in this repository."}),
    ],
)
def test_a_pull_request_that_github_would_refuse(github, repo, api, pull, changes, error):
    github.commit(repo, "other", {"b.py": "b = 1\n"})
    repo.drafts_allowed = False

    reply = api.post("/pulls", json={"head": "other", "base": "main", "title": "Fix"} | changes)

    assert (reply.status_code, reply.json()["errors"]) == (422, [{"resource": "PullRequest", "code": "custom"} | error])
    assert repo.pulls == [pull]


def test_the_head_filter_needs_its_owner(github, repo, api, pull):
    fork = github.fork(repo)
    github.commit(fork, "topic", {"b.py": "b = 1\n"})
    github.open_pull(repo, "topic", fork=fork)

    def numbers(head):
        return [each["number"] for each in api.get("/pulls", params={"head": head}).json()]

    assert [numbers(head) for head in ("acme:topic", "outsider:topic", "anything")] == [[1], [2], [2, 1]]


@pytest.mark.parametrize(("base", "state"), [("main", "closed"), ("release", "open")])
def test_only_a_merge_into_the_default_branch_closes_the_issue(github, repo, base, state):
    named, mentioned = github.open_issue(repo, "One"), github.open_issue(repo, "Two")
    github.commit(repo, "release", {"VERSION": "2"})
    github.commit(repo, "topic", {"a.py": "a = 1\n"})

    github.merge(github.open_pull(repo, "topic", base, body="Closes #1. See #2."), squash=True)

    assert (named.state, mentioned.state, repo.read("a.py", base)) == (state, "open", "a = 1\n")


def test_a_conflict_cannot_be_merged(github, repo, pull):
    github.commit(repo, "main", {"a.py": "a = 2\n"})

    with pytest.raises(Refusal, match="not mergeable"):
        github.merge(pull)
    assert pull.state == "open"
