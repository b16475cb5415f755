"""The hosts that share a database, and their free slots."""

import time
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam
from sqlmodel import Session, col, or_, select, update

from singular_engine.errors import NotFoundError
from singular_engine.model.host import Presence
from singular_engine.store.tables import AttemptRow, HostRow, TaskRow

# Topics of `Database.announce`. A host's id is one too: it has an attempt to start or to cancel.
WORK = "work"  # a task may be due
HOSTS = "hosts"  # a host has joined, left or been drained
CHANGES = "changes"  # a run has changed

NOWHERE = ""
"""The `host` of a task whose files were removed. The task continues from its checkpoints."""

_HOSTS, _BUSY = select(HostRow).order_by(col(HostRow.id)), select(AttemptRow.host)
_LEADS = select(HostRow.leads).where(HostRow.id == bindparam("host"))
_PENDING = or_(col(TaskRow.wake_at) > 0, col(TaskRow.queued_at) > 0, col(TaskRow.needs_cleanup).is_(True))
_HAS_WORK = select(or_(select(AttemptRow.id).exists(), select(TaskRow.run_id).where(_PENDING).exists()))


@dataclass
class Fleet:
    """A snapshot of all hosts, valid for one transaction."""

    hosts: dict[str, HostRow]
    busy: Counter[str]

    @classmethod
    def of(cls, session: Session) -> "Fleet":
        hosts = {host.id: host for host in session.exec(_HOSTS)}
        return cls(hosts, Counter(session.exec(_BUSY)))

    @property
    def keeping(self) -> list[str]:
        """The hosts that keep their tasks: such a task waits for its host, and does not move to another."""
        return [id for id, host in self.hosts.items() if host.presence != Presence.LOST and not host.draining]

    @property
    def working(self) -> list[HostRow]:
        return [host for host in self.hosts.values() if host.presence == Presence.UP and not host.draining]

    @property
    def free(self) -> list[str]:
        return [host.id for host in self.working if not host.disk_full and self.busy[host.id] < host.slots]

    @property
    def slots(self) -> int:
        return max(sum(host.slots for host in self.working), 1)

    def place(self, home: str | None) -> str | None:
        """The host on which a task's next attempt can start now. `home` is the host that has its worktree."""
        if home in self.keeping:
            return home if home in self.free else None
        return min(self.free, key=lambda id: self.busy[id] / self.hosts[id].slots, default=None)

    def wait_message(self, home: str | None) -> str:
        """The message for a task that no host can take now."""
        wanted = [self.hosts[home]] if home and home in self.keeping else self.working
        if not wanted:
            return "Waiting for a host: each is drained or gone. The operator sees them with `singular hosts`."
        if all(host.presence != Presence.UP for host in wanted):
            return "Waiting for the host that has the worktree. If it stays away, another takes over."
        if all(host.disk_full for host in wanted):
            return "Waiting for disk space: the host's disk is full. The run continues when the operator frees some."
        return "Waiting for a free slot on the host."


def running(session: Session) -> list[str]:
    """The hosts that are up. This also runs before an upgrade, so it reads only columns that every schema has."""
    heard = col(HostRow.seen_at) > time.time() - col(HostRow.timeout) / 3
    return list(session.exec(select(HostRow.id).where(HostRow.presence == Presence.UP, heard)))


def presence(host: HostRow, now: float) -> Presence:
    """A host's presence for display. It checks the time too, as no other host may be left to mark this one silent."""
    overdue = host.presence == Presence.UP and now - host.seen_at > host.timeout / 3
    return Presence.SILENT if overdue else Presence(host.presence)


def leads(session: Session, host_id: str) -> bool:
    return bool(session.exec(_LEADS, params={"host": host_id}).first())


def has_work(session: Session) -> bool:
    return bool(session.exec(_HAS_WORK).one())


def drain(session: Session, host_id: str, draining: bool) -> None:
    if (host := session.get(HostRow, host_id)) is None:
        raise NotFoundError(f"There is no host {host_id!r}. `singular hosts` lists them.")
    host.draining = draining
    wake_queue(session)


def release_tasks(session: Session, host_id: str) -> None:
    """Detaches all tasks from a host that no longer has their files."""
    session.exec(update(TaskRow).where(col(TaskRow.host) == host_id).values(host=NOWHERE, needs_cleanup=False))


def wake_queue(session: Session) -> None:
    """Makes the queued tasks due whose reason to wait has changed. Any pass starts those that can get a slot."""
    fleet, queued = Fleet.of(session), col(TaskRow.queued_at) > 0
    for home in session.exec(select(TaskRow.host).where(queued).distinct()).all():
        outdated = col(TaskRow.host) == home, col(TaskRow.message) != fleet.wait_message(home)
        session.exec(update(TaskRow).where(queued, *outdated).values(wake_at=time.time()))
