"""Who may come in: whoever has the master token, or a cookie that was given in exchange for it."""

import hashlib
import hmac
import secrets
import threading
import time
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

SESSION_SECONDS = 14 * 24 * 3600


class Door:
    """Sessions are signed and not stored, so every server with the same token knows them, and a new token ends them."""

    def __init__(self, token: str, public_url: str | None = None) -> None:
        self._token = token.encode()
        self._public = urlsplit(public_url or "")
        self._cookie = f"singular-{self._signed('name', '')[:6]}"  # browsers share cookies between a host's ports
        self._link_key = secrets.token_urlsafe(24)
        self._unspent = threading.Semaphore()

    def is_token(self, given: bytes) -> bool:
        return _same(given.strip(), self._token)

    def link(self, url: str) -> str:
        return f"{url}/login?key={self._link_key}"

    def spend_link(self, key: str) -> bool:
        """The link works once, since it stays in a terminal and in a browser's history."""
        return _same(key.encode(), self._link_key.encode()) and self._unspent.acquire(blocking=False)

    def has_bearer(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(given.encode("latin-1"))

    def session(self, request: Request) -> str | None:
        session, _, signature = request.cookies.get(self._cookie, "").rpartition(".")
        if not _same(signature.encode(), self._signed("session", session).encode()):
            return None
        return session if int(session.partition(".")[0]) > time.time() else None

    def form_key(self, request: Request) -> str:
        """For a hidden field, which a page of another origin cannot read."""
        return self._signed("form", self.session(request) or "")

    def is_form_key(self, request: Request, given: str) -> bool:
        return _same(given.encode(), self.form_key(request).encode())

    def from_elsewhere(self, request: Request) -> bool:
        """A strict cookie still goes with requests from another port or a sibling domain."""
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = request.headers.get("origin")
        ours = (request.headers.get("host"), self._public.netloc or None)
        return origin is not None and origin.partition("://")[2] not in ours

    def admit(self, request: Request, response: Response) -> None:
        session = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(12)}"
        behind_tls = self._public.scheme == "https" and request.headers.get("host") == self._public.netloc
        response.set_cookie(
            self._cookie,
            f"{session}.{self._signed('session', session)}",
            max_age=SESSION_SECONDS,
            secure=behind_tls or request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )

    def see_out(self, response: Response) -> None:
        response.delete_cookie(self._cookie, httponly=True, samesite="strict")

    def _signed(self, purpose: str, text: str) -> str:
        return hmac.new(self._token, f"{purpose}:{text}".encode(), hashlib.sha256).hexdigest()


def _same(given: bytes, expected: bytes) -> bool:
    """Of digests, so that the time tells nothing of the length either."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(expected).digest())
