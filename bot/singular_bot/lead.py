"""Every server stores deliveries, but only the one that leads acts on them and writes to GitHub.

One at a time keeps a repository's events in order and the writes at GitHub's pace. Nothing relies on it for safety.
"""

from collections.abc import Callable

from sqlmodel import Session

Leads = Callable[[Session], bool]

DELIVERIES = "deliveries"
"""A topic of `Database.announce`: some have been stored."""


def alone(_session: Session) -> bool:
    return True
