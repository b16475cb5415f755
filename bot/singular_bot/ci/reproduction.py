"""Which commands reproduce a commit's failed jobs. They come only from the default branch's workflows."""

from singular_bot.ci.expressions import NotLocal
from singular_bot.ci.steps import check_job, chosen_toolchain, find_step, gate_command
from singular_bot.ci.workflow import Variant, Workflow, find_job, parse_workflow
from singular_bot.github.errors import Rejected, unless_missing
from singular_bot.github.repository import Repository
from singular_bot.github.resources import CheckRun, Job
from singular_engine.errors import ConfigurationError
from singular_engine.model.files import Files
from singular_engine.model.gate import GateCommand
from singular_engine.text import inert_line

ACTIONS = "github-actions"
MAX_JOBS = 30  # each costs a request
MAX_COMMANDS = 6  # each is run on every turn


class Reproduction:
    """Gathers commands, and a sentence for whatever they leave out."""

    def __init__(self, repository: Repository, trusted: Files) -> None:
        self._repository = repository
        self._trusted = trusted
        self._paths: dict[int, str] = {}  # by workflow run
        self._workflows: dict[str, Workflow] = {}
        self._jobs = 0
        self.commands: list[GateCommand] = []
        self.uncovered: list[str] = []

    def add_check(self, check: CheckRun) -> None:
        try:
            if check.app.slug != ACTIONS:
                raise NotLocal("it does not run on GitHub Actions")
            job, workflow = self._look_up(check)
            variant = find_job(workflow, job.name)
            check_job(variant)
            self._add_steps(job, variant)
        except NotLocal as reason:
            self._leave_out(f"the failed job {_quoted(check.name)}", str(reason))

    def add_status(self, context: str) -> None:
        self._leave_out(f"the failed job {_quoted(context)}", "it does not run on GitHub Actions")

    def _leave_out(self, what: str, reason: str) -> None:
        self.uncovered.append(f"The gate does not cover {what}, because {inert_line(reason, 200)}.")

    def _add_steps(self, job: Job, variant: Variant) -> None:
        ended = [index for index, step in enumerate(job.steps) if step.conclusion in ("failure", "timed_out")]
        # When a job runs out of time, the step that hung is shown as cancelled.
        failed = ended or [index for index, step in enumerate(job.steps) if step.conclusion == "cancelled"][:1]
        if not failed:
            raise NotLocal("GitHub names no step of it as failed")
        covered = False
        for index in failed:
            try:
                self._keep(gate_command(variant, find_step(variant, job.steps, index)))
                covered = True
            except NotLocal as reason:
                self._leave_out(f"the step {_quoted(job.steps[index].name)} of {_quoted(job.name)}", str(reason))
        if covered and (toolchain := chosen_toolchain(variant)):
            self.uncovered.append(
                f"The job {_quoted(job.name)} ran with {inert_line(toolchain, 100)}; "
                "the gate runs its command with the version that is installed here."
            )

    def _keep(self, command: GateCommand) -> None:
        if command not in self.commands:
            if len(self.commands) >= MAX_COMMANDS:
                raise NotLocal(f"the gate already has {MAX_COMMANDS} commands from failed steps")
            self.commands.append(command)

    def _look_up(self, check: CheckRun) -> tuple[Job, Workflow]:
        self._jobs += 1
        if self._jobs > MAX_JOBS:
            raise NotLocal(f"only the first {MAX_JOBS} failed jobs are looked into")
        try:
            with unless_missing():
                job = self._repository.job(check.id)  # a job and its check run have one id
                if job.run_id not in self._paths:
                    self._paths[job.run_id] = self._repository.workflow_run(job.run_id).path.partition("@")[0]
                return job, self._workflow(self._paths[job.run_id])
        except (Rejected, ConfigurationError) as error:
            raise NotLocal(f"its steps could not be read ({str(error).rstrip('.')})") from None
        raise NotLocal("GitHub has no record of its steps")

    def _workflow(self, path: str) -> Workflow:
        if path not in self._workflows:
            content = self._trusted.read(path) if path.startswith(".github/workflows/") else None
            if content is None:
                raise NotLocal("its workflow is not on the default branch")
            self._workflows[path] = parse_workflow(path, content)
        return self._workflows[path]


def _quoted(name: str) -> str:
    """A job's name is whatever the branch under repair says it is."""
    return f"`{inert_line(name.replace('`', chr(39)), 100)}`"
