"""The difference between two trees."""

from typing import Literal

from singular_engine.model.base import Frozen


class FileChange(Frozen):
    """A rename is a deletion and an addition, so that both of its ends are judged."""

    path: str
    status: Literal["added", "modified", "deleted"]


class Overlay(Frozen):
    """Edits that make one tree out of two, for a gate to run on."""

    take: tuple[str, ...] = ()  # as the other tree has them; removed if it has none
    write: dict[str, str] = {}  # given this text

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.take, *self.write)
