"""GitHub's resources, as both its API and its webhooks send them. Only the fields that we read are declared.

githubkit's models require hundreds of fields that we never read, so they reject a response that lacks any of them.
"""

from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticUseDefault, core_schema

MAX_ANNOTATIONS = 50  # in one request


def _default_for_null(value: object) -> object:
    if value is None:
        raise PydanticUseDefault
    return value


class Resource(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        """GitHub sends null for nearly anything, so a null takes the field's default.

        A validator that ran before the fields would turn a whole payload into Python objects, which doubles the time.
        """
        model: Any = handler.resolve_ref_schema(schema := handler(source))
        for field in model["schema"]["fields"].values():
            if (optional := field["schema"])["type"] == "default" and not optional.get("metadata"):
                nullable = core_schema.nullable_schema(optional["schema"])
                optional["schema"] = core_schema.no_info_after_validator_function(_default_for_null, nullable)
                optional["metadata"] = {"takes_null": True}  # this is called again for each model that has the field
        return schema


class User(Resource):
    id: int = 0
    login: str = "ghost"  # as GitHub calls a deleted or unknown user
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot"


class App(Resource):
    id: int = 0
    slug: str = ""
    name: str = ""
    html_url: str = ""
    owner: User = User()


class Installation(Resource):
    id: int
    account: User = User()
    permissions: dict[str, str] = {}
    events: tuple[str, ...] = ()
    suspended_at: datetime | None = None


class RepositoryName(Resource):
    id: int
    full_name: str = ""
    private: bool = True


class RepositoryInfo(RepositoryName):
    default_branch: str = ""
    archived: bool = False


class Label(Resource):
    name: str


class IssueOrPull(Resource):
    """What issues and pull requests share."""

    number: int
    title: str = ""
    body: str = ""
    state: str = "open"
    user: User = User()
    labels: tuple[Label, ...] = ()
    updated_at: datetime | None = None
    html_url: str = ""
    comment_count: int | None = Field(None, alias="comments")  # lists and some webhooks leave it out

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    def has_label(self, name: str) -> bool:
        return any(label.name.lower() == name.lower() for label in self.labels)


class Issue(IssueOrPull):
    pull_request: dict[str, Any] | None = None

    @property
    def is_pull(self) -> bool:
        return self.pull_request is not None


class BranchRepository(RepositoryName):
    pushed_at: datetime | None = None  # to any of its branches


class BranchRef(Resource):
    ref: str
    sha: str
    repo: BranchRepository | None = None  # None once a fork is deleted


class Pull(IssueOrPull):
    head: BranchRef
    base: BranchRef
    node_id: str = ""
    draft: bool = False
    merged_at: datetime | None = None

    @property
    def merged(self) -> bool:
        return self.merged_at is not None

    @property
    def from_fork(self) -> bool:
        return self.head.repo is None or self.base.repo is None or self.head.repo.id != self.base.repo.id


class Comment(Resource):
    id: int
    body: str = ""
    user: User = User()
    author_association: str = "NONE"
    created_at: datetime | None = None
    updated_at: datetime | None = None


class ReviewComment(Comment):
    node_id: str = ""
    path: str = ""
    line: int | None = None
    original_line: int | None = None


class PullReview(Comment):
    state: str = ""  # lower case in a webhook, upper case in the API
    node_id: str = ""
    commit_id: str = ""
    submitted_at: datetime | None = None
    html_url: str = ""

    @property
    def requests_changes(self) -> bool:
        return self.state.lower() == "changes_requested"


class ThreadComment(Resource):
    """From GraphQL, as are `ReviewBody` and `Thread`."""

    id: int = Field(validation_alias="fullDatabaseId")
    body: str = ""
    edited_at: datetime | None = Field(None, validation_alias="lastEditedAt")
    author: str = Field("ghost", validation_alias=AliasPath("author", "login"))
    author_type: str = Field("User", validation_alias=AliasPath("author", "__typename"))

    @property
    def is_bot(self) -> bool:
        return self.author_type == "Bot"

    @property
    def login(self) -> str:
        """GraphQL leaves out a bot's suffix, so an App could pass for the user of the same name."""
        return f"{self.author}[bot]" if self.is_bot else self.author


class ReviewBody(ThreadComment):
    commit: str = Field("", validation_alias=AliasPath("commit", "oid"))


class Thread(Resource):
    id: int = Field(0, validation_alias=AliasPath("first", "nodes", 0, "fullDatabaseId"))
    diff_hunk: str = Field("", validation_alias=AliasPath("first", "nodes", 0, "diffHunk"))
    comments: tuple[ThreadComment, ...] = Field((), validation_alias=AliasPath("comments", "nodes"))
    path: str = ""
    is_resolved: bool = Field(False, validation_alias="isResolved")
    is_outdated: bool = Field(False, validation_alias="isOutdated")
    side: str = Field("RIGHT", validation_alias="diffSide")
    line: int | None = None
    start_line: int | None = Field(None, validation_alias="startLine")
    original_line: int | None = Field(None, validation_alias="originalLine")
    original_start_line: int | None = Field(None, validation_alias="originalStartLine")

    @property
    def lines(self) -> tuple[int | None, int | None]:
        """The first and the last. An outdated thread has only those that it was written on."""
        return (self.start_line, self.line) if self.line else (self.original_start_line, self.original_line)


class CheckSuite(Resource):
    id: int = 0
    head_branch: str | None = None
    head_sha: str = ""
    app: App = App()


class Output(Resource):
    title: str = ""
    summary: str = ""
    text: str = ""
    annotations_count: int = 0


class CheckRun(Resource):
    id: int
    name: str
    head_sha: str
    status: str = "queued"
    conclusion: str | None = None
    external_id: str = ""
    app: App = App()
    check_suite: CheckSuite = CheckSuite()
    output: Output = Output()

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @property
    def failed(self) -> bool:
        return self.conclusion in ("failure", "timed_out")

    @property
    def passed(self) -> bool:
        return self.conclusion == "success"

    @property
    def on_actions(self) -> bool:
        return self.app.slug == "github-actions"


class CommitStatus(Resource):
    context: str
    state: str
    description: str = ""

    @property
    def finished(self) -> bool:
        return self.state != "pending"

    @property
    def failed(self) -> bool:
        return self.state in ("failure", "error")

    @property
    def passed(self) -> bool:
        return self.state == "success"


class Annotation(Resource):
    path: str = ""
    start_line: int = 1
    end_line: int = 1
    annotation_level: str = "failure"
    title: str = ""
    message: str = ""


class Button(Resource):
    label: str
    identifier: str
    description: str


class CheckReport(Resource):
    """The content that we write to a check run. GitHub adds the annotations to those already there."""

    title: str
    summary: str
    text: str = ""
    conclusion: str | None = None  # None while in progress
    annotations: tuple[Annotation, ...] = ()
    buttons: tuple[Button, ...] = ()


class ActionsStep(Resource):
    name: str
    conclusion: str | None = None


class ActionsJob(Resource):
    id: int
    name: str = ""
    conclusion: str | None = None
    steps: tuple[ActionsStep, ...] = ()

    @property
    def failed_steps(self) -> list[str]:
        ended = [step.name for step in self.steps if step.conclusion in ("failure", "timed_out")]
        # When a job runs out of time, the step that hung is shown as cancelled.
        return ended or [step.name for step in self.steps if step.conclusion == "cancelled"][:1]


class WorkflowRun(Resource):
    id: int
    path: str = ""
    event: str = "push"
    status: str = "completed"
    run_attempt: int = 1
    check_suite_id: int = 0
    head_branch: str = ""
    base_branch: str | None = Field(None, validation_alias=AliasPath("pull_requests", 0, "base", "ref"))

    @property
    def workflow(self) -> str:
        """The file's path, without the ref that GitHub sometimes adds."""
        return self.path.partition("@")[0]

    @property
    def finished(self) -> bool:
        return self.status == "completed"


class Commit(Resource):
    sha: str


class LoggedDelivery(Resource):
    """One attempt to deliver a webhook, in GitHub's log of them."""

    id: int
    guid: str
    event: str
    delivered_at: datetime
    status_code: int = 0


class DeliveryDetail(Resource):
    """The request and response bodies of a logged delivery."""

    payload: dict[str, Any] | None = Field(None, validation_alias=AliasPath("request", "payload"))
    answer: str | None = Field(None, validation_alias=AliasPath("response", "payload"))
