"""A read-only view of a repository: a working tree, a commit, or a commit seen through an API."""

from typing import Protocol


class Files(Protocol):
    def read(self, path: str) -> bytes | None:
        """The file's content, or None when there is no such file."""

    def names(self, folder: str) -> list[str]:
        """The names of the files and folders directly in `folder` ("" is the top). Empty when it does not exist."""
