"""Which paths a maker may change."""

from collections.abc import Iterable, Sequence

from wcmatch import glob

from singular_engine.model.agent import Remedy
from singular_engine.model.events import Decided
from singular_engine.model.run import Scope
from singular_engine.policy.history import History

POLICY_FILES = (
    "singular.config.json",
    ".singular-version",
    ".singular",
    ".singular-state",
    ".codekin/loops",
    ".gitmodules",
    "docs/orchestration/dag.v0.json",
    "docs/orchestration/tasks",
)
"""They govern later runs, so no agent may change them whatever the recipe says."""

# Letter case is ignored, since a checkout on macOS or Windows would ignore it too.
_GLOBS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE | glob.FORCEUNIX


def protected(paths: Iterable[str], readonly: Sequence[str], fixed: Sequence[str] = ()) -> tuple[str, ...]:
    """The paths that match a read-only glob, lie in a folder that does, or are policy files or `fixed` ones."""
    stems = [pattern.removeprefix("./").strip("/") for pattern in readonly]
    stems += [glob.escape(path) for path in (*POLICY_FILES, *fixed)]
    # A link in place of a parent folder would redirect everything beneath it.
    parents = [stem.removesuffix("/**") for stem in stems]
    matcher = glob.compile([*stems, *parents, *(f"{stem}/**" for stem in stems)], flags=_GLOBS)
    return tuple(path for path in paths if matcher.match(path))


def beneath(path: str, folder: str) -> bool:
    """The folder "" is the whole repository."""
    return not folder or f"{path.rstrip('/')}/".startswith(f"{folder.rstrip('/')}/")


def overlaps(path: str, others: Iterable[str]) -> bool:
    return any(beneath(path, other) or beneath(other, path) for other in others)


def granted(history: History) -> tuple[str, ...]:
    """The paths that the decider has added to a task's scope."""
    amended = (each.setback for each in history.all(Decided) if each.remedy is Remedy.AMEND_SCOPE)
    return tuple(path for setback in amended if setback for path in setback.items)


def strays(paths: Iterable[str], scope: Scope, granted: Sequence[str]) -> tuple[str, ...]:
    """The paths outside a task's scope. Forbidden wins over owned."""
    owned = (*scope.owned, *granted)
    return tuple(
        path
        for path in paths
        if any(beneath(path, folder) for folder in scope.forbidden)
        or (scope.owned and not any(beneath(path, folder) for folder in owned))
    )
