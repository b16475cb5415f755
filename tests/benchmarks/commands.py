"""How long commands take, as whole processes: python -m tests.benchmarks.commands"""

import time
from statistics import median

from tests.benchmarks.measuring import say, scratch
from tests.benchmarks.tasks import add_tasks, project
from tests.support.graph import task_id, task_text

ROUNDS = 5


def waiting(folder, count):
    """A chain behind one task that is not ready, so that no cycle can start anything."""
    local = project(folder, 0, sandbox="bwrap")
    add_tasks(local, range(1, count + 2), chained=True)
    local.write({f"docs/orchestration/tasks/{task_id(1)}.md": task_text(1, ["a"], Status="draft")})
    return local


def seconds(local, *arguments):
    began = time.perf_counter()
    done = local.singular(*arguments)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def main():
    with scratch() as folder:
        projects = {count: waiting(folder / str(count), count) for count in (1, 1000, 9999)}
        first = {count: seconds(local, "reconcile", "--actuate") for count, local in projects.items()}
        rounds = [[seconds(local, "reconcile", "--actuate") for local in projects.values()] for _ in range(ROUNDS)]
        idle = dict(zip(projects, map(median, zip(*rounds, strict=True)), strict=True))
        for count, taken in idle.items():
            figure = f"{taken:.2f} s; {taken / idle[1]:.2f} times one task; first import {first[count]:.1f} s"
            say(f"Idle reconcile --actuate, waiting tasks: {count:,}", figure)
        for name, count, argument in (
            ("singular --help", 1, "--help"),
            ("singular status, 1,000 tasks", 1000, "status"),
        ):
            say(name, f"{median(seconds(projects[count], argument) for _ in range(ROUNDS)):.2f} s")


if __name__ == "__main__":
    main()
