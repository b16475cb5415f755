"""`POST /webhook`: check the signature, store the delivery, answer. All other work comes later."""

import asyncio
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import unquote_to_bytes

import structlog
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from singular_bot.github.credentials import has_valid_signature
from singular_bot.github.payloads import EVENTS
from singular_engine.store.database import Database, DatabaseDownError

BURST = 8  # deliveries that queued up behind one commit
BURST_SECONDS = 0.2
ACKNOWLEDGEMENT = "Singular has this delivery."  # GitHub's log keeps it, so we can tell our answer from a relay's
MAX_BODY_BYTES = 25 * 1024 * 1024
MAX_UNVERIFIED_BYTES = 4 * MAX_BODY_BYTES  # over all requests, since a stranger can send a body too
REFUSAL_SECONDS = 3600  # how long a refusal is shown

_SAME_SECRET = "Set `SINGULAR_WEBHOOK_SECRET` to the App's webhook secret, and restart the server."
_SIGNATURE = re.compile(r"sha256=([0-9a-fA-F]{64})")
_ACCEPTED = Response(ACKNOWLEDGEMENT, 202)
_GUID = re.compile(r"[!-~]{1,200}")

log = structlog.get_logger()


class _Numbered(BaseModel):
    id: int = Field(0, ge=0, lt=2**63)


class _Envelope(BaseModel):
    """All that is read of a body before it is stored."""

    repository: _Numbered | None = None


@dataclass(frozen=True)
class Arrival:
    guid: str
    event: str
    repository_id: int
    body: bytes = field(repr=False)

    @classmethod
    def read(cls, guid: str, event: str, body: bytes) -> "Arrival":
        """Raises pydantic's `ValidationError` unless the body is a JSON object."""
        repository = _Envelope.model_validate_json(body).repository
        return cls(guid, event, repository.id if repository else 0, body)


class _Batch:
    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        self.stored: Future[None] = Future()
        self.stored.set_running_or_notify_cancel()  # the delivery is stored even if its sender disconnects


class Recorder:
    """Stores deliveries. All that arrive during one commit share the next, so a burst costs few disk syncs."""

    def __init__(self, database: Database, on_stored: Callable[[], None]) -> None:
        self._database = database
        self._on_stored = on_stored
        self._changed = threading.Condition()
        self._next = _Batch()
        self._stopping = False
        self._burst_until = 0.0
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def record(self, arrival: Arrival) -> Future[None]:
        """The future is done once the delivery is on disk, or was there already. A commit's deliveries share it."""
        with self._changed:
            self._next.arrivals.append(arrival)
            self._changed.notify()
            return self._next.stored

    def in_burst(self) -> bool:
        return time.monotonic() < self._burst_until

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next.arrivals or self._stopping)
                batch, self._next = self._next, _Batch()
            if not batch.arrivals:
                return
            if len(batch.arrivals) >= BURST:
                self._burst_until = time.monotonic() + BURST_SECONDS
            self._commit(batch)

    def _commit(self, batch: _Batch) -> None:
        now, columns = time.time(), "guid, event, repository_id, body, received_at, due_at, failures"
        rows = [(each.guid, each.event, each.repository_id, each.body, now, now, 0) for each in batch.arrivals]
        try:
            self._database.insert_new(f"deliveries ({columns})", rows)
        except Exception as error:
            batch.stored.set_exception(error)
        else:
            batch.stored.set_result(None)
            self._on_stored()


@dataclass(frozen=True)
class Refusal:
    """The latest requests that were refused for the same reason. They are not stored anywhere else."""

    status: int
    reason: str
    remedy: str  # for the operator, and not for whoever sent the request
    count: int
    since: float
    last_at: float


class _Refused(Exception):
    def __init__(self, status: int, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.status, self.remedy = status, remedy

    def after(self, earlier: Refusal | None, now: float) -> Refusal:
        if earlier and earlier.reason == str(self) and now - earlier.last_at < REFUSAL_SECONDS:
            return replace(earlier, count=earlier.count + 1, last_at=now)
        return Refusal(self.status, str(self), self.remedy, 1, now, now)


class Webhook:
    def __init__(self, recorder: Recorder, secret: Callable[[], str | None]) -> None:
        self._recorder = recorder
        self._secret = secret  # None until the App is registered
        self._unverified = 0
        self._awaitable = lru_cache(1)(asyncio.wrap_future)  # so that a commit wakes the event loop once
        self.last_refusal: Refusal | None = None

    def before(self, application: ASGIApp) -> ASGIApp:
        """Wraps the application, so that deliveries skip its middleware and router."""

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            if (scope.get("method"), scope.get("path")) == ("POST", "/webhook"):
                await (await self.receive(Request(scope, receive)))(scope, receive, send)
            else:
                await application(scope, receive, send)

        return dispatch

    async def receive(self, request: Request) -> Response:
        try:
            body = await self._verified_body(request)
            await self._store(request, body)
        except _Refused as refusal:
            log.warning("delivery refused", status=refusal.status, reason=str(refusal))
            self.last_refusal = refusal.after(self.last_refusal, time.time())
            return JSONResponse({"error": str(refusal)}, refusal.status)
        return _ACCEPTED

    async def _verified_body(self, request: Request) -> bytes:
        _limit(int(request.headers.get("content-length", 0)))
        secret = self._secret()
        if secret is None:
            raise _Refused(401, "No App is registered yet, so no signature can be checked.")
        claimed = _SIGNATURE.fullmatch(request.headers.get("x-hub-signature-256", ""))
        if claimed is None:
            raise _Refused(401, "X-Hub-Signature-256 is missing or malformed. Set a webhook secret on the App.")
        body = await self._read(request)
        if not has_valid_signature(body, secret, claimed[0]):
            reason = "The signature does not match. The App and this server have different secrets."
            raise _Refused(401, reason, _SAME_SECRET)
        if self.last_refusal and self.last_refusal.status == 401:  # the secrets agree now
            self.last_refusal = None
        return body

    async def _read(self, request: Request) -> bytes:
        """It needs no deadline, since the listener disconnects a slow client."""
        body, more = bytearray(), True
        try:
            while more:
                if (message := await request.receive())["type"] != "http.request":
                    raise _Refused(408, "The body did not arrive whole.")
                chunk, more = message.get("body", b""), message.get("more_body", False)
                body += chunk
                self._unverified += len(chunk)
                _limit(len(body))
                # A delivery of the usual size gets in even while large ones use up the limit.
                if self._unverified > MAX_UNVERIFIED_BYTES and len(body) > 256 * 1024:
                    raise _Refused(503, "Too many large deliveries are arriving at once.")
        finally:
            self._unverified -= len(body)
        return bytes(body)

    async def _store(self, request: Request, body: bytes) -> None:
        guid, event = request.headers.get("x-github-delivery", ""), request.headers.get("x-github-event", "")
        if not _GUID.fullmatch(guid) or not event:
            raise _Refused(400, "A delivery needs the headers X-GitHub-Delivery and X-GitHub-Event.")
        if event not in EVENTS:
            return
        if body.startswith(b"payload="):  # the webhook's content type is set to "form"
            body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
        try:
            await self._awaitable(self._recorder.record(Arrival.read(guid, event, body)))
        except ValidationError:
            raise _Refused(400, "The body is not the JSON object of a GitHub event.") from None
        except (DatabaseDownError, SQLAlchemyError) as error:
            log.error("delivery not stored", delivery=guid, cause=str(error))
            raise _Refused(503, "The delivery could not be stored. It will be fetched from GitHub later.") from None


def _limit(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise _Refused(413, "The body is over 25 MB, which GitHub never sends.")
