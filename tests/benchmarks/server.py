"""The App's server, idle and busy: python -m tests.benchmarks.server [load | sizing | lock | flat [RUNS]]

`load` starts runs in ten accounts, with the default pace of writes, whose sandboxed makers print a line every five
seconds and never end. Labels come in pairs, the second as soon as the first is answered, so half of them have to wait
out a whole pacing interval. A time runs from the label's being set to the simulator's storing the comment.

`sizing` and `lock` are in sizing.py, and `flat` is in flat.py. With no name, all run.
"""

import queue
import sys
import time
from contextlib import suppress
from statistics import median, quantiles

from tests.benchmarks.flat import flat
from tests.benchmarks.measuring import say, scratch
from tests.benchmarks.processes import cpu_seconds, megabytes
from tests.benchmarks.sizing import lock, sizing
from tests.support import leftovers, runner
from tests.support.world import LABEL, Service, World

ACCOUNTS = 10
SETTINGS = {
    "SINGULAR_WRITE_INTERVAL_SECONDS": "1",
    "SINGULAR_CATCH_UP_SECONDS": "120",
    "SINGULAR_MAX_CONCURRENT": "200",
    "SINGULAR_MAX_REPO_DAILY_USD": "10000",
    "SINGULAR_MAX_DAILY_USD": "10000",
}
ENDLESS = runner.turn("while echo Working; do sleep 5; done")


def cpu_share(service, seconds):
    before = cpu_seconds(service.process.pid)
    time.sleep(seconds)
    return (cpu_seconds(service.process.pid) - before) / seconds


def fill(service, worlds, count):
    """Until so many makers are at work."""
    for number in range(count - sum(len(world.repo.issues) for world in worlds)):
        worlds[number % len(worlds)].label_issue()
    deadline = time.monotonic() + 600
    while (working := len(list(service.home.glob("work/*/runs/*/*/homes/implementer/prompt-1")))) < count:
        assert time.monotonic() < deadline, f"{working} of {count} are at work: {service.log.read_text()[-2000:]}"
        time.sleep(0.5)


def first_reply(world):
    github, replies = world.github, queue.SimpleQueue()
    issue = github.open_issue(world.repo, "The answer is wrong")
    github.faults.after("POST", world.path(f"issues/{issue.number}/comments"), lambda: replies.put(time.perf_counter()))
    began = time.perf_counter()
    github.label(issue, LABEL)
    return replies.get(timeout=60) - began


def beside(service):
    """The shims, and what they run: sandboxes and the scripted agents."""
    shims = rest = 0
    for each in leftovers.processes(service):
        with suppress(OSError, TypeError):  # a `sleep` has ended
            size = megabytes(each.pid, "Pss")
            shims, rest = (shims + size, rest) if each.is_shim else (shims, rest + size)
    return shims, rest


def load(active=50, most=200):
    with scratch() as folder, Service(folder, SETTINGS) as service:
        pid, worlds = service.process.pid, [World(service) for _ in range(ACCOUNTS)]
        time.sleep(3)
        share = cpu_share(service, 20)
        say("The server, idle", f"{megabytes(pid):.0f} MB resident; {share:.1%} of a core")

        for world in worlds:
            world.create(maker=[ENDLESS], recipe={"requireFailure": False})
        fill(service, worlds, active)
        pairs = [(first_reply(world), first_reply(world)) for world in worlds]
        firsts, seconds = zip(*pairs, strict=True)
        p95 = quantiles(firsts + seconds, n=20, method="inclusive")[-1]
        say(f"Label to first reply, {active} runs active or more", f"p95 {p95:.2f} s of {2 * len(pairs)}")
        say("  median of the first of a pair; of the second", f"{median(firsts):.2f} s; {median(seconds):.2f} s")

        fill(service, worlds, most)
        for world in worlds:
            world.quiet()
        share, (shims, rest) = cpu_share(service, 5), beside(service)
        say(f"The server, {most} runs active", f"{megabytes(pid):.0f} MB resident; {share:.0%} of a core")
        say("  beside it, as PSS", f"shims {shims:.0f} MB; sandboxes and scripted agents {rest:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["flat"]:
        sys.exit(flat(*map(int, sys.argv[2:])))
    for each in (load, sizing, lock):
        if sys.argv[1:] in ([], [each.__name__]):
            each()
    sys.exit(None if sys.argv[1:] else flat())
