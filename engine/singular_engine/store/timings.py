"""How long attempts take. It is kept in the database because workers have no port to be asked on."""

from bisect import bisect_left

from sqlalchemy import bindparam
from sqlmodel import Session, col, update

from singular_engine.store.tables import TimingRow

BOUNDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
"""In seconds. Rows name a bucket by its position, and the one after the last has no bound."""

_ADD = (
    update(TimingRow)
    .where(col(TimingRow.step) == bindparam("of_step"), col(TimingRow.bucket) == bindparam("in_bucket"))
    .values(attempts=TimingRow.attempts + 1, seconds=col(TimingRow.seconds) + bindparam("taken"))
)


def note(session: Session, step: str, seconds: float) -> None:
    bucket = bisect_left(BOUNDS, seconds)
    if not session.connection().execute(_ADD, {"of_step": step, "in_bucket": bucket, "taken": seconds}).rowcount:
        session.add(TimingRow(step=step, bucket=bucket, attempts=1, seconds=seconds))
        session.flush()
