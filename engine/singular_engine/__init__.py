import gc
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

YOUNG_OBJECTS = 50_000
"""For `gc.set_threshold`. With Python's default of 700, a fifth of our start-up time is useless garbage collection."""


@contextmanager
def without_module(name: str) -> Iterator[None]:
    """Hides a package from the libraries that would load it if they could, unless it is loaded already."""
    hidden = sys.modules.setdefault(name, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            sys.modules.pop(name, None)


def without_highlighting() -> AbstractContextManager[None]:
    """structlog, httpx and Mako load Pygments if they can, for output that we never show. It is slow and large."""
    return without_module("pygments")


@contextmanager
def importing() -> Iterator[None]:
    """Keeps the garbage collector away from modules, which live as long as the process."""
    gc.disable()
    try:
        with without_highlighting():
            yield
    finally:
        gc.freeze()
        gc.enable()
