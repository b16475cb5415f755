"""Conditional requests. GitHub answers 304 if a resource has not changed, and that does not count against the quota."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass

import httpx

from singular_engine.lru import LruCache

MAX_BYTES = 8 * 1024 * 1024  # of all entries, compressed


@dataclass(frozen=True)
class Cached:
    etag: str
    link: str
    body: bytes  # compressed

    def response(self, request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, headers={"link": self.link}, content=zlib.decompress(self.body), request=request)


class ETagCache:
    """An entry is only ever used after GitHub has confirmed it."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._entries = LruCache[Cached](max_bytes)

    def get(self, key: Hashable) -> Cached | None:
        return self._entries.get(key)

    def put(self, key: Hashable, response: httpx.Response) -> None:
        if response.status_code != 200 or "etag" not in response.headers or _is_full_last_page(response):
            return
        entry = Cached(response.headers["etag"], response.headers.get("link", ""), zlib.compress(response.content, 1))
        self._entries.put(key, entry, len(entry.body))


def _is_full_last_page(response: httpx.Response) -> bool:
    """One more item would add a next page, but leave this page and its ETag as they are."""
    per_page = response.request.url.params.get("per_page", "")
    if "next" in response.links or not (per_page.isdecimal() and response.content.lstrip().startswith(b"[")):
        return False
    try:
        return len(response.json()) >= int(per_page)
    except ValueError:
        return True
