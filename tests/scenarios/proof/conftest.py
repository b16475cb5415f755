import pytest

from tests.support.programs import require

# Our own pytest plugins would only slow the project's pytest down.
_QUICK = " ".join(f"-p no:{name}" for name in ("hypothesispytest", "xdist", "timeout", "anyio", "pytest_cov"))


@pytest.fixture
def local(local):
    require("node")
    local.configure(prewarm="", env={"PYTEST_ADDOPTS": _QUICK})
    return local
