"""Large inputs: python -m tests.benchmarks.large [history | worktree | removal | output]"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from statistics import median

from singular_engine import runs
from singular_engine.config.settings import Settings
from singular_engine.host import trash
from singular_engine.host.queue import JobQueue
from singular_engine.host.reconciler import Reconciler
from singular_engine.store.hosts import has_work
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import HostRow
from tests.benchmarks.history import store_history
from tests.benchmarks.measuring import measured, say, scratch
from tests.benchmarks.tasks import project


def history(count=100_000):
    """All that a host reads when it is woken, and a dispatch besides."""
    with scratch() as folder, ExitStack() as stack:
        passes = []
        for stored in (0, count):
            state, settings = StateFolder.of_app(folder / str(stored)), Settings(home=folder)
            database = stack.enter_context(closing(state.open()))
            if stored:
                store_history(database, stored)
            with database.write() as session:
                session.add(HostRow(id=state.host_id, presence="up", slots=4))
            queue = JobQueue(database, folder / "unused", state.host_id, settings)
            passes.append((database, Reconciler(database, settings, state, queue)))
        rounds = [[_one_pass(*each) for each in passes] for _ in range(300)]
    empty, full = map(median, zip(*rounds, strict=True))
    say(f"A reconciler pass with {count:,} finished runs", f"{full * 1000:.2f} ms; {full / empty:.2f} times none")


def _one_pass(database, reconciler):
    began = time.perf_counter()
    reconciler.advance()
    reconciler._pass(lambda session: None)
    reconciler.tidy()
    with database.read() as session:
        assert not (has_work(session) or runs.changed(session, 1))
    return time.perf_counter() - began


def worktree(count=50_000, rounds=3):
    """From the ledger's entry before the maker's turn to the first line of the maker, in the sandbox."""
    with scratch() as folder:
        local = project(folder, 0, shell="date +%s.%N > began", sandbox="bwrap")
        local.git("config", "gc.auto", "0")
        local.commit({f"src/{n // 100}/{n}.txt": f"{n}\n" * 50 for n in range(count)})
        local.git("gc", "--quiet")
        figures = []
        for number in range(rounds):
            began = time.perf_counter()
            local.git("worktree", "add", "--quiet", "--detach", str(folder / f"tree{number}"))
            plain = time.perf_counter() - began
            run = json.loads(local.singular("run", "implement", "--goal", "Go", "--json").stdout)
            before = next(entry for entry in run["turns"] if entry["kind"] == "gate")["createdAt"]
            ours = float(local.read(run, "began")) - datetime.fromisoformat(before).timestamp()
            figures.append((ours, plain, ours / plain))
    ours, plain, ratio = map(median, zip(*figures, strict=True))
    say(f"A worktree of {count:,} files ready", f"{ours:.2f} s; git worktree add {plain:.2f} s; {ratio:.2f} times")


def removal(count=50_000):
    """What the scheduling thread does for a finished run, and so how long its timers and aborts wait."""
    with scratch() as folder:
        for number in range(count):
            package = folder / f"task/checkouts/work/tree/node_modules/{number // 25}"
            package.mkdir(parents=True, exist_ok=True)
            (package / str(number)).write_text("x")
        began = time.perf_counter()
        with measured():
            trash.discard(folder / "trash", trash.disposable(folder / "task"))
            trash.empty(folder / "trash")
            waited = time.perf_counter() - began
        whole = time.perf_counter() - began
        assert not any(folder.glob("trash/*"))
    say(f"Removing a checkout of {count:,} files", f"the scheduler waits {waited * 1000:.0f} ms of {whole:.2f} s")
    assert waited < 0.1, "timers and aborts wait for the removal"


def output():
    """Memory is the most that `ps` saw, looking several times a second."""
    for size in (1 << 20, 1 << 30):
        with scratch() as folder:
            local = project(folder, 0, sandbox="bwrap")
            local.configure(gateCommand=f"yes 'one more line of a very talkative test' | head -c {size} || true")
            with measured() as cost, local.start("gate", "run") as process:
                peaks, log = _watch(process, local)
            assert process.returncode == 0
        memory = f"command {peaks['command'] >> 10} MB, shim {peaks['shim'] >> 10} MB"
        say(f"A gate that prints {size >> 20:,} MB", f"{memory}; log {log / 2**20:.0f} MB; {cost.clock:.0f} s")


def _watch(process, local):
    peaks, log = {"command": 0, "shim": 0}, 0
    while process.poll() is None:
        listing = subprocess.run(("ps", "-eo", "pid=,ppid=,rss="), capture_output=True, text=True).stdout
        table = [tuple(map(int, line.split())) for line in listing.splitlines()]
        children = {pid for pid, parent, _ in table if parent == process.pid}
        for pid, parent, rss in table:
            if name := "command" if pid == process.pid else "shim" if parent in children else None:
                peaks[name] = max(peaks[name], rss)
        with suppress(OSError):
            log = max(
                [log, *(each.stat().st_size for each in local.home.glob("work/*/replays/*/attempts/*/gate-0.out"))]
            )
        time.sleep(0.02)
    return peaks, log


if __name__ == "__main__":
    for each in (history, worktree, removal, output):
        if sys.argv[1:] in ([], [each.__name__]):
            each()
