import pytest

from tests.support.local import Local
from tests.support.programs import require


@pytest.fixture
def local(tmp_path):
    require("bwrap")
    return Local(tmp_path)
