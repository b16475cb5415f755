"""One run of a workflow file: its jobs, each translated when it is first asked for."""

from collections.abc import Mapping
from functools import cached_property

from singular_engine.model.job import Job, Trigger
from singular_engine.workflows.commands import Classifier
from singular_engine.workflows.contexts import CODE_EVENTS, plain_trigger, trigger_for, workflow_scope
from singular_engine.workflows.errors import CannotRun, NoSuchJob
from singular_engine.workflows.expansion import Expansion, Instance, TooLarge, Variant, reason_of
from singular_engine.workflows.expressions import Deferred, ExpressionError
from singular_engine.workflows.needs import Linker
from singular_engine.workflows.sources import Location, Sources
from singular_engine.workflows.steps import MAX_STEPS
from singular_engine.workflows.translation import Translation, kind_by_name, translate

MAX_WORKFLOW_STEPS = 20_000  # in all of its jobs together


class WorkflowRun:
    def __init__(self, sources: Sources, path: str, trigger: Trigger, given: Mapping[str, str] | None = None) -> None:
        """`given` has values for a matrix that is computed at run time."""
        workflow = sources.workflow(Location(path))
        if workflow is None:
            raise NoSuchJob(f"there is no workflow `{path}`")
        self.sources, self.path, self.workflow = sources, path, workflow
        self.trigger = trigger_for(workflow, plain_trigger(trigger))
        self._renamed = plain_trigger(trigger) != trigger
        self._classifier = Classifier(sources.files)
        self._expansion = Expansion(sources, self._outputs, given or {})
        self._translations: dict[Variant, Translation] = {}
        self._steps = 0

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
            if self._steps > MAX_WORKFLOW_STEPS:
                raise TooLarge(f"its workflow expands to more than {MAX_WORKFLOW_STEPS:,} steps")
            try:
                if variant.problem:
                    raise CannotRun(variant.problem)
                translation, steps = translate(variant, self.trigger, self.sources, self._classifier)
            except (CannotRun, ExpressionError) as error:
                job = Job(name=variant.name, title=variant.name, workflow=self.path, id=variant.id)
                translation, steps = (
                    Translation(job, kind_by_name(variant), reason_of(error)),
                    0 if variant.problem else MAX_STEPS // 10,
                )
            self._translations[variant] = translation
            self._steps += steps
        return self._translations[variant]

    def job(self, variant: Variant, title: str) -> Job:
        translation = self.translation(variant)
        reasons = (translation.obstacle, translation.not_a_check)
        if reason := next(filter(None, reversed(reasons) if translation.left_out == reasons[1] else reasons), ""):
            raise CannotRun(reason)
        job = Linker(self.translation, self._expansion.ancestors).linked(variant)
        renamed = ("In the branch's name, each character that a shell would read is `_`.",) if self._renamed else ()
        return job.model_copy(update={"title": title, "id": variant.family, "skipped": (*job.skipped, *renamed)})

    def checks_changes(self, variant: Variant) -> bool:
        """Whether an ordinary push or pull request starts the job."""
        for name in CODE_EVENTS:
            event = self.workflow.on.get(name)
            if event is None or (event.tags and not event.branches and not event.branches_ignore):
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

    def _outputs(self, variant: Variant) -> Mapping[str, str] | None:
        translation = self.translation(variant)
        return None if translation.obstacle else translation.job.outputs
