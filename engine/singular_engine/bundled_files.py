"""Finds the data that ships with Singular: `schemas`, `loops` and `app.yml`."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """A wheel holds the data inside the package; an editable install leaves it at the top of the checkout."""
    packaged = _PACKAGE / "bundled" / name
    return packaged if packaged.exists() else _PACKAGE.parents[1] / name
