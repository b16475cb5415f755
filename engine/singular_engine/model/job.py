"""A CI job, translated into what this host can run. Jobs are stored in the ledger, so this is a stored format.

A template is text in which `${{ … }}` is evaluated as the step starts. Whatever the workflow alone decides has been
filled in already, so a template names only `steps`, `needs`, `env`, `job`, `runner`, `github` and `hashFiles`.
"""

from collections.abc import Iterator
from typing import Literal

from singular_engine.model.base import Frozen


class Tool(Frozen):
    """A toolchain or a program, such as `python` or `pnpm`."""

    name: str
    version: str = ""  # as it was written, such as "3.12", "20.x", ">=3.9,<4" or "stable"; empty for any
    origin: str = ""  # who asks for that version, such as ".nvmrc"

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class Service(Frozen):
    command: str
    ready: str


class Step(Frozen):
    name: str  # as GitHub shows it; the steps of a composite action have the name of the step that uses it
    kind: Literal["install", "build", "test", "lint", "other"] = "other"
    id: str = ""
    condition: str = "success()"  # an expression, with no `${{ }}` around it
    continue_on_error: bool = False
    judged_by_reports: bool = False  # it fails here in excused tests, so the later steps run even if it fails
    tools: tuple[Tool, ...] = ()  # put first on PATH, in this order, for this step and the later ones
    run: str = ""  # a template
    shell: str = "bash -e {0}"
    cwd: str = ""  # a template, relative to the top of the checkout
    env: dict[str, str] = {}  # templates
    builtin: Literal["upload-artifact", "download-artifact"] | None = None  # takes the place of `run`
    inputs: dict[str, str] = {}  # templates, for `builtin`
    outputs: dict[str, str] = {}  # templates that are evaluated after the step, besides what it wrote to GITHUB_OUTPUT


class Job(Frozen):
    name: str  # as GitHub names its check run
    title: str  # with the workflow's name before it, which no other job of the repository has
    workflow: str  # the file's path
    id: str = ""  # by which `needs` knows it
    env: dict[str, str] = {}  # templates: the workflow's variables, and the job's over them
    github: dict[str, str] = {}  # what is known of that context beforehand, such as `event_name` and `base_ref`
    install: tuple[Step, ...] = ()  # the first steps, while they only install. What they leave is reused
    steps: tuple[Step, ...] = ()  # the rest, which run on every tree
    outputs: dict[str, str] = {}  # templates
    needs: tuple["Job", ...] = ()  # every job whose artifacts or outputs lead to this one, in the order to run them
    services: tuple[Service, ...] = ()
    service_tools: tuple[Tool, ...] = ()  # the programs that the services run
    hosts: tuple[str, ...] = ()  # the services' names, which stand for localhost
    files: dict[str, str] = {}  # of other repositories' actions, by their path under $SINGULAR_ACTIONS
    dropped: tuple[str, ...] = ()  # the names of the workflow's steps that have no counterpart here
    skipped: tuple[str, ...] = ()  # a sentence for each difference from GitHub that may matter

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return (*self.install, *self.steps)

    @property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(dict.fromkeys((*self.service_tools, *(tool for step in self.all_steps for tool in step.tools))))

    @property
    def runs_tests(self) -> bool:
        return any(step.kind == "test" for step in self.steps)

    @property
    def checks(self) -> bool:
        return any(step.kind in ("test", "lint") for step in self.steps)

    def with_needs(self) -> Iterator["Job"]:
        yield from self.needs
        yield self


class Trigger(Frozen):
    """The event that a workflow is translated for."""

    event: str = "push"
    repository: str = ""  # `owner/name`, where that is known
    default_branch: str = "main"
    branch: str = "main"  # that was pushed, or that a pull request comes from
    base_branch: str = ""  # that a pull request goes into


class FailedJob(Frozen):
    """What CI saw of one failed job. Only its workflow file on the default branch says what the job runs."""

    name: str
    workflow: str = ""  # the file's path; empty when CI no longer says
    event: str = "push"
    steps: tuple[str, ...] = ()  # the names of those that failed
    excerpt: str = ""  # of its log, around the failure; empty when the log could not be had


class JobResult(Frozen):
    name: str
    workflow: str = ""  # empty for another CI system's check
    passed: bool


class CommitResults(Frozen):
    """The newest finished result of each of CI's jobs on one commit."""

    commit: str
    jobs: tuple[JobResult, ...] = ()
