"""Describes a commit's failed checks to a run."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice

from singular_bot.ci.logs import log_excerpt
from singular_bot.ci.reproduction import ACTIONS, Reproduction
from singular_bot.github.errors import Rejected, Unavailable, unless_missing
from singular_bot.github.repository import Repository
from singular_bot.github.resources import CheckRun, CommitStatus
from singular_engine.model.files import Files
from singular_engine.model.run import CiFailure
from singular_engine.text import cleaned, clipped

EXCERPT_BYTES = 15_000
MAX_DESCRIBED = 4  # check runs whose log and annotations are read
MAX_ANNOTATIONS = 10  # of each
STATUS_BYTES = 1_000
DOWNLOAD_TRIES = 2


def describe_failure(
    repository: Repository,
    check_runs: Sequence[CheckRun],
    statuses: Sequence[CommitStatus],
    trusted: Files,
    secrets: Sequence[str] = (),
) -> CiFailure:
    """`trusted` is the default branch. Evidence that is missing is said to be, and never stops the run."""
    checks = sorted((check for check in check_runs if check.failed), key=lambda check: check.id)
    statuses = [status for status in statuses if status.failed]
    reproduction = Reproduction(repository, trusted)
    for check in checks:
        reproduction.add_check(check)
    for status in statuses:
        reproduction.add_status(status.context)

    told = "\n".join(f"== {status.context} ==\n{status.description or 'It gave no details.'}" for status in statuses)
    sections = [clipped(cleaned(told, secrets), STATUS_BYTES)] if told else []
    room = EXCERPT_BYTES - sum(len(section.encode()) for section in sections)
    described = _most_varied(checks)[:MAX_DESCRIBED]
    for left, check in zip(range(len(described), 0, -1), described, strict=True):
        sections.append(_section(repository, check, room // left, secrets))
        room -= len(sections[-1].encode()) + 2

    names = [*(check.name for check in checks), *(status.context for status in statuses)]
    return CiFailure(
        jobs=tuple(dict.fromkeys(cleaned(name, secrets) for name in names)),
        excerpt="\n\n".join(sections),
        commands=tuple(reproduction.commands),
        uncovered=tuple(dict.fromkeys(cleaned(sentence, secrets) for sentence in reproduction.uncovered)),
    )


def _most_varied(checks: list[CheckRun]) -> list[CheckRun]:
    """One of each job first, since a matrix tends to fail in one way many times over."""
    first = {check.name.partition(" (")[0]: check.id for check in reversed(checks)}
    return sorted(checks, key=lambda check: check.id not in first.values())


def _section(repository: Repository, check: CheckRun, room: int, secrets: Sequence[str]) -> str:
    heading = f"== {check.name}{' (timed out)' if check.conclusion == 'timed_out' else ''} =="
    opening = clipped(cleaned("\n".join([heading, *_annotations(repository, check)]), secrets), room // 4)
    room -= len(opening.encode()) + 1
    if check.app.slug == ACTIONS:
        return f"{opening}\n{_log(repository, check, room, secrets)}"
    report = cleaned("\n".join(filter(None, (check.output.title, check.output.summary, check.output.text))), secrets)
    fitted = report if len(report.encode()) <= room else log_excerpt([report.encode()], room)
    return f"{opening}\n{fitted or 'It gave no details.'}"


def _annotations(repository: Repository, check: CheckRun) -> list[str]:
    if check.output.annotations_count:
        with unless_missing():
            found = islice(repository.annotations(check.id), 100)
            gravest = sorted(found, key=lambda note: note.annotation_level != "failure")[:MAX_ANNOTATIONS]
            return [
                f"{note.path}:{note.start_line}: {note.annotation_level}: "
                + ": ".join(filter(None, (note.title, note.message)))
                for note in gravest
            ]
    return []


def _log(repository: Repository, check: CheckRun, room: int, secrets: Sequence[str]) -> str:
    cause = "GitHub no longer has it."
    for _ in range(DOWNLOAD_TRIES):
        try:
            with unless_missing(), closing(repository.log(check.id)) as chunks:
                return log_excerpt(chunks, room, secrets) or "The log is empty."
            break
        except (Rejected, Unavailable) as error:
            cause = str(error)
    return f"The log is missing. {cause} Reproduce the failure locally."
