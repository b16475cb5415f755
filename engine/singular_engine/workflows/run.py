"""One run of a workflow file: its jobs, each translated when it is first asked for."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property

from singular_engine.model.job import Job, Trigger
from singular_engine.workflows.commands import Classifier
from singular_engine.workflows.contexts import CODE_EVENTS, plain_trigger, trigger_for, workflow_scope
from singular_engine.workflows.definitions import Event
from singular_engine.workflows.errors import Budget, CannotRun, NoSuchJob, TooLarge
from singular_engine.workflows.expansion import Expansion, Instance, Variant, reason_of
from singular_engine.workflows.expressions import Deferred, ExpressionError
from singular_engine.workflows.needs import Linker
from singular_engine.workflows.sources import Location, Sources
from singular_engine.workflows.translation import Translation, kind_by_name, translate


class WorkflowRun:
    def __init__(self, sources: Sources, path: str, trigger: Trigger, given: Mapping[str, str] | None = None) -> None:
        """`given` has values for a matrix that is computed at run time."""
        workflow = sources.workflow(Location(path))
        if workflow is None:
            raise NoSuchJob(f"there is no workflow `{path}`")
        self.sources, self.path, self.workflow = sources, path, workflow
        self.trigger = trigger_for(workflow, plain_trigger(trigger))
        self._renamed = plain_trigger(trigger) != trigger
        self._budget = Budget()
        self._classifier = Classifier(sources.files, self._budget)
        self._expansion = Expansion(sources, self._outputs, given or {})
        self._translations: dict[Variant, Translation] = {}

    @cached_property
    def variants(self) -> list[Variant]:
        if set(self.workflow.on) == {"workflow_call"}:
            return []  # its jobs are listed with the workflows that call it
        scope = workflow_scope(self.workflow, self.trigger)
        try:
            return self._expansion.variants(Instance(self.workflow, Location(self.path), scope))
        except RecursionError:
            raise TooLarge("its jobs and workflows depend on each other too deeply") from None

    def translation(self, variant: Variant) -> Translation:
        if variant not in self._translations:
            try:
                if variant.problem:
                    raise CannotRun(variant.problem)
                translation = translate(variant, self.trigger, self.sources, self._classifier)
            except TooLarge:
                raise
            except (CannotRun, ExpressionError) as error:
                job = Job(name=variant.name, title=variant.name, workflow=self.path, id=variant.id)
                translation = Translation(job, kind_by_name(variant), reason_of(error))
            self._translations[variant] = translation
        return self._translations[variant]

    def job(self, variant: Variant, title: str) -> Job:
        translation = self.translation(variant)
        # That a job deploys says more than the system that it deploys from.
        if (
            reason := (translation.left_out and translation.not_a_check)
            or translation.obstacle
            or translation.not_a_check
        ):
            raise CannotRun(reason)
        job = Linker(self.translation, self._expansion.ancestors, self._budget).linked(variant)
        renamed = ("In the branch's name, each character that a shell would read is `_`.",) if self._renamed else ()
        return job.model_copy(update={"title": title, "id": variant.family, "skipped": (*job.skipped, *renamed)})

    def checks_changes(self, variant: Variant) -> bool:
        """Whether an ordinary push or pull request starts the job."""
        for name in CODE_EVENTS:
            event = self.workflow.on.get(name)
            if event is None or (name == "push" and not self._takes_pushes(event)):
                continue
            github = workflow_scope(self.workflow, self.trigger.model_copy(update={"event": name})).contexts["github"]
            # A clone may be of a fork, or have no remote at all.
            github |= {key: Deferred(f"github.{key}") for key in ("repository", "repository_owner")}
            try:
                if all(it.scope.having(github=github).condition(it.job.condition) != "false" for it in variant.chain):
                    return True
            except ExpressionError:
                return True
        return False

    def _takes_pushes(self, event: Event) -> bool:
        if not event.branches:
            return bool(event.branches_ignore or not event.tags)
        ours = (self.trigger.branch, self.trigger.default_branch)
        return any(fnmatchcase(branch, pattern) for branch in ours for pattern in event.branches)

    def _outputs(self, variant: Variant) -> Mapping[str, str] | None:
        translation = self.translation(variant)
        return None if translation.obstacle else translation.job.outputs
