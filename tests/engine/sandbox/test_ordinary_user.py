import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from singular_engine.shim.files import SYSTEM_PATH
from tests.support.programs import require

PROJECT = Path(__file__).resolve().parents[3]
CHOSEN = "cannot_be_read or only_writable or outlives or loopback_cannot or sees_the_key or layer_is_removed"


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests are already running as an ordinary user")
def test_the_sandbox_holds_for_an_ordinary_user():
    needed = sorted({PROJECT, Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve()})
    # Python may be installed in root's HOME, so the user gets a view in which the way to it is open.
    above = sorted({folder for path in needed for folder in path.parents})
    closed = [folder for folder in above if not folder.stat().st_mode & stat.S_IXOTH]
    view = ["--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/tmp"]
    view += [each for folder in closed for each in ("--tmpfs", folder)]
    view += [each for folder in above for each in ("--dir", folder)]
    view += [each for path in needed for each in ("--ro-bind", path, path)]
    become = (require("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups")
    tests = (sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", Path(__file__).parent, "-k", CHOSEN)

    result = subprocess.run(
        (require("bwrap"), *view, "--die-with-parent", *become, *tests),
        cwd=PROJECT,
        env={"PATH": SYSTEM_PATH, "CI": "true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
