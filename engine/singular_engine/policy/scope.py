"""Which paths a maker may change."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, takewhile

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
"""These files control later runs, so no agent may change them, whatever the recipe says."""

# Letter case is ignored, since a checkout on macOS or Windows would ignore it too.
_GLOBS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE | glob.FORCEUNIX
_MAX_LINKS = 8  # in a row, since links can form a loop


def protected(
    paths: Iterable[str], readonly: Sequence[str], fixed: Sequence[str] = (), links: Mapping[str, str] = {}
) -> tuple[str, ...]:
    """The paths that match a read-only glob, lie in a folder that does, or are policy files or `fixed` ones.

    `links` holds the target of each symbolic link in the repository. The target of a protected link is protected too.
    """
    patterns = {pattern.removeprefix("./").strip("/") for pattern in readonly}
    patterns |= {glob.escape(path) for path in (*POLICY_FILES, *fixed)}
    found = patterns
    for _ in range(_MAX_LINKS if links else 0):
        if not (found := _follow_links(links, found) - patterns):
            break
        patterns = patterns | found
    return tuple(filter(_matcher(frozenset(patterns)), paths))


@lru_cache(32)
def _matcher(patterns: frozenset[str]) -> Callable[[str], bool]:
    # Replacing a parent folder with a link would redirect everything under it.
    above = (folder for pattern in patterns for folder in _literal_parents(pattern))
    return glob.compile([*_with_contents(patterns), *above], flags=_GLOBS, limit=0).match


def _with_contents(patterns: Iterable[str]) -> list[str]:
    return [each for pattern in patterns for each in (pattern, pattern.removesuffix("/**"), f"{pattern}/**")]


def _literal_parents(pattern: str) -> Iterator[str]:
    """The parent folders of a glob, up to its first wildcard."""
    folders = accumulate(pattern.split("/")[:-1], posixpath.join)
    return takewhile(lambda folder: not glob.is_magic(re.sub(r"\\.", "", folder), flags=_GLOBS), folders)


def _follow_links(links: Mapping[str, str], patterns: set[str]) -> set[str]:
    """The patterns that these patterns point to, after following one symbolic link."""
    matcher, found = glob.compile(_with_contents(patterns), flags=_GLOBS, limit=0), set()
    for link, target in links.items():
        resolved = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
        folder = f"{glob.escape(link)}/"
        suffixes = [pattern[len(folder) :] for pattern in patterns if pattern.lower().startswith(folder.lower())]
        for suffix in [""] if matcher.match(link) else suffixes:
            found.add(posixpath.normpath(posixpath.join(glob.escape(resolved), suffix)))
    return {pattern for pattern in found if pattern.partition("/")[0] not in ("", ".", "..")}


def beneath(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or is inside it. The folder "" is the whole repository."""
    return not folder or f"{path.rstrip('/')}/".startswith(f"{folder.rstrip('/')}/")


def overlaps(path: str, others: Iterable[str]) -> bool:
    return any(beneath(path, other) or beneath(other, path) for other in others)


def added_paths(history: History) -> tuple[str, ...]:
    """The paths that the decider has added to a task's scope."""
    amended = (each.rejection for each in history.all(Decided) if each.remedy is Remedy.AMEND_SCOPE)
    return tuple(path for rejection in amended if rejection for path in rejection.items)


def out_of_scope(paths: Iterable[str], scope: Scope, added_paths: Sequence[str]) -> tuple[str, ...]:
    """The paths outside a task's scope. Forbidden wins over owned."""
    owned = (*scope.owned, *added_paths)
    return tuple(
        path
        for path in paths
        if any(beneath(path, folder) for folder in scope.forbidden)
        or (scope.owned and not any(beneath(path, folder) for folder in owned))
    )
