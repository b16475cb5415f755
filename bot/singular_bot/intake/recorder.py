"""Stores deliveries. All that arrive during one commit share the next, so a burst costs few disk syncs."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from pydantic import Field
from sqlalchemy.dialects import postgresql, sqlite

from singular_bot.database import DeliveryRow
from singular_bot.github.resources import Resource
from singular_engine.store.database import Database

MAX_BATCH = 500


class _Numbered(Resource):
    id: int = Field(0, ge=0, lt=2**63)


class _Envelope(Resource):
    repository: _Numbered = _Numbered()


@dataclass(frozen=True)
class Arrival:
    guid: str
    event: str
    repository_id: int
    body: bytes = field(repr=False)

    @classmethod
    def read(cls, guid: str, event: str, body: bytes) -> "Arrival":
        """Raises pydantic's `ValidationError` unless the body is a JSON object."""
        return cls(guid, event, _Envelope.model_validate_json(body).repository.id, body)


class Recorder:
    def __init__(self, database: Database, on_stored: Callable[[], None]) -> None:
        self._database = database
        self._on_stored = on_stored
        self._unless_known = (postgresql.insert if database.shared else sqlite.insert)(
            DeliveryRow
        ).on_conflict_do_nothing()
        self._waiting: queue.SimpleQueue[tuple[Arrival, Future[None]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def record(self, arrival: Arrival) -> Future[None]:
        """Done once the delivery is on disk, or is found to be there already."""
        stored: Future[None] = Future()
        stored.set_running_or_notify_cancel()  # a sender who hangs up does not take the delivery back
        self._waiting.put((arrival, stored))
        return stored

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while len(taken) < MAX_BATCH and not self._waiting.empty():
                taken.append(self._waiting.get())
            if batch := [each for each in taken if each]:
                self._commit(batch)
            if None in taken:
                return

    def _commit(self, batch: list[tuple[Arrival, Future[None]]]) -> None:
        try:
            self._insert([arrival for arrival, _ in batch])
        except Exception as error:
            for _, stored in batch:
                stored.set_exception(error)
        else:
            for _, stored in batch:
                stored.set_result(None)
            self._on_stored()

    def _insert(self, arrivals: list[Arrival]) -> None:
        now = time.time()
        rows = [{**vars(each), "received_at": now, "due_at": now, "failures": 0} for each in arrivals]
        with self._database.jot() as session:
            session.connection().execute(self._unless_known, rows)
