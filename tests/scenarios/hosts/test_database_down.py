import time

import httpx

from tests.support.fleet import HOST_TIMEOUT, Fleet
from tests.support.postgresql import PASSWORD, Cluster, new_database
from tests.support.world import held


def test_an_outage_longer_than_the_host_timeout_costs_nothing_and_loses_no_host(tmp_path):
    settings = {"SINGULAR_MAX_CONCURRENT": "1", "SINGULAR_CATCH_UP_SECONDS": "0.5"}
    with Cluster() as cluster, Fleet(tmp_path, new_database(cluster.url), **settings) as fleet:
        server, worker, world = fleet.add(), fleet.add(), fleet.world()
        github = world.github
        world.create(maker=[held()])
        issues = [world.label_issue(), world.label_issue()]
        world.wait_for(lambda: len(world.runs) == 2 and all(map(fleet.prompts, world.runs)))

        cluster.stop()
        began = time.monotonic()
        fleet.release()
        issues.append(world.label_issue())
        github.wait_for(lambda: not (server.spools() or worker.spools()) and time.monotonic() > began + HOST_TIMEOUT)

        assert httpx.get(f"{server.url}/healthz").status_code == 200
        assert "is not available" in server.call("runs", "--app").stderr

        cluster.start()
        world.wait_for(lambda: fleet.release() or [run.status for run in world.runs] == ["succeeded"] * 3)
        world.settle()

        assert [len(fleet.prompts(run)) for run in world.runs] == [1, 1, 1]
        assert not any(each.kind in ("fault", "move") for run in world.runs for each in run.history)
        assert ([len(issue.comments) for issue in issues], len(world.fixes)) == ([1, 1, 1], 3)
        for host in fleet.hosts:
            assert "works again" in host.log.read_text() and PASSWORD not in host.log.read_text()
