"""Joins a job with the jobs whose artifacts or outputs it uses."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

from singular_engine.model.job import Job, Step
from singular_engine.workflows.errors import Budget, CannotRun
from singular_engine.workflows.expansion import Variant
from singular_engine.workflows.matrix import shown_name
from singular_engine.workflows.translation import Translation, templates

_OUTPUT = re.compile(r"\bneeds\.([\w-]+)\.outputs")


@dataclass
class Linker:
    translation: Callable[[Variant], Translation]
    ancestors: Callable[[Variant], list[Variant]]
    budget: Budget
    _jobs: dict[Variant, Job] = field(default_factory=dict)  # in the order to run them
    _wanted: set[tuple[str, str]] = field(default_factory=set)  # the id of a job, and the name of its artifact

    def linked(self, variant: Variant) -> Job:
        self._add(variant)
        *needs, job = map(self._without_unused_uploads, self._jobs.values())
        return job.model_copy(update={"needs": tuple(needs)})

    def _add(self, variant: Variant) -> None:
        if variant in self._jobs:
            return
        job = self.translation(variant).job
        ids = {found for template in templates(job) for found in _OUTPUT.findall(template)}
        downloads = [step for step in job.steps if step.builtin == "download-artifact"]
        earlier = self.ancestors(variant) if ids or downloads else []
        self.budget.spend(len(job.all_steps) / 20 + len(earlier) * (len(downloads) + 1) / 20)
        for other in earlier:
            if other.id in ids:
                if obstacle := self.translation(other).obstacle:
                    raise CannotRun(f"it uses an output of `{other.name}`, which cannot run here: {obstacle}")
                self._add(other)
        for step in downloads:
            job = self._with_makers(job, step, earlier)
        self._jobs[variant] = job

    def _with_makers(self, job: Job, download: Step, earlier: list[Variant]) -> Job:
        names = {(job.id, name) for name in _matching(job, download)}
        obstacles = []
        for other in earlier:
            translation = self.translation(other)
            made = set(_matching(translation.job, download))
            if made and translation.obstacle:
                obstacles.append(f"`{other.name}`, which cannot run here: {translation.obstacle}")
            elif made - {name for _, name in names}:
                self._add(other)
                names |= {(other.id, name) for name in made}
        self._wanted |= names
        if obstacles and not names:
            raise CannotRun(f"it uses an artifact of {obstacles[0]}")
        if not names:
            sentence = f"The step `{download.name}` is not run: no job that runs here makes its artifact."
            steps = tuple(step for step in job.steps if step is not download)
            return job.model_copy(update={"steps": steps, "skipped": (*job.skipped, sentence)})
        missing = [f"It does without the artifact of {obstacle}." for obstacle in obstacles[:1]]
        return job.model_copy(update={"skipped": (*job.skipped, *([] if download.inputs.get("name") else missing))})

    def _without_unused_uploads(self, job: Job) -> Job:
        steps = (it for it in job.steps if it.builtin != "upload-artifact" or (job.id, _name(it)) in self._wanted)
        return job.model_copy(update={"steps": tuple(steps)})


def _name(upload: Step) -> str:
    return upload.inputs.get("name") or "artifact"


def _matching(job: Job, download: Step) -> Iterator[str]:
    """The names of the job's artifacts that a step downloads. What is not known yet may be anything."""
    wanted = shown_name(download.inputs.get("name") or download.inputs.get("pattern") or "*")
    for step in takewhile(lambda step: step is not download, job.steps):
        if step.builtin == "upload-artifact":
            made = shown_name(_name(step))
            if fnmatchcase(made, wanted) or fnmatchcase(wanted, made):
                yield _name(step)
