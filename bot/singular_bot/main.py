"""The `singular` program. It imports its commands late, so that `singular run` can start its host first."""

import gc
import os
import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any, NoReturn

from singular_engine import YOUNG_OBJECTS
from singular_engine.host.standby import standing_by


def __getattr__(name: str) -> Any:
    """The commands and `invoke` are public under this module's name."""
    if name.startswith("_"):  # `from ... import` looks for __path__
        raise AttributeError(name)
    return getattr(import_module("singular_bot.cli"), name)


def main() -> NoReturn:
    gc.set_threshold(YOUNG_OBJECTS)
    with standing_by() if sys.argv[1:2] == ["run"] else nullcontext():
        from singular_bot.cli import invoke

        status = invoke(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # the reader, such as `head`, has gone
            stream.flush()
    os._exit(status)  # a normal exit would wait for the threads that watch attempts in flight


if __name__ == "__main__":
    main()
