"""Repositories in memory, for what only reads files."""

import textwrap

from singular_engine.model.job import Trigger
from singular_engine.workflows.jobs import find_job
from tests.support.workflows import job, workflow

PUSH = Trigger(repository="acme/shop")
PULL = Trigger(event="pull_request", repository="acme/shop", branch="topic", base_branch="main")


class Tree:
    def __init__(self, *parts):
        files = {path: content for part in parts for path, content in part.items()}
        self.files = {path: it if isinstance(it, bytes) else textwrap.dedent(it).encode() for path, it in files.items()}

    def read(self, path):
        return self.files.get(path)

    def names(self, folder):
        prefix = f"{folder}/" if folder else ""
        return sorted({path.removeprefix(prefix).split("/")[0] for path in self.files if path.startswith(prefix)})


def translated(*steps, files=None, trigger=PUSH, **keys):
    """A job `ci` with these steps."""
    return find_job(Tree(workflow(ci=job(*steps, **keys)), files or {}), "ci", trigger)


def uses(action, id=None, **inputs):
    step = {"uses": action, "with": {name.replace("_", "-"): value for name, value in inputs.items()}}
    return {**step, "id": id} if id else step


def scripts(job):
    return [step.run for step in job.all_steps if step.run]


def tools(job):
    return [str(tool) for tool in job.tools]
