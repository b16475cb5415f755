"""What a delivery was about, in a few words that outlive its body."""

from singular_bot.github import payloads
from singular_engine.text import visible

_LONGEST = 200


def repo_of(event: payloads.Event) -> str | None:
    return visible(event.repository.full_name)[:_LONGEST] if isinstance(event, payloads.RepositoryEvent) else None


def of(event: payloads.Event) -> str:
    parts = (event.action.replace("_", " "), _thing(event), event.sender.login and f"by {event.sender.login}")
    return visible(" ".join(filter(None, parts)))[:_LONGEST]


def _thing(event: payloads.Event) -> str:
    match event:
        case (
            payloads.IssuesEvent(issue=found, label=label) | payloads.PullRequestEvent(pull_request=found, label=label)
        ):
            return f"#{found.number} {label.name}" if label else f"#{found.number}"
        case payloads.IssueCommentEvent(issue=found) | payloads.ReviewEvent(pull_request=found):
            return f"on #{found.number}"
        case payloads.CheckRunEvent(check_run=check):
            return f"{check.name} ({check.conclusion or check.status}) at {check.head_sha[:7]}"
        case payloads.CheckSuiteEvent():
            return f"at {event.check_suite.head_sha[:7]}"
        case payloads.StatusEvent():
            return f"{event.context} ({event.state}) at {event.sha[:7]}"
    return ""
