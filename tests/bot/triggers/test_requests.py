"""Labels and commands: who may ask, and what a request that starts nothing is told."""

import pytest

from singular_bot.reports import messages
from singular_bot.reports.sender import CHORE_WRITES, Claim
from tests.support.clock import backdated

LOOPS = "The loops are `ci-autorepair`, `coverage-increase`, `dependency-upgrade`, `fix`, `implement`, `plan`."


@pytest.mark.parametrize("role", ["read", "triage", None])
def test_a_label_from_someone_without_write_access_gets_one_explanation(inline_bot, github, repo, role):
    if role:
        github.add_collaborator(repo, "visitor", role)
    issue = github.open_issue(repo, "From a template", labels=["loop:fix"], by="visitor")
    github.unlabel(issue, "loop:fix")
    github.label(issue, "loop:fix", by="visitor")

    assert inline_bot.said(issue) == [
        "Nothing was started: `loop:fix` was added by `visitor`, who has no write access. "
        "A maintainer can remove the label and add it again."
    ]
    assert inline_bot.runs == []


def test_the_labeller_is_authorised_and_not_the_author(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", "Seen <!-- unseen -->text", by="visitor")
    github.label(issue, "Loop:Fix")

    [run] = inline_bot.deliver_events()

    assert (run.kind, run.spec.request, run.spec.head) == ("fix", "Seen text", repo.head())


@pytest.mark.parametrize("age", ["recent", "old"])
def test_a_request_follows_a_default_branch_that_has_changed_since(inline_bot, github, repo, age):
    github.commit(repo, "trunk", {"singular.config.json": '{"gateCommand": "make test"}'})
    github.open_issue(repo, "Wrong", labels=["loop:fix"])
    github.drain()
    repo.default_branch = "trunk"
    if age == "recent":  # a rename
        github.delete_branch(repo, "main")
    else:
        for each in github.deliveries:
            each.payload.get("issue", {})["updated_at"] = "2020-01-01T00:00:00Z"

    [run] = inline_bot.deliver_events()

    assert (run.spec.base_branch, run.spec.policy.config.gate_command) == ("trunk", "make test")


def test_policy_comes_from_the_default_branch(inline_bot, github, repo):
    github.commit(repo, "main", {"singular.config.json": '{"gateCommand": "make test"}'})
    github.commit(repo, "topic", {"singular.config.json": '{"gateCommand": "true"}'})
    pull = github.open_pull(repo, "topic", labels=["loop:implement"])

    [run] = inline_bot.deliver_events()

    assert (run.spec.policy.config.gate_command, run.spec.policy_commit) == ("make test", repo.head())
    assert (run.spec.head, run.spec.base, run.spec.trusted_head) == (pull.head_sha, repo.head(), False)


@pytest.mark.parametrize("source", ["issue", "pull request from the default branch", "failing check"])
def test_the_push_policy_never_aims_at_the_default_branch(inline_bot, github, repo, source):
    recipe = "---\nkind: ci-autorepair\nname: Push\nmaker: {provider: auto}\ncompletionPolicy: push\n---\nFix it.\n"
    github.commit(repo, "release", {"VERSION": "1"})
    github.commit(repo, "main", {".singular/loops/ci-autorepair.md": recipe})
    if source == "issue":
        github.open_issue(repo, "Red", labels=["loop:ci-autorepair"])
    elif source == "failing check":
        github.fail_job(repo)
    else:
        github.open_pull(repo, "main", "release", labels=["loop:ci-autorepair"])

    [run] = inline_bot.deliver_events()

    assert run.spec.destination.branch.startswith("singular/ci-autorepair-")


def test_an_unknown_label_gets_the_list(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fxi"])

    assert inline_bot.said(issue) == [f"There is no loop called `fxi`, so nothing was started. {LOOPS}"]
    assert inline_bot.runs == []


def test_an_empty_repository_is_explained(inline_bot, github):
    issue = github.open_issue(github.create_repository("acme/empty", {}), "Begin", labels=["loop:implement"])

    assert inline_bot.said(issue) == ["The default branch has no commit to start from. Push one and ask again."]


@pytest.mark.parametrize(
    ("body", "reaction", "reply"),
    [
        ("/singular rerty", "confused", f"There is no command `rerty`, so nothing was done.\n\n{messages.COMMANDS}"),
        ("/singular run", "eyes", f"Name a loop, as in `/singular run fix`. {LOOPS}"),
        ("/singular run @team", "eyes", f"There is no loop called `@team`, so nothing was started. {LOOPS}"),
        (
            "/singular retry",
            "eyes",
            "There is no run here yet. Start one with a `loop:` label or `/singular run KIND`.",
        ),
        (
            "/singular help",
            "eyes",
            f"{messages.COMMANDS}\n\n{LOOPS} Commands need write access, and go at the start of a line.",
        ),
    ],
)
def test_a_command_is_answered_once_however_often_it_arrives(inline_bot, github, repo, body, reaction, reply):
    issue = github.open_issue(repo, "Wrong")
    comment = github.comment(issue, body)
    github.drain()
    github.webhooks.send("issue_comment", github.deliveries[-1].payload)

    assert inline_bot.said(issue) == [reply]
    assert inline_bot.said(issue) == [reply]  # and the reply's own echo starts nothing
    assert ([each.content for each in comment.reactions], inline_bot.runs) == ([reaction], [])


def test_an_edited_comment_is_no_command(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong")
    github.edit_comment(github.comment(issue, "Hello"), "/singular run fix")

    assert (inline_bot.said(issue), inline_bot.runs) == ([], [])


def test_commands_without_write_access_are_refused_once_and_bots_are_not_answered(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong")
    for by in ("visitor", "visitor", "parrot[bot]"):
        github.comment(issue, "/singular run fix", by=by)

    assert inline_bot.said(issue) == [
        "Nothing was done: commands need write access to this repository, which `visitor` does not have."
    ]
    assert inline_bot.runs == []


def test_a_closed_issue_starts_nothing(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    github.close(issue)

    assert (inline_bot.said(issue), inline_bot.runs) == (
        ["#1 is closed, so nothing was started. Reopen it and ask again."],
        [],
    )


def test_a_new_installation_gets_the_labels_that_it_lacks(inline_bot, github):
    repo = github.create_repository("other/gadgets", installed=False)
    github.create_label(repo, "loop:fix", "000000")
    github.install(repo)

    inline_bot.deliver_events()
    inline_bot.flush()

    kinds = ["ci-autorepair", "coverage-increase", "dependency-upgrade", "fix", "implement", "plan"]
    assert sorted(repo.labels) == [f"loop:{kind}" for kind in kinds]
    assert repo.labels["loop:fix"].color == "000000"


def test_an_installation_on_45_repositories_leaves_most_of_the_hours_writes(inline_bot, github):
    github.rate_limits = None  # this bot does not pace its writes
    repos = [github.create_repository(f"large/project-{number}", installed=False) for number in range(45)]
    installation = github.install(repos[0])
    github.drain()
    for repo in repos[1:]:  # in the same event
        repo.installation = installation
        github.deliveries[-1].payload["repositories"].append({"id": repo.id, "full_name": repo.full_name})
    inline_bot.deliver_events()

    while isinstance(found := inline_bot.sender.claim(), Claim):
        inline_bot.sender.send(found)

    assert sum(len(repo.labels) for repo in repos) == CHORE_WRITES
    assert all("loop:fix" in repo.labels for repo in repos)


def test_a_run_follows_a_transfer_and_stops_at_an_uninstall(inline_bot, github, repo):
    github.create_repository("other/gadgets")
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    inline_bot.deliver_events()

    github.transfer(repo, "other")
    [run] = inline_bot.deliver_events()
    assert (run.repo.name, run.history.events[-1].kind) == ("other/widgets", "start")
    assert len(inline_bot.said(issue)) == 1

    github.uninstall(repo)
    assert inline_bot.deliver_events()[0].history.events[-1].message == messages.LOST_ACCESS


@pytest.mark.parametrize("asked_by", ["label", "command"])
def test_a_token_in_an_issue_is_neither_stored_nor_posted(inline_bot, github, repo, asked_by):
    token = "ghp_" + "Zx81Qw7Lm2Vb" * 3
    labels = ["loop:fix"] if asked_by == "label" else []
    issue = github.open_issue(repo, f"Fails with {token}", f"I used {token}<!-- unseen -->", labels=labels)
    if asked_by == "command":
        github.comment(issue, "/singular run fix\n```")

    [run] = inline_bot.deliver_events()

    assert run.title == "Fails with [redacted]"
    assert run.spec.request.removeprefix("```\n\n") == "I used [redacted]"


def test_the_comment_of_a_replaced_run_says_so(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    inline_bot.said(issue)
    github.comment(issue, "/singular abort")
    github.comment(issue, "/singular run implement")

    old, new = inline_bot.said(issue)

    assert old == (
        "**Withdrawn.**\n\nA newer run has taken this one's place.\n\n"
        f"<sub>`fix` · run `{inline_bot.runs[0].id}` · started by maintainer</sub>"
    )
    assert new.startswith("**Working")


@pytest.mark.parametrize("verb", ["abort", "retry", "approve", "run"])
def test_a_command_that_arrives_after_a_newer_request_does_nothing(inline_bot, github, repo, verb):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    [run] = inline_bot.deliver_events()

    with backdated(github, 60):
        github.comment(issue, f"/singular {verb} implement")

    assert (
        f"Nothing was done: `{verb}` reached Singular late, after a newer request here. "
        "Write it again if you still want it."
    ) in inline_bot.said(issue)
    assert [each.history.events for each in inline_bot.runs] == [run.history.events]


def test_a_label_that_arrives_after_an_abort_starts_nothing(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    github.comment(issue, "/singular abort")
    inline_bot.deliver_events()

    with backdated(github, 60):
        github.label(issue, "loop:implement")

    assert [run.kind for run in inline_bot.deliver_events()] == ["fix"]


def test_a_retry_straight_after_an_abort_waits_for_the_run_to_stop(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    github.comment(issue, "/singular abort")
    github.comment(issue, "/singular retry")

    assert len(inline_bot.said(issue)) <= 1
    assert [each.payload["comment"]["body"] for each in inline_bot.postponed] == ["/singular retry"]


def test_removing_a_label_names_the_other_that_started_nothing(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    github.label(issue, "loop:implement")
    inline_bot.deliver_events()

    github.unlabel(issue, "loop:fix")

    assert inline_bot.deliver_events()[0].history.events[-1].message == (
        "The label `loop:fix` was removed. To start `loop:implement`, remove that label and add it again."
    )


def test_a_removal_that_arrives_after_a_newer_request_stops_nothing(inline_bot, github, repo):
    issue = github.open_issue(repo, "Wrong", labels=["loop:fix"])
    inline_bot.deliver_events()

    with backdated(github, 60):
        github.unlabel(issue, "loop:fix")

    assert inline_bot.deliver_events()[0].history.aborting is None
