"""What can go wrong with a request, grouped by what the caller can do about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from singular_engine.errors import OutageError, SingularError


class GitHubError(SingularError):
    """The message is a sentence that holds no credential."""


class NotFound(GitHubError):
    """The thing is gone, was never there, or is not part of the owner's plan."""


class NotInstalled(NotFound):
    """The App can no longer reach the repository: it was uninstalled, suspended or left out."""


class Rejected(GitHubError):
    """GitHub understood and said no. Asking again will not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RateLimited(GitHubError, OutageError):
    """Nothing was done. Ask again after `retry_after` seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"GitHub's rate limit was reached, and lifts in {retry_after:.0f} seconds.")
        self.retry_after = retry_after


class Unavailable(GitHubError, OutageError):
    """No clear answer. A write may have happened, so look before repeating it."""


@contextmanager
def unless_missing() -> Iterator[None]:
    """Leaves the block when the thing is not there. Losing the whole repository is still an error."""
    try:
        yield
    except NotInstalled:
        raise
    except NotFound:
        pass
