"""Reads a repository's conventions from git, and writes the message of each commit to follow them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from singular_engine.config.conventions import PastCommit, detect
from singular_engine.config.pull_template import find_template
from singular_engine.gates.manifests import is_manifest
from singular_engine.git.objects import Objects
from singular_engine.git.transfer import external_files
from singular_engine.model.change import FileChange
from singular_engine.model.config import Conventions
from singular_engine.model.events import FollowedUp, GraphFinished, Made, Prepared, Retried
from singular_engine.model.files import Listing
from singular_engine.model.recipe import CompletionPolicy
from singular_engine.model.run import Author, TaskKind
from singular_engine.policy import commit_message, description
from singular_engine.policy.base_branch import new_base
from singular_engine.policy.history import History
from singular_engine.steps.context import Attempt, StepContext
from singular_engine.text import inert_line

COMMITS_READ = 200
MAX_PATHS = 50
MAX_PARAGRAPHS = 20

_GENERIC_FOLDERS = ("src", "lib", "packages", "crates", "apps", "pkg", "internal", "cmd")


@dataclass(frozen=True)
class Description:
    message: str
    maker_title: str
    summary: str  # without the line of the title

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


def read_conventions(attempt: Attempt) -> Conventions:
    """Once for a task, and from the default branch, like all policy."""
    if earlier := attempt.history.last(Prepared):
        return earlier.conventions
    context, spec = attempt.context, attempt.context.spec
    commit, found = _policy_commit(context), _detected(context)
    opens_pull = spec.destination.handover and spec.policy.recipe.completion_policy is CompletionPolicy.PR
    template = _template(context, commit) if opens_pull and spec.task_kind is TaskKind.GOAL else ""
    texts = {"examples": tuple(map(context.clean, found.examples)), "template": context.clean(template)}
    return found.model_copy(update=texts)


def signer(attempt: Attempt) -> Author | None:
    """Who signs off a commit, if the repository wants that. A failed check may have shown it since it was detected."""
    context, history = attempt.context, attempt.history
    conventions = commit_message.conventions_of(history) if history.last(Prepared) else _detected(context)
    return context.spec.author if conventions.sign_off else None


def _detected(context: StepContext) -> Conventions:
    objects, commit = context.workspace.objects, _policy_commit(context)
    return detect(Listing(objects.files(commit)), past_commits(objects, commit), context.spec.policy.config.commits)


def _policy_commit(context: StepContext) -> str:
    return context.spec.policy_commit or context.spec.default_tip or context.spec.untouched


def past_commits(objects: Objects, commit: str) -> list[PastCommit]:
    """Without merges and the first commit, which seldom follow a convention."""
    options = (f"--max-count={COMMITS_READ}", "--min-parents=1", "--max-parents=1", "--format=%an %ae%n%B")
    log = objects.read_history(commit, "log", "-z", *options, commit, "--").decode(errors="replace")
    return [PastCommit(*each.split("\n", 1)) for each in log.split("\0") if each]


def describe(attempt: Attempt, tree: str, said: str, tools: Sequence[str] = ()) -> Description:
    """`said` is the maker's last message. `tools` are the fixers, if they made the change alone."""
    context, history, spec = attempt.context, attempt.history, attempt.context.spec
    objects, start = context.workspace.objects, history.need(Prepared).commit
    conventions = commit_message.conventions_of(history)
    changes = objects.files(start).changes_to(objects.files(tree))
    title, summary = description.split_title(context.clean(said))
    if moved := _moved_work(history):  # the turn only fitted the change to the new base, and says only that
        title = moved.subject
        summary = summary if summary.startswith(moved.summary) else f"{moved.summary}\n\n{summary}"
    title = title or next((each.title for each in reversed(history.request.all(Made)) if each.title), "")
    kind, body = commit_message.type_of_kind(spec.policy.recipe.kind), _body(summary)

    if tools:
        line, body = description.from_tools(tools), []
        kind = "build" if any(is_manifest(each.path, "") for each in changes) else "style"
    elif isinstance(plan := history.request.events[0], GraphFinished) and plan.done:
        done = [each.partition(": ")[2] or each for each in plan.done]
        line, body = description.from_tasks(done, spec.title), [f"- {each}" for each in done[:MAX_PARAGRAPHS]]
    elif spec.task_kind is TaskKind.WORK:
        line = spec.title if conventions.conventional else f"{context.task_id}: {spec.title}"
    else:
        # A goal that a person typed for this run says what to do. An issue's title seldom does.
        typed = spec.request.lstrip().startswith(spec.title) and not history.last(FollowedUp)
        line = title or description.from_summary(summary) or (description.imperative(spec.title) if typed else "")
        line = line or description.from_changes(changes, kind == "fix")

    scopes = likely_scopes(objects, start, changes, conventions) if conventions.conventional else ()
    subject = commit_message.subject(
        context.clean(line), conventions, kind, [*map(context.clean, scopes)], spec.repo.owner
    )
    if len(body) == 1 and inert_line(body[0], commit_message.MAX_BODY).rstrip(".").lower() in subject.lower():
        body = []
    message = commit_message.message(subject, body, context.run_id, signer(attempt), spec.repo.owner)
    return Description(message, title, summary)


def _moved_work(history: History) -> Made | None:
    """A maker's verified change, if this round moves it to a new base and nobody has asked for more since."""
    if (redone := new_base(history)) is None or any(each.guidance for each in history.round.all(Retried)):
        return None
    made = [each for each in history.all(Made) if each.seq < redone.seq][-1]
    return None if made.by_tools_alone or made.only_merges else made


def likely_scopes(objects: Objects, start: str, changes: Sequence[FileChange], conventions: Conventions) -> list[str]:
    """Known scopes that are in the changed paths, then the one that recent commits to those files have used."""
    paths = [each.path for each in changes[:MAX_PATHS] if each.path.isprintable()]
    if not paths:
        return []
    parts = [[part.partition(".")[0].lower() for part in path.split("/")] for path in paths]
    named = [scope for scope in conventions.scopes if all(scope.lower() in each for each in parts)]
    recent = objects.run("rev-list", f"--max-count={COMMITS_READ}", "--no-merges", start)
    lines = os.fsdecode(objects.run("diff-tree", "--stdin", "-r", "-s", "--format=%s", "--", *paths, stdin=recent))
    used = Counter(commit_message.parse(each, conventions.types).scope for each in lines.splitlines() if each)
    usual = [scope for scope, count in used.most_common(1) if conventions.needs_scope or 2 * count > used.total()]
    folder = next((part for part in parts[0] if part and part not in _GENERIC_FOLDERS), "")
    return [*named, *usual, *([folder] if conventions.needs_scope else [])]


def _body(summary: str) -> list[str]:
    """The first paragraph, or the list that the message starts with."""
    first, *rest = [*description.prose(summary)] or [""]
    if " " not in first:  # such as "Done."
        return []
    listed = takewhile(lambda each: each.startswith("- "), rest) if first.startswith("- ") else ()
    return [first, *listed][:MAX_PARAGRAPHS]


def _template(context: StepContext, commit: str) -> str:
    """A repository with no template of its own gets that of its owner's public `.github` repository."""
    objects, kind = context.workspace.objects, commit_message.type_of_kind(context.spec.policy.recipe.kind)
    files = objects.files(commit)
    if (own := find_template(Listing(files), kind, files.links)) is not None:
        return own
    fetch = external_files(objects.git, context.spool.folder / "owner", context.remote)
    shared = fetch(f"{context.spec.repo.name.partition('/')[0]}/.github", "HEAD")
    return (find_template(Listing(shared), kind, {}) or "") if shared else ""
