"""What one run and one delivery cost the server, on each database: python -m tests.benchmarks.server sizing

A run is a label on an issue, a red gate, one turn, a green gate, a review and a pull request, in a repository that has
had none before. Runs go one at a time and writes are not paced, so few reports of progress coalesce, as in a run that
takes minutes. Deliveries come one at a time too, so none shares a commit. The tests' PostgreSQL does not sync to disk.
"""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import text

from tests.benchmarks.measuring import say, scratch
from tests.benchmarks.processes import cpu_seconds, family_cpu_seconds, parent
from tests.support import leftovers, postgresql
from tests.support.world import Service, World

RUNS = 6
DELIVERIES = 150

_POSTGRESQL_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = 'public'"
_SQLITE_BYTES = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class Metered(Service):
    program = (str(Path(__file__).with_name("metered.py")),)

    def transactions(self):
        return [json.loads(line) for line in (self.folder / "transactions").read_text().splitlines()]

    def totals(self):
        every = self.transactions()
        traffic = self.github.traffic
        return {
            "server CPU, ms": cpu_seconds(self.process.pid) * 1000,
            "write transactions": len(every),
            "write lock held, ms": sum(each["write"]["seconds"] for each in every if "write" in each) * 1000,
            "REST requests": sum(each.origin == "api" for each in traffic),
            "of them content-creating": traffic.content_creating,
            "git requests": sum(each.origin == "web" for each in traffic),
            "deliveries": len(self.github.deliveries),
        } | ({"PostgreSQL's CPU, ms": family_cpu_seconds(self._postmaster()) * 1000} if self.database.shared else {})

    def sizes(self):
        with self.database.engine.connect() as connection:
            if self.database.shared:  # as autovacuum would in time
                connection.execution_options(isolation_level="AUTOCOMMIT").execute(text("VACUUM FULL"))
            stored = float(connection.scalar(text(_POSTGRESQL_BYTES if self.database.shared else _SQLITE_BYTES)))
        return {"left in the database, KB": stored / 1000, "left on disk, KB": self._run_folders() / 1000}

    def _run_folders(self):
        folders = list(self.home.glob("work/*/runs"))
        return int(subprocess.check_output(("du", "-sB1", *folders)).split()[0])

    def _postmaster(self):
        with self.database.read() as session:
            return parent(session.scalar(text("SELECT pg_backend_pid()")))


@contextmanager
def counting(service, count, into):
    sizes, totals = service.sizes(), service.totals()
    yield
    before, after = totals | sizes, service.totals() | service.sizes()
    into |= {name: (after[name] - before[name]) / count for name in after}


def one_run(world):
    world.label_issue()
    world.wait_for(lambda: world.repo.check_runs)  # asks the database nothing, whose CPU is being counted
    assert world.settle().status == "succeeded"
    leftovers.assert_none(world)


def measure(url):
    run, edit, check = {}, {}, {}
    with scratch() as folder, Metered(folder, {"SINGULAR_DATABASE_URL": url}) as service:
        github, (first, *worlds) = service.github, [World(service) for _ in range(RUNS + 1)]
        for world in (first, *worlds):
            world.create()
        one_run(first)  # which pays for imports and for compiling statements
        with counting(service, RUNS, run):
            for world in worlds:
                one_run(world)

        issue = first.repo.issues[0]
        for into, cause in (
            (edit, lambda number: github.edit(issue, title=f"Title {number}")),
            (check, lambda number: github.set_status(first.repo, f"ci/{number}", "success")),
        ):
            with counting(service, DELIVERIES, into):
                for number in range(DELIVERIES):
                    cause(number)
                    github.drain()
                    time.sleep(0.01)
                first.quiet()
    return {"One label run": run, "One delivery of no interest": edit, "One passing check": check}


def sizing():
    with postgresql.Cluster() as cluster:
        alone, shared = measure(""), measure(postgresql.new_database(cluster.url))
    for subject, figures in shared.items():
        say(subject, f"{'SQLite':>10}{'PostgreSQL':>12}")
        for name, figure in figures.items():
            if figure or alone[subject].get(name):
                own = f"{alone[subject][name]:.1f}" if name in alone[subject] else ""
                say(f"  {name}", f"{own:>10}{figure:12.1f}")


def lock():
    """The write lock alone, on PostgreSQL. On a busy machine only the statements and the CPU time can be trusted."""
    with postgresql.Cluster() as cluster, scratch() as folder:
        url = postgresql.new_database(cluster.url)
        with Metered(folder, {"SINGULAR_DATABASE_URL": url}) as service:
            first, *worlds = (World(service) for _ in range(RUNS + 1))
            for world in (first, *worlds):
                world.create()
            one_run(first)
            before = len(service.transactions())
            for world in worlds:
                one_run(world)
            transactions = service.transactions()[before:]
    for name, title in (("write", "The write lock (target: 100 ms)"), ("repository", "The repository's own lock")):
        held = [each[name] for each in transactions if name in each]
        say(f"{title} in one run, on PostgreSQL", f"{'ms':>6}{'CPU, ms':>10}{'statements':>12}{'times':>8}")
        for by in (*sorted({each["by"] for each in held}), None):
            own = [each for each in held if by in (None, each["by"])]
            seconds, cpu, count = (sum(each[key] for each in own) / RUNS for key in ("seconds", "cpu", "statements"))
            say(f"  {by or 'in all'}", f"{seconds * 1000:6.0f}{cpu * 1000:10.0f}{count:12.0f}{len(own) / RUNS:8.1f}")
    held = sum(each["write"]["seconds"] for each in transactions if "write" in each) / RUNS
    assert held <= 0.1, "the write lock is held for longer than its target"
