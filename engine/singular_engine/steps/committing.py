"""The host's commit of a tree, whether a maker left it or a plan's tasks add up to it."""

from singular_engine.model.events import Blocked, FollowedUp, Made, Prepared
from singular_engine.model.run import Duty, Reason
from singular_engine.steps import inspection
from singular_engine.steps.site import Attempt, Site
from singular_engine.text import inert_line, shortened

MOST_FILES = 5000
MOST_BYTES = 50 * 1024 * 1024
SUMMARY_LIMIT = 8000


def commit(attempt: Attempt, tree: str, summary: str) -> Made | Blocked:
    """One commit on the task's start, with what inspecting it shows."""
    site, start = attempt.site, attempt.history.need(Prepared).commit
    sha = site.workspace.objects.commit(tree, start, _message(attempt), site.spec.author, attempt.created_at)
    made = Made(commit=sha, tree=tree, changes=(), summary=shortened(site.clean(summary).strip(), SUMMARY_LIMIT))
    return _oversized(site, start, sha) or inspection.inspected(attempt, made)


def _message(attempt: Attempt) -> str:
    """Nothing that an agent wrote: a commit message can close an issue or switch CI off."""
    spec, name = attempt.site.spec, attempt.site.spec.policy.recipe.name
    prefix = (
        attempt.site.task_id if spec.duty is Duty.WORK else "Follow up" if attempt.history.last(FollowedUp) else name
    )
    subject = inert_line(attempt.site.clean(name if spec.title == name else f"{prefix}: {spec.title}"), 72)
    return f"{subject}\n\nSingular-Run: {attempt.site.run_id}\n"


def _oversized(site: Site, start: str, commit: str) -> Blocked | None:
    old, new = (site.workspace.objects.files(each) for each in (start, commit))
    changes = old.changes_to(new)
    size = sum(new.entries[change.path].size for change in changes if change.path in new.entries)
    if len(changes) <= MOST_FILES and size <= MOST_BYTES:
        return None
    message = (
        f"The turn changed {len(changes):,} files, of {size >> 20} MiB, and the limit is {MOST_FILES:,} files or "
        f"{MOST_BYTES >> 20} MiB. If those are build products, add them to .gitignore and start a new run."
    )
    return Blocked(reason=Reason.NOT_DELIVERABLE, message=message)
