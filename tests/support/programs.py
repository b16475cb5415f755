"""System programs that some suites need. `script/test` installs them where it is allowed to."""

import os
import shutil

import pytest

INSTALL = {
    "bwrap": "sudo apt-get install bubblewrap",
    "node": "sudo apt-get install nodejs npm",
    "npm": "sudo apt-get install nodejs npm",
    "make": "sudo apt-get install make",
}


def missing(what, install):
    """Skip with the command that would install it. Under CI=true a skip is a failure."""
    message = f"{what} is missing; install it with: {install}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def require(program):
    """The program's absolute path."""
    return shutil.which(program) or missing(program, INSTALL.get(program, f"sudo apt-get install {program}"))
