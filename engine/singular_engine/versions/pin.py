"""Reads, writes and checks a repository's pin: the version of Singular that it asks for."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

from singular_engine.errors import ConfigurationError
from singular_engine.model.files import Files
from singular_engine.versions.install import replace_file
from singular_engine.versions.launcher import PIN_PATH, Pin, PinError, read_pin

_STAGES = {"dev": 0, "a": 1, "alpha": 1, "b": 2, "beta": 2, "rc": 3, "": 4, "post": 5}
_PARTS = re.compile(r"([0-9]+(?:\.[0-9]+)*)(?:[._-]?(dev|alpha|a|beta|b|rc|post)[._-]?([0-9]*))?|")


@cache
def running_version() -> str:
    return version("singular")


def load_pin(files: Files) -> Pin | None:
    try:
        return read_pin(files.read)
    except PinError as error:
        raise ConfigurationError(str(error)) from None


def write_pin(root: Path, pinned: str) -> None:
    replace_file(root / PIN_PATH, f"{pinned}\n", 0o644)


def refuse_newer_pin(files: Files) -> None:
    """Refuses a pin newer than the App. One version serves all repositories, and it supports older pins."""
    pin, running = load_pin(files), running_version()
    if pin and rank(pin.version) > rank(running):
        raise ConfigurationError(
            f"`{pin.source}` pins Singular {pin.version}, which is newer than the {running} that this App runs. "
            "Ask the App's operator to upgrade it, or lower the pin."
        )


def rank(name: str) -> tuple[tuple[int, ...], int, int]:
    """A sort key for versions: 1.9 before 1.10rc1, before 1.10, which equals 1.10.0."""
    match = _PARTS.match(name)
    assert match
    release = re.sub(r"(\.0+)+$", "", match[1] or "0")
    return tuple(map(int, release.split("."))), _STAGES[match[2] or ""], int(match[3] or 0)
