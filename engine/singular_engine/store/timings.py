"""How long attempts take. It is kept in the database because workers have no port to be asked on."""

from bisect import bisect_left

from sqlmodel import Session, col, update

from singular_engine.store.tables import TimingRow

BOUNDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
"""In seconds. Rows name a bucket by its position, and the one after the last has no bound."""


def note(session: Session, step: str, seconds: float) -> None:
    bucket = bisect_left(BOUNDS, seconds)
    row = update(TimingRow).where(col(TimingRow.step) == step, col(TimingRow.bucket) == bucket)
    added = row.values(attempts=TimingRow.attempts + 1, seconds=TimingRow.seconds + seconds)
    if not session.exec(added.execution_options(synchronize_session=False)).rowcount:
        session.add(TimingRow(step=step, bucket=bucket, attempts=1, seconds=seconds))
