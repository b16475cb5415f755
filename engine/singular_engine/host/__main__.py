"""Starts the host of the local repository that the argument names, or else the command that waits for it."""

import gc
import os
import sys
from pathlib import Path

from singular_engine import YOUNG_OBJECTS, importing

if __name__ == "__main__":
    gc.set_threshold(YOUNG_OBJECTS)
    with importing():
        # structlog would load the rest of rich too, for tracebacks that our log does not use.
        sys.modules["rich"] = None  # type: ignore[assignment]
        import structlog  # noqa: F401

        del sys.modules["rich"]
        from singular_engine.host import warm_up
        from singular_engine.host.daemon import serve_repository
        from singular_engine.host.standby import FLAG, wait_for_repository

        warm_up.for_first_step()

    serve_repository(wait_for_repository() if sys.argv[1] == FLAG else Path(sys.argv[1]))
    sys.stderr.flush()
    os._exit(0)  # the job queue's threads would hold up a normal exit
