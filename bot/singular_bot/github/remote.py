"""GitHub as the engine's `Remote`. Each attempt creates tokens with only the permissions that it needs."""

import math
import posixpath
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from singular_bot.github import signing
from singular_bot.github.app import GitHubApp
from singular_bot.github.errors import NotInstalled, unless_missing
from singular_bot.github.repository import Repository
from singular_bot.github.tokens import InstallationToken
from singular_bot.settings import AppSettings
from singular_engine.errors import RefusedError
from singular_engine.git.transfer import Endpoint
from singular_engine.model.recipe import CompletionPolicy
from singular_engine.model.run import RunSpec

GIT_TIMEOUT_FACTOR = 6  # times the REST timeout, since GitHub may be packing a large repository
REUSE_SECONDS = 300  # a token lasts an hour, and git may wait for a lock and then need half of that

_LEVELS = ("none", "read", "write", "admin")
_BLOCKS_CREATING = {"creation": "restricts who may create it"}
_BLOCKS_UPDATING = {
    "update": "restricts who may update it",
    "pull_request": "takes changes only through a pull request",
    "merge_queue": "takes changes only through a merge queue",
    "required_status_checks": "takes only commits whose checks have already passed",
    "required_deployments": "takes only commits that have already been deployed",
}
_ABSOLUTE_URL = re.compile(r"(?:(?:https?|ssh|git)://(?:[^@/]+@)?([^@/:]+)(?::\d+)?/|[\w.-]+@([^@/:]+):/?)(.+)")
_NAME = re.compile(r"(\w[\w.-]*/(?!\.+(?:\.git)?/?$)[\w.-]+?)(?:\.git)?/?", re.ASCII)


@dataclass(frozen=True)
class GitHubRemote:
    app: GitHubApp
    settings: AppSettings
    spec: RunSpec
    _tokens: dict[str, tuple[InstallationToken, float]] = field(default_factory=dict, init=False)  # with their times

    @property
    def _repository(self) -> Repository:
        return self.app.repository_for(self.spec.repo)

    def source(self) -> Endpoint:
        token = self._token("write" if "write" in self._tokens else "read")  # an attempt that pushes needs no other
        return self._endpoint(token.name, token.value)

    def destination(self) -> Endpoint:
        if self.spec.from_fork:  # its result stays on the host, so this is only a second guard
            raise RefusedError("Singular never pushes a fork's code.")
        token = self._token("write")
        return self._endpoint(token.name, token.value)

    def _token(self, level: Literal["read", "write"]) -> InstallationToken:
        if level not in self._tokens or time.monotonic() - self._tokens[level][1] > REUSE_SECONDS:
            # An operator who has added the `workflows` permission wants the App to push such changes.
            names = ("contents", "workflows") if level == "write" and "workflows" in self._granted() else ("contents",)
            self._tokens[level] = self._repository.create_token(dict.fromkeys(names, level)), time.monotonic()
        return self._tokens[level][0]

    def _granted(self) -> dict[str, str]:
        with unless_missing():
            return self.app.installation(self._repository.token().installation_id).permissions
        self._repository.forget()  # the App has been removed since that token was made, and perhaps installed again
        return self.app.installation(self._repository.token().installation_id).permissions

    def signature_rule(self) -> str | None:
        bases: Sequence[str] = (self.spec.trigger.branch, self.spec.trigger.base_branch) if self.spec.trigger else ()
        bases = (self.spec.base_branch,) if self.spec.base_branch else bases  # a person may have changed the base
        return signing.signature_rule(self._repository, self.spec.destination.branch, bases)

    def sign(self, tree: str, parents: Sequence[str], message: str) -> str:
        return signing.sign(self._repository, tree, parents, message)

    def submodule(self, path: str, url: str) -> Endpoint | None:
        name = submodule_name(url, self._repository.token().name, self.app.web_url)
        return self._other_repository(name) if name else None

    def external_repository(self, name: str) -> Endpoint | None:
        valid = _NAME.fullmatch(name)
        return self._other_repository(name) if valid and valid[1] == name else None

    def _other_repository(self, name: str) -> Endpoint:
        """Anyone who can push can name any repository here, so only the operator can allow a private one."""
        own = self._repository.token().name
        if name.lower() == own.lower():
            return self.source()
        if f"{own}:{name}".lower() in self.settings.private_submodules and self._repository.info().private:
            return self._endpoint(name, self.app.reading_token(name))
        return self._endpoint(name, None)

    def obstacle(self) -> str | None:
        try:
            return self._missing_permissions() or self._archived() or self._blocking_rules()
        except NotInstalled as error:
            return f"{error} Then retry the run."

    def _archived(self) -> str | None:
        token = self._token("read")  # which a fetch can then use
        return f"{token.name} is archived. Unarchive it, then retry the run." if token.archived else None

    def _missing_permissions(self) -> str | None:
        needed = {"contents": "read", "issues": "write"}
        if not self.spec.destination.on_host:
            needed |= {"contents": "write", "checks": "write"}
        if self.spec.policy.recipe.completion_policy is CompletionPolicy.PR or self.spec.offers_change:
            needed |= {"pull_requests": "write"}
        granted = self._granted()
        missing = [
            f"`{name}: {level}`"
            for name, level in needed.items()
            if granted.get(name, "none") not in _LEVELS[_LEVELS.index(level) :]
        ]
        if not missing:
            return None
        return (
            f"The App lacks {' and '.join(missing)} on {self.spec.repo.name}. Add what is missing in the App's "
            "settings, accept the change on its installation, then retry the run."
        )

    def _blocking_rules(self) -> str | None:
        destination = self.spec.destination
        if destination.on_host:
            return None
        blockers = _BLOCKS_CREATING if destination.expected is None else _BLOCKS_UPDATING
        binding = self._repository.binding_rules(destination.branch, blockers)
        if not binding:
            return None
        rules = ", and ".join(blockers[rule] for rule in sorted(binding))
        return (
            f"A ruleset on the branch `{destination.branch}` {rules}. "
            "Add the App to the ruleset's bypass list, or leave that branch out of it, then retry the run."
        )

    def _endpoint(self, name: str, token: str | None) -> Endpoint:
        idle_timeout = math.ceil(GIT_TIMEOUT_FACTOR * self.settings.github_timeout_seconds)
        return Endpoint(
            f"{self.app.web_url}/{name}.git", token, idle_timeout, self.app.retries.git_waits if token else ()
        )


def submodule_name(url: str, parent: str, web_url: str) -> str | None:
    """`owner/name`, when the URL leads to a repository on this GitHub. No other part of the URL is ever used."""
    if url.startswith(("./", "../")):
        path = posixpath.normpath(f"{parent}/{url}")
    elif (match := _ABSOLUTE_URL.fullmatch(url)) and (match[1] or match[2]).lower() == urlsplit(web_url).hostname:
        path = match[3]
    else:
        return None
    name = _NAME.fullmatch(path)
    return name[1] if name else None
