"""The simulator's data. Records are live: one that a test holds shows the App's later changes."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from singular_bot.simulator.bare import BareRepository

ReactionContent = Literal["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"]
VIOLATIONS = {  # each type of rule, and GitHub's message for a push that breaks it
    "creation": "Cannot create ref due to creations being restricted.",
    "update": "Cannot update this protected ref.",
    "deletion": "Cannot delete this branch",
    "non_fast_forward": "Cannot force-push to this branch",
    "pull_request": "Changes must be made through a pull request.",
    "required_signatures": "Commits must have verified signatures.",
}


@dataclass(frozen=True)
class Site:
    api: str
    web: str
    logs: str


@dataclass(frozen=True)
class User:
    id: int
    login: str
    type: str

    @property
    def email(self) -> str:
        return f"{self.id}+{self.login}@users.noreply.github.com"


@dataclass(eq=False)
class App:
    id: int
    slug: str
    name: str
    owner: User
    permissions: dict[str, str] = field(default_factory=dict)
    events: list[str] = field(default_factory=list)
    private_key: str = field(default="", repr=False)
    webhook_secret: str = field(default="", repr=False)

    @property
    def login(self) -> str:
        return f"{self.slug}[bot]"

    @property
    def client_id(self) -> str:
        return f"Iv23li{self.id:014d}"


@dataclass(eq=False)
class Installation:
    id: int
    account: User
    permissions: dict[str, str]
    created_at: datetime
    suspended_at: datetime | None = None
    suspended_by: User | None = None


@dataclass(frozen=True)
class Label:
    id: int
    name: str
    color: str
    description: str | None


@dataclass(frozen=True)
class Rule:
    """One restriction on the branches that match. With no ruleset it is classic branch protection."""

    pattern: str
    type: str
    ruleset_id: int | None
    app_may_bypass: bool = False


@dataclass(frozen=True)
class Push:
    """`before` is None for a new branch, and `after` for a deleted one."""

    branch: str
    before: str | None
    after: str | None
    by: str
    forced: bool


@dataclass(frozen=True)
class RefusedPush:
    branch: str
    reason: str


@dataclass(eq=False, repr=False)
class Repository:
    id: int
    owner: User
    name: str
    default_branch: str
    private: bool
    git: BareRepository
    created_at: datetime
    pushed_at: datetime | None = None
    parent: Repository | None = None
    installation: Installation | None = None
    drafts_allowed: bool = True
    signs_commits: bool = True  # Enterprise Server does so only if its administrator has set that up
    free_plan: bool = False
    archived: bool = False  # it is only reported, and refuses no write
    roles: dict[str, str] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    labels: dict[str, Label] = field(default_factory=dict)
    numbered: dict[int, Issue] = field(default_factory=dict)
    suites: list[CheckSuite] = field(default_factory=list)
    check_runs: list[CheckRun] = field(default_factory=list)
    workflow_runs: list[WorkflowRun] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    pushes: list[Push] = field(default_factory=list)
    refused_pushes: list[RefusedPush] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Repository({self.full_name})"

    @property
    def full_name(self) -> str:
        return f"{self.owner.login}/{self.name}"

    @property
    def has_paid_features(self) -> bool:
        """Rules and drafts, which the Free plan gives only to public repositories."""
        return not (self.free_plan and self.private)

    @property
    def issues(self) -> list[Issue]:
        return [issue for issue in list(self.numbered.values()) if not isinstance(issue, Pull)]

    @property
    def pulls(self) -> list[Pull]:
        return [issue for issue in list(self.numbered.values()) if isinstance(issue, Pull)]

    @property
    def branches(self) -> dict[str, str]:
        refs = self.git.refs().items()
        return {ref.removeprefix("refs/heads/"): sha for ref, sha in refs if ref.startswith("refs/heads/")}

    def head(self, branch: str | None = None) -> str | None:
        return self.branches.get(branch or self.default_branch)

    def sha(self, ref: str | None = None) -> str:
        sha = self.git.resolve(ref or self.default_branch)
        if sha is None:
            raise LookupError(f"{self.full_name} has no commit {ref or self.default_branch!r}")
        return sha

    def tree(self, ref: str | None = None) -> str:
        return self.git.commit(self.sha(ref)).tree

    def message(self, ref: str | None = None) -> str:
        return self.git.commit(self.sha(ref)).message

    def files(self, ref: str | None = None) -> dict[str, bytes]:
        entries = self.git.entries(self.sha(ref), recursive=True)
        return {entry.path: self.git.blob(entry.sha) for entry in entries if entry.mode != "160000"}

    def read(self, path: str, ref: str | None = None) -> str:
        return self.git.blob(f"{self.sha(ref)}:{path}").decode()

    def checks(self, name: str | None = None, ref: str | None = None) -> list[CheckRun]:
        sha = ref and self.sha(ref)
        return [run for run in self.check_runs if name in (None, run.name) and sha in (None, run.head_sha)]

    def find_label(self, name: str) -> Label | None:
        return next((label for label in self.labels.values() if label.name.lower() == name.lower()), None)

    def rules_for(self, branch: str) -> list[Rule]:
        return [rule for rule in self.rules if self.has_paid_features and fnmatchcase(branch, rule.pattern)]


@dataclass(frozen=True)
class Reaction:
    id: int
    content: ReactionContent
    author: User
    created_at: datetime


@dataclass(eq=False)
class Comment:
    """`history` holds every body that the comment has had, oldest first and the present one last."""

    id: int
    issue: Issue = field(repr=False)
    author: User
    history: list[str]
    created_at: datetime
    updated_at: datetime
    app: App | None = field(repr=False)
    reactions: list[Reaction] = field(default_factory=list)

    @property
    def body(self) -> str:
        return self.history[-1]


@dataclass(eq=False, kw_only=True)
class Issue:
    id: int
    repo: Repository
    number: int
    title: str
    body: str | None
    author: User
    created_at: datetime
    updated_at: datetime
    closed_at: datetime | None = None
    state_reason: str | None = None
    labels: list[str] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)

    @property
    def state(self) -> str:
        return "closed" if self.closed_at else "open"

    def comments_by(self, login: str) -> list[Comment]:
        return [comment for comment in self.comments if comment.author.login == login]


@dataclass(eq=False, kw_only=True)
class Pull(Issue):
    head_repo: Repository
    head: str
    head_sha: str
    base: str
    base_sha: str
    draft: bool
    merged_by: User | None = None
    merge_commit_sha: str | None = None
    reviews: list[Review] = field(default_factory=list)

    @property
    def merged(self) -> bool:
        return self.merged_by is not None

    @property
    def from_fork(self) -> bool:
        return self.head_repo is not self.repo

    def replies_to(self, thread: ReviewComment) -> list[ReviewComment]:
        return [each for review in self.reviews for each in review.comments if each.in_reply_to == thread.id]

    def check(self, name: str) -> CheckRun:
        """The newest check run of that name on the head commit."""
        runs = self.repo.checks(name, self.head_sha)
        if not runs:
            raise LookupError(f"#{self.number} has no check named {name!r}")
        return runs[-1]


@dataclass(eq=False)
class ReviewComment:
    id: int
    path: str
    line: int | None
    body: str
    start_line: int | None = None
    in_reply_to: int | None = None  # the id of the thread's first comment
    diff_hunk: str = ""
    resolved: bool = False  # for a thread's first comment
    edited_at: datetime | None = None
    reactions: list[Reaction] = field(default_factory=list)


@dataclass(eq=False)
class Review:
    id: int
    pull: Pull = field(repr=False)
    author: User
    state: str
    body: str | None
    commit_sha: str
    submitted_at: datetime
    comments: list[ReviewComment]
    reactions: list[Reaction] = field(default_factory=list)


@dataclass(frozen=True)
class Annotation:
    path: str
    start_line: int
    message: str
    annotation_level: str = "failure"
    end_line: int | None = None
    start_column: int | None = None
    end_column: int | None = None
    title: str | None = None
    raw_details: str | None = None


@dataclass(frozen=True)
class Action:
    label: str
    description: str
    identifier: str


@dataclass(eq=False)
class CheckSuite:
    """`head_branch` is None for a commit that came from a fork."""

    id: int
    repo: Repository
    app: App
    head_sha: str
    head_branch: str | None
    created_at: datetime

    @property
    def latest_runs(self) -> list[CheckRun]:
        return list({run.name: run for run in self.repo.check_runs if run.suite is self}.values())

    @property
    def status(self) -> str:
        statuses = {run.status for run in self.latest_runs} or {"queued"}
        return statuses.pop() if len(statuses) == 1 else "in_progress"

    @property
    def conclusion(self) -> str | None:
        if self.status != "completed":
            return None
        conclusions = {run.conclusion for run in self.latest_runs}
        worst_first = ("action_required", "cancelled", "timed_out", "failure", "success", "neutral", "skipped")
        return next((conclusion for conclusion in worst_first if conclusion in conclusions), "failure")


@dataclass(eq=False, kw_only=True)
class CheckRun:
    id: int
    suite: CheckSuite = field(repr=False)
    name: str
    started_at: datetime
    status: str = "queued"
    conclusion: str | None = None
    completed_at: datetime | None = None
    external_id: str = ""
    details_url: str | None = None
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations: list[Annotation] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)

    @property
    def repo(self) -> Repository:
        return self.suite.repo

    @property
    def app(self) -> App:
        return self.suite.app

    @property
    def head_sha(self) -> str:
        return self.suite.head_sha


@dataclass(eq=False)
class WorkflowRun:
    id: int
    suite: CheckSuite
    path: str
    event: str
    head_repo: Repository
    head_branch: str | None
    actor: User
    number: int
    attempt: int = 1

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2].partition(".")[0]


@dataclass(eq=False, kw_only=True)
class Job(CheckRun):
    """An Actions job, which is also a check run with the same id."""

    run: WorkflowRun = field(repr=False)
    attempt: int
    steps: list[tuple[str, str]] = field(default_factory=list)
    log: bytes = field(default=b"", repr=False)
    log_expired: bool = False


@dataclass(frozen=True)
class Status:
    id: int
    sha: str
    context: str
    state: str
    description: str | None
    target_url: str | None
    creator: User
    created_at: datetime
