"""An Actions workflow file, and which of its jobs and steps GitHub's names stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice, product
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from singular_bot.ci.expressions import Context, NotLocal, could_render_as

MAX_BYTES = 512 * 1024
MAX_DEPTH = 50
MAX_VALUES = 50_000  # with every alias written out
MAX_COMBINATIONS = 256  # GitHub's own limit
_CUT = "..."  # ends a job's name that GitHub has shortened

Combination = dict[str, Any]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-"))


class RunDefaults(_Section):
    shell: str = ""
    working_directory: str = ""


class Defaults(_Section):
    run: RunDefaults = RunDefaults()


class StepDefinition(RunDefaults):
    name: str = ""
    run: str = ""
    uses: str = ""
    env: dict[str, str] | str = {}
    inputs: dict[str, Any] | str = Field({}, alias="with")

    def is_called(self, name: str, context: Context) -> bool:
        first_line = self.run.strip().partition("\n")[0]
        return could_render_as(self.name or f"Run {self.uses or first_line}", context, name)


class Strategy(_Section):
    matrix: dict[str, Any] | str = {}


class JobDefinition(_Section):
    name: str = ""
    uses: str = ""
    runs_on: Any = ""
    container: Any = None
    services: Any = None
    environment: Any = None
    strategy: Strategy = Strategy()
    env: dict[str, str] | str = {}
    defaults: Defaults = Defaults()
    steps: tuple[StepDefinition, ...] = ()


class Workflow(_Section):
    env: dict[str, str] | str = {}
    defaults: Defaults = Defaults()
    jobs: dict[str, JobDefinition]


@dataclass(frozen=True)
class Variant:
    """A job with one combination of its matrix."""

    workflow: Workflow
    job: JobDefinition
    matrix: Combination | None  # None when GitHub computes the matrix as the workflow runs

    @property
    def context(self) -> Context:
        return {"runner": {"os": "Linux"}} | ({} if self.matrix is None else {"matrix": self.matrix})


def parse_workflow(path: str, content: bytes) -> Workflow:
    unreadable = NotLocal(f"`{path}` on the default branch could not be read as a workflow")
    if len(content) > MAX_BYTES:
        raise unreadable
    try:
        if any(depth > MAX_DEPTH for depth in accumulate(map(_nesting, yaml.parse(content, yaml.BaseLoader)))):
            raise unreadable
        document = yaml.load(content, yaml.BaseLoader)  # builds only strings, lists and maps: `on` and `no` stay words
        if next(islice(_walk(document), MAX_VALUES, None), None) is not None:
            raise unreadable
        return Workflow.model_validate(document)
    except (yaml.YAMLError, ValidationError, RecursionError):
        raise unreadable from None


def find_job(workflow: Workflow, name: str) -> Variant:
    """A name from GitHub only ever selects among the file's own values. It never supplies one."""
    found = []
    for key, job in workflow.jobs.items():
        if job.uses and " / " in name and name.startswith(job.name.partition("${{")[0] or key):
            raise NotLocal("it runs in a reusable workflow")
        found += [variant for variant in _variants(workflow, job) if _is_called(variant, job.name or key, name)]
    certain = [variant for variant in found if variant.matrix is not None and "${{" not in variant.job.name] or found
    if not certain:
        raise NotLocal("the workflow on the default branch has no such job")
    if len(certain) > 1:
        raise NotLocal("several jobs in the workflow have that name")
    return certain[0]


def texts(value: Any) -> list[str]:
    """Every string in a value, in order, without the keys."""
    return [each for each in _walk(value) if isinstance(each, str)]


def _nesting(event: yaml.Event) -> int:
    return isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _walk(member)


def _is_called(variant: Variant, template: str, name: str) -> bool:
    if "${{" in template:
        return could_render_as(template, variant.context, name)
    if variant.matrix is None:
        return name.startswith(f"{template} (")
    # Values that `include` adds to a combination may or may not be part of its name.
    declared = variant.job.strategy.matrix
    own = {key: value for key, value in variant.matrix.items() if key in declared}
    for shown in (variant.matrix, own or variant.matrix):
        values = ", ".join(filter(None, texts(shown)))
        full = f"{template} ({values})" if values else template
        if name == full or (name.endswith(_CUT) and full.startswith(name.removesuffix(_CUT))):
            return True
    return False


def _variants(workflow: Workflow, job: JobDefinition) -> list[Variant]:
    matrix = job.strategy.matrix
    if isinstance(matrix, str) or not all(isinstance(values, list) for values in matrix.values()):
        return [Variant(workflow, job, None)]
    return [Variant(workflow, job, combination) for combination in _combinations(matrix)]


def _combinations(matrix: dict[str, list[Any]]) -> list[Combination]:
    axes = {key: values for key, values in matrix.items() if key not in ("include", "exclude")}
    excluded, included = (
        [entry for entry in matrix.get(key, ())[:MAX_COMBINATIONS] if isinstance(entry, dict)]
        for key in ("exclude", "include")
    )
    every = (dict(zip(axes, values, strict=True)) for values in islice(product(*axes.values()), MAX_COMBINATIONS * 4))
    original = [each for each in every if each and not any(_within(entry, each) for entry in excluded)]
    added = []
    for entry in included:
        fitting = [each for each in original if all(each[key] == entry[key] for key in axes if key in entry)]
        for combination in fitting:
            combination.update(entry)
        if not fitting:
            added.append(entry)
    return [*original, *added] or [{}]


def _within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_within(value, whole.get(key)) for key, value in part.items())
    return bool(part == whole)
