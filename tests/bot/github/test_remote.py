import subprocess

import pytest

from singular_bot.github.errors import RateLimited, Rejected
from singular_bot.github.remote import GitHubRemote, submodule_name
from singular_engine.model.config import Policy
from singular_engine.model.recipe import Recipe
from singular_engine.model.run import Destination, RunSpec
from singular_engine.remote import HasExternalRepositories
from tests.support.github_app import settings_for


@pytest.fixture
def remote_with(app, settings, repo, repository):
    def make(settings=settings, policy="pr", **destination):
        recipe = Recipe(kind="fix", name="Fix", goal="Fix it.", completion_policy=policy)
        where = Destination(**{"branch": "singular/fix-1", **destination})
        spec = RunSpec(repo=repository.repo, policy=Policy(recipe=recipe), title="", head="0" * 40, destination=where)
        return GitHubRemote(app, settings, spec)

    return make


def can_fetch(endpoint, home):
    url = endpoint.url.replace("://", f"://x-access-token:{endpoint.token}@") if endpoint.token else endpoint.url
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(home), "GIT_TERMINAL_PROMPT": "0"}
    return subprocess.run(["git", "ls-remote", url], env=env, capture_output=True).returncode == 0


def last_scope(github):
    return github.traffic.matching("POST", "*/access_tokens")[-1].request_body


def test_each_attempt_has_new_tokens_with_the_least_permissions(github, repo, remote_with, tmp_path):
    remote = remote_with()

    source = remote.source()
    assert last_scope(github) == {"repository_ids": [repo.id], "permissions": {"contents": "read"}}
    destination = remote.destination()
    assert last_scope(github) == {"repository_ids": [repo.id], "permissions": {"contents": "write"}}

    assert len({source.token, destination.token, remote_with().source().token}) == 3
    assert remote.source() == remote.destination() == destination
    assert source.url == f"{github.url}/acme/widgets.git"
    assert can_fetch(source, tmp_path)


def test_workflows_can_be_pushed_only_if_the_operator_granted_that(github, repo, remote_with):
    github.change_grant(repo, workflows="write")

    remote_with().destination()

    assert last_scope(github)["permissions"] == {"contents": "write", "workflows": "write"}


def test_a_push_works_after_the_app_was_installed_again(github, repo, remote_with, tmp_path):
    remote_with().destination()
    github.uninstall(repo)
    github.install(repo)

    assert can_fetch(remote_with().destination(), tmp_path)


def test_a_run_follows_its_repository_to_a_new_name(github, repo, remote_with):
    remote = remote_with()
    github.rename(repo, "gadgets")
    github.create_repository("acme/widgets", {"README.md": "Another"})

    assert remote.destination().url == f"{github.url}/acme/gadgets.git"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://github.com/acme/lib.git", "acme/lib"),
        ("https://user:word@GitHub.com/acme/lib.js/", "acme/lib.js"),
        ("git@github.com:acme/.github.git", "acme/.github"),
        ("ssh://git@github.com:22/acme/lib", "acme/lib"),
        ("../lib.git", "acme/lib"),
        ("../../other/lib", "other/lib"),
        ("../../../evil.example/lib", None),
        ("https://github.com.evil.example/acme/lib", None),
        ("https://github.com@evil.example/acme/lib", None),
        ("https://github.com/acme/..", None),
        ("https://github.com/acme/lib?x=1", None),
        ("file:///etc", None),
        ("/srv/git/lib", None),
        ("ext::sh -c id", None),
    ],
)
def test_only_this_github_holds_submodules(url, name):
    assert submodule_name(url, "acme/widgets", "https://github.com") == name


def test_a_public_submodule_is_fetched_and_a_private_one_is_not(github, remote_with, tmp_path):
    github.create_repository("acme/open", {"a": "1"}, private=False)
    github.create_repository("acme/vault", {"key": "gold"})
    remote = remote_with()

    assert can_fetch(remote.submodule("open", "../open.git"), tmp_path)
    assert not can_fetch(remote.submodule("vault", "../vault.git"), tmp_path)
    assert remote.submodule("far", "https://elsewhere.example/a/b.git") is None


@pytest.mark.parametrize("private", [True, False])
def test_the_operator_can_let_a_private_submodule_into_a_private_repository(
    github, repo, remote_with, tmp_path, private
):
    github.create_repository("acme/vault", {"key": "gold"})
    repo.private = private
    remote = remote_with(settings_for(github, tmp_path, private_submodules="Acme/Widgets:acme/vault"))

    assert can_fetch(remote.submodule("vault", "../vault.git"), tmp_path) is private
    assert can_fetch(remote.external_repository("acme/vault"), tmp_path) is private


def test_an_external_repository_is_fetched_like_a_submodule(github, remote_with, tmp_path):
    github.create_repository("other/action", {"a": "1"}, private=False, installed=False)
    github.create_repository("acme/vault", {"key": "gold"})
    remote = remote_with()

    assert isinstance(remote, HasExternalRepositories)
    assert remote.external_repository("other/action").token is None
    fetched = [
        can_fetch(remote.external_repository(name), tmp_path) for name in ("other/action", "Acme/Widgets", "acme/vault")
    ]
    assert fetched == [True, True, False]


@pytest.mark.parametrize(
    "name", ["", "acme", "acme/..", "../lib", "acme/lib/sub", "acme/lib?x=1", "acme/lib\n", "-a/b"]
)
def test_an_external_repository_must_have_a_plain_name(remote_with, name):
    assert remote_with().external_repository(name) is None


def test_a_private_repository_on_the_free_plan_has_no_rules(github, repo, remote_with):
    github.require_signed_commits(repo)
    repo.free_plan = True

    assert (remote_with().obstacle(), remote_with().signature_rule()) == (None, None)
    assert github.traffic.matching("GET", "*/rules/*")[0].status == 403
    repo.private = False
    assert "requires signed commits" in remote_with().signature_rule()


def test_another_403_is_not_mistaken_for_the_free_plan_error(github, repo, remote_with):
    repo.free_plan = True

    github.faults.fail("GET", "*/rules/*", 403, body={"message": "Resource not accessible by integration"})
    with pytest.raises(Rejected):
        remote_with().obstacle()
    github.faults.rate_limit("GET", "*/rules/*", secondary=True, retry_after=False)
    with pytest.raises(RateLimited):
        remote_with().obstacle()


def test_there_is_no_obstacle_by_default(github, repo, remote_with):
    github.add_ruleset(repo, "main", "pull_request", "required_signatures")
    github.add_ruleset(repo, "*", "deletion", "non_fast_forward")

    assert remote_with().obstacle() is None


def test_missing_permissions_are_named_as_the_policy_needs_them(github, repo, remote_with):
    github.change_grant(repo, contents="read", pull_requests=None)

    assert remote_with().obstacle() == (
        "The App lacks `contents: write` and `pull_requests: write` on acme/widgets. Add what is missing in the "
        "App's settings, accept the change on its installation, then retry the run."
    )
    assert remote_with(policy="commit-only", on_host=True).obstacle() is None


def test_an_archived_repository_is_an_obstacle(github, repo, remote_with):
    assert remote_with().obstacle() is None

    repo.archived = True

    assert remote_with().obstacle() == "acme/widgets is archived. Unarchive it, then retry the run."


@pytest.mark.parametrize(
    ("verb", "said"),
    [
        ("suspend", "The App's installation is suspended. Unsuspend it in the settings of acme/widgets's owner."),
        ("uninstall", "The App is not installed on acme/widgets. Install it there."),
        ("remove_from_installation", "The App is not installed on acme/widgets. Install it there."),
    ],
)
def test_a_lost_installation_is_an_obstacle(github, repo, remote_with, verb, said):
    assert remote_with().obstacle() is None
    getattr(github, verb)(repo)

    assert remote_with().obstacle() == f"{said} Then retry the run."


def test_a_rule_is_an_obstacle_only_to_the_push_that_it_would_refuse(github, repo, remote_with):
    github.add_ruleset(repo, "topic", "pull_request")

    assert remote_with(branch="topic").obstacle() is None
    assert remote_with(branch="topic", expected="0" * 40).obstacle() == (
        "A ruleset on the branch `topic` takes changes only through a pull request. "
        "Add the App to the ruleset's bypass list, or leave that branch out of it, then retry the run."
    )


@pytest.mark.parametrize("bypass", [False, True])
def test_a_rule_that_requires_signed_commits_is_met_and_is_no_obstacle(github, repo, remote_with, bypass):
    github.require_signed_commits(repo, "singular/*", bypass=bypass)

    assert remote_with().obstacle() is None
    assert remote_with().signature_rule() == "A rule on `singular/fix-1` requires signed commits"
