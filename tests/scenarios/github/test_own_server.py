"""Scenarios that kill the server or change the operator's settings."""

from tests.support.world import GREEN, LABEL, Service, World, held


def test_kill_9_repeats_nothing_and_the_daily_cap_gives_one_notice(tmp_path):
    with Service(tmp_path, {"SINGULAR_MAX_REPO_DAILY_USD": "0.12"}) as service:
        world, github = World(service), service.github
        repo = world.create(GREEN, maker=[held()])

        def die_unheard(pattern):
            """The write lands, and the server is dead before it learns of that."""
            return github.faults.after("POST", world.path(pattern), service.kill)

        def restart():
            world.wait_for(lambda: service.process.poll() is not None)
            service.start()

        die_unheard("issues/*/comments")
        pull = world.open_pull(labels=[LABEL])
        restart()
        world.held()

        service.kill()
        world.release()
        die_unheard("pulls")
        service.start()
        restart()
        run = world.settle()

        assert (run.pr_url, len(world.prompts()), len(world.prompts("auditor"))) == (world.url_of(world.fix), 1, 1)
        assert len(pull.comments) == 1
        assert [check.conclusion for check in repo.check_runs] == ["neutral", "success"]

        github.commit(repo, "main", {"answer": "0\n"})
        issue = world.label_issue()
        world.wait_for(lambda: world.run.reason == "daily-cap")
        world.quiet()

        [notice] = issue.comments
        assert notice.body.startswith("**Paused: today's spending cap is reached.**")
        assert sum("Paused" in body for body in notice.history) == 1
        assert world.prompts() == []
