"""One request to GitHub, and what its answer means. It never sleeps: waiting is the caller's business."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from githubkit import GitHubCore, UnauthAuthStrategy
from githubkit.exception import RequestError, RequestFailed
from pydantic import BaseModel, ValidationError

from singular_bot.github.errors import GitHubError, NotFound, RateLimited, Rejected, Unavailable
from singular_bot.settings import AppSettings, on_loopback

M = TypeVar("M", bound=BaseModel)
Params = Mapping[str, str | int]

API_VERSION = "2022-11-28"  # the one that every supported Enterprise Server has
JSON = "application/vnd.github+json"
UNSTATED_LIMIT_SECONDS = 60


@cache
def _tls() -> SSLContext:
    return httpx.create_ssl_context()


class _Pooled(GitHubCore[UnauthAuthStrategy]):
    """githubkit opens a connection for each call, or keeps one for a single thread. This shares a pool."""

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(
            UnauthAuthStrategy(),
            base_url=url,
            user_agent="Singular",
            timeout=timeout,
            ssl_verify=_tls(),
            trust_env=not on_loopback(url),
            follow_redirects=False,  # a redirected POST would come back as a successful GET
            http_cache=False,
            auto_retry=False,  # it would repeat a POST that had gone through
        )
        self.pool = self._create_sync_client()

    @contextmanager
    def get_sync_client(self) -> Generator[httpx.Client, None, None]:
        yield self.pool

    def _check_rate_limit(self, response: object) -> None:
        """Left to `_refusal`, since githubkit misses secondary limits that come with no header."""


@dataclass(frozen=True)
class Quota:
    """An hour's requests, as GitHub last stated them."""

    remaining: int
    limit: int
    resets_at: int

    def left(self, now: float) -> int:
        return self.remaining if now < self.resets_at else self.limit


class Client:
    def __init__(self, settings: AppSettings) -> None:
        self._url = settings.api_url
        self._kit = _Pooled(self._url, settings.github_timeout_seconds)
        self._limited_until: dict[int, float] = {}
        self.quotas: dict[int, Quota] = {}  # by installation
        self.clock_offset = 0.0  # how far GitHub's clock is ahead of ours

    def close(self) -> None:
        self._kit.pool.close()

    def send(
        self,
        method: str,
        path: str,
        token: str | None,
        *,
        quota: int = 0,
        params: Params | None = None,
        json: object = None,
        accept: str = JSON,
    ) -> httpx.Response:
        """`quota` is the installation whose rate limit applies, or 0 for the App's. A redirect is returned."""
        if (wait := self._limited_until.get(quota, 0) - time.monotonic()) > 0:
            raise RateLimited(wait)  # GitHub may ban an App that keeps asking
        headers = {"Accept": accept, "X-GitHub-Api-Version": API_VERSION}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            response = self._kit.request(method, self._url + path, params=params, json=json, headers=headers)
        except RequestFailed as failure:
            self._note(failure.response.raw_response, quota)
            error = _refusal(failure.response.raw_response, time.time() + self.clock_offset)
            if isinstance(error, RateLimited):
                self._limited_until[quota] = time.monotonic() + error.retry_after
            raise error from None
        except RequestError as failure:
            raise Unavailable(f"GitHub did not answer ({type(failure.exc).__name__}).") from None
        self._note(response.raw_response, quota)
        return response.raw_response

    def download(self, url: str) -> Generator[bytes, None, None]:
        """Streams from GitHub's storage, which must never see a token."""
        if not (url.startswith("https://") or (on_loopback(self._url) and on_loopback(url))):
            raise Unavailable("GitHub sent a download address that is not https.")
        try:
            with self._kit.pool.stream("GET", url, headers={"Accept": "*/*"}) as response:
                if response.status_code in (404, 410):
                    raise NotFound("GitHub no longer has the file.")
                if not response.is_success:
                    raise Unavailable(f"GitHub's storage answered {response.status_code}.")
                yield from response.iter_bytes(256 * 1024)
        except httpx.HTTPError as error:
            raise Unavailable(f"The download from GitHub broke off ({type(error).__name__}).") from None

    def _note(self, response: httpx.Response, quota: int) -> None:
        stated = [response.headers.get(f"x-ratelimit-{name}", "") for name in ("remaining", "limit", "reset")]
        if quota and all(each.isdecimal() for each in stated):
            self.quotas[quota] = Quota(*map(int, stated))
        if date := parsedate_tz(response.headers.get("date", "")):
            self.clock_offset = mktime_tz(date) - time.time()


def segment(name: str) -> str:
    """One part of a path. Dots are escaped too when they are all of it, or `..` would climb."""
    return quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")


def segments(path: str) -> str:
    return "/".join(map(segment, path.split("/")))


def document(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Unavailable(f"GitHub answered {response.status_code}, but not with JSON.") from None


def parse(model: type[M], data: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "the top"
        raise Unavailable(f"GitHub's answer is not a {model.__name__}: it differs at {place}.") from None


def paginate(
    fetch: Callable[[Params], httpx.Response], model: type[M], params: Params | None = None, key: str | None = None
) -> Iterator[M]:
    """Takes only the query from each `next` link, so the token goes nowhere else."""
    query: Params = {"per_page": 100, **(params or {})}
    while True:
        response = fetch(query)
        page = document(response)
        items = page.get(key) if key and isinstance(page, dict) else page
        if not isinstance(items, list):
            raise Unavailable(f"GitHub's answer is not a list of {model.__name__}.")
        yield from (parse(model, item) for item in items)
        if not items or "next" not in response.links:
            return
        query = {**query, **httpx.URL(response.links["next"]["url"]).params}


def _refusal(response: httpx.Response, now: float) -> GitHubError:
    status, headers, reason = response.status_code, response.headers, _reason(response)
    if status in (403, 429):
        if (seconds := headers.get("retry-after", "")).isdecimal():
            return RateLimited(max(int(seconds), 1))
        if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
            return RateLimited(max(int(reset) - now, 1))
        if status == 429 or "rate limit" in reason.lower():
            return RateLimited(UNSTATED_LIMIT_SECONDS)
    if status == 422 and "submitted too quickly" in reason:
        return RateLimited(UNSTATED_LIMIT_SECONDS)
    message = f"GitHub answered {status}: {reason.rstrip('.')}."
    # A feature that the owner's plan lacks, such as rules in a private repository, is as good as absent.
    if status in (404, 410) or (status == 403 and reason.lower().startswith("upgrade to github")):
        return NotFound(message)
    return Unavailable(message) if status >= 500 or status == 408 else Rejected(message, status)


def _reason(response: httpx.Response) -> str:
    """A body's `errors` may be objects with or without a message, or plain strings."""
    try:
        body = response.json()
        parts = [body["message"], *map(_detail, body.get("errors") or ())]
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
    return " ".join(": ".join(map(str, parts)).split())[:500]


def _detail(error: object) -> object:
    if isinstance(error, dict):
        return error.get("message") or f"{error.get('field', '')} {error.get('code', '')}"
    return error
