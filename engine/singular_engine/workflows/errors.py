"""Why a CI job cannot be run here."""

from singular_engine.errors import ConfigurationError


class CannotRun(ConfigurationError):
    def __init__(self, reason: str, job: str = "") -> None:
        super().__init__(f"The job {f'`{job}` ' if job else ''}cannot run here, because {reason}.")
        self.reason = reason  # a clause that follows "because"


class NoSuchJob(CannotRun):
    """The workflow file, or a job of that name in it, does not exist."""
