"""Gathers what other hosts may need of an attempt: the ends of its logs, its diff and a checkpoint of its commit."""

import os
from pathlib import Path

from singular_engine.model.events import Event, Made, Merged, Prepared
from singular_engine.model.host import Checkpoint, Log
from singular_engine.model.orders import Merge, Order
from singular_engine.steps import checkpoints
from singular_engine.steps.site import Attempt, Site
from singular_engine.store.keepsakes import TURN_DIFF
from singular_engine.text import shortened, spelt_out

LOG_BYTES = 128 * 1024
DIFF_CHARACTERS = 400_000
_STREAMS = (".out", ".err", ".services")
_NOT_A_LOG = ("snapshot.out", "restore-")


def log_sizes(site: Site) -> dict[Path, int]:
    files = (file for spool in reversed(site.spool.with_earlier) for file in spool.folder.glob("*.*"))
    logs = (file for file in files if file.suffix in _STREAMS and not file.name.startswith(_NOT_A_LOG))
    return {file: size for file in logs if (size := file.stat().st_size)}


def tail(site: Site, file: Path) -> Log:
    with file.open("rb") as stream:
        start = stream.seek(max(stream.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        data = stream.read(LOG_BYTES)
    whole = data.partition(b"\n")[2] or data if start else data
    return Log(site.clean(whole.decode(errors="replace")), start + len(data) - len(whole))


def logs(attempt: Attempt, event: Event) -> dict[str, Log]:
    site, history = attempt.site, attempt.history
    found = {file.name: tail(site, file) for file in log_sizes(site)}
    if isinstance(event, Made):
        diff = site.workspace.objects.diff((history.candidate or history.need(Prepared)).commit, event.commit)
        found[TURN_DIFF] = Log(shortened(site.clean(spelt_out(diff)), DIFF_CHARACTERS))
    return found


def checkpoint(attempt: Attempt, order: Order, event: Event) -> Checkpoint | None:
    site = attempt.site
    if isinstance(event, Prepared) and event.merged and not attempt.history.candidate:
        bases = [site.spec.head, event.merged]
    elif isinstance(event, Made):
        bases = [attempt.history.need(Prepared).commit]
    elif isinstance(event, Merged) and isinstance(order, Merge) and event.tasks:
        bases = [order.onto, *(car.commit for car in site.spec.cars if car.task in event.tasks)]
    else:
        return None
    return checkpoints.take(site.workspace.objects, site.task_id, event.commit, *bases)
