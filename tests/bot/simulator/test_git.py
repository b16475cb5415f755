import random

import pytest

from singular_bot.simulator import Executable, Symlink

WORKFLOW = ".github/workflows/ci.yml"


def test_files_of_every_kind_reach_a_clone(github, repo, checkout):
    files = {'é "x".bin': b"\0\xff", "run": Executable("exit\n"), "link": Symlink("run"), "README.md": None}
    github.commit(repo, "main", files)

    checkout.git("pull")

    assert (checkout.folder / 'é "x".bin').read_bytes() == b"\0\xff"
    assert (checkout.folder / "link").readlink().name == "run"
    assert (checkout.folder / "run").stat().st_mode & 0o100
    assert sorted(repo.files()) == ["link", "run", 'é "x".bin']


def test_a_push_too_large_for_gits_buffer_arrives(repo, checkout):
    sha = checkout.commit("big.txt", random.Random(1).randbytes(1_200_000).hex())

    assert checkout.push("HEAD:refs/heads/big").returncode == 0
    assert repo.head("big") == sha


def test_git_needs_a_live_token_with_the_right_permission(github, repo, checkout):
    checkout.commit()

    assert checkout.git("ls-remote", f"{github.url}/acme/widgets.git", check=False).returncode
    github.change_grant(repo, contents="read")
    checkout.git("fetch")
    assert "Write access to repository not granted" in checkout.push("HEAD:topic").stderr
    github.expire_tokens()
    assert "Authentication failed" in checkout.git("fetch", check=False).stderr
    assert repo.pushes == []


def test_anyone_can_fetch_a_public_repositorys_tags_and_a_shallow_copy(github, checkout):
    public = github.create_repository("other/action", private=False, installed=False)
    github.tag(public, "v1.0", message="First release")
    github.tag(public, "v2", github.commit(public, "main", {"a": "1"}))
    url = f"{github.url}/other/action.git"

    checkout.git("clone", url, "whole")
    checkout.git("clone", "--depth=1", "--branch=v2", url, "shallow")

    assert checkout.git("-C", "whole", "describe").stdout.startswith("v1.0-1-g")
    assert checkout.git("-C", "shallow", "rev-list", "HEAD").stdout.split() == [public.head()]


def test_a_workflow_needs_its_own_permission(github, repo, checkout):
    sha = checkout.commit(WORKFLOW, "on: push\n")

    refused = checkout.push("HEAD:topic")

    assert f"create or update workflow `{WORKFLOW}` without `workflows` permission" in refused.stderr
    assert (repo.head("topic"), repo.git.resolve(sha), len(repo.refused_pushes)) == (None, None, 1)
    github.change_grant(repo, workflows="write")
    assert checkout.push("HEAD:topic", remote=github.remote(repo)).returncode == 0


def test_merging_in_a_persons_workflow_needs_no_permission(github, repo, checkout):
    checkout.commit()
    github.commit(repo, "main", {WORKFLOW: "on: push\n"})
    checkout.git("pull", "--no-rebase", "--no-edit")

    assert checkout.push("HEAD:topic").returncode == 0


@pytest.mark.parametrize(
    ("restrict", "code", "words"),
    [
        (lambda github, repo: github.protect(repo, "main"), "GH006", "must be made through a pull request"),
        (lambda github, repo: github.protect(repo, "m*", signed=True), "GH006", "must have verified signatures"),
        (lambda github, repo: github.require_signed_commits(repo), "GH013", "must have verified signatures"),
        (lambda github, repo: github.add_ruleset(repo, "main", "update"), "GH013", "Cannot update this protected ref"),
    ],
)
def test_a_rule_refuses_a_push_until_it_is_lifted(github, repo, checkout, restrict, code, words):
    before, after = repo.head(), checkout.commit()
    restrict(github, repo)

    refused = checkout.push("HEAD:main").stderr

    assert all(each in refused for each in (code, words, "[remote rejected]")), refused
    assert repo.head() == before
    github.lift_rules(repo)
    checkout.push("HEAD:main")
    assert repo.head() == after


def test_a_ruleset_can_exempt_the_app(github, repo, api, checkout):
    github.require_signed_commits(repo, bypass=True)
    github.add_ruleset(repo, "release", "creation")
    checkout.commit()

    assert [checkout.push(f"HEAD:{branch}").returncode for branch in ("topic", "release")] == [0, 1]
    rulesets = [api.get(f"/rulesets/{rule['ruleset_id']}") for rule in api.get("/rules/branches/release").json()]
    assert [each.json()["current_user_can_bypass"] for each in rulesets] == ["always", "never"]


def test_a_push_moves_its_pull_request_and_a_deletion_closes_it(repo, pull, checkout):
    sha = checkout.commit()

    checkout.push("+HEAD:topic")
    assert (pull.head_sha, repo.sha("refs/pull/1/head"), repo.pushes[-1].forced) == (sha, sha, True)
    checkout.push(":topic")
    assert (pull.state, pull.merged) == ("closed", False)


def test_a_forks_head_can_be_fetched_from_refs_pull_but_not_pushed_there(github, repo, checkout):
    fork = github.fork(repo)
    github.commit(fork, "main", {"a.py": "1"}, by="outsider")
    github.open_pull(repo, "main", fork=fork)
    sha = github.commit(fork, "main", {"a.py": "2"}, by="outsider")

    checkout.git("pull", "origin", "refs/pull/1/head")

    assert checkout.git("rev-parse", "HEAD").stdout.strip() == sha != repo.head()
    checkout.commit()
    assert "hidden ref" in checkout.push("HEAD:refs/pull/1/head").stderr
    assert "not found" in checkout.push("HEAD:main", remote=github.remote(repo).replace("acme", "outsider")).stderr


def test_a_comparison_counts_commits_and_follows_renames(github, repo, api):
    github.commit(repo, "fix/é#1", {"README.md": None, "GUIDE.md": "Widgets\n", "logo.png": b"\0", "z.py": "1\n2\n"})
    github.commit(repo, "main", {"other.py": "1\n"})

    comparison = api.get("/compare/main...fix/%C3%A9%231").json()

    assert (comparison["status"], comparison["ahead_by"], comparison["behind_by"]) == ("diverged", 1, 1)
    assert [(each["filename"], each["status"], each["additions"]) for each in comparison["files"]] == [
        ("GUIDE.md", "renamed", 0),
        ("logo.png", "added", 0),
        ("z.py", "added", 2),
    ]


def test_a_file_over_a_megabyte_comes_only_raw(github, repo, api):
    big = b"x" * (1024 * 1024 + 1)
    github.commit(repo, "main", {"data/big": big})

    assert api.get("/contents/README.md").json()["content"] == "V2lkZ2V0cwo=\n"
    assert api.get("/contents/data/big").json()["encoding"] == "none"
    assert api.get("/contents/data/big", headers={"accept": "application/vnd.github.raw+json"}).content == big
    assert [entry["path"] for entry in api.get("/contents/data").json()] == ["data/big"]
    assert api.get("/contents/dat").status_code == 404


def test_the_rules_api_shows_rulesets_but_not_classic_protection(github, repo, api):
    github.protect(repo, "main")
    github.add_ruleset(repo, "*", "required_signatures")

    assert [rule["type"] for rule in api.get("/rules/branches/main").json()] == ["required_signatures"]
    assert api.get("/branches/main").json()["protected"]


def test_the_free_plan_keeps_rules_and_drafts_from_a_private_repository(github, repo, api):
    github.add_ruleset(repo, "main", "update")
    github.commit(repo, "topic", {"a": "1"})
    repo.free_plan = True

    for path in ("/rules/branches/main", f"/rulesets/{repo.rules[0].ruleset_id}"):
        refusal = api.get(path)
        assert (refusal.status_code, refusal.json()["message"][:21]) == (403, "Upgrade to GitHub Pro")
    assert api.post("/pulls", json={"head": "topic", "base": "main", "title": "A", "draft": True}).status_code == 422
