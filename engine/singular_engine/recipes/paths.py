"""Paths and branch names as people type them in task files and in the configuration."""

import re

from singular_engine.errors import ConfigurationError
from singular_engine.recipes.syntax import quoted

EVERYTHING = "."

_OUTSIDE = re.compile(r"/|~(/|$)|[A-Za-z]:/")
_GLOB = re.compile(r"[*?]|\{[^{}]*,[^{}]*\}|^!")  # not brackets: `[id].tsx` is an ordinary name
NOT_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[/.]$|^([-/]|refs/|(@|HEAD|)$)")


def relative_path(where: str, written: str) -> str:
    """With no `./` and no trailing slash. The top of the repository is `EVERYTHING`."""
    path = written.strip().replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path or _OUTSIDE.match(path) or ".." in parts or re.search(r"[\x00-\x1f]", path):
        raise ConfigurationError(
            f"{where}: the path {quoted(written)} is not inside the repository. "
            "Write it from the top of the repository, with no leading `/` and no `..`."
        )
    if parts[-2:] == ["**", "*"]:
        parts.pop()
    if parts[-1:] in (["**"], ["*"]):
        parts.pop()
    if _GLOB.search("/".join(parts)):
        raise ConfigurationError(
            f"{where}: {quoted(written)} is a glob, and a scope is made of paths. List each file, or name their folder."
        )
    return "/".join(parts) or EVERYTHING


def branch_name(where: str, written: str) -> str:
    name = written.strip().removeprefix("refs/heads/")
    if len(name) > 200 or NOT_A_BRANCH.search(name):
        raise ConfigurationError(
            f"{where}: {quoted(written)} is not a name that git allows for a branch. "
            "Use one such as `singular/integration`."
        )
    return name
