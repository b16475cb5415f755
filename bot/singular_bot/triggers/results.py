"""What other people's checks say about a commit."""

from collections.abc import Iterable
from dataclasses import dataclass

from singular_bot.ci.failure import describe_failure
from singular_bot.github.errors import Rejected
from singular_bot.github.resources import CheckRun, CommitStatus
from singular_bot.triggers.occasion import Scene
from singular_engine.model.run import CiFailure


@dataclass(frozen=True)
class Results:
    checks: list[CheckRun]
    statuses: list[CommitStatus]

    @property
    def failed(self) -> bool:
        return any(each.failed for each in self.checks) or any(each.failed for each in self.statuses)

    @property
    def finished(self) -> bool:
        return all(each.finished for each in self.checks) and all(each.finished for each in self.statuses)

    def clears(self, jobs: Iterable[str]) -> bool:
        """Nothing fails, and these jobs were seen to pass. A quick job may finish before a slow one is even listed."""
        passed = {each.name for each in self.checks if each.conclusion == "success"}
        passed |= {each.context for each in self.statuses if each.state == "success"}
        return not self.failed and passed.issuperset(jobs)


def results_at(scene: Scene, sha: str) -> Results:
    repository = scene.repository
    try:
        statuses = repository.statuses(sha)
    except Rejected:  # an installation that has not granted the right to read them
        statuses = []
    return Results([each for each in repository.check_runs(sha) if each.app.id != scene.app.id], statuses)


def failure_at(scene: Scene, sha: str) -> CiFailure | None:
    results = results_at(scene, sha)
    if not results.failed or scene.trusted is None:
        return None
    checks = [each for each in results.checks if each.failed]
    statuses = [each for each in results.statuses if each.failed]
    return describe_failure(scene.repository, checks, statuses, scene.trusted.files, scene.app.secrets)
