"""`singular`, but it lists its write transactions in ./transactions: the seconds that each held the write lock."""

import time
from pathlib import Path

from sqlalchemy import Engine, Pool, event

from singular_bot.main import main


def meter(listing):
    @event.listens_for(Engine, "after_cursor_execute")
    def begun(connection, *_):
        options = connection.get_execution_options()
        # The first statement takes the lock, which the other two kinds do without.
        if options.get("writes") or options.get("jots") or options.get("bare"):
            connection.info.setdefault("locked", time.perf_counter() if options.get("writes") else None)

    @event.listens_for(Pool, "checkin")
    def ended(_connection, record):
        if "locked" in record.info:
            since = record.info.pop("locked")
            listing.write(f"{time.perf_counter() - since if since else 0}\n".encode())


if __name__ == "__main__":
    with Path("transactions").open("ab", buffering=0) as file:
        meter(file)
        main()
