"""Authentication: the App's JWT, and installation tokens that each give access to one repository.

githubkit's App authentication does not fit. It signs with our clock even when GitHub's differs, keeps using a token
after a 401, creates one for each thread that asks at once, and does not return the token, which git needs.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import httpx
import jwt

from singular_bot.github.client import Client, Params, document, paginate, parse, segments
from singular_bot.github.credentials import Credentials, signing_key
from singular_bot.github.errors import KeyRejected, NotFound, NotInstalled, Rejected
from singular_bot.github.resources import Installation, RepositoryInfo, RepositoryName, Resource

RENEW_SECONDS = 300  # a token is replaced this long before it expires


class _TokenResponse(Resource):
    token: str
    expires_at: datetime
    repositories: tuple[RepositoryInfo, ...] = ()


@dataclass(frozen=True)
class InstallationToken:
    value: str = field(repr=False)
    expires_at: float  # by GitHub's clock
    installation_id: int
    name: str  # the repository's, when the token was created
    archived: bool  # likewise


class Tokens:
    def __init__(self, client: Client, credentials: Credentials) -> None:
        self._client = client
        self._app_id = credentials.app_id
        self._key = signing_key(credentials.private_key, "The App's private key")
        self._installations: dict[int, int] = {}  # by repository
        self._cached: dict[int, InstallationToken] = {}
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def as_app(self, method: str, path: str, *, params: Params | None = None, json: object = None) -> httpx.Response:
        offset = self._client.clock_offset
        try:
            return self._client.send(method, path, self._jwt(), params=params, json=json)
        except Rejected as error:
            if error.status != 401:
                raise
            if abs(self._client.clock_offset - offset) > 30:  # the response has told us GitHub's time
                return self._client.send(method, path, self._jwt(), params=params, json=json)
            advice = f"Check that the private key belongs to App {self._app_id}."
            raise KeyRejected(f"{error} {advice}", error.status, error.reason) from None

    def remember(self, repository_id: int, installation_id: int) -> None:
        self._installations[repository_id] = installation_id

    def forget(self, repository_id: int) -> None:
        with self._locks[repository_id]:
            self._cached.pop(repository_id, None)

    def current(self, repository_id: int, name: str, rejected: InstallationToken | None = None) -> InstallationToken:
        """A token with all the App's permissions, for REST. It is reused until it nearly expires or is `rejected`."""
        with self._locks[repository_id]:
            token = self._cached.get(repository_id)
            if token is None or token is rejected or token.expires_at - self._now() < RENEW_SECONDS:
                self._cached.pop(repository_id, None)
                token = self._cached[repository_id] = self.create(repository_id, name)
            return token

    def create(self, repository_id: int, name: str, permissions: Mapping[str, str] | None = None) -> InstallationToken:
        """The id selects the repository. `name` may be out of date, and only helps to find the installation."""
        scope = {"repository_ids": [repository_id], **({"permissions": dict(permissions)} if permissions else {})}
        suspended = False
        tried = set()
        for installation_id in self._candidates(repository_id, name):
            if installation_id in tried:
                continue
            tried.add(installation_id)
            try:
                reply = self.as_app("POST", f"/app/installations/{installation_id}/access_tokens", json=scope)
            except NotFound:
                continue
            except Rejected as error:
                if error.status == 403 and "suspended" in error.reason:
                    suspended = True
                elif error.status != 422 or "permissions" in error.reason:
                    raise
                continue
            created = parse(_TokenResponse, document(reply))
            self.remember(repository_id, installation_id)
            covered = (each for each in created.repositories if each.id == repository_id)
            info, expires_at = next(covered, RepositoryInfo(id=repository_id, full_name=name)), created.expires_at
            return InstallationToken(
                created.token, expires_at.timestamp(), installation_id, info.full_name, info.archived
            )
        if suspended:
            raise NotInstalled(f"The App's installation is suspended. Unsuspend it in the settings of {name}'s owner.")
        raise NotInstalled(f"The App is not installed on {name}. Install it there.")

    def create_by_name(self, name: str, permissions: Mapping[str, str]) -> str:
        """For a repository that we know only from a URL."""
        return self._by_name(name, permissions).token

    def repositories(self, installation_id: int) -> Iterator[RepositoryName]:
        """All that an installation covers. The token for this can read only metadata."""
        path, scope = f"/app/installations/{installation_id}/access_tokens", {"permissions": {"metadata": "read"}}
        token = parse(_TokenResponse, document(self.as_app("POST", path, json=scope))).token
        send = partial(self._client.send, "GET", "/installation/repositories", token, quota=installation_id)
        return paginate(lambda query: send(params=query), RepositoryName, key="repositories")

    def identify(self, name: str) -> RepositoryName:
        """Finds a repository's id. The response for a new token lists the repositories that it covers."""
        for repository in self._by_name(name, {"metadata": "read"}).repositories:
            return repository
        raise NotInstalled(f"The App is not installed on {name}. Install it there.")

    def _by_name(self, name: str, permissions: Mapping[str, str]) -> _TokenResponse:
        reply = self.as_app("GET", f"/repos/{segments(name)}/installation")
        if reply.is_redirect:
            raise NotInstalled(f"{name} has been renamed. Give its new name.")
        path = f"/app/installations/{parse(Installation, document(reply)).id}/access_tokens"
        scope = {"repositories": [name.partition("/")[2]], "permissions": dict(permissions)}
        return parse(_TokenResponse, document(self.as_app("POST", path, json=scope)))

    def _candidates(self, repository_id: int, name: str) -> Iterator[int]:
        if known := self._installations.get(repository_id):
            yield known
        with suppress(NotFound):
            reply = self.as_app("GET", f"/repos/{segments(name)}/installation")
            if not reply.is_redirect:
                yield parse(Installation, document(reply)).id
        # The repository has been renamed or transferred, so its old name is unused or belongs to another.
        installations = paginate(lambda query: self.as_app("GET", "/app/installations", params=query), Installation)
        yield from (each.id for each in installations if not each.suspended_at)

    def _now(self) -> float:
        return time.time() + self._client.clock_offset

    def _jwt(self) -> str:
        now = int(self._now())
        return jwt.encode({"iat": now - 60, "exp": now + 480, "iss": str(self._app_id)}, self._key, "RS256")
