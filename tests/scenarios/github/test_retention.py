import os
import shutil
import time

from sqlmodel import SQLModel, func, select

from singular_bot.app.database import TABLES
from singular_bot.app.retention import Retention
from singular_bot.intake.delivery import DeliveryRow
from singular_bot.settings import AppSettings
from singular_engine.git.objects import Objects
from singular_engine.git.program import Git
from singular_engine.host.cleanup import MAX_FETCHES
from singular_engine.policy.budget import DAY
from singular_engine.store.hosts import NOWHERE
from singular_engine.store.state_folder import StateFolder
from singular_engine.store.tables import CheckpointRow, HostRow, LogRow, TaskRow
from tests.support import runner
from tests.support.world import FIX, Service, World, held


def sweep(service, days):
    settings = AppSettings(keep_work_days=14, keep_runs_days=365, keep_deliveries_days=8)
    Retention(service.database, settings, StateFolder.of_app(service.home).work, service.id).sweep(
        time.time() + days * DAY
    )


def count(service, table):
    with service.database.read() as session:
        return session.exec(select(func.count()).select_from(table)).one()


def test_files_expire_first_and_then_rows_and_a_run_that_waits_can_still_be_approved(tmp_path):
    with Service(tmp_path) as service:
        world, work = World(service), StateFolder.of_app(service.home).work
        world.create(checker=[runner.verdict("escalate")])
        issue = world.label_issue()
        world.settle()
        deliveries = count(service, DeliveryRow)
        with service.database.write() as session:
            waiting = {
                "event": "issues",
                "repository_id": 1,
                "body": b"",
                "received_at": 0,
                "due_at": time.time() + DAY,
            }
            session.add(DeliveryRow(guid="waiting", **waiting))

        sweep(service, days=7)
        assert count(service, DeliveryRow) == deliveries + 1
        sweep(service, days=13)
        assert (count(service, DeliveryRow), count(service, LogRow), len(list(work.glob("runs/*")))) == (1, 3, 1)
        sweep(service, days=15)
        assert (count(service, LogRow), list(work.glob("*/*"))) == (0, [])

        world.github.comment(issue, "/singular approve")
        run = world.settle()
        assert (run.status, run.turns, world.repo.files(world.fix.head)["answer"]) == ("succeeded", 1, b"42\n")

        sweep(service, days=366)
        assert (world.run.id, count(service, CheckpointRow)) == (run.id, 1)  # its pull request is still open
        world.github.close(world.fix)
        world.settle()
        sweep(service, days=366)

        assert {each.__tablename__ for each in TABLES} < set(SQLModel.metadata.tables)  # only imported tables are there
        left = {name for name, table in SQLModel.metadata.tables.items() if count(service, table)}
        assert left == {"deliveries", "hosts", "outbox", "results", "schedule_scans", "spend", "timings"}
        with service.database.read() as session:
            keys = session.exec(select(SQLModel.metadata.tables["outbox"].c.key)).all()
        assert all(":label:" in key for key in keys)


def test_a_lost_host_is_forgotten_when_its_work_would_have_expired(tmp_path):
    with Service(tmp_path) as service:
        world = World(service)
        world.create()
        world.label_issue()
        world.settle()
        with service.database.write() as session:
            session.add(HostRow(id="gone", presence="lost", seen_at=time.time()))
            session.exec(select(TaskRow)).one().host = "gone"

        def hosts_after(days):
            sweep(service, days)
            with service.database.read() as session:
                return set(session.exec(select(HostRow.id))), session.exec(select(TaskRow.host)).one()

        assert hosts_after(13) == ({service.id, "gone"}, "gone")
        assert hosts_after(15) == ({service.id}, NOWHERE)


def test_nothing_of_an_active_run_expires_and_its_mirror_is_packed_under_it(tmp_path):
    with Service(tmp_path) as service:
        world = World(service)
        world.create(maker=[held(runner.writes(FIX))])
        world.label_issue()
        run = world.held()
        [folder] = StateFolder.of_app(service.home).work.glob("mirrors/*.git")
        mirror = Objects(Git(os.environ), folder)
        refs = "".join(f"create refs/fetched/{each}/{run.spec.head} {run.spec.head}\n" for each in range(MAX_FETCHES))
        mirror.git.run(folder, "update-ref", "--stdin", stdin=refs.encode())
        (folder / "packed-refs.lock").touch()
        (cache := folder.parent.parent / "caches" / folder.stem).mkdir(parents=True, exist_ok=True)

        sweep(service, days=1000)

        assert len(mirror.run("for-each-ref").splitlines()) == MAX_FETCHES // 5
        assert cache.exists()
        world.release()
        assert (world.settle().status, len(world.prompts())) == ("succeeded", 1)

        os.utime(cache, (0, 0))
        sweep(service, days=0)
        assert (cache.exists(), folder.exists()) == (False, True)


def test_a_result_that_is_only_on_the_host_lasts_as_long_as_its_run(tmp_path):
    with Service(tmp_path) as service:
        world, work = World(service), StateFolder.of_app(service.home).work
        world.create(recipe={"completionPolicy": "commit-only"})
        world.label_issue()
        run = world.settle()
        (stranger := work / "runs/of-another-database/TASK-0001").mkdir(parents=True)

        sweep(service, days=0)
        assert stranger.exists()
        [mirror] = work.glob("mirrors/*.git")
        unknown = shutil.copytree(mirror, mirror.with_stem("of-another-database"))
        sweep(service, days=364)

        assert unknown.exists()
        kept = Objects(Git(os.environ), mirror).run("show", f"{run.spec.destination.branch}:answer")
        assert (kept, list(work.glob("runs/*"))) == (b"42\n", [])
        sweep(service, days=366)
        assert (mirror.exists(), unknown.exists()) == (False, False)
