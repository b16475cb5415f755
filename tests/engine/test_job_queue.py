"""A host's job queue in a file of its own."""

import logging
import threading
from contextlib import closing
from logging.handlers import QueueHandler
from queue import SimpleQueue

import pytest
from dbos import DBOS, DBOSClient
from sqlalchemy import create_engine

from singular_engine.config.settings import Settings, load_settings
from singular_engine.host.queue import JobQueue
from singular_engine.store.database import SQLite


def test_a_new_file_has_its_queue_before_the_launch_so_that_the_first_job_need_not_wait(tmp_path, monkeypatch):
    launch, at_launch, delivered = DBOS.launch, [], threading.Event()

    def looking():
        client = DBOSClient(system_database_url=f"sqlite:///{tmp_path}/jobs.db", application_name="singular")
        at_launch.extend(each.name for each in client.list_queues())
        client.destroy()
        launch()

    monkeypatch.setattr(DBOS, "launch", looking)
    with closing(SQLite(tmp_path / "runs.db")) as database:
        queue = JobQueue(database, tmp_path / "jobs.db", "ours", load_settings(Settings))
        queue.start(lambda _attempt_id: delivered.set())
        try:
            queue.submit("ours", "make-1", 1)
            queue.poll()

            assert at_launch == ["host-ours"]
            assert delivered.wait(60)
        finally:
            queue.stop()


@pytest.mark.parametrize(
    ("statement", "is_outage"), [("CREATE TABLE big AS SELECT zeroblob(100000)", True), ("SELECT nothing", False)]
)
def test_a_full_disk_is_logged_in_one_line_and_another_error_with_its_traceback(tmp_path, statement, is_outage):
    def supervise(_attempt_id):
        with create_engine("sqlite://").begin() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count=2")
            connection.exec_driver_sql(statement)

    handler = QueueHandler(SimpleQueue())
    with closing(SQLite(tmp_path / "runs.db")) as database:
        queue = JobQueue(database, tmp_path / "jobs.db", "ours", load_settings(Settings))
        queue.start(supervise)
        logging.getLogger("dbos").addHandler(handler)
        try:
            queue.submit("ours", "make-1", 1)
            queue.poll()
            line = handler.queue.get(timeout=60).message
        finally:
            logging.getLogger("dbos").removeHandler(handler)
            queue.stop()

    assert (line == "job queue failed: (sqlite3.OperationalError) database or disk is full") is is_outage
    assert ("Traceback" in line) is not is_outage
