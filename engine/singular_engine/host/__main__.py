"""Starts the host of the local repository that the argument names, or else the command that waits for it."""

import gc
import os
import sys
from pathlib import Path

from singular_engine import YOUNG_OBJECTS, importing, without_module

if __name__ == "__main__":
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(0.1)
    with importing(), without_module("rich"):  # structlog would load it for tracebacks that our log does not use
        from singular_engine.host import warm_up
        from singular_engine.host.daemon import serve_repository
        from singular_engine.host.standby import FLAG, wait_for_repository

        warm_up.for_first_step()

    stands_by = sys.argv[1] == FLAG
    serve_repository(wait_for_repository() if stands_by else Path(sys.argv[1]), for_one_run=stands_by)
    sys.stderr.flush()
    os._exit(0)  # the job queue's threads would hold up a normal exit
