"""The executables of the `command` provider: where they lie, and the copy that is run."""

import os
import posixpath
from pathlib import Path

from singular_engine.errors import ConfigurationError
from singular_engine.git.objects import EXECUTABLE, PLAIN
from singular_engine.model.agent import Agent
from singular_engine.steps.site import Site


def in_repository(site: Site) -> tuple[str, ...]:
    """The runners that lie in the repository, which no agent may change."""
    policy, root = site.spec.policy, site.spec.repo.name
    commands = (each.command for each in (policy.recipe.maker, policy.recipe.checker) if each)
    return tuple(
        posixpath.normpath(path).removeprefix(f"{root}/") for path in filter(None, (*commands, policy.config.runner))
    )


def placed(site: Site, agent: Agent) -> Agent:
    """A relative runner is copied from where the configuration came from, never from the branch under repair."""
    if not agent.command:
        return agent
    path = posixpath.normpath(agent.command)
    if posixpath.isabs(path):
        if Path(path).resolve().is_relative_to(site.settings.home / "work"):
            raise ConfigurationError(f"The runner {path} is in Singular's work folder. Keep it somewhere else.")
        return agent
    if site.spec.policy_commit is None:
        source = Path(site.spec.repo.name, path)
        if not (source.is_file() and os.access(source, os.X_OK)):
            return agent.model_copy(update={"command": str(source)})  # the preflight says what is wrong with it
        content = source.read_bytes()
    else:
        files = site.workspace.objects.files(site.spec.policy_commit)
        entry = files.entries.get(path)
        if entry is None or entry.mode != EXECUTABLE:
            flaw = "is not executable" if entry and entry.mode == PLAIN else "is not a file on the default branch"
            raise ConfigurationError(f"The runner {path} {flaw}. Commit it with `git add --chmod=+x`.")
        content = files.read(path) or b""
    copy = site.workspace.folder / "runners" / path.replace("../", "parent/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(content)
    copy.chmod(0o755)
    return agent.model_copy(update={"command": str(copy)})
